//! The keys of `Options`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_path_to_error::Segment;

use super::backoff::BackoffKeys;
use super::value::{Plain, Present, Retries, TimeLimit};
use crate::model::backoff::Backoff;
use crate::model::invalid_option::InvalidOption;
use crate::model::options::Options;

/// Deserializes a `T`, and adds the key's path to any error, since some formats omit it.
pub fn with_key_in_errors<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    serde_path_to_error::deserialize(input).map_err(|error| {
        if error.path().iter().all(|part| matches!(part, Segment::Unknown)) {
            return error.into_inner();
        }
        de::Error::custom(format_args!(
            "`{}`: {}",
            error.path(),
            error.inner().to_string().trim_end()
        ))
    })
}

/// The keys of [`Options`], all optional.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of retry options")]
pub struct OptionKeys {
    /// See [`Options::retries`].
    pub retries: Option<Retries>,
    /// See [`Options::attempt_timeout`].
    pub attempt_timeout: Present<TimeLimit>,
    /// See [`Options::total_timeout`].
    pub total_timeout: Present<TimeLimit>,
    /// See [`Options::retry_on_timeout`].
    pub retry_on_timeout: Option<Plain<bool>>,
    /// See [`Options::reset_after`].
    #[serde(skip_serializing_if = "Present::is_missing")]
    pub reset_after: Present<TimeLimit>,
    /// See [`Options::backoff`].
    pub backoff: Option<BackoffKeys>,
}

impl OptionKeys {
    fn into_options(self) -> Result<Options, InvalidOption> {
        let options = self.apply_to(Options::new())?;
        options.validate().map(|()| options)
    }

    /// Returns `defaults`, overridden by the keys that are present. It does not validate the result.
    pub fn apply_to(self, defaults: Options) -> Result<Options, InvalidOption> {
        let mut options = defaults;
        if let Some(Retries(retries)) = self.retries {
            options = options.retries(retries);
        }
        if let Present(Some(TimeLimit(timeout))) = self.attempt_timeout {
            options = options.attempt_timeout(timeout);
        }
        if let Present(Some(TimeLimit(timeout))) = self.total_timeout {
            options = options.total_timeout(timeout);
        }
        if let Some(Plain(retry)) = self.retry_on_timeout {
            options = options.retry_on_timeout(retry);
        }
        if let Present(Some(TimeLimit(threshold))) = self.reset_after {
            options = options.reset_after(threshold.unwrap_or(Duration::MAX));
        }
        if let Some(keys) = self.backoff {
            options = options.backoff(keys.into_backoff(defaults.backoff)?);
        }
        Ok(options)
    }
}

impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        with_key_in_errors::<OptionKeys, D>(input)?.into_options().map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Backoff {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let keys =
            OptionKeys { backoff: Some(with_key_in_errors(input)?), ..OptionKeys::default() };
        keys.into_options().map(|options| options.backoff).map_err(de::Error::custom)
    }
}

/// Fails for a custom backoff, which is a function.
impl Serialize for Options {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let keys = OptionKeys {
            retries: Some(Retries(self.get_retries().unwrap_or(u32::MAX))),
            attempt_timeout: Present(Some(TimeLimit(self.get_attempt_timeout()))),
            total_timeout: Present(Some(TimeLimit(self.get_total_timeout()))),
            reset_after: Present(self.has_reset_after().then(|| TimeLimit(self.get_reset_after()))),
            retry_on_timeout: Some(Plain(self.retry_on_timeout)),
            backoff: Some(BackoffKeys::from_backoff(self.backoff).map_err(ser::Error::custom)?),
        };
        keys.serialize(output)
    }
}

/// Fails for a custom backoff, which is a function.
impl Serialize for Backoff {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        BackoffKeys::from_backoff(*self).map_err(ser::Error::custom)?.serialize(output)
    }
}
