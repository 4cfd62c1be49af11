//! Deserializing `Config`, and applying it to a client.

use ffetch_http::{Backoff, Breaker, CircuitState, Config, ErrorKind, Jitter};
use futures::FutureExt;

use crate::*;

#[test]
fn a_config_file_configures_a_client() {
    let text = "retries = 1\nattempt_timeout = 'off'\nbackoff.jitter = 'none'\nmax_buffer = '1 KiB'
                breaker = { threshold = 1, reset = '1m' }\nbudget = { ratio = 0, reserve = 1 }";
    let json = r#"{"retries": 1, "attempt_timeout": null, "backoff": {"jitter": "none"}, "max_buffer": 1024,
                   "breaker": {"threshold": 1, "reset": "60s"}, "budget": {"ratio": 0.0, "reserve": 1}}"#;
    let config: Config = toml::from_str(text).unwrap();
    assert_eq!(config, serde_json::from_str(json).unwrap());

    let mock = Mock::script(Client::builder().config(&config), &[(90_000, 503)]);
    // The delay is the HTTP client's default of 200 ms, not the default of `ffetch-retry`.
    assert_eq!((mock.get_status().unwrap(), mock.arrival_times_ms()), (503, vec![0, 90_200]));
    let rejection = mock.get_status().unwrap_err();
    assert_eq!((rejection.kind(), rejection.retry_in()), (ErrorKind::CircuitOpen, Some(secs(60))));
}

#[test]
fn quoted_and_floating_point_values_deserialize_like_canonical_values() {
    let canonical = "retries = 5\nresume = false\nmax_concurrent = 64\nmax_buffer = '16 MiB'
                 total_timeout = '1m 30s'\nbackoff.factor = 3\nbudget = { ratio = 0.2, reserve = 10 }";
    let templated = r#"{"retries": 5.0, "resume": "False", "max_concurrent": " 64", "max_buffer": "16\u00a0MiB",
                      "total_timeout": "1m\u00a030s", "backoff": {"factor": "3"},
                      "budget": {"ratio": "0.2", "reserve": 10.0}}"#;
    assert_eq!(
        toml::from_str::<Config>(canonical).unwrap(),
        serde_json::from_str(templated).unwrap()
    );
}

#[test]
fn an_error_names_the_invalid_key() {
    for (text, key) in [
        ("max_concurent = 1", "max_concurent"),
        ("max_concurrent = 0", "max_concurrent"),
        ("max_queued = 1.5", "max_queued"),
        ("resume = 'maybe'", "resume"),
        ("max_buffer = -1", "max_buffer"),
        ("max_buffer = 'lots'", "max_buffer"),
        ("rate_limit = 'fast'", "rate_limit"),
        ("rate_limit = '0/s'", "rate_limit"),
        ("rate_limit = { per_second = 1, burst = 0 }", "rate_limit.burst"),
        ("hedge_after = 50", "hedge_after"),
        ("backoff.factor = nan", "backoff.factor"),
        ("budget = { ratio = -0.1, reserve = 1 }", "budget.ratio"),
        ("breaker = { threshold = 5, reset = '-1s' }", "breaker.reset"),
        ("breaker = { failure_rate = 0.5, reset = '1s' }", "breaker"),
        (
            "breaker = { failure_rate = 50, min_calls = 1, window = '1s', reset = '1s' }",
            "breaker.failure_rate",
        ),
    ] {
        let error = toml::from_str::<Config>(text).unwrap_err();
        assert!(error.message().contains(&format!("`{key}`")), "{text}: {error}");
    }
}

/// The configuration file from the manual of version 0.1.0.
const RELEASED_CONFIG: &str = include_str!("released.toml");

fn configure_from_toml(text: &str) -> ClientBuilder<FnAdapter> {
    Client::builder().config(&toml::from_str(text).unwrap())
}

#[test]
fn the_released_config_is_equivalent_to_the_builder_setters() {
    let backoff = Backoff::exponential(ms(250), 2.0).max_delay(secs(30)).jitter(Jitter::Full);
    let from_setters = new_builder()
        .retries(5)
        .attempt_timeout(secs(10))
        .total_timeout(secs(120))
        .retry_on_timeout(true)
        .backoff(backoff)
        .max_concurrent(64)
        .max_queued(1_000);
    let failure_rate_breaker = Breaker::failure_rate(0.5, 20, secs(10), secs(30));
    let failure_rate_config =
        RELEASED_CONFIG.replace("\nbreaker =", "\n# breaker =").replace("# or: ", "");
    for (text, breaker) in [
        (RELEASED_CONFIG, Breaker::consecutive(5, secs(30))),
        (&failure_rate_config, failure_rate_breaker),
    ] {
        let expected = from_setters.clone().breaker(breaker);
        assert_eq!(format!("{:?}", configure_from_toml(text)), format!("{expected:?}"));
    }
}

