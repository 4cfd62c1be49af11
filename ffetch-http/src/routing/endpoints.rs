//! Selects one of a client's endpoints for each attempt of a relative request.
//!
//! An endpoint is identified by its index among the base URLs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ffetch_retry::internal::DeadlineTimer;
use ffetch_retry::{Breaker, CircuitState, Policy};

use super::credential::build_rate_key;

/// The breaker of a client that has endpoints, and sets no breaker.
pub(crate) const DEFAULT_ENDPOINT_BREAKER: Breaker =
    Breaker::consecutive(5, Duration::from_secs(5));

pub(crate) struct Endpoints {
    pub(crate) policy: Policy,
    pub(crate) partition_keys: Vec<String>,
    /// Counts the calls, if they are balanced.
    pub(crate) call_count: Option<AtomicUsize>,
    /// The client's breaker is [`DEFAULT_ENDPOINT_BREAKER`], which applies to relative requests only.
    pub(crate) has_default_breaker: bool,
    pub(crate) shares_idempotency_keys: bool,
}

/// One call's state of endpoint selection.
pub(crate) struct Route {
    endpoints: Arc<Endpoints>,
    /// The endpoints that have had an attempt since the last delay, in order.
    tried: Vec<usize>,
    /// The endpoints that have sent this call a Retry-After. Each timer has that as its deadline.
    paused: Vec<(usize, DeadlineTimer)>,
    /// The only endpoint that may get further attempts.
    pinned: Option<usize>,
    /// The call's position in the round robin.
    sequence_number: usize,
    /// The hash that selects the call's rate limiter at each endpoint, if the client has a rate limit.
    credential_hash: Option<u64>,
}

/// The endpoint for an attempt.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub(crate) endpoint: usize,
    /// Its circuit is open, as are all the others.
    pub(crate) is_forced: bool,
}

impl Route {
    pub(crate) fn new(endpoints: Arc<Endpoints>, credential_hash: Option<u64>) -> Self {
        let sequence_number =
            endpoints.call_count.as_ref().map_or(0, |count| count.fetch_add(1, Relaxed));
        Self {
            endpoints,
            tried: Vec::new(),
            paused: Vec::new(),
            pinned: None,
            sequence_number,
            credential_hash,
        }
    }

    pub(crate) fn get_partition_key(&self, endpoint: usize) -> &str {
        &self.endpoints.partition_keys[endpoint]
    }

    pub(crate) fn get_rate_key(&self, endpoint: usize) -> String {
        let build_key = |hash| build_rate_key(self.get_partition_key(endpoint), hash);
        self.credential_hash.map(build_key).unwrap_or_default()
    }

    /// Restricts further attempts to `endpoint`.
    pub(crate) fn pin(&mut self, endpoint: usize) {
        self.pinned = Some(endpoint);
    }

    /// Records an attempt or a hedge. An attempt at an endpoint that was already tried starts a new round.
    pub(crate) fn record_attempt(&mut self, endpoint: usize, is_hedge: bool) {
        if !self.tried.contains(&endpoint) {
            self.tried.push(endpoint);
        } else if !is_hedge {
            self.tried = vec![endpoint];
        }
    }

    pub(crate) fn record_retry_after(&mut self, endpoint: usize, retry_after: Duration) {
        let now = self.endpoints.policy.clock().now();
        self.paused.retain(|(paused, _)| *paused != endpoint);
        self.paused.push((endpoint, DeadlineTimer::new(Some(retry_after), Some(now))));
    }

    /// Selects the endpoint for the next attempt.
    pub(crate) fn select(&self) -> Selection {
        let find_least_paused = || {
            let has_just_failed = |endpoint| self.tried.last() == Some(&endpoint);
            self.list_available()
                .into_iter()
                .min_by_key(|&endpoint| (self.get_pause(endpoint), has_just_failed(endpoint)))
        };
        if let Some(endpoint) = self.find_untried().or_else(find_least_paused) {
            return Selection { endpoint, is_forced: false };
        }
        let get_rank =
            |&endpoint: &usize| (self.tried.contains(&endpoint), self.get_rejection_time(endpoint));
        Selection { endpoint: self.candidates().min_by_key(get_rank).unwrap_or(0), is_forced: true }
    }

