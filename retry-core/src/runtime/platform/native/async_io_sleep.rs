//! An async-io timer that is cheap to move between tasks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use atomic_waker::AtomicWaker;

/// async-io wakes its reactor thread whenever a timer's waker changes, so this registers a fixed
/// waker that forwards to the current task.
pub(crate) struct AsyncIoSleep {
    timer: async_io::Timer,
    forwarder: Arc<ForwardingWaker>,
    waker: Waker,
}

struct ForwardingWaker(AtomicWaker);

impl Wake for ForwardingWaker {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

impl AsyncIoSleep {
    pub(super) fn new(deadline: Instant) -> Self {
        let forwarder = Arc::new(ForwardingWaker(AtomicWaker::new()));
        Self {
            timer: async_io::Timer::at(deadline),
            waker: Arc::clone(&forwarder).into(),
            forwarder,
        }
    }
}

impl Future for AsyncIoSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { timer, forwarder, waker } = self.get_mut();
        forwarder.0.register(cx.waker());
        Pin::new(timer).poll(&mut Context::from_waker(waker)).map(drop)
    }
}