#[test]
fn the_released_config_sets_budget_max_retry_after_and_max_buffer() {
    let mock = Mock::script(configure_from_toml(RELEASED_CONFIG), &[(0, 503)]);
    let retries = [(); 3].map(|()| mock.get_status().map(|_| mock.client.stats().retries).unwrap());
    assert_eq!(retries, [5, 10, 10]);

    for (retry_after, status_code) in [(60, 200), (61, 503)] {
        let mock = Mock::new(configure_from_toml(RELEASED_CONFIG), move |index, _| {
            let mut response = build_response(if index == 0 { 503 } else { 200 });
            response.headers_mut().insert("retry-after", retry_after.into());
            (ms(0), response)
        });
        assert_eq!(mock.get_status().unwrap(), status_code);
    }
    for (length, should_succeed) in [(16 << 20, true), ((16 << 20) + 1, false)] {
        let mock = Mock::new(configure_from_toml(RELEASED_CONFIG), move |_, _| {
            (ms(0), Response::new(vec![0; length].into()))
        });
        assert_eq!(mock.run(mock.client.get(URL).recv_bytes()).is_ok(), should_succeed);
    }
}

#[test]
fn the_released_config_enables_resume_and_disables_buffering_and_hedging() {
    let opposite_builder = new_builder().buffered().resume(false).hedge_after(ms(1));
    let mock = Mock::with_clock(
        opposite_builder.config(&toml::from_str(RELEASED_CONFIG).unwrap()),
        |index, _, clock| {
            (
                secs(1),
                if index == 0 {
                    build_slow_response(clock, ms(1), 1, 2)
                } else {
                    build_last_byte_response(clock, ms(1))
                },
            )
        },
    );
    assert_eq!(
        mock.run(mock.client.get(URL).send().then(|result| read_body_length(result.unwrap())))
            .unwrap(),
        2
    );
    let stats = mock.client.stats();
    assert_eq!((stats.resumes, stats.retries, stats.hedges), (1, 0, 0));
}

#[test]
fn only_per_origin_false_shares_the_breaker() {
    for (key, expected_other_state) in [
        ("", CircuitState::Closed),
        (", per_origin = true", CircuitState::Closed),
        (", per_origin = false", CircuitState::Open),
    ] {
        let text = format!("breaker = {{ threshold = 1, reset = '1m'{key} }}");
        let mock = Mock::script(configure_from_toml(&text), &[(0, 503)]);
        mock.get_status().unwrap();
        assert_eq!(
            [URL, "http://other/"].map(|url| mock.client.circuit_state(url)),
            [CircuitState::Open, expected_other_state]
        );
    }
}

#[test]
fn the_rate_limit_key_enables_rate_limiting_and_off_disables_it() {
    let rate_limited = || configure_from_toml("rate_limit = '30/min'");
    let disabled = rate_limited().config(&toml::from_str("rate_limit = 'off'").unwrap());
    let unchanged = rate_limited().config(&toml::from_str("retries = 1").unwrap());
    for (builder, second_arrival_ms) in [(rate_limited(), 2_000), (disabled, 0), (unchanged, 2_000)]
    {
        let mock = Mock::script(builder, &[(0, 200)]);
        assert_eq!((mock.get_status().unwrap(), mock.get_status().unwrap()), (200, 200));
        assert_eq!(mock.arrival_times_ms(), [0, second_arrival_ms]);
    }
}

#[test]
fn a_config_applies_after_an_invalid_setter_that_a_later_setter_replaces() {
    let config: Config = toml::from_str("retries = 7").unwrap();
    let builder = Client::builder().backoff(Backoff::exponential(secs(1), 0.5)).config(&config);
    assert_eq!(builder.validate().unwrap_err().name(), "backoff.factor");
    let mock = Mock::script(builder.backoff(Backoff::constant(secs(1))), &[(0, 503)]);
    assert_eq!((mock.get_status().unwrap(), mock.arrival_times_ms().len()), (503, 8));
}
