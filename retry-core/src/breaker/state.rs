//! The breaker's state machine, as a pure function of outcomes and time.
//!
//! Where the time is a closure, it is read only if needed, which is rare on a healthy circuit.

use std::collections::VecDeque;
use std::time::Duration;

use super::settings::{Breaker, CircuitState, Threshold};
use crate::runtime::clock::add_saturating;
use crate::runtime::platform::Instant;

const BUCKETS_PER_WINDOW: u32 = 10;

#[derive(Debug)]
pub(super) struct BreakerState {
    settings: Breaker,
    /// Incremented whenever the circuit opens or closes. An outcome from an earlier epoch is ignored.
    epoch: u64,
    phase: Phase,
}

#[derive(Debug)]
enum Phase {
    Closed(FailureCounts),
    Open { until: Instant, is_probing: bool },
}

#[derive(Debug, Default)]
struct FailureCounts {
    /// Failures since a response was last successful.
    since_response: u32,
    /// Failures since a call last ended successfully. It exceeds `since_response` if a server sends
    /// successful headers and then interrupts the body.
    since_completion: u32,
    /// The sliding window of a failure rate, oldest first.
    buckets: VecDeque<Bucket>,
}

#[derive(Debug)]
struct Bucket {
    /// The last instant at which a call is counted in it.
    closes_at: Instant,
    /// When it leaves the window.
    expires_at: Instant,
    call_count: u64,
    failure_count: u64,
}

/// Identifies an admitted call when its outcome is recorded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerTicket {
    epoch: u64,
    kind: TicketKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TicketKind {
    Regular,
    Probe,
    /// The response was successful. Its body may still fail.
    Succeeded,
}

impl BreakerTicket {
    pub(super) fn new(epoch: u64) -> Self {
        Self { epoch, kind: TicketKind::Regular }
    }

    /// Returns `false` if it had already succeeded.
    pub(super) fn mark_succeeded(&mut self) -> bool {
        std::mem::replace(&mut self.kind, TicketKind::Succeeded) != TicketKind::Succeeded
    }

    pub(crate) fn is_probe(self) -> bool {
        self.kind == TicketKind::Probe
    }

    fn has_succeeded(self) -> bool {
        self.kind == TicketKind::Succeeded
    }
}

impl BreakerState {
    pub(super) fn new(settings: Breaker) -> Self {
        Self { settings, epoch: 0, phase: Phase::Closed(FailureCounts::default()) }
    }

    /// Returns `true` if the state differs from that of a new circuit.
    pub(super) fn has_failures(&self) -> bool {
        let Phase::Closed(counts) = &self.phase else { return true };
        counts.since_completion > 0 || counts.buckets.iter().any(|bucket| bucket.failure_count > 0)
    }

    /// Returns the epoch if the circuit is closed, and has no consecutive failures for a success to reset.
    pub(super) fn get_healthy_epoch(&self) -> Option<u64> {
        matches!(self.phase, Phase::Closed(FailureCounts { since_completion: 0, .. }))
            .then_some(self.epoch)
    }

    pub(super) fn is_probing(&self) -> bool {
        matches!(self.phase, Phase::Open { is_probing: true, .. })
    }

    pub(super) fn is_current(&self, ticket: BreakerTicket) -> bool {
        ticket.epoch == self.epoch
    }

    /// Returns the time until the next probe, if a call would be rejected.
    pub(super) fn get_rejection_time(&self, now: impl FnOnce() -> Instant) -> Option<Duration> {
        let Phase::Open { until, is_probing } = self.phase else { return None };
        let time_left = until.saturating_duration_since(now());
        (is_probing || !time_left.is_zero()).then_some(time_left)
    }

    pub(super) fn get_circuit_state(&self, now: impl FnOnce() -> Instant) -> CircuitState {
        match (&self.phase, self.get_rejection_time(now)) {
            (Phase::Closed(_), _) => CircuitState::Closed,
            (_, None) => CircuitState::HalfOpen,
            (_, Some(_)) => CircuitState::Open,
        }
    }

