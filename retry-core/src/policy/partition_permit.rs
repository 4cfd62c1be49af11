//! What a call holds in one partition, and what it reports to that partition's circuit.

use std::sync::Arc;

use super::handle::PolicyState;
use super::nesting::Caller;
use super::partition::Partition;
use crate::breaker::circuit::Circuit;
use crate::breaker::settings::CircuitState;
use crate::breaker::state::BreakerTicket;
use crate::limit::concurrency::permit::ConcurrencyPermit;
use crate::limit::concurrency::semaphore::{Semaphore, WakeOrder};
use crate::limit::rate::limiter::RateLimiter;
use crate::limit::rate::permit::RateWaiter;
use crate::limit::wait_queue::Rejection;
use crate::model::error::StopReason;
use crate::model::verdict::Health;
use crate::telemetry::event::Event;

/// How a call uses its partition's circuit.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum BreakerMode {
    /// The call counts once, after its retries.
    #[default]
    PerCall,
    /// Each attempt counts, because the next one may go to another partition.
    PerAttempt,
    /// As `PerAttempt`, but an open circuit admits the attempt: as its probe, if none is in flight.
    Forced,
    /// The call neither consults nor updates the circuit.
    Bypassed,
}

/// A part of a `CallPermit`, which releases it on drop.
#[derive(Default)]
pub(super) struct PartitionPermit {
    /// `None` is the policy's default partition.
    partition: Option<Arc<Partition>>,
    pub(super) concurrency: ConcurrencyPermit,
    /// Boxed, because few calls have one.
    pub(super) rate: Option<Box<RateWaiter>>,
    pub(super) breaker_mode: BreakerMode,
    ticket: Option<BreakerTicket>,
    /// The latest attempt with a conclusive outcome failed, and the circuit has not been told.
    pub(super) has_unreported_failure: bool,
    /// The call was the probe, and that attempt failed.
    pub(super) has_failed_probe: bool,
}

impl PartitionPermit {
    pub(super) fn new(partition: Option<Arc<Partition>>) -> Self {
        Self { partition, ..Self::default() }
    }

    pub(super) fn key(&self) -> &str {
        self.partition.as_ref().map_or("", |partition| &partition.key)
    }

    pub(super) fn select_rate_limiter(&mut self, limiter: Option<Arc<RateLimiter>>) {
        self.rate = limiter.map(|limiter| Box::new(RateWaiter::new(limiter)));
    }

