//! The entry points: a future, a blocking call and a stream.

pub(crate) mod blocking;
pub(crate) mod chain;
pub(crate) mod future;
pub(crate) mod last_error;
pub(crate) mod lease;
pub(crate) mod plan;
pub(crate) mod stream;