    /// Returns `true` if an attempt that is queued for `selection` should go elsewhere.
    pub(crate) fn should_reselect(&self, selection: Selection) -> bool {
        let is_open = self.get_rejection_time(selection.endpoint).is_some();
        let is_blocked = is_open || !self.get_pause(selection.endpoint).is_zero();
        is_open && !selection.is_forced || is_blocked && self.find_untried().is_some()
    }

    /// Selects the endpoint for a hedge: another than `primary`, if one is healthy and not paused.
    pub(crate) fn select_for_hedge(&self, primary: usize) -> usize {
        let is_eligible = |&endpoint: &usize| {
            endpoint != primary && self.is_closed(endpoint) && self.get_pause(endpoint).is_zero()
        };
        let others = self.list_available().into_iter().filter(is_eligible);
        others.min_by_key(|endpoint| self.tried.contains(endpoint)).unwrap_or(primary)
    }

    /// Returns an endpoint that has not been tried, and that could take an attempt now.
    pub(crate) fn find_untried(&self) -> Option<usize> {
        let is_ready = |endpoint: &usize| {
            !self.tried.contains(endpoint) && self.get_pause(*endpoint).is_zero()
        };
        // Nearly every call goes to its own position in the round robin, and need not check the others.
        let own = self.sequence_number % self.endpoints.partition_keys.len();
        if self.tried.is_empty() && self.get_rejection_time(own).is_none() && is_ready(&own) {
            return Some(own);
        }
        self.list_available().into_iter().find(is_ready)
    }

    /// Returns the remaining Retry-After of the endpoint that would be selected next, or `None` if that
    /// endpoint has not been tried.
    pub(crate) fn get_round_delay(&self) -> Option<Duration> {
        self.find_untried().is_none().then(|| self.get_retry_after(self.select().endpoint))
    }

    fn candidates(&self) -> std::ops::Range<usize> {
        self.pinned
            .map_or(0..self.endpoints.partition_keys.len(), |endpoint| endpoint..endpoint + 1)
    }

    /// Returns the endpoints whose circuits would admit an attempt, in this call's order of preference.
    fn list_available(&self) -> Vec<usize> {
        let mut available: Vec<_> = self
            .candidates()
            .filter(|&endpoint| self.get_rejection_time(endpoint).is_none())
            .collect();
        // Rotated by the round, so that the calls of an unavailable endpoint spread evenly over the others.
        let round = self.sequence_number / self.endpoints.partition_keys.len();
        let offset = round.checked_rem(available.len()).unwrap_or(0);
        available.rotate_left(offset);
        if !self.tried.is_empty() {
            // Otherwise one call could spend all its retries on probes.
            available.sort_by_cached_key(|&endpoint| !self.is_closed(endpoint));
        }
        available
    }

    fn is_closed(&self, endpoint: usize) -> bool {
        self.endpoints.policy.get_circuit_state(self.get_partition_key(endpoint))
            == CircuitState::Closed
    }

    fn get_rejection_time(&self, endpoint: usize) -> Option<Duration> {
        self.endpoints.policy.get_rejection_time(self.get_partition_key(endpoint))
    }

    /// Returns the remainder of the Retry-After that `endpoint` sent to this call.
    fn get_retry_after(&self, endpoint: usize) -> Duration {
        let Some((_, timer)) = self.paused.iter().find(|(paused, _)| *paused == endpoint) else {
            return Duration::ZERO;
        };
        timer.time_left_at(self.endpoints.policy.clock().now()).unwrap_or(Duration::MAX)
    }

    /// Returns how long `endpoint` has asked this call, or all calls of its rate limiter, to wait.
    fn get_pause(&self, endpoint: usize) -> Duration {
        let rate_pause = self
            .credential_hash
            .map(|_| self.endpoints.policy.get_rate_pause(&self.get_rate_key(endpoint)));
        self.get_retry_after(endpoint).max(rate_pause.unwrap_or_default())
    }
}
