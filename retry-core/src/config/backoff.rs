//! The `backoff` table.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::value::{Plain, Present, TimeLimit, TimeSpan, normalize_text};
use crate::model::backoff::{Backoff, Curve, Jitter};
use crate::model::invalid_option::InvalidOption;

/// The keys of a [`Backoff`], all optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { kind = \"constant\", delay = \"1s\" }"
)]
pub struct BackoffKeys {
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<TimeSpan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    factor: Option<Plain<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    increment: Option<TimeSpan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<TimeSpan>,
    max_delay: Present<TimeLimit>,
    jitter: Option<Jitter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<Plain<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Exponential,
    Fibonacci,
    Linear,
    Constant,
}

/// Implements serde for an enum as case-insensitive keywords.
macro_rules! impl_serde_keywords {
    ($type:ident: $($keyword:literal => $variant:ident),+) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                match normalize_text(&String::deserialize(input)?).as_str() {
                    $($keyword => Ok(Self::$variant),)+
                    other => Err(serde::de::Error::unknown_variant(other, &[$($keyword),+])),
                }
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.serialize_str(match self { $(Self::$variant => $keyword),+ })
            }
        }
    };
}

impl_serde_keywords!(Kind: "exponential" => Exponential, "fibonacci" => Fibonacci, "linear" => Linear, "constant" => Constant);
impl_serde_keywords!(Jitter: "none" => None, "full" => Full, "equal" => Equal, "decorrelated" => Decorrelated);

impl BackoffKeys {
    /// Builds the backoff. A missing `base`, `increment` or `delay` is the first delay of `default`.
    pub(super) fn into_backoff(mut self, default: Backoff) -> Result<Backoff, InvalidOption> {
        let first_delay = default.jitter(Jitter::None).delay(1, None);
        let take_delay =
            |span: &mut Option<TimeSpan>| span.take().map_or(first_delay, |span| span.0);
        let mut backoff = match self.kind.unwrap_or(Kind::Exponential) {
            Kind::Exponential => {
                let Plain(factor) = self.factor.take().unwrap_or(Plain(2.0));
                Backoff::exponential(take_delay(&mut self.base), factor)
            }
            Kind::Fibonacci => Backoff::fibonacci(take_delay(&mut self.base)),
            Kind::Linear => {
                Backoff::linear(take_delay(&mut self.base), take_delay(&mut self.increment))
            }
            Kind::Constant => Backoff::constant(take_delay(&mut self.delay)),
        };
        let unused = [
            ("backoff.base", self.base.is_some(), "\"constant\" takes `delay` instead"),
            ("backoff.factor", self.factor.is_some(), "it is for \"exponential\""),
            ("backoff.increment", self.increment.is_some(), "it is for \"linear\""),
            (
                "backoff.delay",
                self.delay.is_some(),
                "it is for \"constant\"; the others take `base`",
            ),
        ];
        if let Some((name, _, hint)) = unused.into_iter().find(|key| key.1) {
            return Err(InvalidOption::new(name, format!("is not valid for this `kind`: {hint}")));
        }
        if let Present(Some(TimeLimit(max_delay))) = self.max_delay {
            backoff = backoff.max_delay(max_delay.unwrap_or(Duration::MAX));
        }
        backoff = self.jitter.map_or(backoff, |jitter| backoff.jitter(jitter));
        Ok(self.seed.map_or(backoff, |Plain(seed)| backoff.seed(seed)))
    }

    pub(super) fn from_backoff(backoff: Backoff) -> Result<Self, InvalidOption> {
        let span = |nanos: crate::runtime::nanos::Nanos| Some(TimeSpan(nanos.duration()));
        let keys = |kind| Self {
            kind: Some(kind),
            max_delay: Present(Some(TimeLimit(backoff.max_delay.finite()))),
            jitter: Some(backoff.jitter),
            seed: backoff.is_seeded.then_some(Plain(backoff.seed)),
            ..Self::default()
        };
        Ok(match backoff.curve {
            Curve::Exponential { base, factor } => {
                Self { base: span(base), factor: Some(Plain(factor)), ..keys(Kind::Exponential) }
            }
            Curve::Fibonacci { base } => Self { base: span(base), ..keys(Kind::Fibonacci) },
            Curve::Linear { base, increment } => {
                Self { base: span(base), increment: span(increment), ..keys(Kind::Linear) }
            }
            Curve::Constant { delay } => Self { delay: span(delay), ..keys(Kind::Constant) },
            Curve::Custom(_) => {
                return Err(InvalidOption::new(
                    "backoff",
                    "is a function, which cannot be serialized",
                ));
            }
        })
    }
}
