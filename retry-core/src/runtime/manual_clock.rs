//! A clock that tests advance manually.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::clock::{Clock, Sleep, add_saturating, create_thread_waker};
use super::platform::Instant;
use super::sync::{Mutex, MutexGuard, lock_unpoisoned};

/// A virtual clock for tests, on which delays take no real time. Clones share the time. It needs
/// the `test-util` feature.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Backoff, ManualClock, Options, retry};
///
/// let clock = ManualClock::new();
/// let hourly = Options::new().retries(2).backoff(Backoff::constant(Duration::from_secs(3600)));
/// let call = retry(|_| async { Err::<(), _>("down") }, hourly).clock(clock.clone());
///
/// assert_eq!(clock.run(call).unwrap_err().attempts(), 3);
/// assert_eq!(clock.elapsed(), Duration::from_secs(7200));
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    start: Instant,
    now: Instant,
    /// Ordered by deadline, then by creation.
    sleepers: BTreeMap<(Instant, u64), Waker>,
    last_sleep_id: u64,
}

impl ManualClock {
    /// Creates a paused clock.
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Arc::new(Mutex::new(State {
            start: now,
            now,
            sleepers: BTreeMap::new(),
            last_sleep_id: 0,
        })))
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        lock_unpoisoned(&self.0)
    }

    /// Returns the total time by which the clock has advanced.
    pub fn elapsed(&self) -> Duration {
        let state = self.lock_state();
        state.now - state.start
    }

    /// Returns the number of pending sleeps.
    pub fn sleepers(&self) -> usize {
        self.lock_state().sleepers.len()
    }

    /// Returns a future that completes when the clock has advanced by `duration`.
    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(add_saturating(self.now(), duration))
    }

    /// Advances the clock by `duration`, and wakes the expired sleeps.
    pub fn advance(&self, duration: Duration) {
        self.advance_to(add_saturating(self.now(), duration));
    }

    fn advance_to(&self, time: Instant) {
        let mut state = self.lock_state();
        state.now = state.now.max(time);
        let mut expired = Vec::new();
        while state.sleepers.first_key_value().is_some_and(|(key, _)| key.0 <= state.now) {
            expired.extend(state.sleepers.pop_first());
        }
        drop(state);
        expired.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Runs `future` on this thread. Whenever it is idle, the clock advances to the next timer.
    ///
    /// It does not wait for real I/O before it advances. With sockets, use
    /// [`advance`](Self::advance).
    pub fn run<F: Future>(&self, future: F) -> F::Output {
        let signal =
            Arc::new(WakeSignal { woken: AtomicBool::new(true), thread: create_thread_waker() });
        let waker = Waker::from(Arc::clone(&signal));
        let mut future = pin!(future);
        loop {
            if signal.woken.swap(false, Ordering::AcqRel) {
                if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
                {
                    return output;
                }
                continue;
            }
            let next = self.lock_state().sleepers.keys().next().map(|key| key.0);
            match next {
                Some(time) => self.advance_to(time),
                None => std::thread::park(),
            }
        }
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Instant {
        self.lock_state().now
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        let mut state = self.lock_state();
        state.last_sleep_id += 1;
        Box::pin(ManualSleep { clock: self.clone(), key: (deadline, state.last_sleep_id) })
    }

    /// Advances to `deadline`, so that a blocking call takes no real time either.
    fn park_until(&self, deadline: Instant) {
        self.advance_to(deadline);
    }
}

struct WakeSignal {
    woken: AtomicBool,
    thread: Waker,
}

impl Wake for WakeSignal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.wake_by_ref();
    }
}

struct ManualSleep {
    clock: ManualClock,
    key: (Instant, u64),
}

impl Future for ManualSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.clock.lock_state();
        if state.now >= self.key.0 {
            return Poll::Ready(());
        }
        let _stale = state.sleepers.insert(self.key, cx.waker().clone());
        drop(state);
        Poll::Pending
    }
}

impl Drop for ManualSleep {
    fn drop(&mut self) {
        let _waker = self.clock.lock_state().sleepers.remove(&self.key);
    }
}
