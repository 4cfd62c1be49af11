//! The client API: the client and its builder, request builders, and pending calls.

pub(crate) mod builder;
#[cfg(feature = "serde")]
pub(crate) mod config;
pub(crate) mod engine;
pub(crate) mod handle;
pub(crate) mod pending;
pub(crate) mod received;
pub(crate) mod request_builder;
pub(crate) mod request_draft;
