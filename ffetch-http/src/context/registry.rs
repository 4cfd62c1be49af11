//! The pending calls of a client, so that they can be listed and aborted.

use std::sync::{Arc, Mutex};

use ffetch_retry::internal::Shards;
use slab::Slab;

use crate::types::sync::lock_unpoisoned;

/// Each thread inserts into its own shard, so threads seldom contend for a lock.
pub(crate) struct Registry<C>(Shards<Mutex<Shard<C>>>);

struct Shard<C> {
    /// Each call with its sequence number.
    calls: Slab<(u64, Arc<C>)>,
    insert_count: u64,
}

impl<C> Default for Shard<C> {
    fn default() -> Self {
        Self { calls: Slab::new(), insert_count: 0 }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RegistryKey {
    shard_index: usize,
    index: usize,
}

impl<C> Registry<C> {
    pub(crate) fn new() -> Self {
        Self(Shards::default())
    }

    pub(crate) fn insert(&self, call: Arc<C>) -> RegistryKey {
        let shard_index = self.0.local_index();
        let Shard { calls, insert_count } = &mut *lock_unpoisoned(self.0.get(shard_index));
        *insert_count += 1;
        RegistryKey { shard_index, index: calls.insert((*insert_count, call)) }
    }

    pub(crate) fn remove(&self, key: RegistryKey) {
        lock_unpoisoned(self.0.get(key.shard_index)).calls.remove(key.index);
    }

    /// Returns every call. Those that started on one thread are oldest first.
    pub(crate) fn list_calls(&self) -> Vec<Arc<C>> {
        // All locks are held at once, so that a chain of calls cannot move from an unread shard to a read one.
        let shards: Vec<_> = self.0.iter().map(lock_unpoisoned).collect();
        let entries = shards.iter().flat_map(|shard| &shard.calls);
        let mut calls: Vec<_> = entries.map(|(_, entry)| entry.clone()).collect();
        drop(shards);
        calls.sort_unstable_by_key(|(sequence_number, _)| *sequence_number);
        calls.into_iter().map(|(_, call)| call).collect()
    }
}
