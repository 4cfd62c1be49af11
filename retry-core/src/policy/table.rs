//! A map from keys to shared values, in bounded memory.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

/// Values that calls are using are kept beyond this limit.
const MAX_KEYS: usize = 10_000;

pub(super) struct KeyedTable<V> {
    entries: RwLock<Entries<V>>,
    /// Selects the values to evict first, and those to evict next. Any other unused value goes last.
    eviction_order: [fn(&V) -> bool; 2],
}

struct Entries<V> {
    values: HashMap<Arc<str>, Arc<V>>,
    /// The number of values that remained after the latest eviction.
    retained_count: usize,
}

impl<V> KeyedTable<V> {
    pub(super) fn new(eviction_order: [fn(&V) -> bool; 2]) -> Self {
        let entries = Entries { values: HashMap::new(), retained_count: 0 };
        Self { entries: RwLock::new(entries), eviction_order }
    }

    fn read(&self) -> RwLockReadGuard<'_, Entries<V>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, key: &str) -> Option<Arc<V>> {
        self.read().values.get(key).cloned()
    }

    pub(super) fn get_or_insert_with(
        &self,
        key: &str,
        create: impl FnOnce(Arc<str>) -> V,
    ) -> Arc<V> {
        if let Some(value) = self.get(key) {
            return value;
        }
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        if entries.values.len() >= MAX_KEYS.max(entries.retained_count / 3 * 4) {
            entries.evict(self.eviction_order);
        }
        let entry = entries.values.entry(key.into());
        Arc::clone(entry.or_insert_with_key(|key| Arc::new(create(Arc::clone(key)))))
    }

    pub(super) fn values(&self) -> Vec<Arc<V>> {
        self.read().values.values().cloned().collect()
    }
}

impl<V> Entries<V> {
    /// Frees a quarter of the capacity, which amortizes the scan over that many insertions.
    fn evict(&mut self, [first, second]: [fn(&V) -> bool; 2]) {
        let mut excess = self.values.len().saturating_sub(MAX_KEYS / 4 * 3);
        for is_evictable in [first, second, |_| true] {
            self.values.retain(|_, value| {
                let is_evicted = excess > 0 && Arc::strong_count(value) == 1 && is_evictable(value);
                excess -= usize::from(is_evicted);
                !is_evicted
            });
        }
        self.retained_count = self.values.len();
    }
}
