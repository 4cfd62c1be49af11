//! Deserializes [`Options`](crate::Options) from a configuration file, in any format that serde
//! supports. It needs the `serde` feature.
//!
//! ```
//! # use std::time::Duration;
//! let options: ffetch_retry::Options = toml::from_str(r#"
//!     retries = 5                # or "forever"
//!     attempt_timeout = "2s"     # or "off"
//!
//!     [backoff]
//!     kind = "exponential"       # or "fibonacci", "linear", "constant"
//!     base = "250ms"
//!     max_delay = "1m 30s"
//!     jitter = "equal"           # or "none", "full", "decorrelated"
//! "#)?;
//! assert_eq!(options.get_attempt_timeout(), Some(Duration::from_secs(2)));
//! # Ok::<(), toml::de::Error>(())
//! ```
//!
//! A missing key keeps its default. An unknown key or a bad value is an error that names the key.
//! [`PolicyConfig`] has these keys, and those of a breaker, a budget and a limit.

mod backoff;
mod options;
mod policy;
mod rate;
mod value;

pub use policy::PolicyConfig;

/// For `ffetch-http`, whose settings include these keys.
#[doc(hidden)]
pub mod keys {
    pub use super::backoff::BackoffKeys;
    pub use super::options::{OptionKeys, with_key_in_errors};
    pub use super::policy::{BreakerKeys, BudgetKeys, set};
    pub use super::rate::RateKeys;
    pub use super::value::{Plain, Present, Retries, TimeLimit, TimeSpan, scalar};
}
