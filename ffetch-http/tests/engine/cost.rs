//! Deterministic costs: allocation counts and sizes.

use allocation_counter::measure;
use ffetch_http::{Breaker, Budget, Bytes, CancelToken, Rate};
use futures::executor::block_on;

use crate::*;

const BASE_URL: &str = "https://api.example.com/v1/";

fn build_client(builder: ClientBuilder<FnAdapter>, status_code: u16) -> Client {
    builder
        .backoff(Backoff::constant(ms(0)))
        .wrap(from_fn(move |_| async move { Ok::<_, BoxError>(build_response(status_code)) }))
}

/// Enables the features that add no allocation to a call.
fn configure_limits() -> ClientBuilder<FnAdapter> {
    new_builder()
        .max_concurrent(9)
        .max_concurrent_per_origin(9)
        .total_timeout(secs(9))
        .breaker(Breaker::consecutive(99, secs(1)))
        .budget(Budget::new(1.0, 99))
}

fn build_put_request() -> Request<Body> {
    let head = Request::put("https://api.example.com/v1/orders/7?expand=items")
        .header("authorization", "Bearer t0ken")
        .header("content-type", "application/json")
        .header("x-request-id", "42");
    head.body(Body::from(vec![b' '; 2_000])).unwrap()
}

fn count_header_clone_allocations() -> u64 {
    let headers = build_put_request().headers().clone();
    measure(|| drop(headers.clone())).count_total
}

/// Returns the allocations of `execute` on a client that has already made one call.
fn count_execute_allocations(client: &Client, build_request: fn() -> Request<Body>) -> u64 {
    let execute = |request| drop(block_on(client.execute(request)).unwrap());
    execute(build_request());
    let request = build_request();
    // The first clone of a buffer allocates its reference count, which is not the engine's cost.
    let _clones =
        (request.headers().clone(), request.uri().clone(), request.body().as_bytes().cloned());
    measure(|| execute(request)).count_total
}

#[test]
fn a_successful_call_allocates_once_with_or_without_limits() {
    for builder in [new_builder(), configure_limits()] {
        let client = build_client(builder, 200);
        // The second allocation is the box in which `from_fn` stores its future.
        assert_eq!(count_execute_allocations(&client, || Request::new(Body::empty())), 2);
    }
}

#[test]
fn each_attempt_clones_the_request_head_once_with_or_without_limits() {
    let clone_count = count_header_clone_allocations();
    let count_allocations = |builder, status_code| {
        count_execute_allocations(&build_client(builder, status_code), build_put_request)
    };
    for builder in [new_builder(), configure_limits()] {
        assert_eq!(count_allocations(builder, 200), 2 + clone_count);
    }
    let [one_retry, two_retries] =
        [1, 2].map(|retries| count_allocations(configure_limits().retries(retries), 503));
    // Besides the clone, a retry boxes the future of `from_fn`, the failure and the body drain.
    assert!(two_retries - one_retry <= clone_count + 3, "{one_retry}, then {two_retries}");
}

/// Returns the allocations of a buffered GET of a relative URL, which exercises `auth`, `dedupe`
/// and `endpoints`. The client has already made one call.
fn count_get_allocations(builder: ClientBuilder<FnAdapter>, status_code: u16) -> u64 {
    let client = build_client(builder, status_code);
    let call = || drop(block_on(client.get("orders/7").recv_bytes()).unwrap());
    call();
    measure(call).count_total
}

#[test]
fn each_feature_adds_a_fixed_number_of_allocations_per_call_and_per_retry() {
    let new_base = || new_builder().base_url(BASE_URL);
    let log_in = || async { Ok::<_, BoxError>("t0ken") };
    let fixed_rate = Rate::per_second(1e9).burst(1_000);
    // The breaker of `configure_limits` replaces the default one, which would eject the endpoints.
    let with_endpoints = configure_limits().endpoints([BASE_URL, "https://eu.example.com/v1/"]);
    let with_all = with_endpoints.clone().rate_limit(fixed_rate).auth(log_in).dedupe();

    // Each row has the allocations of a successful call, and of one more retry.
    let (mut actual, mut expected) = (Vec::new(), Vec::new());
    for (feature, builder, per_call, per_retry) in [
        ("default", new_base(), 7, 3),
        ("limits", configure_limits().base_url(BASE_URL), 7, 3),
        ("fixed rate", new_base().rate_limit(fixed_rate), 14, 4),
        ("adaptive rate", new_base().rate_limit(Rate::adaptive()), 14, 4),
        ("auth", new_base().auth(log_in), 14, 10),
        ("dedupe", new_base().dedupe(), 15, 3),
        ("endpoints", with_endpoints, 9, 14),
        ("all", with_all, 33, 33),
    ] {
        let [one_retry, two_retries] =
            [1, 2].map(|retries| count_get_allocations(builder.clone().retries(retries), 500));
        actual.push((feature, count_get_allocations(builder, 200), two_retries - one_retry));
        expected.push((feature, per_call, per_retry));
    }
    assert_eq!(actual, expected);
}

#[test]
fn the_future_of_a_call_is_at_most_1200_bytes() {
    let size = size_of_val(&build_client(new_builder(), 200).get(URL).send());
    assert!(size <= 1_200, "{size} bytes");
}

#[test]
fn a_body_is_not_copied_for_each_attempt() {
    let (client, body) = (build_client(new_builder(), 503), Bytes::from(vec![0; 10_000_000]));
    let allocations = measure(|| drop(block_on(client.put(URL).body(body).send()).unwrap()));
    assert!(allocations.bytes_total < 100_000 && client.stats().retries == 3, "{allocations:?}");
}

#[test]
fn completed_calls_retain_no_memory_on_the_client_or_a_token() {
    let (client, token) = (build_client(new_builder(), 503), CancelToken::new());
    let run_calls = |count| {
        (0..count)
            .for_each(|_| drop(block_on(client.get(URL).cancel_token(&token).send()).unwrap()))
    };
    run_calls(1);
    assert_eq!(measure(|| run_calls(5_000)).bytes_current, 0);
}
