//! Deserializing and serializing `Options` and `PolicyConfig`.

use ffetch_retry::{
    Backoff, CircuitState, Jitter, ManualClock, Options, Policy, PolicyConfig, StopReason, Verdict,
    retry,
};

use crate::{
    configure_policy, get_stop_reason, hang_forever, ms, return_error, return_ok, secs, start_call,
    with_constant_delay,
};

fn parse_options(text: &str) -> Options {
    toml::from_str(text).unwrap()
}

#[test]
fn toml_and_json_deserialize_equally_with_defaults_for_missing_keys() {
    let expected = Options::new()
        .retries(5)
        .attempt_timeout(Some(secs(2)))
        .backoff(Backoff::exponential(ms(250), 3.0).jitter(Jitter::Equal));
    let toml = "retries = 5\nattempt_timeout = '2s'\n[backoff]\nbase = '250ms'\nfactor = 3\njitter = 'equal'";
    let json = r#"{"retries": 5, "attempt_timeout": "2s", "total_timeout": null,
                   "backoff": {"base": "250ms", "factor": 3.0, "jitter": "equal"}}"#;
    assert_eq!(parse_options(toml), expected);
    assert_eq!(serde_json::from_str::<Options>(json).unwrap(), expected);
    assert_eq!(parse_options(""), Options::new());
    assert_eq!(parse_options("backoff.kind = 'linear'").get_backoff(), Backoff::LINEAR);
}

#[test]
fn values_accept_alternative_spellings_case_and_whitespace() {
    for duration_text in ["1.5s", "1500ms", " 1s 500ms ", "1.5 seconds", "1500 MS"] {
        let text = format!("backoff = {{ kind = 'Constant', delay = '{duration_text}' }}");
        assert_eq!(parse_options(&text), with_constant_delay(ms(1500)), "{duration_text}");
    }
    assert_eq!(parse_options("total_timeout = '5M'").get_total_timeout(), Some(secs(300)));
    assert_eq!(
        parse_options("retries = 'Forever'\ntotal_timeout = 'OFF'"),
        Options::new().forever()
    );
    assert_eq!(parse_options("retries = '7'\nattempt_timeout = false"), Options::new().retries(7));
}

