//! The classification of an outcome: whether to retry, when, and the server's health.

use std::time::Duration;

/// The classification of a failed attempt, as returned by `classify`.
///
/// ```
/// # use std::{io, time::Duration};
/// use ffetch_retry::Verdict;
///
/// fn classify(error: &io::Error) -> Verdict {
///     match error.kind() {
///         io::ErrorKind::NotFound => Verdict::Stop,
///         io::ErrorKind::ResourceBusy => Verdict::Throttled.after(Duration::from_secs(5)),
///         _ => Verdict::Retry,
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The server failed, and another attempt may succeed. The breaker counts it as a failure.
    Retry,
    /// `Retry`, after a delay that the server requested.
    RetryAfter(Duration),
    /// The server throttled the attempt without processing it. Under a [`Rate`](crate::Rate), all
    /// calls slow down.
    Throttled,
    /// `Throttled`, with a delay that the server requested.
    ThrottledFor(Duration),
    /// A client error. The call ends, and the server counts as healthy.
    Stop,
}

impl Verdict {
    /// Sets the delay before the next attempt. It replaces the backoff's delay, and up to 10% is
    /// added as jitter. It has no effect if `wait` is `None`, or on `Stop`.
    #[must_use]
    pub fn after(self, wait: impl Into<Option<Duration>>) -> Self {
        match (self, wait.into()) {
            (Self::Retry | Self::RetryAfter(_), Some(wait)) => Self::RetryAfter(wait),
            (Self::Throttled | Self::ThrottledFor(_), Some(wait)) => Self::ThrottledFor(wait),
            _ => self,
        }
    }

    /// Returns the delay that the server requested, if any.
    pub fn wait(self) -> Option<Duration> {
        match self {
            Self::RetryAfter(wait) | Self::ThrottledFor(wait) => Some(wait),
            _ => None,
        }
    }
}

/// The server's health, as observed by one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// The server responded, possibly with a client error.
    Up,
    /// The server failed.
    Down,
    /// The server throttled the attempt, with an optional Retry-After.
    Throttled(Option<Duration>),
    /// A throttle or an outage. The outcomes of other calls decide which.
    Overloaded(Option<Duration>),
    /// The attempt did not reach the server, or left it too little time to respond.
    Unknown,
}

/// A [`Verdict`] as independent fields. For example, a failed write is a server failure, but may be
/// unsafe to retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classification {
    /// Another attempt is safe, and may succeed.
    pub retry: bool,
    /// The delay that the server requested.
    pub retry_after: Option<Duration>,
    /// The health that is reported to the breaker.
    pub health: Health,
}

impl From<Verdict> for Classification {
    fn from(verdict: Verdict) -> Self {
        let health = match verdict {
            Verdict::Retry | Verdict::RetryAfter(_) => Health::Down,
            Verdict::Throttled | Verdict::ThrottledFor(_) => Health::Throttled(verdict.wait()),
            Verdict::Stop => Health::Up,
        };
        Self { retry: verdict != Verdict::Stop, retry_after: verdict.wait(), health }
    }
}
