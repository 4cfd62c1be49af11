//! The settings and the states of a circuit breaker.

use std::time::Duration;

use crate::model::invalid_option::InvalidOption;

/// The settings of a circuit breaker: when a circuit opens, and for how long.
///
/// It counts calls, after their retries. While a circuit is open, calls fail immediately. After the
/// reset period one probe is admitted: its success closes the circuit, and its failure reopens it.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Breaker, CircuitState, Policy, retry_blocking};
///
/// let breaker = Breaker::consecutive(2, Duration::from_secs(30));
/// let shards = Policy::builder().retries(0).breaker(breaker).build()?;
/// for _ in 0..2 {
///     retry_blocking(|_| Err::<(), _>("down"), &shards).key("eu").run().unwrap_err();
/// }
/// assert_eq!(shards.circuit_state("eu"), CircuitState::Open);
/// assert_eq!(shards.circuit_state("us"), CircuitState::Closed);
/// # Ok::<(), ffetch_retry::InvalidOption>(())
/// ```
///
/// An HTTP client also accepts one. The manual defines [what counts as a
/// failure](manual/retries/index.html#the-circuit-breaker).
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Breaker {
    pub(super) threshold: Threshold,
    pub(super) reset: Duration,
    pub(crate) is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Threshold {
    Consecutive(u32),
    FailureRate { rate: f64, min_calls: u32, window: Duration },
}

impl Breaker {
    /// Creates a breaker that opens for `reset` after `threshold` consecutive failed calls.
    pub const fn consecutive(threshold: u32, reset: Duration) -> Self {
        Self { threshold: Threshold::Consecutive(threshold), reset, is_shared: false }
    }

    /// Creates a breaker that opens for `reset` when a failure brings the failure rate in the last
    /// `window` to `rate`, over at least `min_calls` calls. The window slides in ten steps.
    pub const fn failure_rate(
        rate: f64,
        min_calls: u32,
        window: Duration,
        reset: Duration,
    ) -> Self {
        Self {
            threshold: Threshold::FailureRate { rate, min_calls, window },
            reset,
            is_shared: false,
        }
    }

    /// Uses one circuit for all origins or keys, so one failing server causes calls to the others
    /// to be rejected too. By default each has its own circuit.
    pub const fn shared(mut self) -> Self {
        self.is_shared = true;
        self
    }

    /// Validates the settings.
    ///
    /// # Errors
    ///
    /// Returns an error if `threshold` or `window` is zero, or if `rate` is not above 0 and at most
    /// 1.
    pub fn validate(&self) -> Result<(), InvalidOption> {
        let (name, problem) = match self.threshold {
            Threshold::Consecutive(0) => ("breaker.threshold", "must be at least 1"),
            Threshold::FailureRate { rate, .. } if !(rate > 0.0 && rate <= 1.0) => {
                ("breaker.failure_rate", "must be above 0 and at most 1")
            }
            Threshold::FailureRate { window: Duration::ZERO, .. } => {
                ("breaker.window", "must be longer than zero")
            }
            _ => return Ok(()),
        };
        Err(InvalidOption::new(name, problem))
    }
}

/// The state of a circuit, which determines whether it admits the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CircuitState {
    /// Calls are admitted.
    Closed,
    /// The reset period has ended, and the next call is admitted as the probe.
    HalfOpen,
    /// Calls are rejected: the reset period has not ended, or the probe is in flight.
    Open,
}
