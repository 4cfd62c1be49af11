//! Scalar values: numbers, booleans, durations and retry counts.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::friendly::SpanPrinter;
use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::duration::parse_duration;

/// An optional key for which null differs from absence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Present<T>(pub Option<T>);

impl<T> Present<T> {
    pub(super) fn is_missing(&self) -> bool {
        self.0.is_none()
    }
}

impl<T> Default for Present<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Present<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::deserialize(input).map(|value| Self(Some(value)))
    }
}

/// Collapses whitespace and converts to lowercase, so "5M" is five minutes.
pub(super) fn normalize_text(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// Parses a number, a boolean or a string from its text, so that `5`, `5.0` and `"5"` are equal.
/// Templates and environment variables often change the type of a value.
pub fn scalar<'de, T: FromStr, D: Deserializer<'de>>(
    input: D,
    expected: &'static str,
) -> Result<T, D::Error> {
    let text = input.deserialize_any(TextVisitor(expected))?;
    normalize_text(&text)
        .parse()
        .map_err(|_| de::Error::invalid_value(Unexpected::Str(&text), &expected))
}

struct TextVisitor(&'static str);

macro_rules! visit_as_text {
    ($($visit:ident: $type:ty),+) => {$(
        fn $visit<E>(self, value: $type) -> Result<String, E> {
            Ok(value.to_string())
        }
    )+};
}

impl Visitor<'_> for TextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    visit_as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}

/// A number or a boolean, deserialized with [`scalar`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Plain<T>(pub T);

macro_rules! impl_deserialize_plain {
    ($($type:ty: $expected:literal),+) => {$(
        impl<'de> Deserialize<'de> for Plain<$type> {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                scalar(input, $expected).map(Self)
            }
        }
    )+};
}

impl_deserialize_plain!(bool: "true or false", f64: "a number");
impl_deserialize_plain!(u32: "a whole number from 0 to 4294967295", usize: "a whole number from 0 up");

/// A duration with its unit: `"250ms"`, `"1.5s"`, `"2m 30s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSpan(pub Duration);

/// A [`TimeSpan`], or no limit: `"off"`, `"none"`, `"never"`, `false` or null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeLimit(pub Option<Duration>);

/// A number of retries, or `"forever"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries(pub u32);

struct DurationVisitor;

impl Visitor<'_> for DurationVisitor {
    type Value = Option<Duration>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a duration with a unit and no sign, such as \"250ms\" or \"2s\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let invalid = || E::invalid_value(Unexpected::Str(text), &self);
        match normalize_text(text).as_str() {
            "off" | "none" | "never" => Ok(None),
            duration => parse_duration(duration).map(Some).ok_or_else(invalid),
        }
    }

    fn visit_bool<E: de::Error>(self, enabled: bool) -> Result<Self::Value, E> {
        if enabled { Err(E::invalid_value(Unexpected::Bool(enabled), &self)) } else { Ok(None) }
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

impl<'de> Deserialize<'de> for TimeLimit {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(DurationVisitor).map(Self)
    }
}

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let missing_duration =
            || de::Error::invalid_value(Unexpected::Other("no duration"), &DurationVisitor);
        TimeLimit::deserialize(input)?.0.map(Self).ok_or_else(missing_duration)
    }
}

impl Serialize for TimeSpan {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&SpanPrinter::new().unsigned_duration_to_string(&self.0))
    }
}

impl Serialize for TimeLimit {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(duration) => TimeSpan(duration).serialize(output),
            None => output.serialize_str("off"),
        }
    }
}

impl FromStr for Retries {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "forever" { Ok(Self(u32::MAX)) } else { text.parse().map(Self) }
    }
}

impl<'de> Deserialize<'de> for Retries {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        scalar(input, "a whole number from 0 up, or \"forever\"")
    }
}

impl Serialize for Retries {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            u32::MAX => output.serialize_str("forever"),
            count => output.serialize_u32(count),
        }
    }
}
