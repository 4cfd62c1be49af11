//! Hedged requests.

use std::sync::Mutex;

use ffetch_http::{Budget, Method};
use futures::join;

use crate::*;

fn configure_hedging() -> ClientBuilder<FnAdapter> {
    new_builder().hedge_after(ms(100))
}

#[test]
fn the_first_non_retryable_response_is_returned() {
    let cases: [(&[_], _, _); 6] = [
        (&[(50, 200)], 50, 1),
        (&[(9_000, 200), (10, 200)], 110, 2),
        (&[(150, 200), (9_000, 200)], 150, 2),
        (&[(150, 503), (900, 200)], 1_000, 2),
        (&[(900, 200), (10, 503)], 900, 2),
        (&[(150, 503), (100, 503), (0, 200)], 1_200, 3),
    ];
    for (script, expected_end_ms, expected_requests) in cases {
        let mock = Mock::script(configure_hedging().retries(1), script);
        assert_eq!(
            (mock.get_status().unwrap(), mock.clock.elapsed(), mock.arrival_times_ms().len()),
            (200, ms(expected_end_ms), expected_requests),
            "{script:?}"
        );
        assert_eq!(mock.clock.sleepers(), 0, "the slower attempt was not dropped");
    }
}

#[test]
fn a_hedge_is_visible_to_hooks_and_in_pending() {
    let hook_calls = Arc::new(Mutex::new(Vec::new()));
    let log = hook_calls.clone();
    let builder = configure_hedging().transform_request(move |request, context| {
        log.lock().unwrap().push((context.attempt(), context.is_hedge()));
        async { Ok(request) }
    });
    let mock = Mock::script(builder, &[(500, 200)]);
    let inspect = async {
        mock.clock.sleep(ms(200)).await;
        mock.client.pending()[0].hedges()
    };
    assert_eq!(mock.clock.run(async { join!(mock.client.get(URL).send(), inspect) }).1, 1);
    assert_eq!(*hook_calls.lock().unwrap(), [(1, false), (1, true)]);
}

#[test]
fn a_write_is_hedged_only_if_it_opts_in_and_is_safe_to_resend() {
    for (method, expected_requests) in [(Method::PUT, 2), (Method::POST, 1)] {
        let mock = Mock::script(configure_hedging(), &[(500, 200)]);
        mock.clock.run(mock.client.request(method, URL).hedge_write().send()).unwrap();
        assert_eq!(mock.arrival_times_ms().len(), expected_requests);
    }
}

#[test]
fn a_hedge_withdraws_from_the_budget() {
    let mock = Mock::script(configure_hedging().budget(Budget::new(0.0, 1)), &[(500, 200)]);
    assert_eq!(
        (mock.get_status().unwrap(), mock.get_status().unwrap(), mock.arrival_times_ms()),
        (200, 200, vec![0, 100, 500])
    );
}

#[test]
fn the_retry_after_of_one_attempt_applies_after_the_other_attempt_fails() {
    let throttled =
        || Response::builder().status(429).header("retry-after", "60").body(Body::empty()).unwrap();
    for throttled_index in [0, 1] {
        // The other attempt is reset before the 429, is reset after it, or times out.
        for other_latency in [ms(150), ms(900), secs(99)] {
            let mock = Mock::new(configure_hedging(), move |index, _| match index {
                2.. => (ms(0), build_response(200)),
                _ if index == throttled_index => (ms(400), throttled()),
                _ => (other_latency, build_connection_reset()),
            });
            assert_eq!(mock.get_status().unwrap(), 200);
            assert!(mock.arrival_times_ms()[2] >= 60_400, "{:?}", mock.arrival_times_ms());
        }
    }
}
