//! The arguments that hooks receive.
//!
//! Only `transform_request` receives a request's body. The others receive the caller's request without it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use ffetch_retry::CancelToken;
use http::StatusCode;

use crate::adapter::delivery::CallHandle;
use crate::adapter::traits::Adapter;
use crate::types::error::Error;

/// The result of an attempt, for `should_retry` and `classify`.
pub struct Outcome<'a, A: Adapter> {
    pub(crate) attempt: u32,
    pub(crate) request: &'a A::Request,
    pub(crate) result: Result<&'a A::Response, &'a Error<A>>,
    pub(crate) body: Option<&'a [u8]>,
    pub(crate) is_transient: bool,
    pub(crate) resumes_at: Option<u64>,
}

impl<'a, A: Adapter> Outcome<'a, A> {
    /// Returns the attempt number, from 1. It restarts at 1 each time a download is interrupted.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns the caller's request, without its body.
    pub fn request(&self) -> &'a A::Request {
        self.request
    }

    /// Returns the response, if there was one.
    pub fn response(&self) -> Option<&'a A::Response> {
        self.result.ok()
    }

    /// Returns the response's status, if there was a response.
    pub fn status(&self) -> Option<StatusCode> {
        self.response().map(A::status)
    }

    /// Returns the complete body of a buffered 2xx response. For any other status, returns as much of
    /// the first 64 KiB as arrived within a second. The caller still receives the complete body.
    ///
    /// It is read only for a call that has `should_retry` or `classify`.
    pub fn body(&self) -> Option<&'a [u8]> {
        self.body
    }

    /// Returns the transport error or the timeout, if there was no response.
    pub fn error(&self) -> Option<&'a Error<A>> {
        self.result.err()
    }

    /// Returns the default retry decision: `true` for 408, 429, a 403 that is a throttle, 5xx except 501
    /// and 505, transient failures, and a 409 to a write that was resent with its `Idempotency-Key`. A
    /// server's `x-should-retry` or `Stripe-Should-Retry` overrides that.
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    /// Returns the number of bytes already read, if a retry would resume a download.
    pub fn resumes_at(&self) -> Option<u64> {
        self.resumes_at
    }
}

/// Prints the status or the error, which is safe to log.
impl<A: Adapter> fmt::Display for Outcome<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.result {
            Ok(response) => A::status(response).fmt(f),
            Err(error) => error.fmt(f),
        }
    }
}

impl<A: Adapter> fmt::Debug for Outcome<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = self.result.map(A::status);
        f.debug_struct("Outcome").field("attempt", &self.attempt).field("result", &result).finish()
    }
}

/// An [`Outcome`] that is to be retried, for `retry_delay` and `on_retry`.
pub struct Retrying<'a, A: Adapter> {
    pub(crate) outcome: Outcome<'a, A>,
    pub(crate) delay: Duration,
}

impl<A: Adapter> Retrying<'_, A> {
    /// Returns the delay: from Retry-After, or else the backoff. In `on_retry`, it is the delay that
    /// will be applied.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}

impl<'a, A: Adapter> Deref for Retrying<'a, A> {
    type Target = Outcome<'a, A>;

    fn deref(&self) -> &Outcome<'a, A> {
        &self.outcome
    }
}

/// Prints a log line.
impl<A: Adapter> fmt::Display for Retrying<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {}: {}; ", self.attempt, self.outcome)?;
        match self.resumes_at {
            Some(offset) => write!(f, "resuming at byte {offset} in {:.1?}", self.delay),
            None => write!(f, "retrying in {:.1?}", self.delay),
        }
    }
}

impl<A: Adapter> fmt::Debug for Retrying<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retrying")
            .field("outcome", &self.outcome)
            .field("delay", &self.delay)
            .finish()
    }
}

/// The result of a call, for `on_complete`.
pub struct Completion<'a, A: Adapter> {
    pub(crate) request: Option<&'a A::Request>,
    pub(crate) result: Result<&'a A::Response, &'a Error<A>>,
    pub(crate) attempts: u32,
    pub(crate) elapsed: Duration,
}

impl<'a, A: Adapter> Completion<'a, A> {
    /// Returns the request without its body, or `None` if it could not be built.
    pub fn request(&self) -> Option<&'a A::Request> {
        self.request
    }

    /// Returns the caller's result. A call that was dropped, or whose hook panicked, is `Aborted`.
    pub fn result(&self) -> Result<&'a A::Response, &'a Error<A>> {
        self.result
    }

    /// Returns the number of attempts started.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Returns the time since the call was first polled.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

impl<A: Adapter> fmt::Debug for Completion<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = self.result.map(A::status);
        f.debug_struct("Completion")
            .field("attempts", &self.attempts)
            .field("result", &result)
            .finish()
    }
}

/// The attempt that `transform_request` prepares.
#[derive(Clone)]
pub struct AttemptContext {
    pub(crate) attempt: u32,
    pub(crate) is_hedge: bool,
    pub(crate) call: Arc<dyn CallHandle>,
}

impl AttemptContext {
    /// Returns the attempt number, from 1. Requests that resume a download continue the count.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns `true` if this request is the attempt's hedge.
    pub fn is_hedge(&self) -> bool {
        self.is_hedge
    }

    /// Adds `token` to the tokens that can abort the call.
    pub fn cancel_token(&self, token: &CancelToken) {
        Arc::clone(&self.call).attach_token(token);
    }
}

impl fmt::Debug for AttemptContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttemptContext")
            .field("attempt", &self.attempt)
            .field("hedge", &self.is_hedge)
            .finish()
    }
}

/// The progress of a response body, for `on_progress`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The number of bytes received. It restarts from zero if a buffered body is fetched again.
    pub received: u64,
    /// The length of the body, if it is known.
    pub total: Option<u64>,
    /// The number of times that the download has been resumed.
    pub resumes: u32,
}
