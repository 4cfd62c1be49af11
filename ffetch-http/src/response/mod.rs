//! Reads a response body: into a buffer, or as a stream that is resumed after a failure.

pub(crate) mod buffer;
pub(crate) mod reader;
mod representation;
pub(crate) mod resume;
mod speed;
pub(crate) mod stream;
