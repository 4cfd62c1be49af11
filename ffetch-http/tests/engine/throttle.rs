//! How a call handles throttling responses without a rate limit.

use ffetch_http::{Jitter, Method};

use crate::*;

const EXHAUSTED_QUOTA: Headers = &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "20")];

/// Returns a mock that responds with `status_code` and `headers` once, and then with 200.
pub fn build_mock_with_first_response(
    builder: ClientBuilder<FnAdapter>,
    status_code: u16,
    headers: Headers,
) -> Mock {
    Mock::new(builder, move |index, _| {
        (
            ms(0),
            if index == 0 {
                build_response_with_headers(status_code, headers)
            } else {
                build_response(200)
            },
        )
    })
}

fn is_retried(method: Method, status_code: u16, headers: Headers) -> bool {
    let mock = build_mock_with_first_response(new_builder(), status_code, headers);
    mock.run(mock.client.request(method, URL).body("order").send()).unwrap();
    mock.arrival_times_ms().len() == 2
}

/// Returns the maximum first retry delay over 100 runs, since each delay has jitter.
fn measure_max_delay_ms(
    builder: ClientBuilder<FnAdapter>,
    status_code: u16,
    headers: Headers,
) -> u128 {
    let measure_delay = |_| {
        let mock = build_mock_with_first_response(builder.clone(), status_code, headers);
        mock.get_status().unwrap();
        mock.arrival_times_ms()[1]
    };
    (0..100).map(measure_delay).max().unwrap()
}

#[test]
fn a_403_is_a_throttle_only_with_retry_after_or_an_exhausted_quota() {
    for method in [Method::GET, Method::POST] {
        let is_retried = |headers| is_retried(method.clone(), 403, headers);
        assert!(is_retried(&[("retry-after", "3")]));
        assert!(is_retried(EXHAUSTED_QUOTA));
        assert!(is_retried(&[("x-ratelimit-remaining", "0")]));
        assert!(!is_retried(&[]));
        assert!(!is_retried(&[("x-ratelimit-remaining", "1"), ("x-ratelimit-reset", "20")]));
        assert!(!is_retried(&[("x-ratelimit-remaining", "none")]));
    }
}

#[test]
fn an_exhausted_quota_makes_no_other_status_a_throttle() {
    for status_code in [200, 401, 404, 500, 503] {
        assert!(!is_retried(Method::POST, status_code, EXHAUSTED_QUOTA), "{status_code}");
    }
    assert!(is_retried(Method::POST, 429, &[]));
    assert_eq!(measure_max_delay_ms(new_builder(), 500, EXHAUSTED_QUOTA), 1_000);
}

#[test]
fn a_throttle_waits_for_the_reset_only_with_an_exhausted_quota_and_no_retry_after() {
    for status_code in [429, 403] {
        assert!((20_000..=22_000).contains(&measure_max_delay_ms(
            new_builder(),
            status_code,
            EXHAUSTED_QUOTA
        )));
    }
    let remaining_quota = &[("x-ratelimit-remaining", "5"), ("x-ratelimit-reset", "20")];
    assert_eq!(measure_max_delay_ms(new_builder(), 429, remaining_quota), 1_000);
    let quota_and_retry_after =
        &[("retry-after", "3"), ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "20")];
    assert!((3_000..=3_300).contains(&measure_max_delay_ms(
        new_builder(),
        429,
        quota_and_retry_after
    )));
}

#[test]
fn a_full_refill_reset_only_caps_the_backoff() {
    const ZERO_REMAINING: (&str, &str) = ("x-ratelimit-remaining-requests", "0");
    let short_reset = &[ZERO_REMAINING, ("x-ratelimit-reset-requests", "12ms")];
    let long_reset = &[ZERO_REMAINING, ("x-ratelimit-reset-requests", "6m0s")];
    assert_eq!(measure_max_delay_ms(new_builder(), 429, short_reset), 12);
    assert_eq!(measure_max_delay_ms(new_builder(), 429, long_reset), 1_000);
}