    /// Admits a call. If the circuit is not closed, that call is the probe.
    pub(super) fn issue_ticket(&mut self) -> BreakerTicket {
        let kind = match &mut self.phase {
            Phase::Closed(_) => TicketKind::Regular,
            Phase::Open { is_probing, .. } => {
                *is_probing = true;
                TicketKind::Probe
            }
        };
        BreakerTicket { epoch: self.epoch, kind }
    }

    /// Returns `true` if the success closed the circuit.
    pub(super) fn record_success(&mut self, ticket: &mut BreakerTicket, now: Instant) -> bool {
        match (&mut self.phase, self.settings.threshold) {
            _ if ticket.epoch != self.epoch => {}
            (Phase::Closed(counts), Threshold::Consecutive(_)) => counts.since_response = 0,
            (Phase::Closed(counts), Threshold::FailureRate { window, .. }) => {
                counts.get_current_bucket(window, now).call_count += 1;
            }
            (Phase::Open { .. }, _) => {
                self.enter_phase(Phase::Closed(FailureCounts::default()));
                ticket.epoch = self.epoch;
                return true;
            }
        }
        false
    }

    /// Returns `true` if the failure opened the circuit.
    pub(super) fn record_failure(&mut self, ticket: BreakerTicket, now: Instant) -> bool {
        let is_body_failure = ticket.has_succeeded();
        let opens = match (&mut self.phase, self.settings.threshold) {
            _ if ticket.epoch != self.epoch => false,
            // Only the probe has a ticket of an open epoch.
            (Phase::Open { .. }, _) => true,
            (Phase::Closed(counts), Threshold::Consecutive(threshold)) => {
                counts.since_response += 1;
                counts.since_completion = counts.since_completion.saturating_add(1);
                counts.since_response >= threshold
                    || is_body_failure && counts.since_completion >= threshold
            }
            (Phase::Closed(counts), Threshold::FailureRate { rate, min_calls, window }) => {
                let bucket = counts.get_current_bucket(window, now);
                bucket.call_count += u64::from(!is_body_failure);
                bucket.failure_count += 1;
                let sum = |field: fn(&Bucket) -> u64| counts.buckets.iter().map(field).sum::<u64>();
                let failure_count = sum(|bucket| bucket.failure_count);
                // A body can fail after its call has left the window.
                let call_count = sum(|bucket| bucket.call_count).max(failure_count);
                call_count >= min_calls.into() && failure_count as f64 / call_count as f64 >= rate
            }
        };
        if opens {
            let until = add_saturating(now, self.settings.reset);
            self.enter_phase(Phase::Open { until, is_probing: false });
        }
        opens
    }

    /// Ends a call that has not failed.
    pub(super) fn release(&mut self, ticket: BreakerTicket) {
        match &mut self.phase {
            _ if ticket.epoch != self.epoch => {}
            Phase::Open { is_probing, .. } => *is_probing = false,
            Phase::Closed(counts) if ticket.has_succeeded() => {
                (counts.since_response, counts.since_completion) = (0, 0);
            }
            Phase::Closed(_) => {}
        }
    }

    fn enter_phase(&mut self, phase: Phase) {
        self.epoch += 1;
        self.phase = phase;
    }
}

impl FailureCounts {
    /// Discards the buckets that have left `window`, and returns the one that contains `now`.
    fn get_current_bucket(&mut self, window: Duration, now: Instant) -> &mut Bucket {
        if self.buckets.back().is_none_or(|newest| now > newest.closes_at) {
            self.buckets.push_back(Bucket {
                closes_at: add_saturating(now, window / BUCKETS_PER_WINDOW),
                expires_at: add_saturating(now, window),
                call_count: 0,
                failure_count: 0,
            });
        }
        while self.buckets.len() > 1 && now >= self.buckets[0].expires_at {
            self.buckets.pop_front();
        }
        self.buckets.back_mut().expect("the newest bucket is never discarded")
    }
}
