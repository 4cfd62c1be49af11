//! What other tasks can observe of a call, and their means to abort it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::Context;
use std::time::Duration;

use event_listener::{Event, EventListener};
use ffetch_retry::internal::platform::Instant;
use ffetch_retry::internal::{IdleTracker, SharedClock};
use ffetch_retry::{CancelToken, Cancelled};
use futures_util::task::AtomicWaker;
use http::StatusCode;

use crate::types::error::ErrorKind;
use crate::types::sync::lock_unpoisoned;

pub(crate) type CallResult = Result<StatusCode, ErrorKind>;

#[derive(Default)]
pub(crate) struct CallStatus {
    /// Set at the first poll, if a setting needs it.
    started_at: OnceLock<Instant>,
    attempt_count: AtomicU32,
    hedge_count: AtomicU32,
    is_token_refresh: AtomicBool,
    is_aborted: AtomicBool,
    /// The task that last polled the call or its body.
    waker: AtomicWaker,
    lifecycle: Mutex<Lifecycle>,
    /// Notified when the call returns, ends or is aborted, if `Lifecycle::has_listeners` is set.
    changed: Event,
}

/// No hook runs under its lock.
#[derive(Default)]
struct Lifecycle {
    /// The number of `CallGuard`s: one for the call's future, and one for its streamed body.
    guard_count: u8,
    /// Set when the call returns, and again if its body fails.
    result: Option<CallResult>,
    body_tracker: Option<Arc<IdleTracker>>,
    has_listeners: bool,
    tokens: Vec<(CancelToken, Cancelled)>,
}

pub(crate) enum CallPhase {
    Running,
    /// Only its body remains, which counts as ended if it is not polled for this long.
    Streaming(Duration),
    Ended(CallResult),
}

impl CallStatus {
    fn lock(&self) -> MutexGuard<'_, Lifecycle> {
        lock_unpoisoned(&self.lifecycle)
    }

    pub(crate) fn started_at(&self) -> Option<Instant> {
        self.started_at.get().copied()
    }

    pub(crate) fn set_started_at(&self, now: Instant) {
        self.started_at.get_or_init(|| now);
    }

    pub(crate) fn attempt_count(&self) -> u32 {
        self.attempt_count.load(Relaxed)
    }

    pub(crate) fn hedge_count(&self) -> u32 {
        self.hedge_count.load(Relaxed)
    }

    /// Only the call's own task counts, so no atomic read-modify-write is needed.
    pub(crate) fn count_attempt(&self, is_hedge: bool) {
        let count = if is_hedge { &self.hedge_count } else { &self.attempt_count };
        count.store(count.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// Returns `true` if the `log_in` function of `auth` made the call.
    pub(crate) fn is_token_refresh(&self) -> bool {
        self.is_token_refresh.load(Relaxed)
    }

    pub(crate) fn mark_token_refresh(&self) {
        self.is_token_refresh.store(true, Relaxed);
    }

    pub(crate) fn abort(&self) {
        self.is_aborted.store(true, Release);
        self.waker.wake();
        self.notify_listeners(self.lock());
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.is_aborted.load(Acquire)
    }

    /// Returns `true` if the call is aborted. Otherwise the task is woken when it is.
    pub(crate) fn poll_aborted(&self, cx: &Context<'_>) -> bool {
        self.waker.register(cx.waker());
        self.is_aborted()
    }

    /// Keeps the result of `subscribe` for as long as the call, unless the call already has `token`.
    pub(super) fn add_token(&self, token: &CancelToken, subscribe: impl FnOnce() -> Cancelled) {
        if !self.lock().tokens.iter().any(|(attached, _)| attached == token) {
            let subscription = subscribe();
            self.lock().tokens.push((token.clone(), subscription));
        }
    }

    pub(crate) fn set_result(&self, result: CallResult) {
        self.lock().result = Some(result);
    }

    pub(crate) fn get_body_tracker(&self) -> Option<Arc<IdleTracker>> {
        self.lock().body_tracker.clone()
    }

    /// Counts the guard of the call's future, or that of a body with `body_tracker`.
    pub(super) fn add_guard(&self, body_tracker: Option<Arc<IdleTracker>>) {
        let mut lifecycle = self.lock();
        lifecycle.guard_count += 1;
        lifecycle.body_tracker = body_tracker;
    }

    /// Removes a guard. If it was the last, `on_last` runs before the listeners are notified.
    pub(super) fn remove_guard(&self, on_last: impl FnOnce()) {
        let mut lifecycle = self.lock();
        lifecycle.guard_count -= 1;
        if lifecycle.guard_count == 0 {
            on_last();
        }
        self.notify_listeners(lifecycle);
    }

    /// Returns a future that completes at the next change of [`get_phase`](Self::get_phase), other than
    /// a body becoming idle.
    pub(crate) fn listen(&self) -> EventListener {
        self.lock().has_listeners = true;
        self.changed.listen()
    }

    /// A notification would allocate, so it is skipped if nobody has ever listened.
    fn notify_listeners(&self, lifecycle: MutexGuard<'_, Lifecycle>) {
        let has_listeners = lifecycle.has_listeners;
        drop(lifecycle);
        if has_listeners {
            self.changed.notify(usize::MAX);
        }
    }

    pub(crate) fn get_phase(&self, clock: &SharedClock) -> CallPhase {
        let lifecycle = self.lock();
        let (guard_count, result, tracker) =
            (lifecycle.guard_count, lifecycle.result, lifecycle.body_tracker.clone());
        drop(lifecycle);
        match (result, tracker) {
            _ if guard_count == 0 => CallPhase::Ended(result.unwrap_or(Err(ErrorKind::Aborted))),
            (Some(_), Some(_)) if self.is_aborted() => CallPhase::Ended(Err(ErrorKind::Aborted)),
            (Some(result), Some(tracker)) => tracker
                .time_until_idle(clock.now())
                .map_or(CallPhase::Ended(result), CallPhase::Streaming),
            _ => CallPhase::Running,
        }
    }
}
