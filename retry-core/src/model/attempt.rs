//! The handle that is passed to an operation for each attempt.

use std::fmt;
use std::time::Duration;

use crate::runtime::bail_flag::BailHandle;
use crate::runtime::deadline::DeadlineTimer;
use crate::runtime::nanos::Nanos;
use crate::runtime::platform::Instant;

/// A handle to one attempt of an operation. It is `Copy`, and works from any thread or task.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub(crate) number: u32,
    pub(crate) kind: AttemptKind,
    pub(crate) started_at: Option<Instant>,
    /// The attempt timeout, or the time to the deadline if that is shorter.
    pub(crate) timeout: Nanos,
    pub(crate) bail_handle: BailHandle,
}

/// Distinguishes an attempt from the hedge that races it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptKind {
    Primary,
    Hedge,
}

impl Attempt {
    /// Returns the attempt's number, starting at 1. It restarts when
    /// [`reset_after`](crate::Options::reset_after) restarts the retry count.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Returns `true` if this is a hedged attempt: see [`hedge_after`](crate::Retry::hedge_after).
    pub fn is_hedge(&self) -> bool {
        self.kind == AttemptKind::Hedge
    }

    /// Returns the time until the attempt timeout or the total timeout, whichever is first, or
    /// `None` if neither is set.
    pub fn remaining(&self) -> Option<Duration> {
        let timer = DeadlineTimer::new(Some(self.timeout.finite()?), self.started_at);
        self.bail_handle.now().map_or(Some(Duration::ZERO), |now| timer.time_left_at(now))
    }

    /// Returns `Err(error)`, and prevents further retries.
    ///
    /// It has no effect on the call once the attempt has ended.
    pub fn bail<T, E>(&self, error: E) -> Result<T, E> {
        Err(self.permanent(error))
    }

    /// Returns `error`, and prevents further retries. This is [`bail`](Self::bail) for `map_err`.
    ///
    /// It takes effect when called, even if its result is unused. So write
    /// `found.ok_or_else(|| attempt.permanent(error))`: with `ok_or`, it would also bail on `Some`.
    ///
    /// ```
    /// use ffetch_retry::{Options, StopReason, retry_blocking};
    ///
    /// let port = retry_blocking(
    ///     |attempt| "eighty".parse::<u16>().map_err(|error| attempt.permanent(error)),
    ///     Options::new(),
    /// );
    /// assert_eq!(port.run().unwrap_err().reason(), StopReason::Bailed);
    /// ```
    pub fn permanent<E>(&self, error: E) -> E {
        self.bail_handle.bail();
        error
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").field("number", &self.number).finish_non_exhaustive()
    }
}
