//! A native client, whose responses can be split and rebuilt.

/// The bound on an adapter's response.
pub use std::marker::Send as HandOver;

/// Whether a response can be rebuilt once its body has been extracted.
pub(crate) const CAN_REBUILD_RESPONSE: bool = true;

/// Whether `Content-Encoding` is visible, which shows if `Content-Length` applies to the body as read.
pub(crate) const EXPOSES_CONTENT_ENCODING: bool = true;

/// The response type that the caller receives.
pub(crate) type CallerResponse<R> = R;

pub(crate) fn hand_over<R>(response: R) -> Result<CallerResponse<R>, &'static str> {
    Ok(response)
}
