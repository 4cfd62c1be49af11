//! The event that hooks receive before a retry delay.

use std::fmt;
use std::time::Duration;

/// A failed attempt that is about to be retried. Its `Display` form is a log line.
#[derive(Debug)]
pub struct RetryEvent<'a, E> {
    pub(crate) attempt: u32,
    pub(crate) delay: Duration,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) remaining: Option<Duration>,
    pub(crate) error: Option<&'a E>,
    pub(crate) failure_kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    Error,
    NotReady,
    TimedOut,
    StreamEnded,
}

impl<'a, E> RetryEvent<'a, E> {
    /// Returns the number of the failed attempt, starting at 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns the delay before the next attempt. In `retry_delay`, this is the delay being
    /// replaced.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Returns the delay that the [`Verdict`](crate::Verdict) requested, if any.
    pub fn asked(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Returns the time until the total timeout, if one is set.
    pub fn remaining(&self) -> Option<Duration> {
        self.remaining
    }

    /// Returns the attempt's error, or `None` if it timed out or `until` rejected its value.
    pub fn error(&self) -> Option<&'a E> {
        self.error
    }

    pub(crate) fn without_error<N>(&self) -> RetryEvent<'static, N> {
        let Self { attempt, delay, retry_after, remaining, failure_kind, .. } = *self;
        RetryEvent { attempt, delay, retry_after, remaining, error: None, failure_kind }
    }
}

impl<E: fmt::Display> fmt::Display for RetryEvent<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {}: ", self.attempt)?;
        match self.error {
            Some(error) => write!(f, "{error}"),
            None => f.write_str(match self.failure_kind {
                FailureKind::Error => "failed",
                FailureKind::NotReady => "not ready",
                FailureKind::TimedOut => "timed out",
                FailureKind::StreamEnded => "ended",
            }),
        }?;
        write!(f, "; retrying in {:.1?}", self.delay)
    }
}