#[test]
fn the_default_throttle_backoff_starts_at_one_second_and_a_custom_backoff_is_preserved() {
    let ratio = measure_max_delay_ms(Client::builder(), 429, &[]) as f64
        / measure_max_delay_ms(Client::builder(), 503, &[]) as f64;
    assert!((4.0..6.25).contains(&ratio), "{ratio}");
    let custom_backoff = Backoff::exponential(ms(50), 2.0).jitter(Jitter::None);
    assert_eq!(measure_max_delay_ms(new_builder().backoff(custom_backoff), 429, &[]), 50);
}

#[test]
fn a_retry_after_in_the_unix_timestamp_range_is_parsed_as_a_timestamp() {
    const DATE: (&str, &str) = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");
    for headers in
        [&[DATE, ("retry-after", "1700000030")], &[DATE, ("retry-after", "1700000030000")]]
    {
        assert!((30_000..=33_000).contains(&measure_max_delay_ms(new_builder(), 429, headers)));
    }
    assert_eq!(
        measure_max_delay_ms(new_builder(), 429, &[DATE, ("retry-after", "1699999990")]),
        1_000
    );
    assert!(!is_retried(Method::GET, 429, &[DATE, ("retry-after", "1000000000")]));
}

#[test]
fn the_should_retry_header_overrides_whether_an_error_status_is_retryable() {
    for (true_headers, false_headers) in [
        (&[("x-should-retry", "true")], &[("x-should-retry", "false")]),
        (&[("Stripe-Should-Retry", "true")], &[("Stripe-Should-Retry", "False")]),
    ] {
        assert!(is_retried(Method::GET, 400, true_headers));
        assert!(!is_retried(Method::GET, 200, true_headers));
        assert!(
            !is_retried(Method::GET, 503, false_headers)
                && !is_retried(Method::GET, 429, false_headers)
        );
    }
    let malformed = &[("x-should-retry", "maybe")];
    assert!(is_retried(Method::GET, 503, malformed) && !is_retried(Method::GET, 400, malformed));
}

#[test]
fn the_should_retry_header_never_makes_a_write_safe_to_resend() {
    for true_headers in [&[("x-should-retry", "true")], &[("stripe-should-retry", "true")]] {
        for status_code in [400, 403, 409, 500, 503] {
            assert!(!is_retried(Method::POST, status_code, true_headers), "{status_code}");
        }
        let mock = build_mock_with_first_response(new_builder(), 409, true_headers);
        let call_with_key = mock.client.post(URL).header("idempotency-key", "k").send();
        assert_eq!(mock.run(call_with_key).unwrap().status(), 200);
    }
}

#[test]
fn max_retry_after_limits_every_server_delay_even_if_retry_delay_returns_it_unchanged() {
    let unix_timestamp =
        &[("date", "Tue, 14 Nov 2023 22:13:20 GMT"), ("retry-after", "1700000020")];
    let with_should_retry = &[("x-should-retry", "true"), ("retry-after", "20")];
    let retry_after_only = &[("retry-after", "20")];
    for (status_code, headers) in [
        (429, EXHAUSTED_QUOTA),
        (403, EXHAUSTED_QUOTA),
        (403, retry_after_only),
        (429, unix_timestamp),
        (400, with_should_retry),
    ] {
        for builder in [new_builder(), new_builder().retry_delay(|retry| retry.delay())] {
            let mock = build_mock_with_first_response(
                builder.clone().max_retry_after(secs(19)),
                status_code,
                headers,
            );
            assert_eq!(
                (mock.get_status().unwrap(), mock.clock.elapsed()),
                (status_code, ms(0)),
                "{headers:?}"
            );
            assert_eq!(
                build_mock_with_first_response(
                    builder.max_retry_after(secs(20)),
                    status_code,
                    headers
                )
                .get_status()
                .unwrap(),
                200
            );
        }
    }
}

#[test]
fn max_retry_after_limits_the_default_throttle_backoff() {
    assert_eq!(measure_max_delay_ms(Client::builder().max_retry_after(ms(500)), 429, &[]), 500);
}
