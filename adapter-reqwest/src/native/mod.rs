//! The adapter for reqwest's hyper backend.

mod adapter;
mod body;
mod client;
mod connector;
pub(crate) mod fault;
mod resolver;
mod runtime;
mod send;
mod undocumented;
mod upload;

pub use adapter::Reqwest;
#[cfg(feature = "middleware")]
pub(crate) use {adapter::send_downstream, futures_util::future::BoxFuture};
