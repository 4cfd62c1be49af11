//! Parses durations such as `"1m 30s"`, for configuration files and rate limit headers.

use std::time::Duration;

use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;

/// 30.44 days.
const MONTH: Duration = Duration::from_secs(2_630_016);
/// 365.25 days.
const YEAR: Duration = Duration::from_secs(31_557_600);
/// Further digits are worth less than a nanosecond in every unit.
const MAX_FRACTION_DIGITS: usize = 19;

/// Returns the sum of the terms in `text`, each an unsigned decimal number followed by a unit.
/// Returns `None` if `text` has any other form, or if the sum exceeds `Duration::MAX`.
///
/// jiff's grammar for a whole duration rejects forms that configuration files use: units that are
/// repeated or out of order, and a fraction before the last term or of a day. It also reads
/// `"1,500s"` as 1.5 s. So the terms are split here, and jiff parses each unit.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (mut remaining, mut total) = (text.trim(), Duration::ZERO);
    loop {
        let (number, tail) = remaining.split_at(remaining.find(char::is_alphabetic)?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        total = total.checked_add(multiply_by_decimal(parse_unit(unit)?, number)?)?;
        if tail.is_empty() {
            return Some(total);
        }
        remaining = tail;
    }
}

/// Returns the length of one `unit`. Months and years have their average lengths.
fn parse_unit(unit: &str) -> Option<Duration> {
    let span = SpanParser::new().parse_span(format!("1{unit}")).ok()?;
    match (span.get_years(), span.get_months()) {
        (1, _) => Some(YEAR),
        (_, 1) => Some(MONTH),
        _ => span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok(),
    }
}

/// Returns `unit` × `number`, truncated to nanoseconds. Whitespace may group the digits.
/// Integer arithmetic keeps the result exact, which `Duration::mul_f64` would not.
fn multiply_by_decimal(unit: Duration, number: &str) -> Option<Duration> {
    let number: String = number.split_whitespace().collect();
    let (integer, fraction) = number.split_once('.').unwrap_or((&number, "0"));
    if !integer.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(MAX_FRACTION_DIGITS)];
    let multiply = |digits: &str| digits.parse::<u128>().ok()?.checked_mul(unit.as_nanos());
    let nanos =
        multiply(integer)?.checked_add(multiply(fraction)? / 10_u128.pow(fraction.len() as u32))?;
    (nanos <= Duration::MAX.as_nanos()).then(|| Duration::from_nanos_u128(nanos))
}
