//! The single timer of a call.
//!
//! Arming a runtime's timer costs more than the rest of a call, and most timeouts never fire. So a
//! timer whose deadline is too early is not reset until it fires, and a finished call returns its
//! timer, still armed with a no-op waker, to a thread-local pool. Pooling is disabled under tokio's
//! paused time, which would auto-advance to that timer.

use std::cell::RefCell;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::clock::{SharedClock, Sleep};
use super::platform::{Instant, RuntimeSleep};

const POOL_CAPACITY: usize = 16;

thread_local! {
    static POOL: RefCell<Vec<Pin<Box<TimerEntry>>>> = const { RefCell::new(Vec::new()) };
}

/// Wakes a task at a deadline that may move. It is cheap to move the deadline later.
///
/// Use one timer with one clock.
#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<TimerEntry>>>);

impl Timer {
    /// Creates an unarmed timer, without allocating.
    #[inline]
    pub const fn new() -> Self {
        Self(None)
    }

    /// Returns `Ready` once `clock` has reached `deadline`.
    pub fn poll_until(
        &mut self,
        deadline: Instant,
        clock: &SharedClock,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if self.0.is_none() && clock.custom().is_none() {
            self.0 = take_from_pool();
        }
        loop {
            let entry = match &mut self.0 {
                Some(entry) if entry.deadline <= deadline => entry,
                other => {
                    *other = None;
                    other.insert(Box::pin(TimerEntry::new(deadline, clock)))
                }
            };
            ready!(entry.as_mut().poll(cx));
            let fired = self.0.take().filter(|fired| fired.deadline == deadline);
            if fired.is_some_and(|fired| {
                !fired.is_runtime_sleep_and(RuntimeSleep::may_fire_early) || clock.now() >= deadline
            }) {
                return Poll::Ready(());
            }
        }
    }

    /// Returns the timer to the pool. Call it from `poll`: in `drop`, the runtime may have shut
    /// down.
    #[inline]
    pub fn release(&mut self) {
        if let Some(entry) = self.0.take() {
            return_to_pool(entry);
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timer").field(&self.0.as_ref().map(|entry| entry.deadline)).finish()
    }
}

fn take_from_pool() -> Option<Pin<Box<TimerEntry>>> {
    let entry = POOL.try_with(|pool| pool.borrow_mut().pop()).ok()??;
    entry.is_runtime_sleep_and(RuntimeSleep::is_on_current_runtime).then_some(entry)
}

fn return_to_pool(mut entry: Pin<Box<TimerEntry>>) {
    // Polling with a no-op waker drops the task's waker.
    if !entry.is_poolable || entry.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
    {
        return;
    }
    let _ = POOL.try_with(|pool| {
        let mut pool = pool.borrow_mut();
        if pool.len() < POOL_CAPACITY {
            pool.push(entry);
        }
    });
}

pin_project! {
    struct TimerEntry {
        deadline: Instant,
        is_poolable: bool,
        #[pin]
        source: SleepSource,
    }
}

pin_project! {
    #[project = SleepSourceProjection]
    enum SleepSource {
        Custom { sleep: Sleep },
        Runtime { #[pin] sleep: RuntimeSleep },
    }
}

impl TimerEntry {
    fn new(deadline: Instant, clock: &SharedClock) -> Self {
        if let Some(clock) = clock.custom() {
            return Self {
                deadline,
                is_poolable: false,
                source: SleepSource::Custom { sleep: clock.sleep_until(deadline) },
            };
        }
        let sleep = RuntimeSleep::new(deadline);
        Self { deadline, is_poolable: sleep.is_poolable(), source: SleepSource::Runtime { sleep } }
    }

    fn is_runtime_sleep_and(&self, predicate: impl FnOnce(&RuntimeSleep) -> bool) -> bool {
        matches!(&self.source, SleepSource::Runtime { sleep } if predicate(sleep))
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.project().source.project() {
            SleepSourceProjection::Custom { sleep } => sleep.as_mut().poll(cx),
            SleepSourceProjection::Runtime { sleep } => sleep.poll(cx),
        }
    }
}
