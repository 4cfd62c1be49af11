//! The errors of a retried call.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use super::causes::{CauseCache, MessageChain, format_chain};

/// Why a call ended without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The operation bailed.
    Bailed,
    /// `should_retry` or `classify` rejected the error.
    Rejected,
    /// The last attempt allowed failed.
    Exhausted,
    /// An attempt timed out, and was the last allowed or `retry_on_timeout` is off.
    AttemptTimeout,
    /// The total timeout expired, or would have during the next delay.
    TotalTimeout,
    /// A token or a `cancel_on` future ended the call.
    Cancelled,
    /// The retry budget was empty.
    BudgetSpent,
    /// An attempt of `retry_with` ended without dropping its lease, so no other could start.
    LeaseKept,
    /// The circuit is open: see [`RetryError::retry_in`].
    CircuitOpen,
    /// The policy's queue held `max_queued` calls.
    QueueFull,
    /// The server requested a delay above `max_retry_after`, or the call could not get a permit
    /// from its [`Rate`](crate::Rate) in time.
    RateLimited,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bailed => "bailed",
            Self::Rejected => "not retryable",
            Self::Exhausted => "retries exhausted",
            Self::AttemptTimeout => "attempt timed out",
            Self::TotalTimeout => "total timeout reached",
            Self::Cancelled => "cancelled",
            Self::BudgetSpent => "retry budget spent",
            Self::LeaseKept => "the lease was not given back",
            Self::CircuitOpen => "the circuit is open",
            Self::QueueFull => "the queue is full",
            Self::RateLimited => "rate limited",
        })
    }
}

/// The error of a failed call: the stop reason, the attempt count and the last error.
///
/// `V` is the type of the value that `until` checks.
///
/// It is an [`Error`] for any printable `E: 'static`, so `?` works where `E` is a `String`, a boxed
/// error or `anyhow::Error`. Its message includes the last error's. Its `source()` is that error's
/// cause if `E` is `io::Error` or a boxed `dyn Error`, and otherwise any text that `{:#}` adds, as
/// for `anyhow::Error`. No message in the chain contains a `Debug` form, which may hold secrets.
///
/// To keep the causes of any other type, or to downcast the error itself, use
/// [`or_last_error`](crate::Retry::or_last_error) or [`boxed`](Self::boxed).
///
/// The manual compares [the ways to handle it](manual/retries/index.html#errors-of-closures).
#[derive(Clone, PartialEq, Eq)]
pub struct RetryError<E, V = Infallible>(Box<ErrorDetails<E, V>>);

/// Boxed, so that a call's result is no larger than its value needs.
#[derive(Clone, PartialEq, Eq)]
struct ErrorDetails<E, V> {
    reason: StopReason,
    attempts: u32,
    outcome: LastOutcome<E, V>,
    cause_cache: CauseCache,
}

/// The state that a call retains from its failed attempts.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct LastOutcome<E, V> {
    pub(crate) error: Option<E>,
    pub(crate) value: Option<V>,
    /// `error` came from the last attempt, not from an earlier one.
    pub(crate) is_error_current: bool,
    pub(crate) retry_in: Option<Duration>,
    /// The policy rejected the next attempt.
    pub(crate) is_rejected: bool,
}

impl<E, V> Default for LastOutcome<E, V> {
    fn default() -> Self {
        Self {
            error: None,
            value: None,
            is_error_current: false,
            retry_in: None,
            is_rejected: false,
        }
    }
}

impl<E, V> RetryError<E, V> {
    pub(crate) fn new(reason: StopReason, attempts: u32, outcome: LastOutcome<E, V>) -> Self {
        Self(Box::new(ErrorDetails {
            reason,
            attempts,
            outcome,
            cause_cache: CauseCache::default(),
        }))
    }

    /// Returns `true` if the policy rejected the next attempt, and `false` if none was requested.
    #[doc(hidden)]
    pub fn is_rejection(&self) -> bool {
        self.0.outcome.is_rejected
    }