#[test]
fn an_options_error_names_the_invalid_key() {
    for (text, key) in [
        (r#"{"total_timeout": "-2s"}"#, "total_timeout"),
        (r#"{"attempt_timeout": 30}"#, "attempt_timeout"),
        (r#"{"attempt_timeout": "0"}"#, "attempt_timeout"),
        (r#"{"retries": -1}"#, "retries"),
        (r#"{"retrys": 3}"#, "retrys"),
        (r#"{"backoff": "fast"}"#, "backoff"),
        (r#"{"backoff": {"bse": "1s"}}"#, "backoff.bse"),
        (r#"{"backoff": {"base": "off"}}"#, "backoff.base"),
        (r#"{"backoff": {"factor": 0.5}}"#, "backoff.factor"),
        (r#"{"backoff": {"jitter": "lots"}}"#, "backoff.jitter"),
        (r#"{"backoff": {"kind": "constant", "base": "1s"}}"#, "backoff.base"),
    ] {
        let error = serde_json::from_str::<Options>(text).unwrap_err().to_string();
        assert!(error.contains(&format!("`{key}`")), "{text}: {error}");
    }
    let error = toml::from_str::<Options>("backoff.factor = nan").unwrap_err().to_string();
    assert!(error.contains("`backoff.factor`"), "{error}");
}

#[test]
fn options_round_trip_through_toml() {
    for backoff in [
        Backoff::exponential(ms(1), 1.5).seed(9),
        Backoff::fibonacci(secs(90)).jitter(Jitter::Decorrelated),
        Backoff::LINEAR.max_delay(std::time::Duration::MAX),
        Backoff::constant(std::time::Duration::from_nanos(1_234_567)),
    ] {
        let options = Options::new().forever().total_timeout(Some(secs(61))).backoff(backoff);
        assert_eq!(parse_options(&toml::to_string(&options).unwrap()), options);
    }
    assert!(serde_json::to_string(&Backoff::custom(|_| ms(1))).is_err());
}

#[test]
fn reset_after_round_trips_through_toml() {
    let options = Options::new().reset_after(secs(90));
    assert_eq!(parse_options("reset_after = '90s'"), options);
    let disabled = parse_options("reset_after = 'off'");
    assert_ne!(disabled, Options::new(), "the default resets a stream's retries");
    for options in [options, disabled, Options::new()] {
        assert_eq!(parse_options(&toml::to_string(&options).unwrap()), options);
    }
}

fn build_policy_from_toml(clock: &ManualClock, text: &str) -> Policy {
    configure_policy(clock).config(&toml::from_str(text).unwrap()).build().unwrap()
}

#[test]
fn concurrency_limit_keys_take_effect() {
    let clock = ManualClock::new();
    let policy = build_policy_from_toml(
        &clock,
        "max_concurrent = 2\nmax_concurrent_per_key = 1\nmax_queued = 0",
    );
    let call = |key| get_stop_reason(clock.run(retry(|_| return_error(), &policy).key(key)));
    let _first = start_call(retry(|_| hang_forever(), &policy).key("a"));
    assert_eq!([call("a"), call("b")], [StopReason::QueueFull, StopReason::Exhausted]);
    let _second = start_call(retry(|_| hang_forever(), &policy).key("b"));
    assert_eq!(call("c"), StopReason::QueueFull);
}

#[test]
fn retry_and_budget_keys_take_effect() {
    let clock = ManualClock::new();
    let text = "retries = 9\nmax_retry_after = '5s'\nbudget = { ratio = 0, reserve = 2 }";
    let policy = build_policy_from_toml(&clock, text);
    let call = retry(|_| return_error(), &policy).classify(|_| Verdict::ThrottledFor(secs(6)));
    assert_eq!(get_stop_reason(clock.run(call)), StopReason::RateLimited);
    assert_eq!(
        get_stop_reason(clock.run(retry(|_| return_error(), &policy))),
        StopReason::BudgetSpent
    );
    // `text` has no `backoff` key, so the builder's backoff of 1 s applies.
    assert_eq!(clock.elapsed(), secs(2));
}

#[test]
fn breaker_keys_take_effect() {
    for (keys, expected_other_state) in [
        ("threshold = 1", CircuitState::Closed),
        ("threshold = 1, per_key = false", CircuitState::Open),
        ("failure_rate = 0.5, min_calls = 1, window = '1m'", CircuitState::Closed),
    ] {
        let clock = ManualClock::new();
        let policy =
            build_policy_from_toml(&clock, &format!("breaker = {{ {keys}, reset = '7s' }}"));
        clock.run(retry(|_| return_error(), &policy).key("a")).unwrap_err();
        let rejection = clock.run(retry(|_| return_ok(), &policy).key("a")).unwrap_err();
        assert_eq!(
            (rejection.retry_in(), policy.circuit_state("b")),
            (Some(secs(7)), expected_other_state)
        );
    }
}

#[test]
fn a_policy_error_names_the_invalid_key() {
    for (text, key) in [
        ("max_concurrent = 0", "max_concurrent"),
        ("max_concurrent_per_key = 0", "max_concurrent_per_key"),
        ("max_concurrent_per_origin = 1", "max_concurrent_per_origin"),
        ("max_queued = -1", "max_queued"),
        ("max_retry_after = 'soon'", "max_retry_after"),
        ("reset_after = 5", "reset_after"),
        ("backoff.factor = 0.5", "backoff.factor"),
        ("budget = { ratio = -1, reserve = 1 }", "budget.ratio"),
        ("breaker = { reset = '1s' }", "breaker"),
        ("breaker = { threshold = 0, reset = '1s' }", "breaker.threshold"),
        ("breaker = { treshold = 1, reset = '1s' }", "breaker.treshold"),
        (
            "breaker = { failure_rate = 2, min_calls = 1, window = '1s', reset = '1s' }",
            "breaker.failure_rate",
        ),
    ] {
        let config = toml::from_str::<PolicyConfig>(text).unwrap_err();
        for error in [config, toml::from_str::<Policy>(text).unwrap_err()] {
            assert!(error.message().contains(&format!("`{key}`")), "{text}: {error}");
        }
    }
    let error = Policy::builder().max_concurrent_per_key(0).build().unwrap_err();
    assert!(error.to_string().contains("`max_concurrent_per_key`"), "{error}");
}

#[test]
fn a_config_applies_after_an_invalid_setter_that_a_later_setter_replaces() {
    let config: ffetch_retry::PolicyConfig = toml::from_str("retries = 7").unwrap();
    let invalid_backoff = ffetch_retry::Backoff::exponential(crate::secs(1), 0.5);
    let builder = ffetch_retry::Policy::builder().backoff(invalid_backoff).config(&config);
    assert_eq!(builder.clone().build().unwrap_err().name(), "backoff.factor");
    let policy = builder.backoff(ffetch_retry::Backoff::constant(crate::secs(0))).build().unwrap();
    let error = ffetch_retry::retry_blocking(|_| Err::<(), _>("down"), &policy).run().unwrap_err();
    assert_eq!(error.attempts(), 8);
}
