//! Transport failures, classified by whether they can be retried.

use std::error::Error as StdError;
use std::fmt;
use std::io::{self, ErrorKind};

use super::body::BoxError;

/// The class of a transport's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Transient, and no server can have processed the request: a DNS failure, a refused connection.
    NotSent,
    /// Transient, and a server may have processed the request: a reset, a timeout.
    MaybeSent,
    /// A retry would fail too: an invalid certificate, a redirect loop.
    Permanent,
    /// The request is invalid. This does not indicate the server's health.
    Invalid,
}

impl Fault {
    /// Classifies `error` by the `io::Error`s among its causes, for a transport that may follow
    /// redirects. It never returns `NotSent`, since a connection may be refused after a redirect.
    pub fn of(error: &(dyn StdError + 'static)) -> Self {
        match Self::of_direct(error) {
            Self::NotSent => Self::MaybeSent,
            fault => fault,
        }
    }

    /// Classifies `error` as [`of`](Self::of) does, for a transport that makes one exchange. A refused
    /// connection is `NotSent`.
    pub fn of_direct(error: &(dyn StdError + 'static)) -> Self {
        let mut kinds = causes(error).filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
        let fault = kinds.find_map(|kind| match kind {
            ErrorKind::ConnectionRefused => Some(Self::NotSent),
            // rustls reports a rejected certificate as `InvalidData`.
            ErrorKind::InvalidData => Some(Self::Permanent),
            _ => None,
        });
        fault.unwrap_or(Self::MaybeSent)
    }
}

/// Iterates over `error` and its causes, including those inside an `io::Error`, which `source()` skips.
pub fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

/// A failed attempt, as an adapter reports it.
#[derive(Debug)]
pub struct SendError {
    pub(crate) fault: Fault,
    pub(crate) transparent_retry: TransparentRetry,
    pub(crate) timed_out: bool,
    pub(crate) cause: BoxError,
}

/// Whether a failure allows an immediate resend that does not count as a retry.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TransparentRetry {
    Never,
    Unprocessed,
    StaleConnection,
}

impl SendError {
    /// Creates an error of class `fault`. `cause` becomes the `source()` of the call's error.
    pub fn new(fault: Fault, cause: impl Into<BoxError>) -> Self {
        Self {
            fault,
            transparent_retry: TransparentRetry::Never,
            timed_out: false,
            cause: cause.into(),
        }
    }

    /// Creates the error of a request that the server provably did not process, as on a refused HTTP/2
    /// stream or after a GOAWAY. Any request is resent immediately, up to 10 times, without counting as
    /// a retry.
    pub fn unprocessed(cause: impl Into<BoxError>) -> Self {
        Self {
            transparent_retry: TransparentRetry::Unprocessed,
            ..Self::new(Fault::NotSent, cause)
        }
    }

    /// Creates the error of a reused connection that closed before any response. A GET, HEAD or OPTIONS
    /// is resent immediately, up to 100 times, without counting as a retry.
    pub fn stale(cause: impl Into<BoxError>) -> Self {
        Self {
            transparent_retry: TransparentRetry::StaleConnection,
            ..Self::new(Fault::MaybeSent, cause)
        }
    }

    /// Marks the failure as the expiry of the request's own [`timeout`](crate::Adapter::timeout).
    #[must_use]
    pub fn timed_out(self) -> Self {
        Self { timed_out: true, ..self }
    }

    /// Returns the class of the failure.
    pub fn fault(&self) -> Fault {
        self.fault
    }

    /// Replaces the cause with the result of `change`.
    #[must_use]
    pub fn map_cause(self, change: impl FnOnce(BoxError) -> BoxError) -> Self {
        Self { cause: change(self.cause), ..self }
    }

    /// Reclassifies a failure that followed a redirect, which proves that a server received the request.
    #[must_use]
    pub fn after_redirect(mut self) -> Self {
        self.fault = match self.fault {
            Fault::NotSent => Fault::MaybeSent,
            Fault::Invalid => Fault::Permanent,
            fault => fault,
        };
        self.transparent_retry = TransparentRetry::Never;
        self
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl StdError for SendError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.cause)
    }
}