    /// Returns the partition's concurrency limit, if it has one, with this call's permit of it.
    pub(super) fn concurrency_mut<'a>(
        &'a mut self,
        policy: &'a PolicyState,
    ) -> Option<(&'a Semaphore, &'a mut ConcurrencyPermit)> {
        let partition = self.partition.as_deref().unwrap_or(&policy.default_partition);
        Some((partition.limit.as_deref()?, &mut self.concurrency))
    }

    fn get_circuit<'a>(&'a self, policy: &'a PolicyState) -> Option<&'a Circuit> {
        find_circuit(&self.partition, policy).filter(|_| self.breaker_mode != BreakerMode::Bypassed)
    }

    /// Returns the circuit, if this call is its probe.
    pub(super) fn get_probed_circuit<'a>(&'a self, policy: &'a PolicyState) -> Option<&'a Circuit> {
        self.ticket.filter(|ticket| ticket.is_probe()).and_then(|_| self.get_circuit(policy))
    }

    pub(super) fn is_circuit_closed(&self, policy: &PolicyState) -> bool {
        self.get_circuit(policy).is_none_or(|circuit| circuit.state() == CircuitState::Closed)
    }

    /// Returns the rejection that [`acquire_breaker_ticket`](Self::acquire_breaker_ticket) would return now.
    pub(super) fn check_circuit(
        &self,
        policy: &PolicyState,
        caller: Caller,
    ) -> Result<(), Rejection> {
        let is_exempt = |circuit| {
            self.breaker_mode == BreakerMode::Forced
                || self.ticket.is_some_and(BreakerTicket::is_probe)
                || caller.is_nested_in_probe(circuit)
        };
        let circuit = self.get_circuit(policy).filter(|circuit| !is_exempt(circuit));
        circuit.and_then(Circuit::get_rejection_time).map_or(Ok(()), |time| Err(reject_open(time)))
    }

    /// Obtains a ticket from the circuit, unless the call has one of the current epoch.
    #[inline]
    pub(super) fn acquire_breaker_ticket(
        &mut self,
        policy: &PolicyState,
        caller: Caller,
    ) -> Result<(), Rejection> {
        let Some(circuit) = self.get_circuit(policy) else { return Ok(()) };
        if self.ticket.is_some_and(|ticket| circuit.is_current(ticket)) {
            return Ok(());
        }
        self.ticket = match circuit.issue_ticket() {
            Ok(ticket) => Some(ticket),
            Err(_) if self.breaker_mode == BreakerMode::Forced => circuit.force_ticket(),
            // The probe could never succeed if the calls inside it were rejected.
            Err(_) if caller.is_nested_in_probe(circuit) => None,
            Err(time_left) => return Err(reject_open(time_left)),
        };
        self.has_unreported_failure = false;
        Ok(())
    }

    /// Records the health that one attempt observed. Returns the circuit's transition, if it made one.
    #[inline]
    pub(super) fn record_health(
        &mut self,
        policy: &PolicyState,
        health: Health,
    ) -> Option<Event<'static>> {
        let (ticket, circuit) = (self.ticket.as_mut()?, find_circuit(&self.partition, policy)?);
        match health {
            Health::Up => {
                self.has_unreported_failure = false;
                circuit.record_success(ticket).then_some(Event::CircuitClosed)
            }
            Health::Down | Health::Throttled(_) | Health::Overloaded(_) => {
                (self.has_unreported_failure, self.has_failed_probe) = (true, ticket.is_probe());
                // A probe is a single attempt.
                if self.has_failed_probe { self.return_ticket(policy) } else { None }
            }
            Health::Unknown => {
                self.release_probe(policy);
                None
            }
        }
    }

    /// Reports the call's outcome to the circuit. Returns the circuit's transition, if it made one.
    #[inline]
    pub(super) fn return_ticket(&mut self, policy: &PolicyState) -> Option<Event<'static>> {
        let (ticket, circuit) = (self.ticket.take()?, find_circuit(&self.partition, policy)?);
        if std::mem::take(&mut self.has_unreported_failure) {
            return circuit.record_failure(ticket).then_some(Event::CircuitOpened);
        }
        circuit.release(ticket);
        None
    }

    /// Lets another call be the probe.
    pub(super) fn release_probe(&mut self, policy: &PolicyState) {
        if self.ticket.is_some_and(BreakerTicket::is_probe) {
            self.return_ticket(policy);
        }
    }

    /// Releases everything. Returns the circuit's transition, if it made one.
    #[inline]
    pub(super) fn release(
        &mut self,
        policy: &PolicyState,
        order: WakeOrder,
    ) -> Option<Event<'static>> {
        // The circuit is updated first, so that the call that gets the concurrency permit sees that.
        let transition = self.return_ticket(policy);
        if let Some((limit, permit)) = self.concurrency_mut(policy) {
            permit.release(limit, order);
        }
        self.rate = None;
        transition
    }
}

fn find_circuit<'a>(
    partition: &'a Option<Arc<Partition>>,
    policy: &'a PolicyState,
) -> Option<&'a Circuit> {
    let own_circuit = partition.as_ref().and_then(|partition| partition.circuit.as_ref());
    own_circuit.or(policy.default_partition.circuit.as_ref())
}

fn reject_open(time_left: std::time::Duration) -> Rejection {
    Rejection { reason: StopReason::CircuitOpen, retry_in: Some(time_left) }
}
