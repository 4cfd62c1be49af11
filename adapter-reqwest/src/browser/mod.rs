//! The adapter for reqwest's `fetch` backend.

mod adapter;
pub(crate) mod fault;
mod response;
mod send;

pub use adapter::Reqwest;
pub use response::Fetched;
#[cfg(feature = "middleware")]
pub(crate) use {adapter::send_downstream, futures_util::future::LocalBoxFuture as BoxFuture};
