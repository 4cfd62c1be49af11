//! The browser's `fetch`, whose response cannot be rebuilt once its body has been extracted.
//!
//! An adapter therefore passes the engine a wrapper, which holds the client's response until the body is
//! read. Only `recv_*` reads it.

/// Converts an adapter's response to the type that the caller receives.
pub trait HandOver: Send {
    /// The client's own response.
    type Output;

    /// Returns the client's own response.
    ///
    /// # Errors
    ///
    /// Returns the reason why that response is unavailable.
    fn hand_over(self) -> Result<Self::Output, &'static str>;
}

impl<B: Send> HandOver for http::Response<B> {
    type Output = Self;

    fn hand_over(self) -> Result<Self, &'static str> {
        Ok(self)
    }
}

pub(crate) const CAN_REBUILD_RESPONSE: bool = false;

/// A cross-origin response exposes `Content-Length`, but not `Content-Encoding`.
pub(crate) const EXPOSES_CONTENT_ENCODING: bool = false;

pub(crate) type CallerResponse<R> = <R as HandOver>::Output;

pub(crate) fn hand_over<R: HandOver>(response: R) -> Result<CallerResponse<R>, &'static str> {
    response.hand_over()
}
