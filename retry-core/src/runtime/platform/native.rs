//! The native platform: threads, the system clock and an optional async runtime.

#[cfg(feature = "async-io")]
mod async_io_sleep;

pub use std::marker::{Send as MaybeSend, Sync as MaybeSync};
use std::pin::Pin;
use std::task::{Context, Poll};
pub use std::time::Instant;
use std::time::SystemTime;

use pin_project_lite::pin_project;

/// A value that is `Send` and `Sync`, if it is [`MaybeSend`] and [`MaybeSync`].
pub type Sendable<T> = T;

/// Returns `value` as a [`Sendable`].
pub fn sendable<T>(value: T) -> Sendable<T> {
    value
}

/// Returns the wall-clock time.
pub fn system_time() -> SystemTime {
    SystemTime::now()
}

/// Returns the current runtime's time.
pub(crate) fn now() -> Instant {
    // This follows paused time, and is the system's time outside a runtime.
    #[cfg(feature = "tokio")]
    return tokio::time::Instant::now().into_std();
    #[cfg(not(feature = "tokio"))]
    Instant::now()
}

/// Sleeps under any executor.
pub(crate) fn sleep_until(deadline: Instant) -> futures_timer::Delay {
    futures_timer::Delay::new(deadline.saturating_duration_since(Instant::now()))
}

/// A timer that works under any executor.
#[cfg(feature = "async-io")]
type FallbackSleep = async_io_sleep::AsyncIoSleep;
#[cfg(not(feature = "async-io"))]
type FallbackSleep = futures_timer::Delay;

#[cfg(feature = "tokio")]
pin_project! {
    /// A timer of the runtime in use.
    #[project = RuntimeSleepProjection]
    pub(crate) enum RuntimeSleep {
        Tokio { #[pin] sleep: tokio::time::Sleep, runtime: tokio::runtime::Id },
        Fallback { sleep: FallbackSleep },
    }
}

// The macro takes no `cfg` on a variant.
#[cfg(not(feature = "tokio"))]
pin_project! {
    #[project = RuntimeSleepProjection]
    pub(crate) enum RuntimeSleep {
        Fallback { sleep: FallbackSleep },
    }
}

#[cfg(feature = "tokio")]
fn get_tokio_runtime_id() -> Option<tokio::runtime::Id> {
    tokio::runtime::Handle::try_current().ok().map(|runtime| runtime.id())
}

impl RuntimeSleep {
    pub(crate) fn new(deadline: Instant) -> Self {
        #[cfg(feature = "tokio")]
        if let Some(runtime) = get_tokio_runtime_id() {
            return Self::Tokio { sleep: tokio::time::sleep_until(deadline.into()), runtime };
        }
        #[cfg(feature = "async-io")]
        return Self::Fallback { sleep: async_io_sleep::AsyncIoSleep::new(deadline) };
        #[cfg(not(feature = "async-io"))]
        Self::Fallback { sleep: sleep_until(deadline) }
    }

    /// Returns `true` if it may stay armed in the pool. Paused time would auto-advance to it.
    pub(crate) fn is_poolable(&self) -> bool {
        // tokio has no API for this, but its clock equals the system's until it is first paused.
        let is_paused = || {
            let (before, runtime_now) = (Instant::now(), now());
            runtime_now < before || runtime_now > Instant::now()
        };
        matches!(self, Self::Fallback { .. }) || !is_paused()
    }

    /// Returns `true` for a tokio timer, which fires early when its runtime shuts down.
    pub(crate) fn may_fire_early(&self) -> bool {
        !matches!(self, Self::Fallback { .. })
    }

    /// Returns `true` if `new` would currently select the same runtime.
    pub(crate) fn is_on_current_runtime(&self) -> bool {
        #[cfg(feature = "tokio")]
        return match self {
            Self::Tokio { runtime, .. } => get_tokio_runtime_id() == Some(*runtime),
            Self::Fallback { .. } => get_tokio_runtime_id().is_none(),
        };
        #[cfg(not(feature = "tokio"))]
        true
    }

    pub(crate) fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.project() {
            // Polling would panic if it fired because its runtime shut down.
            #[cfg(feature = "tokio")]
            RuntimeSleepProjection::Tokio { sleep, .. } if sleep.is_elapsed() => Poll::Ready(()),
            // The timeout must fire even if the attempt has exhausted the task's coop budget.
            #[cfg(feature = "tokio")]
            RuntimeSleepProjection::Tokio { sleep, .. } => {
                Pin::new(&mut tokio::task::unconstrained(sleep)).poll(cx)
            }
            RuntimeSleepProjection::Fallback { sleep } => Pin::new(sleep).poll(cx),
        }
    }
}
