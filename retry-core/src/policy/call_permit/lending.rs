//! Making a call's permits available to other calls: nested ones, and waiters while it is idle.

use std::sync::Arc;

use super::CallPermit;
use crate::limit::concurrency::idle::IdleTracker;
use crate::limit::concurrency::permit::ConcurrencyPermit;
use crate::limit::concurrency::semaphore::{Semaphore, WakeOrder};
use crate::policy::nesting::{HeldResource, NO_ADDRESS, NestingScope, get_address};

impl CallPermit<'_> {
    #[inline(always)]
    pub(super) fn for_each_concurrency_permit(
        &mut self,
        mut visit: impl FnMut(&Semaphore, &mut ConcurrencyPermit),
    ) {
        let policy = &*self.policy.0;
        if let Some((limit, permit)) = self.primary.concurrency_mut(policy) {
            visit(limit, permit);
        }
        if let Some((limit, permit)) =
            self.hedge.as_mut().and_then(|hedge| hedge.concurrency_mut(policy))
        {
            visit(limit, permit);
        }
        if let Some(limit) = &policy.global_limit {
            visit(limit, &mut self.global);
        }
    }

    /// Returns `true` if the call is being polled by an attempt that holds a permit or a probe of the
    /// same policy.
    pub fn is_nested(&self) -> bool {
        self.as_caller().is_nested()
    }

    /// Lets the calls that this thread polls borrow this call's permits, until `exit_scope`.
    /// Returns `None` if there is nothing to borrow.
    #[inline]
    pub fn enter_scope(&mut self) -> Option<NestingScope> {
        let limits = &self.policy.0.limits;
        let has_rate = limits.rate.is_some();
        let has_concurrency_limit =
            limits.max_concurrent.or(limits.max_concurrent_per_partition).is_some();
        if !(has_rate || has_concurrency_limit || limits.breaker.is_some()) {
            return None;
        }
        let caller = self.as_caller();
        NestingScope::enter(|stack| {
            if has_rate {
                // A rate permit cannot be borrowed. This entry only gives nested calls their priority.
                HeldResource::push(stack, caller, NO_ADDRESS, None);
            }
            if let Some(circuit) = self.primary.get_probed_circuit(&self.policy.0) {
                HeldResource::push(stack, caller, get_address(circuit), None);
            }
            self.for_each_concurrency_permit(|limit, permit| {
                if permit.is_held(limit) {
                    HeldResource::push(stack, caller, get_address(limit), permit.lender.clone());
                }
            });
        })
    }

    /// Ends `scope`.
    #[inline]
    pub fn exit_scope(&mut self, scope: NestingScope) {
        if scope.has_lenders() {
            self.store_new_lenders();
        }
    }

    /// Stores the lenders that nested calls have created in the current scope.
    pub(super) fn store_new_lenders(&mut self) {
        let caller = self.as_caller();
        self.for_each_concurrency_permit(|limit, permit| {
            if permit.lender.is_none() && permit.was_acquired() {
                permit.lender = caller.with_own_entry(limit, |held| held.lender.clone()).flatten();
            }
        });
    }

    /// Leaves each permit that is still lent to its borrower, so that the call must acquire another.
    pub(super) fn release_lent_permits(&mut self) {
        self.for_each_concurrency_permit(|limit, permit| {
            if permit.is_lent() {
                permit.release(limit, WakeOrder::Fifo);
            }
        });
    }

    /// Updates the current scope after the call has acquired or lost permits inside it.
    pub(super) fn refresh_scope(&mut self) {
        let caller = self.as_caller();
        self.for_each_concurrency_permit(|limit, permit| {
            caller.with_own_entry(limit, |held| {
                (held.is_valid, held.lender) = (permit.is_held(limit), permit.lender.clone());
            });
        });
    }

    /// Lets another call be the probe, until this one acquires or reacquires its permits.
    pub fn release_probe(&mut self) {
        if let Some(circuit) = self.primary.get_probed_circuit(&self.policy.0) {
            self.as_caller().with_own_entry(circuit, |held| held.is_valid = false);
        }
        self.primary.release_probe(&self.policy.0);
    }

    /// Lets waiters revoke the concurrency permits once `tracker`, and any nested call that has borrowed
    /// them, is idle. Call it inside a scope, after each poll that is pending.
    pub fn track_idle(&mut self, tracker: &Arc<IdleTracker>) {
        self.store_new_lenders();
        self.for_each_concurrency_permit(|limit, permit| permit.track_idle(limit, tracker));
    }

    /// Makes this the permit of a response body, and returns the tracker in which the body must record
    /// its polls. Further attempts resume the body, and never wait for a concurrency permit.
    pub fn hold_for_body(&mut self) -> Arc<IdleTracker> {
        let tracker = Arc::new(IdleTracker::new(self.settings().clock.now()));
        self.leave_queues();
        self.for_each_concurrency_permit(|limit, permit| permit.track_idle(limit, &tracker));
        Arc::clone(self.body_tracker.insert(tracker))
    }

    /// Exempts the call from the concurrency limits and the breaker. The rate still applies.
    pub fn bypass_limits(&mut self) {
        self.flags.bypasses_limits = true;
        self.bypass_breaker();
    }
}
