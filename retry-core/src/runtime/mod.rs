//! Time, cancellation and synchronization, independent of any async runtime.

pub(crate) mod bail_flag;
pub(crate) mod cancel;
pub(crate) mod clock;
pub(crate) mod deadline;
#[cfg(feature = "test-util")]
pub(crate) mod manual_clock;
pub(crate) mod nanos;
pub mod platform;
pub(crate) mod shards;
pub(crate) mod sync;
pub(crate) mod timer;
