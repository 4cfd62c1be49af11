//! Per-thread copies of a value, which reduce contention between threads.

use std::sync::atomic::{AtomicUsize, Ordering};

const SHARD_COUNT: usize = 16;

static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LOCAL_INDEX: usize = THREAD_COUNT.fetch_add(1, Ordering::Relaxed) % SHARD_COUNT;
}

/// A fixed number of `T`, each on its own cache line.
#[derive(Debug, Default)]
pub struct Shards<T>([CachePadded<T>; SHARD_COUNT]);

#[derive(Debug, Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

impl<T> Shards<T> {
    /// Returns the index of the shard that the current thread should write to.
    pub fn local_index(&self) -> usize {
        LOCAL_INDEX.with(|index| *index)
    }

    /// Returns the shard at `index`, which came from `local_index` on any thread.
    pub fn get(&self, index: usize) -> &T {
        &self.0[index].0
    }

    /// Returns every shard.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|shard| &shard.0)
    }
}
