//! The circuit and the concurrency limit of one key.

use std::sync::Arc;

use super::settings::LimitSettings;
use crate::breaker::circuit::Circuit;
use crate::breaker::settings::CircuitState;
use crate::limit::concurrency::semaphore::Semaphore;
use crate::runtime::clock::SharedClock;

pub(super) struct Partition {
    pub(super) key: Arc<str>,
    /// With a shared breaker, only the default partition has one.
    pub(super) circuit: Option<Circuit>,
    pub(super) limit: Option<Box<Semaphore>>,
}

impl Partition {
    pub(super) fn new(key: Arc<str>, settings: &LimitSettings, clock: &SharedClock) -> Self {
        let breaker = settings.breaker.filter(|breaker| !breaker.is_shared || key.is_empty());
        let create_limit =
            |permit_count| Box::new(Semaphore::new(permit_count, settings.max_queued));
        Self {
            key,
            circuit: breaker.map(|breaker| Circuit::with_shared_clock(breaker, clock.clone())),
            limit: settings.max_concurrent_per_partition.map(create_limit),
        }
    }

    pub(super) fn has_failures(&self) -> bool {
        self.circuit.as_ref().is_some_and(Circuit::has_failures)
    }

    pub(super) fn is_open(&self) -> bool {
        self.circuit.as_ref().is_some_and(|circuit| circuit.state() == CircuitState::Open)
    }
}
