//! Runs an operation repeatedly on a runtime.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

use crate::leak;

/// Runs an operation the given number of times on each thread, and returns the elapsed time.
pub type BenchLoop = Box<dyn Fn(u64) -> Duration>;

#[derive(Clone, Copy)]
pub enum Executor {
    /// The runtime and its thread count.
    Tokio(&'static Runtime, usize),
    AsyncStd(usize),
    /// `futures::executor::block_on`.
    Futures,
}

impl Executor {
    pub fn tokio(thread_count: usize) -> Self {
        let mut builder = if thread_count == 1 {
            Builder::new_current_thread()
        } else {
            Builder::new_multi_thread()
        };
        let runtime = leak(
            builder
                .worker_threads(thread_count)
                .enable_all()
                .build()
                .expect("failed to build the runtime"),
        );
        // Keep a timer that expires before any call's timeouts, as in a busy service. Otherwise
        // each timer that a peer registers would also cost a system call.
        runtime.spawn(async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Self::Tokio(runtime, thread_count)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tokio(_, 1) => "tokio",
            Self::Tokio(..) => "tokio, 2 threads",
            Self::AsyncStd(1) => "async-std",
            Self::AsyncStd(_) => "async-std, 2 threads",
            Self::Futures => "default timer",
        }
    }

    pub fn block_on<T>(self, future: impl Future<Output = T>) -> T {
        match self {
            Self::Tokio(runtime, _) => runtime.block_on(future),
            Self::AsyncStd(_) => async_std::task::block_on(future),
            Self::Futures => futures::executor::block_on(future),
        }
    }

    pub fn repeat<F: Future<Output: Send> + Send>(
        self,
        operation: impl Fn() -> F + Copy + Send + 'static,
    ) -> BenchLoop {
        Box::new(move |count| {
            let task = move || async move {
                for _ in 0..count {
                    black_box(operation().await);
                }
            };
            let start = Instant::now();
            match self {
                Self::Tokio(runtime, thread_count) => {
                    let tasks: Vec<_> = (0..thread_count).map(|_| runtime.spawn(task())).collect();
                    runtime
                        .block_on(futures::future::try_join_all(tasks))
                        .expect("a task panicked");
                }
                Self::AsyncStd(thread_count) => {
                    let tasks: Vec<_> =
                        (0..thread_count).map(|_| async_std::task::spawn(task())).collect();
                    self.block_on(futures::future::join_all(tasks));
                }
                Self::Futures => self.block_on(task()),
            }
            start.elapsed()
        })
    }
}

/// Like [`Executor::repeat`], for a blocking operation.
pub fn repeat_on_threads<T>(
    thread_count: usize,
    operation: impl Fn() -> T + Sync + 'static,
) -> BenchLoop {
    Box::new(move |count| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for _ in 0..thread_count {
                scope.spawn(|| (0..count).for_each(|_| drop(black_box(operation()))));
            }
        });
        start.elapsed()
    })
}