    fn find_cause(&self) -> Option<&(dyn Error + 'static)>
    where
        E: fmt::Display + 'static,
    {
        self.0.cause_cache.find_cause(self.0.outcome.error.as_ref()?)
    }

    /// Returns the reason that the call stopped.
    pub fn reason(&self) -> StopReason {
        self.0.reason
    }

    /// Returns the number of attempts that were started. It counts all attempts of the call, even
    /// when [`reset_after`](crate::Options::reset_after) restarts the retry count and
    /// [`Attempt::number`](crate::Attempt::number).
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Returns the operation's latest error, even if a timeout or a cancellation followed it.
    pub fn last_error(&self) -> Option<&E> {
        self.0.outcome.error.as_ref()
    }

    /// Consumes the error, and returns its [`last_error`](Self::last_error).
    pub fn into_last_error(self) -> Option<E> {
        self.0.outcome.error
    }

    /// Returns the latest value that the predicate of `until` rejected.
    pub fn last_value(&self) -> Option<&V> {
        self.0.outcome.value.as_ref()
    }

    /// Consumes the error, and returns its [`last_value`](Self::last_value).
    pub fn into_last_value(self) -> Option<V> {
        self.0.outcome.value
    }

    /// Returns the time until a call could be admitted, if known, for `CircuitOpen` and
    /// `RateLimited`.
    pub fn retry_in(&self) -> Option<Duration> {
        self.0.outcome.retry_in
    }

    /// Returns the error of the last attempt, unchanged.
    ///
    /// If the call was cancelled, or its last attempt returned none, as when it timed out or was
    /// rejected, it is an `E` made from [`Stopped`]. That works for `anyhow::Error`, boxed errors,
    /// `io::Error`, `String`, and an enum with `#[from] Stopped`.
    pub fn into_error(self) -> E
    where
        E: From<Stopped> + fmt::Display + 'static,
    {
        self.into_error_with(MessageChain::capture)
    }

    /// As `into_error`. `capture` copies the messages of an earlier attempt's error.
    pub(crate) fn into_error_with(self, capture: fn(&E) -> MessageChain) -> E
    where
        E: From<Stopped>,
    {
        let ErrorDetails { reason, attempts, outcome, .. } = *self.0;
        match outcome.error {
            Some(error) if outcome.is_error_current && reason != StopReason::Cancelled => error,
            earlier => {
                let source = earlier.map(|error| capture(&error).into());
                Stopped(BoxedError { reason, attempts, source }).into()
            }
        }
    }

    /// Converts to an error that has the last error as its `source()` instead of in its message.
    pub fn boxed(self) -> BoxedError
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let ErrorDetails { reason, attempts, outcome, .. } = *self.0;
        BoxedError { reason, attempts, source: outcome.error.map(E::into) }
    }
}

fn write_summary(f: &mut fmt::Formatter<'_>, reason: StopReason, attempts: u32) -> fmt::Result {
    match attempts {
        0 => write!(f, "{reason} before the first attempt"),
        1 => write!(f, "{reason} after 1 attempt"),
        _ => write!(f, "{reason} after {attempts} attempts"),
    }
}

impl<E: fmt::Display, V> fmt::Display for RetryError<E, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_summary(f, self.0.reason, self.0.attempts)?;
        if self.0.outcome.value.is_some() {
            f.write_str(", with the value not ready")?;
        }
        if let Some(error) = &self.0.outcome.error {
            f.write_str(": ")?;
            error.fmt(f)?;
        }
        Ok(())
    }
}

impl<E: fmt::Debug, V> fmt::Debug for RetryError<E, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryError")
            .field("reason", &self.0.reason)
            .field("attempts", &self.0.attempts)
            .field("last_error", &self.0.outcome.error)
            .finish_non_exhaustive()
    }
}

impl<E: fmt::Debug + fmt::Display + 'static, V> Error for RetryError<E, V> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.find_cause()
    }
}

/// A string has no `source()`, so it includes the causes.
impl<E: fmt::Display + 'static, V> From<RetryError<E, V>> for String {
    fn from(error: RetryError<E, V>) -> Self {
        format_chain(&error, error.find_cause())
    }
}

/// The kind is `TimedOut` after a timeout, and otherwise the last error's.
impl<V> From<RetryError<io::Error, V>> for io::Error {
    fn from(error: RetryError<io::Error, V>) -> Self {
        let ErrorDetails { reason, attempts, outcome, .. } = *error.0;
        let LastOutcome { error, is_error_current, retry_in, is_rejected, .. } = outcome;
        let kind = match (reason, &error) {
            (StopReason::AttemptTimeout | StopReason::TotalTimeout, _) => io::ErrorKind::TimedOut,
            (StopReason::Cancelled, _) | (_, None) => io::ErrorKind::Other,
            (_, Some(last)) => last.kind(),
        };
        let outcome = LastOutcome { error, value: None, is_error_current, retry_in, is_rejected };
        Self::new(kind, RetryError::<_>::new(reason, attempts, outcome))
    }
}

/// A [`RetryError`] whose `source()` is the last error.
#[derive(Debug)]
pub struct BoxedError {
    reason: StopReason,
    attempts: u32,
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl BoxedError {
    /// Returns the reason that the call stopped.
    pub fn reason(&self) -> StopReason {
        self.reason
    }

    /// Returns the number of attempts that were started.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }
}

impl fmt::Display for BoxedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_summary(f, self.reason, self.attempts)
    }
}

impl Error for BoxedError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// A call that ended without an error of the operation's own: see [`RetryError::into_error`].
/// Its `source()` chain holds the `Display` messages of an earlier attempt's error, if there was one,
/// and of the causes that [`RetryError`] would report.
#[derive(Debug)]
pub struct Stopped(BoxedError);

impl Stopped {
    /// Returns the reason that the call stopped.
    pub fn reason(&self) -> StopReason {
        self.0.reason
    }

    /// Returns the number of attempts that were started.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for Stopped {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

impl From<Stopped> for String {
    fn from(stopped: Stopped) -> Self {
        format_chain(&stopped, stopped.source())
    }
}

/// The kind is `TimedOut` after a timeout, and otherwise `Other`.
impl From<Stopped> for io::Error {
    fn from(stopped: Stopped) -> Self {
        match stopped.reason() {
            StopReason::AttemptTimeout | StopReason::TotalTimeout => {
                Self::new(io::ErrorKind::TimedOut, stopped)
            }
            _ => Self::other(stopped),
        }
    }
}
