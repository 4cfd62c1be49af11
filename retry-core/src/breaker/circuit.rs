//! A circuit's state behind a lock, with its clock.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::settings::{Breaker, CircuitState, Threshold};
use super::state::{BreakerState, BreakerTicket};
use crate::runtime::clock::{Clock, SharedClock};
use crate::runtime::sync::{AtomicU64, Mutex, MutexGuard, lock_unpoisoned};

#[cfg(all(test, loom))]
mod races;

/// A standalone circuit breaker. A policy or a client creates its own.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Breaker, Circuit};
///
/// let circuit = Circuit::new(Breaker::consecutive(1, Duration::from_secs(30)));
/// circuit.admit().unwrap().failure();
/// assert!(circuit.admit().is_err());
/// ```
#[derive(Debug)]
pub struct Circuit {
    /// Boxed, so that locking it does not invalidate the cache line of the other fields.
    state: Box<Mutex<BreakerState>>,
    /// A copy of [`BreakerState::get_healthy_epoch`], or `UNHEALTHY`. Calls to a healthy server read it
    /// instead of taking the lock, which would double the cost of a call on two threads.
    healthy_epoch: AtomicU64,
    /// A failure rate counts every success, so those always take the lock.
    counts_successes: bool,
    clock: SharedClock,
}

const UNHEALTHY: u64 = u64::MAX;

impl Circuit {
    /// Creates a closed circuit.
    pub fn new(breaker: Breaker) -> Self {
        Self::with_shared_clock(breaker, SharedClock::default())
    }

    /// Creates a closed circuit that reads the time from `clock`.
    pub fn with_clock(breaker: Breaker, clock: impl Clock) -> Self {
        Self::with_shared_clock(breaker, SharedClock::new(clock))
    }

    pub(crate) fn with_shared_clock(breaker: Breaker, clock: SharedClock) -> Self {
        Self {
            state: Box::new(Mutex::new(BreakerState::new(breaker))),
            healthy_epoch: AtomicU64::new(0),
            counts_successes: matches!(breaker.threshold, Threshold::FailureRate { .. }),
            clock,
        }
    }

    fn lock(&self) -> MutexGuard<'_, BreakerState> {
        lock_unpoisoned(&self.state)
    }

    /// Applies an outcome to the state, and then updates `healthy_epoch`.
    fn update<R>(&self, update: impl FnOnce(&mut BreakerState) -> R) -> R {
        let mut state = self.lock();
        let output = update(&mut state);
        let healthy_epoch = state.get_healthy_epoch().unwrap_or(UNHEALTHY);
        // A redundant store would invalidate the other threads' cached copies.
        if self.healthy_epoch.load(Ordering::Relaxed) != healthy_epoch {
            self.healthy_epoch.store(healthy_epoch, Ordering::Release);
        }
        output
    }

    #[inline]
    fn get_healthy_epoch(&self) -> Option<u64> {
        Some(self.healthy_epoch.load(Ordering::Acquire)).filter(|epoch| *epoch != UNHEALTHY)
    }

    /// Admits one call.
    ///
    /// # Errors
    ///
    /// The circuit is open. The error is the time until the next probe, or zero while one is in flight.
    pub fn admit(&self) -> Result<Permit<'_>, Duration> {
        Ok(Permit { circuit: self, ticket: self.issue_ticket()? })
    }

    /// Returns the state that `admit` would find now.
    pub fn state(&self) -> CircuitState {
        self.lock().get_circuit_state(|| self.clock.now())
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.lock().has_failures()
    }

    /// Returns the time until the next probe, if a call would be rejected now.
    pub(crate) fn get_rejection_time(&self) -> Option<Duration> {
        self.lock().get_rejection_time(|| self.clock.now())
    }

    /// As `admit`. The caller must pass the ticket to `record_failure` or `release`.
    #[inline]
    pub(crate) fn issue_ticket(&self) -> Result<BreakerTicket, Duration> {
        if let Some(epoch) = self.get_healthy_epoch() {
            return Ok(BreakerTicket::new(epoch));
        }
        let mut state = self.lock();
        state.get_rejection_time(|| self.clock.now()).map_or_else(|| Ok(state.issue_ticket()), Err)
    }

    /// As `issue_ticket`, but ignores the reset period. Returns `None` while a probe is in flight.
    pub(crate) fn force_ticket(&self) -> Option<BreakerTicket> {
        let mut state = self.lock();
        (!state.is_probing()).then(|| state.issue_ticket())
    }

    /// Returns `true` if the circuit has neither opened nor closed since it issued `ticket`.
    pub(crate) fn is_current(&self, ticket: BreakerTicket) -> bool {
        self.lock().is_current(ticket)
    }

    /// Records a successful response, whose body may still fail. Returns `true` if that closed the circuit.
    #[inline]
    pub(crate) fn record_success(&self, ticket: &mut BreakerTicket) -> bool {
        if !ticket.mark_succeeded() || !self.counts_successes && self.get_healthy_epoch().is_some()
        {
            return false;
        }
        let now = self.clock.now();
        self.update(|state| state.record_success(ticket, now))
    }

    /// Records a failed call. Returns `true` if that opened the circuit.
    pub(crate) fn record_failure(&self, ticket: BreakerTicket) -> bool {
        self.update(|state| state.record_failure(ticket, self.clock.now()))
    }

    /// Ends a call that has not failed.
    #[inline]
    pub(crate) fn release(&self, ticket: BreakerTicket) {
        if self.get_healthy_epoch().is_none() {
            self.update(|state| state.release(ticket));
        }
    }
}

/// Permission to make one call. Dropping it without an outcome records nothing.
#[derive(Debug)]
#[must_use = "report the call's outcome with `success` or `failure`"]
pub struct Permit<'a> {
    circuit: &'a Circuit,
    ticket: BreakerTicket,
}

impl Permit<'_> {
    /// Returns `true` if this call's outcome decides whether the circuit closes.
    pub fn is_probe(&self) -> bool {
        self.ticket.is_probe()
    }

    /// Reports a success. Returns `true` if that closed the circuit.
    pub fn success(mut self) -> bool {
        self.circuit.record_success(&mut self.ticket)
    }

    /// Reports a failure. Returns `true` if that opened the circuit.
    pub fn failure(self) -> bool {
        self.circuit.record_failure(self.ticket)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.circuit.release(self.ticket);
    }
}
