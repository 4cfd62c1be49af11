//! The duration syntax of configuration files.

use std::time::Duration;

use ffetch_retry::config::keys::TimeSpan;
use ffetch_retry::{Options, PolicyConfig};
use serde_json::json;

use crate::{ms, secs};

const DAY: u64 = 86_400;

fn parse_text(text: &str) -> Duration {
    serde_json::from_value::<TimeSpan>(json!(text)).unwrap_or_else(|error| panic!("{error}")).0
}

#[test]
fn every_unit_spelling_parses_to_its_duration() {
    for (spellings, length) in [
        ("nanos nsec ns", Duration::from_nanos(1)),
        ("usec us µs", Duration::from_micros(1)),
        ("millis msec ms", ms(1)),
        ("seconds second secs sec s", secs(1)),
        ("minutes minute mins min m M", secs(60)),
        ("hours hour hrs hr h", secs(3_600)),
        ("days day d", secs(DAY)),
        ("weeks week wks wk w", secs(7 * DAY)),
        ("months month", secs(3_044 * DAY / 100)),
        ("years year yrs yr y", secs(36_525 * DAY / 100)),
    ] {
        for unit in spellings.split(' ') {
            assert_eq!(parse_text(&format!("3{unit}")), length * 3, "{unit}");
            assert_eq!(
                parse_text(&format!("3 {}", unit.to_ascii_uppercase())),
                length * 3,
                "{unit}"
            );
        }
    }
}

#[test]
fn terms_are_summed_in_any_order_and_with_any_spacing() {
    for (text, expected) in [
        ("0s", Duration::ZERO),
        ("007s", secs(7)),
        ("30s 1m", secs(90)),
        ("1s1s 1s", secs(3)),
        ("1.5m 0.5s", ms(90_500)),
        ("1.5d", secs(36 * 3_600)),
        ("0.5w 0.25y", secs(302_400 + 7_889_400)),
        ("0.5months", secs(1_315_008)),
        ("0.00000000005m", Duration::from_nanos(3)),
        ("1.500000000000h", secs(5_400)),
        ("1 500 ms", ms(1_500)),
        ("\t1 . 5\u{a0}s\n", ms(1_500)),
        ("100000years", secs(3_155_760_000_000)),
        ("18446744073709551615ns", Duration::from_nanos(u64::MAX)),
        ("18446744073709551615s 999999999ns", Duration::MAX),
        // The next two are in the form that releases up to 0.2 serialized.
        ("1year 2months 3days 4h 5m 6s 7ms 8us 9ns", Duration::new(37_091_538, 7_008_009)),
        ("584542046090years 7months 15days 17h 5m 3s 999ms 999us 999ns", Duration::MAX),
    ] {
        assert_eq!(parse_text(text), expected, "{text}");
    }
}

#[test]
fn a_serialized_duration_deserializes_to_the_same_value() {
    for duration in [Duration::ZERO, ms(90_500), Duration::new(400 * DAY, 1_001_001), Duration::MAX]
    {
        let text = serde_json::to_value(TimeSpan(duration)).unwrap();
        assert_eq!(parse_text(text.as_str().unwrap()), duration, "{text}");
    }
}

#[test]
fn a_negative_or_malformed_duration_is_an_error_that_names_its_key() {
    let negative = ["-1s", "- 1d", "-0s", "1m -30s", "1s ago"];
    let malformed = [
        "",
        "0",
        "s",
        "1m 30",
        "+1s",
        "1.s",
        ".5s",
        "1.2.3s",
        "1,500s",
        "1e3s",
        "1:30",
        "1 fortnight",
    ];
    let too_large = ["18446744073709551616s", "18446744073709551615s 1s"];
    for text in negative.into_iter().chain(malformed).chain(too_large) {
        let error =
            serde_json::from_value::<Options>(json!({ "total_timeout": text })).unwrap_err();
        assert!(error.to_string().contains("`total_timeout`"), "{text}: {error}");
        let config = json!({ "rate_limit": format!("10/{text}") });
        // A rate's period may be a bare unit.
        if text != "s" {
            let error = serde_json::from_value::<PolicyConfig>(config).unwrap_err();
            assert!(error.to_string().contains("`rate_limit`"), "{text}: {error}");
        }
    }
}
