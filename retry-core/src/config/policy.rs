//! The configuration keys of a policy, which an HTTP client's configuration shares.
#![allow(missing_docs, reason = "items that are public only for `ffetch-http` are hidden")]

use serde::{Deserialize, Deserializer, de};

use super::options::with_key_in_errors;
use super::value::{Plain, TimeSpan};
use crate::breaker::settings::Breaker;
use crate::model::budget::Budget;
use crate::model::invalid_option::InvalidOption;
use crate::policy::builder::PolicyBuilder;
use crate::policy::handle::Policy;

/// Declares a table with a policy's keys, `$partition_limit` for each partition's concurrency limit,
/// and `$extra_fields`.
/// serde cannot both flatten one table into another and reject unknown keys.
#[doc(hidden)]
#[macro_export]
macro_rules! policy_keys {
    ($name:ident, $expecting:literal, $partition_limit:ident, { $($extra_fields:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = $expecting)]
        struct $name {
            retries: Option<$crate::config::keys::Retries>,
            attempt_timeout: $crate::config::keys::Present<$crate::config::keys::TimeLimit>,
            total_timeout: $crate::config::keys::Present<$crate::config::keys::TimeLimit>,
            retry_on_timeout: Option<$crate::config::keys::Plain<bool>>,
            reset_after: $crate::config::keys::Present<$crate::config::keys::TimeLimit>,
            backoff: Option<$crate::config::keys::BackoffKeys>,
            max_retry_after: Option<$crate::config::keys::TimeSpan>,
            max_concurrent: Option<$crate::config::keys::Plain<usize>>,
            $partition_limit: Option<$crate::config::keys::Plain<usize>>,
            max_queued: Option<$crate::config::keys::Plain<usize>>,
            budget: Option<$crate::config::keys::BudgetKeys>,
            breaker: Option<$crate::config::keys::BreakerKeys>,
            rate_limit: $crate::config::keys::Present<$crate::config::keys::RateKeys>,
            $($extra_fields)*
        }

        impl $name {
            /// Overrides each setting whose key is present.
            fn apply(
                &self,
                call: &mut $crate::internal::CallSettings,
                limits: &mut $crate::internal::LimitSettings,
            ) -> Result<(), $crate::InvalidOption> {
                use $crate::config::keys::{OptionKeys, set};
                let options = OptionKeys {
                    retries: self.retries,
                    attempt_timeout: self.attempt_timeout,
                    total_timeout: self.total_timeout,
                    retry_on_timeout: self.retry_on_timeout,
                    reset_after: self.reset_after,
                    backoff: self.backoff,
                };
                set(&mut call.max_retry_after, self.max_retry_after.map(|span| span.0));
                set(&mut call.budget, self.budget.map(|keys| Some(keys.budget())));
                set(&mut limits.max_concurrent, self.max_concurrent.map(|count| Some(count.0)));
                set(&mut limits.max_concurrent_per_partition, self.$partition_limit.map(|count| Some(count.0)));
                set(&mut limits.max_queued, self.max_queued.map(|count| count.0));
                set(&mut limits.breaker, self.breaker.map(|keys| keys.breaker().map(Some)).transpose()?);
                set(&mut limits.rate, self.rate_limit.0.map(|keys| keys.0));
                call.options = options.apply_to(call.options)?;
                Ok(())
            }
        }
    };
}

pub fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ratio = 0.2, reserve = 10 }")]
pub struct BudgetKeys {
    ratio: Plain<f64>,
    reserve: Plain<u32>,
}

impl BudgetKeys {
    pub fn budget(self) -> Budget {
        Budget::new(self.ratio.0, self.reserve.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { threshold = 5, reset = \"30s\" }")]
pub struct BreakerKeys {
    threshold: Option<Plain<u32>>,
    failure_rate: Option<Plain<f64>>,
    min_calls: Option<Plain<u32>>,
    window: Option<TimeSpan>,
    reset: TimeSpan,
    #[serde(alias = "per_key")]
    per_origin: Option<Plain<bool>>,
}

impl BreakerKeys {
    pub fn breaker(self) -> Result<Breaker, InvalidOption> {
        let breaker = match (self.threshold, self.failure_rate, self.min_calls, self.window) {
            (Some(threshold), None, None, None) => Breaker::consecutive(threshold.0, self.reset.0),
            (None, Some(rate), Some(calls), Some(window)) => {
                Breaker::failure_rate(rate.0, calls.0, window.0, self.reset.0)
            }
            _ => {
                let message =
                    "takes either `threshold`, or all of `failure_rate`, `min_calls` and `window`";
                return Err(InvalidOption::new("breaker", message));
            }
        };
        Ok(if self.per_origin == Some(Plain(false)) { breaker.shared() } else { breaker })
    }
}

crate::policy_keys!(PolicyKeys, "a table of a policy's settings", max_concurrent_per_key, {});

/// A policy's settings, deserialized with serde and passed to [`PolicyBuilder::config`]. A
/// [`Policy`] can also be deserialized directly. It needs the `serde` feature.
///
/// The keys are the builder's methods, and a missing one leaves its setting unchanged. An unknown key
/// or a bad value is an error that names the key. The manual lists the keys, under *Options*.
///
/// ```
/// let config: ffetch_retry::PolicyConfig = toml::from_str(r#"
///     retries = 5
///     attempt_timeout = "2s"
///     max_concurrent = 64
///     breaker = { threshold = 5, reset = "30s" }
/// "#)?;
/// let policy = ffetch_retry::Policy::builder().config(&config).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyConfig(PolicyKeys);

impl<'de> Deserialize<'de> for PolicyConfig {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (keys, mut builder): (PolicyKeys, _) = (with_key_in_errors(input)?, Policy::builder());
        let valid =
            keys.apply(&mut builder.call, &mut builder.limits).and_then(|()| builder.validate());
        valid.map(|()| Self(keys)).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::builder()
            .config(&PolicyConfig::deserialize(input)?)
            .build()
            .map_err(de::Error::custom)
    }
}

impl PolicyBuilder {
    /// Applies the keys that are present in `config`. Setters called after this one override it.
    /// It needs the `serde` feature.
    pub fn config(mut self, config: &PolicyConfig) -> Self {
        // `config` is already validated, so an error comes from an earlier setter. `build` reports it.
        let _ = config.0.apply(&mut self.call, &mut self.limits);
        self
    }
}
