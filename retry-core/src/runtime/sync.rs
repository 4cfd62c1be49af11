//! The mutex and the atomics: loom's in its tests, and otherwise std's.

use std::sync::PoisonError;

std::cfg_select! {
    all(test, loom) => {
        pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64};
        pub(crate) use loom::sync::{Mutex, MutexGuard};
    }
    _ => {
        pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64};
        pub(crate) use std::sync::{Mutex, MutexGuard};
    }
}

/// Locks `mutex` even if it is poisoned, so that one call's panic does not fail the others.
pub(crate) fn lock_unpoisoned<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
