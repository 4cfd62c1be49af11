//! Durations in eight bytes instead of sixteen, because every call carries its options.

use std::fmt;
use std::time::Duration;

/// A duration that saturates at about 584 years.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub(crate) u64);

impl Nanos {
    pub(crate) const ZERO: Self = Self(0);
    /// The longest finite duration, which still arms a timer.
    pub(crate) const MAX_FINITE: Self = Self(u64::MAX - 1);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) const fn new(duration: Duration) -> Self {
        let seconds_in_nanos = duration.as_secs().saturating_mul(1_000_000_000);
        Self(seconds_in_nanos.saturating_add(duration.subsec_nanos() as u64))
    }

    pub(crate) const fn or_never(duration: Option<Duration>) -> Self {
        match duration {
            Some(duration) => Self::new(duration),
            None => Self::NEVER,
        }
    }

    pub(crate) const fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Saturates at zero, and leaves `NEVER` unchanged.
    pub(crate) const fn saturating_sub(self, other: Self) -> Self {
        if self.0 == Self::NEVER.0 { self } else { Self(self.0.saturating_sub(other.0)) }
    }

    pub(crate) const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    pub(crate) const fn finite(self) -> Option<Duration> {
        if self.0 == Self::NEVER.0 { None } else { Some(self.duration()) }
    }
}

impl fmt::Debug for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.finite() {
            Some(duration) => duration.fmt(f),
            None => f.write_str("never"),
        }
    }
}
