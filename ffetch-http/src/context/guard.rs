//! Keeps a call in its client's list of pending calls.

use std::sync::Arc;

use ffetch_retry::internal::IdleTracker;

use super::call::CallContext;
use super::registry::RegistryKey;
use crate::adapter::traits::Adapter;

/// A call's future has one, and its streamed body another. Dropping the last removes the call.
pub(crate) struct CallGuard<A: Adapter> {
    pub(crate) call: Arc<CallContext<A>>,
    key: RegistryKey,
}

impl<A: Adapter> CallGuard<A> {
    pub(crate) fn register(call: Arc<CallContext<A>>) -> Self {
        call.status.add_guard(None);
        Self { key: call.client.registry.insert(Arc::clone(&call)), call }
    }

    /// Returns the guard of the call's body, which counts as ended while `tracker` is idle.
    pub(crate) fn clone_for_body(&self, tracker: Arc<IdleTracker>) -> Self {
        self.call.status.add_guard(Some(tracker));
        Self { call: Arc::clone(&self.call), key: self.key }
    }
}

impl<A: Adapter> Drop for CallGuard<A> {
    fn drop(&mut self) {
        let call = &self.call;
        if let Some(flights) = &call.client.flights
            && !(call.transfer.is_idempotent() && call.is_read())
        {
            flights.close_all(&call.get_invalidation_key());
        }
        call.status.remove_guard(|| call.client.registry.remove(self.key));
    }
}
