//! The steps after the timer of a running attempt expires: a timeout, or a hedge.

use super::operation::{AttemptFailure, Operation};
use super::retry_loop::{Executor, Phase, Step};
use super::strategy::Strategy;
use crate::model::attempt::AttemptKind;
use crate::model::error::StopReason;
use crate::model::verdict::{Classification, Health};
use crate::policy::attempt_permit::AttemptPermit;
use crate::runtime::nanos::Nanos;

impl<O: Operation<T, E, V>, S: Strategy<E>, T, E, V> Executor<'_, '_, O, S, T, E, V> {
    /// The attempt has reached the deadline, its timeout or its hedge delay, unless it has made progress
    /// since the timer was set. Times here are offsets from the timer's origin.
    #[cold]
    pub(super) fn handle_timer_expiry(&mut self) -> Step<T> {
        let timer = &mut self.state.timer;
        if timer.expires_at_deadline() {
            return self.handle_timeout(true);
        }
        let (now, progress) = (timer.timeout(), self.strategy.progress());
        let progress_at = progress.last_progress_at.map_or(Nanos::ZERO, |at| timer.offset_of(at));
        let timeout_start = if progress.is_timeout_paused { now } else { progress_at };
        let timeout_at = timeout_start.saturating_add(self.state.options.attempt_timeout);
        if timeout_at <= now {
            return self.handle_timeout(false);
        }
        let hedge_delay =
            self.operation.hedge_delay().filter(|_| self.state.phase == Phase::Running);
        let hedge_at = progress_at.saturating_add(Nanos::or_never(hedge_delay));
        if hedge_at > now {
            timer.set_timeout(timeout_at.min(hedge_at));
        } else {
            timer.set_timeout(timeout_at);
            self.state.phase = Phase::Hedged;
            self.try_start_hedge();
        }
        Step::Continue
    }

    fn try_start_hedge(&mut self) {
        let time_left = self.state.timer.time_left();
        let history = self.state.history.get_or_insert_default();
        if !history.withdrawal.try_withdraw(self.strategy.budgets()) {
            return;
        }
        let permit = self.strategy.route(true).then(|| {
            let create_permit = || Some(AttemptPermit::new(AttemptKind::Hedge, None));
            self.strategy.with_permit(|call| call.try_acquire_hedge()).unwrap_or_else(create_permit)
        });
        let Some(permit) = permit.flatten() else { return history.withdrawal.refund() };
        history.time_left_at_start.get_or_insert(time_left);
        // The hedge gets a full attempt timeout.
        self.state.timer.advance_to(self.now());
        self.state.timer.set_timeout(self.state.options.attempt_timeout);
        let scope = self.enter_scope();
        self.create_attempt(self.state.attempt_number, AttemptKind::Hedge, permit);
        self.exit_scope(scope);
    }

    /// Drops the attempt and its hedge, at the attempt timeout or at the deadline.
    #[cold]
    pub(super) fn handle_timeout(&mut self, is_deadline: bool) -> Step<T> {
        let is_server_timeout = self.is_server_timeout(is_deadline);
        let mut classification = Classification {
            retry: self.state.options.retry_on_timeout,
            retry_after: None,
            health: if is_server_timeout { Health::Down } else { Health::Unknown },
        };
        let running_kinds = [AttemptKind::Primary, AttemptKind::Hedge]
            .map(|kind| self.operation.is_running(kind).then_some(kind));
        self.operation.as_mut().cancel();
        self.strategy.classify_timeout(self.state.attempt_number, is_deadline, &mut classification);
        self.strategy.with_permit(|call| {
            // The attempts' own permits were dropped with them.
            for kind in running_kinds.into_iter().flatten() {
                call.complete(&mut AttemptPermit::new(kind, None), classification.health);
            }
            if is_deadline && !is_server_timeout {
                call.prefer_newest_waiter();
            }
        });
        if is_deadline {
            self.state.history_mut().record_failure(AttemptFailure::TimedOut);
            return Step::Stop(StopReason::TotalTimeout);
        }
        self.schedule_retry(AttemptFailure::TimedOut, classification)
    }

    /// Returns `true` if the server had at least half of the time that the timeout measured. Queues and
    /// hooks had the rest.
    fn is_server_timeout(&self, is_deadline: bool) -> bool {
        let (timer, history) =
            (&self.state.timer, self.state.history.as_deref().filter(|_| is_deadline));
        let attempt_time =
            history.and_then(|history| history.time_left_at_start).unwrap_or(timer.timeout());
        let total_time =
            history.and_then(|history| history.time_left_when_queued).unwrap_or(attempt_time);
        let sent_at =
            self.strategy.progress().sent_at.map_or(Nanos::ZERO, |at| timer.offset_of(at));
        let server_time = attempt_time.saturating_sub(sent_at);
        server_time.saturating_add(server_time) >= total_time
    }
}
