//! The error of a call that returned no response.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ffetch_retry::StopReason;
use http::{Method, StatusCode};

use super::body::BoxError;
use super::fault::{Fault, SendError, causes};
use super::redact::{redact_error, redact_url};
use super::status_error::StatusError;

/// The category of an [`Error`].
///
/// The manual states for [each kind](manual/retries/index.html#http-errors) whether the server may have
/// received a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The last attempt timed out, or the total timeout passed: see [`Error::is_total_timeout`].
    Timeout,
    /// A token, `abort()` or `abort_all()` ended the call, or it was dropped.
    Aborted,
    /// The circuit breaker is open: see [`Error::retry_in`].
    CircuitOpen,
    /// The transport failed on the last of several attempts.
    RetryLimit,
    /// The transport failed, and the failure was not retried.
    Network,
    /// A URL, a header, a body or an option is invalid. Nothing was sent.
    Invalid,
    /// `auth`, `transform_request`, `transform_response` or a body factory failed.
    Hook,
    /// `max_queued` calls were already waiting for a concurrency or rate permit. Nothing was sent.
    QueueFull,
    /// The rate limiter could not grant a permit in time: see [`Error::retry_in`]. That attempt was not sent.
    RateLimited,
    /// A buffered body is larger than `max_buffer`.
    TooLarge,
    /// `recv_json` got a status that is not 2xx, or `download` one that is not 200 or 203: see [`Error::response`].
    Status,
    /// A body is not the expected JSON.
    Decode,
    /// A download was interrupted, and the response to the range request could not be joined to it.
    Resume,
    /// A download's file cannot be written. The cause is the `io::Error`.
    File,
    /// A download does not have the expected SHA-256.
    Checksum,
}

/// The error of a call that returned no response, or of a body that could not be read. Only `recv_json`
/// and `download` treat a status as an error.
///
/// Its message, `Debug` output and causes never contain a password, a query string or a request header's
/// value.
pub struct Error<A = crate::FnAdapter>(Box<Details>, PhantomData<fn() -> A>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    /// The method and the redacted URL.
    request: Option<String>,
    context_id: Option<String>,
    attempts: u32,
    fault: Option<Fault>,
    is_total_timeout: bool,
    is_not_resumed: bool,
    retry_in: Option<Duration>,
    status: Option<StatusCode>,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
}

impl<A> Error<A> {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the number of attempts started, excluding hedges.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Returns `true` if the total timeout expired, as opposed to the attempt timeout.
    pub fn is_total_timeout(&self) -> bool {
        self.0.is_total_timeout
    }

    /// Returns the time until a call can be admitted. For `CircuitOpen`, that is the time until the next
    /// probe, or zero while one is in flight. For `RateLimited`, it is a lower bound, if one is known.
    pub fn retry_in(&self) -> Option<Duration> {
        self.0.retry_in
    }

    /// Returns the response's status, if the failure occurred after its headers.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// Returns the response of a `Status` error, with its headers and its body.
    pub fn response(&self) -> Option<&StatusError> {
        self.0.cause.as_deref()?.downcast_ref().filter(|_| self.0.kind == ErrorKind::Status)
    }

    /// Returns the id that the call's attempts carried: see [`context_id`](crate::ClientBuilder::context_id).
    pub fn context_id(&self) -> Option<&str> {
        self.0.context_id.as_deref()
    }

    /// Returns the class of the last attempt's failure, if the transport or the attempt timeout caused
    /// it. It is `NotSent` only if no attempt of the call can have reached a server.
    pub fn fault(&self) -> Option<Fault> {
        self.0.fault
    }

    pub(crate) fn cause(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }

    /// Finds ffetch's error among the causes of `error`, such as that of a streamed body or a middleware.
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self>
    where
        A: 'static,
    {
        causes(error).find_map(|cause| cause.downcast_ref())
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        let details = Details {
            kind,
            message: message.into(),
            request: None,
            context_id: None,
            attempts: 0,
            fault: None,
            is_total_timeout: false,
            is_not_resumed: false,
            retry_in: None,
            status: None,
            cause: None,
        };
        Self(Box::new(details), PhantomData)
    }

