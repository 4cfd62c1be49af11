//! Limits on the number of concurrent calls.

pub(crate) mod idle;
pub(crate) mod permit;
pub(crate) mod semaphore;
