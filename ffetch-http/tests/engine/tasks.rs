//! A task executor on the manual clock, with deadlock and busy-loop detection.

use std::future::poll_fn;
use std::pin::pin;

use futures::FutureExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::{BoxFuture, RemoteHandle};

use crate::*;

#[derive(Clone)]
pub struct Tasks(UnboundedSender<BoxFuture<'static, ()>>);

impl Tasks {
    /// Runs `test` and the tasks that it spawns. Panics on a deadlock or a busy loop.
    pub fn run<F: Future>(clock: &ManualClock, test: impl FnOnce(Self) -> F) -> F::Output {
        let (spawner, spawned) = unbounded();
        let mut test = pin!(test(Self(spawner)));
        let mut tasks = spawned.for_each_concurrent(None, |task| task).fuse();
        let (mut watchdog, mut now, mut poll_count) =
            (clock.sleep(secs(86_400)), clock.elapsed(), 0);
        clock.run(poll_fn(move |cx| {
            poll_count = if clock.elapsed() == now { poll_count + 1 } else { 0 };
            now = clock.elapsed();
            assert!(poll_count < 20_000, "busy loop: 20,000 polls at {now:?}");
            assert!(
                watchdog.poll_unpin(cx).is_pending(),
                "deadlock: the test was still pending after 24 simulated hours"
            );
            let _ = tasks.poll_unpin(cx);
            test.as_mut().poll(cx)
        }))
    }

    /// Spawns `task`. Dropping the returned handle cancels it.
    pub fn spawn<T: Send>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> RemoteHandle<T> {
        let (task, handle) = task.remote_handle();
        self.0.unbounded_send(task.boxed()).unwrap();
        handle
    }
}
