//! The delays between attempts.

use std::time::Duration;

use crate::runtime::nanos::Nanos;

const DEFAULT_MAX_DELAY: Nanos = Nanos::new(Duration::from_secs(30));

/// The delays between attempts: a curve, a maximum delay and jitter.
///
/// | Curve | Delay after attempt n | Default `max_delay` | Default jitter |
/// |---|---|---|---|
/// | [`exponential`](Self::exponential) | base × factorⁿ⁻¹ | 30 s, or base if larger | full |
/// | [`fibonacci`](Self::fibonacci) | base × 1, 1, 2, 3, 5, … | 30 s, or base if larger | full |
/// | [`linear`](Self::linear) | base + increment × (n − 1) | 30 s, or base if larger | none |
/// | [`constant`](Self::constant) | delay | none | none |
/// | [`custom`](Self::custom) | the function's | none | none |
///
/// The arithmetic saturates, and jitter never raises a delay above `max_delay`.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Backoff, Jitter};
///
/// let backoff = Backoff::exponential(Duration::from_secs(1), 3.0).jitter(Jitter::None);
/// let seconds: Vec<u64> = backoff.delays().take(5).map(|delay| delay.as_secs()).collect();
/// assert_eq!(seconds, [1, 3, 9, 27, 30]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Backoff {
    pub(crate) curve: Curve,
    pub(crate) max_delay: Nanos,
    pub(crate) jitter: Jitter,
    // Not an `Option<u32>`, whose padding would make every call eight bytes larger.
    pub(crate) is_seeded: bool,
    pub(crate) seed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Curve {
    Exponential { base: Nanos, factor: f64 },
    Fibonacci { base: Nanos },
    Linear { base: Nanos, increment: Nanos },
    Constant { delay: Nanos },
    Custom(DelayFn),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DelayFn(fn(u32) -> Duration);

impl PartialEq for DelayFn {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0)
    }
}

/// The randomization of delays, which keeps clients from retrying simultaneously.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jitter {
    /// The curve's delay, limited to `max_delay`.
    None,
    /// Uniform from zero to that delay.
    Full,
    /// Uniform from half of that delay to all of it.
    Equal,
    /// Uniform from the curve's first delay to three times the previous delay, up to `max_delay`.
    Decorrelated,
}

impl Backoff {
    /// One second, growing by one second.
    pub const LINEAR: Self = Self::linear(Duration::from_secs(1), Duration::from_secs(1));

    /// One second, doubling, with full jitter. This is the default.
    pub const EXPONENTIAL: Self = Self::exponential(Duration::from_secs(1), 2.0);

    /// Creates a backoff that starts at `base`, and is multiplied by `factor` after each attempt. A
    /// `factor` below 1, or NaN, is treated as 1.
    pub const fn exponential(base: Duration, factor: f64) -> Self {
        let base = Nanos::new(base);
        Self::new(Curve::Exponential { base, factor }, get_default_max_delay(base), Jitter::Full)
    }

    /// Creates a backoff of `base` times the Fibonacci numbers, which grow more slowly than
    /// doubling.
    pub const fn fibonacci(base: Duration) -> Self {
        let base = Nanos::new(base);
        Self::new(Curve::Fibonacci { base }, get_default_max_delay(base), Jitter::Full)
    }

    /// Creates a backoff that starts at `base`, and grows by `increment` after each attempt.
    pub const fn linear(base: Duration, increment: Duration) -> Self {
        let (base, increment) = (Nanos::new(base), Nanos::new(increment));
        Self::new(Curve::Linear { base, increment }, get_default_max_delay(base), Jitter::None)
    }

    /// Creates a backoff that always waits for `delay`.
    pub const fn constant(delay: Duration) -> Self {
        Self::new(Curve::Constant { delay: Nanos::new(delay) }, Nanos::NEVER, Jitter::None)
    }

    /// Creates a backoff that calls `function` with the failed attempt's number, starting at 1.
    pub const fn custom(function: fn(u32) -> Duration) -> Self {
        Self::new(Curve::Custom(DelayFn(function)), Nanos::NEVER, Jitter::None)
    }

    const fn new(curve: Curve, max_delay: Nanos, jitter: Jitter) -> Self {
        Self { curve, max_delay, jitter, is_seeded: false, seed: 0 }
    }

    /// Sets the maximum delay. `Duration::MAX` removes it. The default is 30 s, or the base if that
    /// is larger. A constant or a custom backoff has none.
    pub const fn max_delay(mut self, max_delay: Duration) -> Self {
        self.max_delay = Nanos::new(max_delay);
        self
    }

    /// Sets the jitter. The default is `Full` for an exponential or a Fibonacci backoff, and otherwise `None`.
    pub const fn jitter(mut self, jitter: Jitter) -> Self {
        self.jitter = jitter;
        self
    }

    /// Makes the jitter deterministic, for tests. Calls with the same `seed` get the same delays.
    /// By default there is no seed.
    pub const fn seed(mut self, seed: u32) -> Self {
        self.is_seeded = true;
        self.seed = seed;
        self
    }

    /// Returns the delay after `attempt`, starting at 1. Only decorrelated jitter uses `previous`.
    pub fn delay(&self, attempt: u32, previous: Option<Duration>) -> Duration {
        let get_delay = |attempt| self.curve.get_delay_nanos(attempt).min(self.max_delay.0);
        let range = match self.jitter {
            Jitter::None => return Duration::from_nanos(get_delay(attempt)),
            Jitter::Full => 0..=get_delay(attempt),
            Jitter::Equal => {
                let delay = get_delay(attempt);
                delay / 2..=delay
            }
            Jitter::Decorrelated => {
                let first = get_delay(1);
                let previous = previous.map_or(first, |delay| Nanos::new(delay).0.max(first));
                first..=previous.saturating_mul(3).min(self.max_delay.0)
            }
        };
        Duration::from_nanos(if self.is_seeded {
            fastrand::Rng::with_seed(u64::from(self.seed) << 32 | u64::from(attempt)).u64(range)
        } else {
            fastrand::u64(range)
        })
    }

    /// Returns the delays after attempts 1, 2, 3 and so on, with `max_delay` and jitter applied.
    pub fn delays(self) -> impl Iterator<Item = Duration> + Clone + Send + Sync {
        (1..=u32::MAX).scan(None, move |previous, attempt| {
            *previous = Some(self.delay(attempt, *previous));
            *previous
        })
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::EXPONENTIAL
    }
}

const fn get_default_max_delay(base: Nanos) -> Nanos {
    if base.0 > DEFAULT_MAX_DELAY.0 { base } else { DEFAULT_MAX_DELAY }
}

impl Curve {
    fn get_delay_nanos(self, attempt: u32) -> u64 {
        let steps = attempt.saturating_sub(1);
        match self {
            Self::Exponential { base, factor } => {
                // `max` drops a NaN, and the cast saturates.
                let scaled = base.0 as f64 * factor.max(1.0).powf(f64::from(steps));
                (scaled.round() as u64).max(base.0)
            }
            Self::Fibonacci { base } => {
                // The sequence has saturated before its hundredth term.
                let next = |(a, b): (u64, u64), _| (b, a.saturating_add(b));
                base.0.saturating_mul((0..steps.min(100)).fold((1, 1), next).0)
            }
            Self::Linear { base, increment } => {
                base.0.saturating_add(increment.0.saturating_mul(u64::from(steps)))
            }
            Self::Constant { delay } => delay.0,
            Self::Custom(function) => Nanos::new(function.0(attempt)).0,
        }
    }
}
