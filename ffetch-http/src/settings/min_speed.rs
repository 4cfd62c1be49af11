//! The `min_speed` setting.

use std::fmt;
use std::time::Duration;

/// A minimum body throughput. It is also the error of a body that is slower.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MinSpeed {
    bytes_per_second: u64,
    pub(crate) window: Duration,
}

impl MinSpeed {
    /// Returns `None`, which disables the minimum, if either value is zero.
    pub(crate) fn new(bytes_per_second: u64, window: Duration) -> Option<Self> {
        (bytes_per_second > 0 && !window.is_zero()).then_some(Self { bytes_per_second, window })
    }

    pub(crate) fn is_met(self, byte_count: u64, elapsed: Duration) -> bool {
        byte_count as f64 >= self.bytes_per_second as f64 * elapsed.as_secs_f64()
    }
}

impl fmt::Display for MinSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes_per_second, window } = self;
        write!(
            f,
            "the body was slower than `min_speed`, {bytes_per_second} bytes per second, for {window:?}"
        )
    }
}

impl std::error::Error for MinSpeed {}
