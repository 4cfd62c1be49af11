//! A client's settings in a configuration file.

use bytesize::ByteSize;
use ffetch_retry::InvalidOption;
use ffetch_retry::config::keys::{
    Plain, Present, TimeLimit, TimeSpan, scalar, set, with_key_in_errors,
};
use serde::{Deserialize, Deserializer, de};

use super::builder::ClientBuilder;
use crate::adapter::traits::Adapter;
use crate::settings::min_speed::MinSpeed;

/// A client's settings, deserialized with serde and passed to [`ClientBuilder::config`]. It needs the
/// `serde` feature.
///
/// The keys are the builder's method names, and a missing key leaves its setting unchanged. An unknown
/// key or an invalid value is an error that names the key. The manual lists [the
/// keys](manual/options/index.html#configuration-files).
///
/// ```
/// # use ffetch_http::{Client, Config};
/// let config: Config = toml::from_str(r#"
///     retries = 5
///     total_timeout = "1m"
///     max_buffer = "16 MiB"
///     max_concurrent = 64
///     backoff = { base = "100ms", max_delay = "5s" }
///     budget = { ratio = 0.2, reserve = 10 }
///     breaker = { threshold = 5, reset = "30s" }
/// "#)?;
/// let builder = <Client>::builder().config(&config);
/// # Ok::<(), toml::de::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config(Keys);

ffetch_retry::policy_keys!(Keys, "a table of client settings", max_concurrent_per_origin, {
    idempotent: Option<Plain<bool>>,
    buffered: Option<Plain<bool>>,
    max_buffer: Option<Size>,
    resume: Option<Plain<bool>>,
    hedge_after: Present<TimeLimit>,
    read_timeout: Present<TimeLimit>,
    min_speed: Option<MinSpeedKeys>,
    connect_timeout: Option<TimeSpan>,
    dedupe: Option<Plain<bool>>,
    max_redirects: Option<Plain<usize>>,
    shared_idempotency_keys: Option<Plain<bool>>,
});

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `bytes_per_second` and `window`")]
struct MinSpeedKeys {
    bytes_per_second: Size,
    window: TimeSpan,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Size(ByteSize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        scalar(input, "a size such as \"16 MiB\"").map(Self)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (config, mut builder) =
            (Self(with_key_in_errors(input)?), ClientBuilder::<crate::FnAdapter>::default());
        let result = config.apply(&mut builder).and_then(|()| builder.validate());
        result.map(|()| config).map_err(de::Error::custom)
    }
}

impl Config {
    fn apply<A: Adapter>(&self, builder: &mut ClientBuilder<A>) -> Result<(), InvalidOption> {
        let (keys, settings) = (&self.0, &mut builder.settings);
        set(&mut settings.idempotent, keys.idempotent.map(|on| Some(on.0)));
        set(&mut settings.buffered, keys.buffered.map(|on| on.0));
        set(&mut settings.max_buffer, keys.max_buffer.map(|size| size.0.as_u64()));
        set(&mut settings.resume, keys.resume.map(|on| on.0));
        set(&mut settings.hedge_after, keys.hedge_after.0.map(|limit| limit.0));
        set(&mut settings.read_timeout, keys.read_timeout.0.map(|limit| Some(limit.0)));
        let min_speed = keys
            .min_speed
            .map(|keys| MinSpeed::new(keys.bytes_per_second.0.as_u64(), keys.window.0));
        set(&mut settings.min_speed, min_speed);
        set(&mut builder.network.connect_timeout, keys.connect_timeout.map(|span| Some(span.0)));
        set(&mut builder.dedupe, keys.dedupe.map(|on| on.0));
        set(&mut settings.max_redirects, keys.max_redirects.map(|count| Some(count.0)));
        set(&mut builder.shared_idempotency_keys, keys.shared_idempotency_keys.map(|on| on.0));
        keys.apply(&mut settings.call, &mut builder.limits)
    }
}

impl<A: Adapter> ClientBuilder<A> {
    /// Applies the keys that are present in `config`. Later setters override them. It needs the `serde`
    /// feature.
    pub fn config(mut self, config: &Config) -> Self {
        // `config` is already validated, so an error is an earlier setter's, which `validate` reports.
        let _ = config.apply(&mut self);
        self
    }
}
