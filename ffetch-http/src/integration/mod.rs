//! Adapters that need no HTTP client crate: a function, a tower service and a mock.

pub(crate) mod from_fn;
#[cfg(feature = "test-util")]
pub mod mock;
#[cfg(feature = "tower")]
pub(crate) mod tower;
