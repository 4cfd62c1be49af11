//! The `Clock` trait and its default implementations.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::platform;
use super::platform::Instant;

/// The future of [`Clock::sleep_until`].
pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// A source of time.
///
/// By default a call uses tokio's timer inside a tokio runtime (feature `tokio`), else async-io's
/// (feature `async-io`), else [`ThreadClock`]'s. In a browser it uses `setTimeout`, and `Instant`
/// is that of the `web-time` crate.
pub trait Clock: Send + Sync + 'static {
    /// Returns the current time, which must be monotonic.
    fn now(&self) -> Instant;

    /// Returns a future that completes once `now` has reached `deadline`.
    fn sleep_until(&self, deadline: Instant) -> Sleep;

    /// Blocks until `deadline`, or until the thread is unparked. It may return early.
    fn park_until(&self, deadline: Instant) {
        thread::park_timeout(deadline.saturating_duration_since(self.now()));
    }
}

/// The system clock, with timers on a background thread. It works under any executor.
///
/// Set it explicitly in a tokio runtime that was built without its time driver: that case cannot be
/// detected, and tokio's timer panics there.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadClock;

impl Clock for ThreadClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        Box::pin(platform::sleep_until(deadline))
    }
}

/// A [`Clock`] that is cheap to clone. The default is the clock of the runtime in use.
#[derive(Clone, Default)]
pub struct SharedClock(Option<Arc<dyn Clock>>);

impl SharedClock {
    pub(crate) const DEFAULT: &Self = &Self(None);

    /// Wraps `clock` in an `Arc`.
    pub fn new(clock: impl Clock) -> Self {
        Self(Some(Arc::new(clock)))
    }

    /// Returns the current time.
    #[inline]
    pub fn now(&self) -> Instant {
        match self.custom() {
            Some(clock) => clock.now(),
            None => platform::now(),
        }
    }

    /// Returns the clock for a blocking call. tokio's paused time would not advance while it parks.
    pub(crate) fn for_blocking(&self) -> &dyn Clock {
        self.custom().unwrap_or(&ThreadClock)
    }

    #[inline]
    pub(crate) fn custom(&self) -> Option<&dyn Clock> {
        self.0.as_deref()
    }
}

impl fmt::Debug for SharedClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "SharedClock(custom)" } else { "SharedClock(default)" })
    }
}

/// Returns `start + duration`, with `duration` limited to 100 years to prevent overflow.
#[inline]
pub(crate) fn add_saturating(start: Instant, duration: Duration) -> Instant {
    start + duration.min(Duration::from_secs(100 * 365 * 24 * 3600))
}

/// Creates a waker that unparks the current thread.
pub(crate) fn create_thread_waker() -> Waker {
    struct ThreadWaker(Thread);

    impl Wake for ThreadWaker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(ThreadWaker(thread::current())).into()
}
