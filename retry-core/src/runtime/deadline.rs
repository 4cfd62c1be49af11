//! The deadline calculation, which every timeout in ffetch uses.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::clock::{SharedClock, add_saturating};
use super::nanos::Nanos;
use super::platform::Instant;
use super::timer::Timer;

/// A call's deadline, and the timeout of the step that it is in: an attempt, a delay or a read.
///
/// Both are offsets from `origin`, which is the latest reading of the clock. A call that never
/// waits therefore does no arithmetic on instants.
#[derive(Debug)]
pub struct DeadlineTimer {
    origin: Option<Instant>,
    deadline: Nanos,
    /// Never later than `deadline`.
    expiry: Nanos,
    timer: Timer,
}

/// The error of [`DeadlineTimer::poll_with_timeout`].
#[derive(Clone, Copy, Debug)]
pub struct Expired {
    /// The call's deadline has passed, and not only the timeout of the step.
    pub is_deadline: bool,
}

impl DeadlineTimer {
    /// `total_timeout` counts from `started_at`, or else from the first reading of the clock.
    #[inline]
    pub fn new(total_timeout: Option<Duration>, started_at: Option<Instant>) -> Self {
        Self::from_nanos(Nanos::or_never(total_timeout), started_at)
    }

    #[inline]
    pub(crate) fn from_nanos(deadline: Nanos, origin: Option<Instant>) -> Self {
        Self { origin, deadline, expiry: Nanos::ZERO, timer: Timer::new() }
    }

    /// Returns the time from `now` to the deadline, or `None` if there is no deadline.
    pub fn time_left_at(&self, now: Instant) -> Option<Duration> {
        self.deadline.saturating_sub(self.offset_of(now)).finite()
    }

    /// Calls `poll`, unless the deadline has passed. Each wait for a result may last `timeout`.
    /// The time between a result and the next poll does not count toward `timeout`.
    pub fn poll_with_timeout<T>(
        &mut self,
        timeout: Option<Duration>,
        clock: &SharedClock,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Expired>> {
        // Checked first, because a `poll` that is always ready would never reach the timer.
        if self.instant_at(self.deadline).is_some_and(|deadline| deadline <= clock.now()) {
            return Poll::Ready(Err(Expired { is_deadline: true }));
        }
        if let Poll::Ready(output) = poll(cx) {
            self.expiry = Nanos::ZERO;
            return Poll::Ready(Ok(output));
        }
        if self.expiry == Nanos::ZERO {
            self.advance_to(clock.now());
            self.set_timeout(Nanos::or_never(timeout));
        }
        match self.poll_expired(clock, cx) {
            false => Poll::Pending,
            true => Poll::Ready(Err(Expired { is_deadline: self.expires_at_deadline() })),
        }
    }

    /// Makes the runtime's timer available to the next call. Call it from `poll`, never from `drop`.
    #[inline]
    pub fn release(&mut self) {
        self.timer.release();
    }

    /// Moves the origin to `now`.
    #[inline]
    pub(crate) fn advance_to(&mut self, now: Instant) {
        self.deadline = self.deadline.saturating_sub(self.offset_of(now));
        self.origin = Some(now);
    }

    /// Moves the origin to `now`, and postpones the deadline by the same amount.
    pub(crate) fn skip_to(&mut self, now: Instant) {
        self.origin = Some(now);
    }

    /// Makes the timer expire `timeout` after the origin, or at the deadline if that is earlier.
    #[inline]
    pub(crate) fn set_timeout(&mut self, timeout: Nanos) {
        self.expiry = timeout.min(self.deadline);
    }

    pub(crate) fn origin(&self) -> Option<Instant> {
        self.origin
    }

    /// Returns the time from the origin to the deadline.
    pub(crate) fn time_left(&self) -> Nanos {
        self.deadline
    }

    /// Returns the time from the origin to the expiry.
    pub(crate) fn timeout(&self) -> Nanos {
        self.expiry
    }

    pub(crate) fn expires_at_deadline(&self) -> bool {
        self.expiry == self.deadline
    }

    #[inline]
    pub(crate) fn expires_at(&self) -> Option<Instant> {
        self.instant_at(self.expiry)
    }

    /// Returns the time from the origin to `instant`.
    #[inline]
    pub(crate) fn offset_of(&self, instant: Instant) -> Nanos {
        let elapsed = self.origin.map(|origin| instant.saturating_duration_since(origin));
        elapsed.map_or(Nanos::ZERO, Nanos::new)
    }

    /// Returns `true` if the timer has expired. Otherwise the task is woken when it does.
    #[inline]
    pub(crate) fn poll_expired(&mut self, clock: &SharedClock, cx: &mut Context<'_>) -> bool {
        self.expires_at().is_some_and(|expiry| self.timer.poll_until(expiry, clock, cx).is_ready())
    }

    #[inline]
    fn instant_at(&self, offset: Nanos) -> Option<Instant> {
        Some(add_saturating(self.origin?, offset.finite()?))
    }
}

impl SharedClock {
    /// Returns the output of `future`, or `None` if it is not ready within `timeout`.
    pub async fn timeout<F: Future>(
        &self,
        timeout: Option<Duration>,
        future: F,
    ) -> Option<F::Output> {
        let (mut timer, mut future) = (DeadlineTimer::new(None, None), pin!(future));
        poll_fn(|cx| timer.poll_with_timeout(timeout, self, cx, |cx| future.as_mut().poll(cx)))
            .await
            .ok()
    }
}
