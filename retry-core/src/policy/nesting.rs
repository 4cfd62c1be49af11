//! Detects a call that is nested in an attempt of another call under the same policy.
//!
//! A nested call must not wait for anything that its parent holds, because the parent waits for it.
//! So while an attempt is polled, the concurrency permits and the probe of its call are listed in a
//! thread-local stack. Objects are identified by address: each outlives its entries.

use std::cell::RefCell;
use std::sync::Arc;

use crate::breaker::circuit::Circuit;
use crate::limit::concurrency::semaphore::Semaphore;

thread_local! {
    static HELD_RESOURCES: RefCell<Vec<HeldResource>> = const { RefCell::new(Vec::new()) };
}

/// Matches no semaphore or circuit. The policy's own address could be that of its default circuit.
pub(super) const NO_ADDRESS: usize = 0;

/// A permit or a probe that an enclosing call holds.
pub(super) struct HeldResource {
    pub(super) caller: Caller,
    /// The address of the semaphore or the circuit, or `NO_ADDRESS` for a rate permit.
    pub(super) address: usize,
    /// See `ConcurrencyPermit::lender`.
    pub(super) lender: Option<Arc<Semaphore>>,
    /// Cleared if the call loses the permit during the scope.
    pub(super) is_valid: bool,
}

impl HeldResource {
    #[inline(always)]
    pub(super) fn push(
        stack: &mut Vec<Self>,
        caller: Caller,
        address: usize,
        lender: Option<Arc<Semaphore>>,
    ) {
        // `Vec::push` would build the entry on the call stack and then copy it.
        stack.extend(std::iter::once_with(|| Self { caller, address, lender, is_valid: true }));
    }
}

/// The addresses of a call's policy and of its permit.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Caller {
    pub(super) policy: usize,
    pub(super) permit: usize,
}

pub(super) fn get_address<T>(value: &T) -> usize {
    std::ptr::from_ref(value).addr()
}

/// Returns `None` during the destruction of the thread's locals.
#[inline(always)]
fn with_stack<R>(access: impl FnOnce(&mut Vec<HeldResource>) -> R) -> Option<R> {
    HELD_RESOURCES.try_with(|stack| access(&mut stack.borrow_mut())).ok()
}

impl Caller {
    /// Applies `access` to the innermost resource of an enclosing call that `is_match` accepts.
    fn find_enclosing<R>(
        self,
        is_match: impl Fn(&HeldResource) -> bool,
        access: impl FnOnce(&mut HeldResource) -> R,
    ) -> Option<R> {
        with_stack(|stack| {
            stack.iter_mut().rfind(|held| held.caller != self && is_match(held)).map(access)
        })?
    }

    /// Returns `true` if an enclosing call holds a resource of the same policy.
    pub(super) fn is_nested(self) -> bool {
        self.find_enclosing(|held| held.caller.policy == self.policy, |_| ()).is_some()
    }

    /// Returns `true` if an enclosing call is the probe of `circuit`.
    pub(super) fn is_nested_in_probe(self, circuit: &Circuit) -> bool {
        self.find_enclosing(|held| held.is_valid && held.address == get_address(circuit), |_| ())
            .is_some()
    }

    /// Returns the lender of the innermost enclosing call that holds a permit of `limit`.
    pub(super) fn find_lender(self, limit: &Semaphore) -> Option<Arc<Semaphore>> {
        let create_lender = || Arc::new(Semaphore::new(1, usize::MAX));
        self.find_enclosing(
            |held| held.is_valid && held.address == get_address(limit),
            |held| Arc::clone(held.lender.get_or_insert_with(create_lender)),
        )
    }

    /// Applies `access` to this call's own entry for `resource`, if it is inside its scope.
    pub(super) fn with_own_entry<T, R>(
        self,
        resource: &T,
        access: impl FnOnce(&mut HeldResource) -> R,
    ) -> Option<R> {
        let is_match =
            |held: &&mut HeldResource| held.caller == self && held.address == get_address(resource);
        with_stack(|stack| stack.iter_mut().rfind(is_match).map(access))?
    }
}

/// Lists a call's resources on this thread, until it is dropped. It must not outlive one poll.
pub struct NestingScope {
    /// The length of the stack outside this scope.
    outer_length: usize,
}

impl NestingScope {
    /// `list_resources` pushes the resources of the call. Returns `None` if it has none.
    #[inline]
    pub(super) fn enter(list_resources: impl FnOnce(&mut Vec<HeldResource>)) -> Option<Self> {
        with_stack(|stack| {
            let outer_length = stack.len();
            list_resources(stack);
            (stack.len() > outer_length).then(|| Self { outer_length })
        })?
    }

    /// Returns `true` if a nested call has ever borrowed one of the call's permits.
    #[inline]
    pub(super) fn has_lenders(&self) -> bool {
        with_stack(|stack| stack[self.outer_length..].iter().any(|held| held.lender.is_some()))
            == Some(true)
    }
}

impl Drop for NestingScope {
    #[inline]
    fn drop(&mut self) {
        with_stack(|stack| stack.truncate(self.outer_length));
    }
}
