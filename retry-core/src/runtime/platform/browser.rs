//! The JavaScript platform: a page, a worker or Node. It is single-threaded, and std has no clock.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use gloo_timers::future::TimeoutFuture;
pub use web_time::Instant;
use web_time::web::SystemTimeExt;

/// `Send` natively. In a browser, any type.
pub trait MaybeSend {}
impl<T: ?Sized> MaybeSend for T {}

/// `Sync` natively. In a browser, any type.
pub trait MaybeSync {}
impl<T: ?Sized> MaybeSync for T {}

/// A wrapper that is `Send` and `Sync`, which is sound because there is only one thread.
pub type Sendable<T> = send_wrapper::SendWrapper<T>;

/// Wraps `value` in a [`Sendable`].
pub fn sendable<T>(value: T) -> Sendable<T> {
    Sendable::new(value)
}

/// Returns the wall-clock time.
pub fn system_time() -> SystemTime {
    web_time::SystemTime::now().to_std()
}

pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send + Sync {
    let mut sleep = RuntimeSleep::new(deadline);
    std::future::poll_fn(move |cx| Pin::new(&mut sleep).poll(cx))
}

/// `setTimeout`, which is cleared when this is dropped.
pub(crate) struct RuntimeSleep {
    deadline: Instant,
    timeout: Sendable<TimeoutFuture>,
}

impl RuntimeSleep {
    pub(crate) fn new(deadline: Instant) -> Self {
        // `setTimeout` treats a longer delay as zero.
        let max_millis = i32::MAX as u128;
        let millis = deadline.saturating_duration_since(now()).as_nanos().div_ceil(1_000_000);
        Self { deadline, timeout: sendable(TimeoutFuture::new(millis.min(max_millis) as u32)) }
    }

    /// An armed timer would keep Node from exiting.
    pub(crate) fn is_poolable(&self) -> bool {
        false
    }

    pub(crate) fn may_fire_early(&self) -> bool {
        false
    }

    pub(crate) fn is_on_current_runtime(&self) -> bool {
        true
    }

    /// `setTimeout` and the clock round differently, so expiry is checked against the clock.
    pub(crate) fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(Pin::new(&mut self.timeout).poll(cx));
            if now() >= self.deadline {
                return Poll::Ready(());
            }
            *self = Self::new(self.deadline);
        }
    }
}
