//! The state that a call needs only after it has failed or waited.

use std::time::Duration;

use super::operation::AttemptFailure;
use crate::model::budget::Withdrawal;
use crate::model::error::LastOutcome;
use crate::model::retry_event::FailureKind;
use crate::runtime::nanos::Nanos;

pub(super) struct History<E, V> {
    pub(super) last_outcome: LastOutcome<E, V>,
    /// The failure of a stream that an earlier attempt returned. The next poll handles it.
    pub(super) stream_failure: Option<AttemptFailure<E, V>>,
    pub(super) previous_delay: Option<Duration>,
    /// The Retry-After of a failed attempt, while the attempt that it raced is still running.
    pub(super) pending_retry_after: Option<Duration>,
    /// The attempts that `reset_after` has removed from the count of retries.
    pub(super) reset_attempt_count: u32,
    /// The payment for the next retry or hedge, until that starts.
    pub(super) withdrawal: Withdrawal,
    /// The time to the deadline when the attempt joined a queue. After consecutive healthy responses,
    /// it is the time to the deadline after the first of them.
    pub(super) time_left_when_queued: Option<Nanos>,
    /// The time to the deadline when the attempt started, if it has a hedge.
    pub(super) time_left_at_start: Option<Nanos>,
}

impl<E, V> Default for History<E, V> {
    fn default() -> Self {
        Self {
            last_outcome: LastOutcome::default(),
            stream_failure: None,
            previous_delay: None,
            pending_retry_after: None,
            reset_attempt_count: 0,
            withdrawal: Withdrawal::default(),
            time_left_when_queued: None,
            time_left_at_start: None,
        }
    }
}

impl<E, V> History<E, V> {
    pub(super) fn record_failure(&mut self, failure: AttemptFailure<E, V>) -> FailureKind {
        let outcome = &mut self.last_outcome;
        outcome.is_error_current = matches!(failure, AttemptFailure::Error(_));
        match failure {
            AttemptFailure::Error(error) => {
                outcome.error = Some(error);
                FailureKind::Error
            }
            AttemptFailure::NotReady(value) => {
                outcome.value = Some(value);
                FailureKind::NotReady
            }
            AttemptFailure::TimedOut => FailureKind::TimedOut,
            AttemptFailure::StreamEnded => FailureKind::StreamEnded,
        }
    }

    /// Replaces the error of the latest attempt with what `retain` keeps of it.
    pub(super) fn retain_last_error(&mut self, retain: impl FnOnce(E) -> Option<E>) {
        if self.last_outcome.is_error_current {
            self.last_outcome.error = self.last_outcome.error.take().and_then(retain);
        }
    }
}
