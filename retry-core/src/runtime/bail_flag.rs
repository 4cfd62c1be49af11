//! The flag that an attempt sets when it bails.
//!
//! `Attempt` is `Copy` and `'static`, so it cannot hold a reference count, and an allocation would
//! double the cost of a successful call. The flags are therefore leaked and reused: their number is
//! bounded by the peak number of concurrent calls. A generation counter makes stale handles no-ops.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use super::clock::SharedClock;
use super::platform::Instant;
use super::shards::Shards;
use super::sync::AtomicU64;
use super::sync::{Mutex, lock_unpoisoned};

#[cfg(all(test, loom))]
mod races;

const BAILED: u64 = 1;
/// Set if `Slot::clock` holds the call's clock.
const HAS_CUSTOM_CLOCK: u64 = 2;
/// The bits from this one upward count the generation.
const GENERATION_UNIT: u64 = 4;

#[derive(Default)]
struct Slot {
    state: AtomicU64,
    clock: Mutex<SharedClock>,
    /// The free list that the slot returns to, so that it is reused by the thread that allocated it.
    shard_index: usize,
}

static FREE_LISTS: LazyLock<Shards<Mutex<Vec<&Slot>>>> = LazyLock::new(Shards::default);

thread_local! {
    /// The slot that this thread released last. Sequential calls reuse it without a lock.
    static CACHED_SLOT: CachedSlot = const { CachedSlot(Cell::new(None)) };
}

struct CachedSlot(Cell<Option<&'static Slot>>);

impl Drop for CachedSlot {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            slot.push_to_free_list();
        }
    }
}

impl Slot {
    #[cold]
    fn pop_or_allocate() -> &'static Self {
        let shard_index = FREE_LISTS.local_index();
        let free = lock_unpoisoned(FREE_LISTS.get(shard_index)).pop();
        free.unwrap_or_else(|| Box::leak(Box::new(Self { shard_index, ..Self::default() })))
    }

    #[cold]
    fn push_to_free_list(&'static self) {
        lock_unpoisoned(FREE_LISTS.get(self.shard_index)).push(self);
    }

    #[inline]
    fn clear_clock(&self) {
        let state = self.state.load(Ordering::Relaxed);
        if state & HAS_CUSTOM_CLOCK != 0 {
            self.state.store(state & !HAS_CUSTOM_CLOCK, Ordering::Release);
            self.set_clock(SharedClock::default());
        }
    }

    fn set_clock(&self, clock: SharedClock) {
        // Dropping a clock runs the user's code, so it happens after the lock is released.
        let _previous = std::mem::replace(&mut *lock_unpoisoned(&self.clock), clock);
    }
}

/// A call's exclusive use of a slot, until it is dropped.
pub(crate) struct BailFlag(&'static Slot);

impl BailFlag {
    #[inline]
    pub(crate) fn acquire() -> Self {
        let cached = CACHED_SLOT.try_with(|cached| cached.0.take()).ok().flatten();
        Self(cached.unwrap_or_else(Slot::pop_or_allocate))
    }

    /// Starts a generation for a new attempt. Handles of earlier attempts no longer have an effect.
    #[inline]
    pub(crate) fn start_generation(&self, clock: &SharedClock) -> BailHandle {
        let mut state = (self.0.state.load(Ordering::Relaxed) | (GENERATION_UNIT - 1)) + 1;
        if clock.custom().is_some() {
            state |= HAS_CUSTOM_CLOCK;
            self.0.set_clock(clock.clone());
        }
        // A plain store suffices: it can only overwrite the bail of an attempt that has ended.
        self.0.state.store(state, Ordering::Release);
        BailHandle { slot: self.0, state }
    }

    /// Returns another handle of the current generation, for a hedge.
    pub(crate) fn current_handle(&self) -> BailHandle {
        BailHandle { slot: self.0, state: self.0.state.load(Ordering::Relaxed) & !BAILED }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.state.load(Ordering::Acquire) & BAILED != 0
    }
}

impl Drop for BailFlag {
    #[inline]
    fn drop(&mut self) {
        self.0.clear_clock();
        let displaced = CACHED_SLOT.try_with(|cached| cached.0.replace(Some(self.0)));
        if let Some(slot) = displaced.unwrap_or(Some(self.0)) {
            slot.push_to_free_list();
        }
    }
}

/// One attempt's reference to its call's flag and clock.
#[derive(Clone, Copy)]
pub(crate) struct BailHandle {
    slot: &'static Slot,
    state: u64,
}

impl BailHandle {
    pub(crate) fn bail(self) {
        let (slot, bailed) = (self.slot, self.state | BAILED);
        // The exchange fails, harmlessly, if the attempt has ended or has already bailed.
        let _ =
            slot.state.compare_exchange(self.state, bailed, Ordering::AcqRel, Ordering::Relaxed);
    }

    /// Returns the time on the call's clock, or `None` if that is a custom clock and the attempt has ended.
    pub(crate) fn now(self) -> Option<Instant> {
        if self.state & HAS_CUSTOM_CLOCK == 0 {
            return Some(SharedClock::DEFAULT.now());
        }
        let clock = lock_unpoisoned(&self.slot.clock).clone();
        (self.slot.state.load(Ordering::Acquire) & !BAILED == self.state).then(|| clock.now())
    }
}
