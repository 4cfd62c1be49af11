//! The retry loop. Closures, streams, HTTP calls and downloads all run on it.

mod failure;
pub(crate) mod hedge;
mod history;
pub(crate) mod operation;
pub(crate) mod retry_loop;
pub(crate) mod strategy;
mod timeout;
