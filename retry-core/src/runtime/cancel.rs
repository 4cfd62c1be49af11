//! Cancellation tokens.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::sync::{Mutex, lock_unpoisoned};

use super::sync::AtomicBool;

#[cfg(all(test, loom))]
mod races;

/// Cancels the calls that it is given to. Clones are the same token.
///
/// ```
/// use ffetch_retry::CancelToken;
///
/// let shutdown = CancelToken::new();
/// let job = shutdown.child();
/// shutdown.cancel();
/// assert!(job.is_cancelled());
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Node>);

#[derive(Default)]
struct Node {
    is_cancelled: AtomicBool,
    waiters: Mutex<Slab<Waiter>>,
    /// This token's entry among the waiters of its parent.
    parent_entry: OnceLock<Cancelled>,
}

enum Waiter {
    Task(Waker),
    Child(Weak<Node>),
}

impl Drop for Node {
    /// Frees the ancestors iteratively, because recursion over a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.parent_entry.take();
        while let Some(entry) = next {
            let parent = Arc::clone(&entry.token.0);
            drop(entry);
            next = Arc::into_inner(parent).and_then(|mut node| node.parent_entry.take());
        }
    }
}

impl CancelToken {
    /// Creates a token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a token that is cancelled with this one. Cancelling the child does not affect this one.
    pub fn child(&self) -> Self {
        let (child, mut entry) = (Self::new(), self.cancelled());
        let mut waiters = lock_unpoisoned(&self.0.waiters);
        if self.is_cancelled() {
            child.0.is_cancelled.store(true, Ordering::Release);
        } else {
            entry.index = waiters.insert(Waiter::Child(Arc::downgrade(&child.0)));
        }
        drop(waiters);
        let _ = child.0.parent_entry.set(entry);
        child
    }

    /// Cancels this token and its descendants. This cannot be undone.
    pub fn cancel(&self) {
        let mut nodes = vec![Arc::clone(&self.0)];
        while let Some(node) = nodes.pop() {
            node.is_cancelled.store(true, Ordering::Release);
            let waiters = std::mem::take(&mut *lock_unpoisoned(&node.waiters));
            for (_, waiter) in waiters {
                match waiter {
                    Waiter::Task(waker) => waker.wake(),
                    Waiter::Child(child) => nodes.extend(child.upgrade()),
                }
            }
        }
    }

    /// Returns `true` if the token has been cancelled.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Acquire)
    }

    /// Returns a future that completes when the token is cancelled.
    #[inline]
    pub fn cancelled(&self) -> Cancelled {
        Cancelled { token: self.clone(), index: UNREGISTERED }
    }
}

/// A token equals its clones.
impl PartialEq for CancelToken {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CancelToken {}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

/// An index that is in no slab. It takes half the space of an `Option`, in every call with a token.
const UNREGISTERED: usize = usize::MAX;

/// The future of [`CancelToken::cancelled`]. Dropping it removes its waker from the token.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Cancelled {
    pub(crate) token: CancelToken,
    /// Its index among the token's waiters.
    index: usize,
}

impl Future for Cancelled {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { token, index } = self.get_mut();
        let mut waiters = lock_unpoisoned(&token.0.waiters);
        if token.is_cancelled() {
            return Poll::Ready(());
        }
        let _replaced = match waiters.get_mut(*index) {
            Some(Waiter::Task(waker)) if waker.will_wake(cx.waker()) => None,
            Some(waiter) => Some(std::mem::replace(waiter, Waiter::Task(cx.waker().clone()))),
            None => {
                *index = waiters.insert(Waiter::Task(cx.waker().clone()));
                None
            }
        };
        // Dropping a waker can drop a task, and with it another future that locks this token.
        drop(waiters);
        Poll::Pending
    }
}

impl Drop for Cancelled {
    #[inline]
    fn drop(&mut self) {
        // A cancelled token has removed all its waiters, and registers no more.
        if self.index != UNREGISTERED && !self.token.is_cancelled() {
            let _waiter = lock_unpoisoned(&self.token.0.waiters).try_remove(self.index);
        }
    }
}
