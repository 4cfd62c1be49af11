//! The circuit breaker, which rejects calls while a server is down.

pub(crate) mod circuit;
pub(crate) mod settings;
pub(crate) mod state;
