//! The policy runtime: the state that calls share, and the permits through which they use it.

pub(crate) mod attempt_permit;
pub(crate) mod builder;
pub(crate) mod call_permit;
pub(crate) mod handle;
pub(crate) mod nesting;
pub(crate) mod partition;
pub(crate) mod partition_permit;
pub(crate) mod settings;
pub(crate) mod table;