    /// Copies `error` for another call that it also failed.
    pub(crate) fn copy_from<B>(error: &Error<B>) -> Self {
        Self(error.0.clone(), PhantomData)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message.to_string())
    }

    pub(crate) fn aborted() -> Self {
        Self::new(ErrorKind::Aborted, "aborted")
    }

    pub(crate) fn attempt_timeout() -> Self {
        let mut error = Self::new(ErrorKind::Timeout, "timed out waiting for the server");
        error.0.fault = Some(Fault::MaybeSent);
        error
    }

    pub(crate) fn unsent_timeout() -> Self {
        let mut error = Self::new(ErrorKind::Timeout, "timed out before the request was sent");
        error.0.fault = Some(Fault::NotSent);
        error
    }

    /// Converts to a body's error. HTTP clients detect a timeout by its `io::ErrorKind`.
    pub(crate) fn into_body_error(self) -> BoxError
    where
        A: 'static,
    {
        match self.0.kind {
            ErrorKind::Timeout => io::Error::new(io::ErrorKind::TimedOut, self).into(),
            _ => self.into(),
        }
    }

    pub(crate) fn from_stop_reason(reason: StopReason, retry_in: Option<Duration>) -> Self {
        let mut error = match (reason, retry_in) {
            (StopReason::AttemptTimeout, _) => Self::attempt_timeout(),
            (StopReason::TotalTimeout, _) => {
                Self::new(ErrorKind::Timeout, "reached the total timeout")
            }
            (StopReason::QueueFull, _) => {
                Self::new(ErrorKind::QueueFull, "the queue is full: it holds `max_queued` calls")
            }
            (StopReason::CircuitOpen, Some(delay)) if !delay.is_zero() => Self::new(
                ErrorKind::CircuitOpen,
                format!("the circuit is open for another {delay:.1?}"),
            ),
            (StopReason::CircuitOpen, _) => {
                Self::new(ErrorKind::CircuitOpen, "the circuit is open, and a probe is in flight")
            }
            (StopReason::RateLimited, Some(delay)) => {
                Self::new(ErrorKind::RateLimited, format!("rate limited for at least {delay:.1?}"))
            }
            (StopReason::RateLimited, None) => Self::new(ErrorKind::RateLimited, "rate limited"),
            _ => Self::aborted(),
        };
        (error.0.is_total_timeout, error.0.retry_in) =
            (reason == StopReason::TotalTimeout, retry_in);
        error
    }

    pub(crate) fn body_interrupted(cause: impl Into<BoxError>) -> Self {
        Self::from_send_error(SendError::new(Fault::MaybeSent, cause), "the body was interrupted")
    }

    /// Returns `true` for an attempt timeout or a read timeout.
    pub(crate) fn is_stall(&self) -> bool {
        self.0.kind == ErrorKind::Timeout && !self.0.is_total_timeout
    }

    pub(crate) fn with_fault(mut self, fault: Fault) -> Self {
        self.0.fault = Some(fault);
        self
    }

    pub(crate) fn from_send_error(
        SendError { fault, cause, timed_out, .. }: SendError,
        message: &'static str,
    ) -> Self {
        let mut error = match fault {
            Fault::Invalid => Self::invalid("invalid request"),
            _ if timed_out => Self::attempt_timeout(),
            _ => Self::new(ErrorKind::Network, message),
        };
        error.0.fault = Some(fault);
        error.with_cause(redact_error(cause))
    }

    /// Changes `Network` to `RetryLimit` if the call was retried.
    pub(crate) fn into_exhausted(mut self, attempts: u32) -> Self {
        if self.0.kind == ErrorKind::Network && attempts > 1 {
            self.0.kind = ErrorKind::RetryLimit;
        }
        self
    }

    pub(crate) fn with_cause(mut self, cause: impl Into<BoxError>) -> Self {
        self.0.cause = Some(cause.into().into());
        self
    }

    /// Keeps the cause of an earlier attempt's failure, which a timeout or an abort would hide.
    pub(crate) fn with_cause_of(mut self, earlier: Option<Self>) -> Self {
        self.0.cause = earlier.and_then(|earlier| earlier.0.cause);
        self
    }

    /// Records that an interrupted body cannot be resumed, for `reason`.
    pub(crate) fn mark_not_resumed(mut self, reason: &str) -> Self {
        self.0.is_not_resumed = true;
        self.with_note(reason)
    }

    #[cfg(feature = "fs")]
    pub(crate) fn is_marked_not_resumed(&self) -> bool {
        self.0.is_not_resumed
    }

    pub(crate) fn with_note(mut self, note: &str) -> Self {
        self.0.message = format!("{} ({note})", self.0.message).into();
        self
    }

    pub(crate) fn with_status(mut self, status: StatusCode) -> Self {
        self.0.status = Some(status);
        self
    }

    pub(crate) fn with_request(
        mut self,
        method: &Method,
        url: &str,
        attempts: u32,
        context_id: Option<String>,
    ) -> Self {
        self.0.context_id = context_id;
        self.0.request = Some(format!("{method} {}", redact_url(url)));
        self.0.attempts = attempts;
        self
    }
}

impl<A> From<StatusError> for Error<A> {
    fn from(response: StatusError) -> Self {
        Self::new(ErrorKind::Status, "unexpected status")
            .with_status(response.status())
            .with_cause(response)
    }
}

/// The message ends with the root cause, so that one log line is sufficient.
impl<A> fmt::Display for Error<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(request) = &self.0.request {
            f.write_str(request)?;
            if let Some(id) = &self.0.context_id {
                write!(f, " (id {id})")?;
            }
            f.write_str(": ")?;
        }
        f.write_str(&self.0.message)?;
        if self.0.attempts > 1 {
            write!(f, " after {} attempts", self.0.attempts)?;
        }
        let Some(root) = self.source().and_then(|cause| causes(cause).last()) else {
            return Ok(());
        };
        // A browser's error ends with its stack trace.
        let root = root.to_string();
        match root.trim().split_once(['\r', '\n']) {
            Some((first, _)) => write!(f, ": {first}…"),
            None => write!(f, ": {}", root.trim()),
        }
    }
}

impl<A> fmt::Debug for Error<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.to_string())
            .field("attempts", &self.0.attempts)
            .finish_non_exhaustive()
    }
}

impl<A> StdError for Error<A> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}
