//! The interface through which a call customizes the retry loop.

use std::task::Context;
use std::time::Duration;

use crate::model::budget::Budget;
use crate::model::error::StopReason;
use crate::model::retry_event::RetryEvent;
use crate::model::verdict::Classification;
use crate::policy::call_permit::CallPermit;
use crate::runtime::clock::SharedClock;
use crate::runtime::platform::Instant;

/// What a running attempt reports about itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptProgress {
    /// When it last made progress. The attempt timeout and the hedge delay count from then.
    pub last_progress_at: Option<Instant>,
    /// It is in a step to which the attempt timeout does not apply.
    pub is_timeout_paused: bool,
    /// When it was sent to the server, if that was later than its start.
    pub sent_at: Option<Instant>,
}

/// The decisions that differ between calls. Each default leaves the loop's behaviour unchanged.
///
/// Each method that is chained on a call adds a strategy, as the second element of a pair.
#[expect(unused_variables, reason = "the names document the parameters")]
pub trait Strategy<E> {
    /// Passes the call's permit to `access`. Returns `None` if the call has no policy.
    fn with_permit<R>(&mut self, access: impl FnOnce(&mut CallPermit<'_>) -> R) -> Option<R> {
        None
    }

    /// Returns the call's clock, if this strategy sets one.
    fn clock(&self) -> Option<&SharedClock> {
        None
    }

    /// Returns the budgets that must all pay for a retry or a hedge.
    fn budgets(&self) -> impl Iterator<Item = &Budget> {
        std::iter::empty()
    }

    /// Returns the longest delay that a server may request without ending the call.
    fn max_retry_after(&self) -> Duration {
        Duration::MAX
    }

    /// Returns `true` if the call is cancelled. If `register_waker`, a later cancellation wakes the task.
    fn poll_cancelled(&mut self, cx: &mut Context<'_>, register_waker: bool) -> bool {
        false
    }

    /// Selects the partition for the next attempt or hedge, before each try to acquire its permit.
    /// Returns `false` if a hedge must not start.
    fn route(&mut self, is_hedge: bool) -> bool {
        true
    }

    /// Returns the progress of the running attempt.
    fn progress(&self) -> AttemptProgress {
        AttemptProgress::default()
    }

    /// Adjusts the classification of an attempt's error.
    fn classify_error(&mut self, error: &E, classification: &mut Classification) {}

    /// Adjusts the classification of an attempt that is dropped at its timeout, or at the call's deadline.
    fn classify_timeout(
        &mut self,
        attempt_number: u32,
        is_deadline: bool,
        classification: &mut Classification,
    ) {
    }

    /// Returns the delay to use in place of the one in `event`.
    fn adjust_delay(&mut self, event: &RetryEvent<'_, E>) -> Duration {
        event.delay
    }

    /// Called before the delay of a retry.
    fn on_retry(&mut self, event: &RetryEvent<'_, E>) {}

    /// Returns what to keep of `error` as the last error, once the call has moved on to another attempt.
    fn retain_error(&mut self, error: E) -> Option<E> {
        Some(error)
    }

    /// Called when the loop ends.
    fn finish(&mut self, result: Result<(), StopReason>) {}
}

/// The strategy of a call with plain `Options`.
impl<E> Strategy<E> for () {}

/// The strategy of a closure's call under a policy.
impl<E> Strategy<E> for CallPermit<'_> {
    fn with_permit<R>(&mut self, access: impl FnOnce(&mut CallPermit<'_>) -> R) -> Option<R> {
        Some(access(self))
    }

    fn clock(&self) -> Option<&SharedClock> {
        Some(&self.settings().clock)
    }

    fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.settings().budget.iter()
    }

    fn max_retry_after(&self) -> Duration {
        self.settings().max_retry_after
    }

    fn finish(&mut self, result: Result<(), StopReason>) {
        CallPermit::finish(self, result);
    }
}

/// Applies both strategies in order. `B` is chained on by the user, so only `A` has a permit, and
/// only `A` can be that of an HTTP call.
impl<E, A: Strategy<E>, B: Strategy<E>> Strategy<E> for (A, B) {
    fn with_permit<R>(&mut self, access: impl FnOnce(&mut CallPermit<'_>) -> R) -> Option<R> {
        self.0.with_permit(access)
    }

    fn clock(&self) -> Option<&SharedClock> {
        self.1.clock().or_else(|| self.0.clock())
    }

    fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.0.budgets().chain(self.1.budgets())
    }

    fn max_retry_after(&self) -> Duration {
        self.0.max_retry_after()
    }

    #[inline]
    fn poll_cancelled(&mut self, cx: &mut Context<'_>, register_waker: bool) -> bool {
        self.0.poll_cancelled(cx, register_waker) || self.1.poll_cancelled(cx, register_waker)
    }

    fn classify_error(&mut self, error: &E, classification: &mut Classification) {
        self.0.classify_error(error, classification);
        self.1.classify_error(error, classification);
    }

    fn adjust_delay(&mut self, event: &RetryEvent<'_, E>) -> Duration {
        let delay = self.0.adjust_delay(event);
        self.1.adjust_delay(&RetryEvent { delay, ..*event })
    }

    fn on_retry(&mut self, event: &RetryEvent<'_, E>) {
        self.0.on_retry(event);
        self.1.on_retry(event);
    }

    fn finish(&mut self, result: Result<(), StopReason>) {
        self.0.finish(result);
    }
}

#[inline]
pub(crate) fn get_clock<E>(strategy: &impl Strategy<E>) -> &SharedClock {
    strategy.clock().unwrap_or(SharedClock::DEFAULT)
}
