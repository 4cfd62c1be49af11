//! One call, from its first poll to its result.

mod completion;
pub(crate) mod defaults;
pub(crate) mod orchestrator;
mod single_flight;
