//! One attempt: its permit and endpoint, its sends, and the classification of its outcome.

pub(crate) mod admission;
pub(crate) mod exchange;
pub(crate) mod failure;
mod hooks;
pub(crate) mod state;
pub(crate) mod strategy;
