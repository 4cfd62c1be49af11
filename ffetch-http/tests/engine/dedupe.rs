//! Request deduplication with `dedupe`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ffetch_http::{CancelToken, ErrorKind, RequestBuilder, mock};
use futures::future::{Either, join_all, select};
use futures::{FutureExt, join};

use crate::mocks::{Api, get_header};
use crate::*;

#[test]
fn only_identical_buffered_gets_are_deduplicated() {
    type RequestFactory = fn(&Client) -> RequestBuilder<FnAdapter>;
    let cases: [(RequestFactory, usize); 8] = [
        (|client| client.get("a"), 1),
        (|client| client.get("a").retries(9), 1),
        (|client| client.get("a?b"), 2),
        (|client| client.get("a").header("accept", "x"), 2),
        (|client| client.get("a").body("x"), 2),
        (|client| client.head("a"), 2),
        (|client| client.get("a").no_auth(), 2),
        (|client| client.get("a").transform_request(|request, _| async { Ok(request) }), 2),
    ];
    for (index, (build_other_request, request_count)) in cases.into_iter().enumerate() {
        let api =
            Api::script(new_builder().dedupe().context_id("x-id"), [mock::ok("").after(secs(1))]);
        api.run(futures::future::try_join(
            api.get_status("a"),
            build_other_request(&api.client).recv_bytes(),
        ))
        .unwrap();
        assert_eq!(api.request_count(), request_count, "case {index}");
    }
    let api = Api::script(new_builder().dedupe(), [mock::ok("").after(secs(1))]);
    api.run(join_all((0..2).map(|_| api.client.get("a").send())));
    assert_eq!(api.request_count(), 2);
}

#[test]
fn retries_and_failures_are_shared_with_or_without_classify() {
    for builder in [new_builder(), new_builder().classify(|_| None)] {
        for (last_reply, status_code) in [
            (mock::ok("a"), Some(200)),
            (mock::status(404).body("a"), Some(404)),
            (mock::reset(), None),
        ] {
            let api =
                Api::script(builder.clone().dedupe().retries(1), [mock::status(503), last_reply]);
            let results = api.run(join_all((0..9).map(|_| api.get_status("a"))));
            assert!(results.into_iter().all(|result| result.ok() == status_code));
            assert_eq!(api.request_count(), 2, "{status_code:?}");
        }
    }
}

#[test]
fn an_unpolled_leader_does_not_block_its_followers() {
    let api = Api::script(new_builder().dedupe(), [mock::ok("").after(secs(1))]);
    let mut unpolled_leader = Box::pin(api.get_status("a"));
    assert!((&mut unpolled_leader).now_or_never().is_none());
    assert_eq!((api.run(api.get_status("a")).unwrap(), api.request_count()), (200, 2));
}

#[test]
fn a_follower_applies_its_own_max_buffer() {
    let api = Api::script(new_builder().dedupe(), [mock::ok("long").after(secs(1))]);
    let get_with_small_buffer = || api.client.get("a").max_buffer(1).recv_bytes();
    let (before, unlimited, after) = api.run(async {
        join!(get_with_small_buffer(), api.get_status("a"), get_with_small_buffer())
    });
    assert_eq!([before, after].map(|result| result.unwrap_err().kind()), [ErrorKind::TooLarge; 2]);
    assert_eq!(unlimited.unwrap(), 200);
}

/// Returns a server whose GET responses contain the authorization, the path and the current
/// version. Each write increments the version.
fn build_versioned_server(seed: u64) -> mock::Mock {
    let (version, rng) = (AtomicU64::new(0), Mutex::new(fastrand::Rng::with_seed(seed)));
    mock::Mock::new(move |request| {
        let latency = ms(rng.lock().unwrap().u64(1..80));
        let body = match request.method().as_str() {
            "GET" => format!(
                "{} {} {}",
                get_header(request, "authorization"),
                request.uri().path(),
                version.load(SeqCst)
            ),
            _ => (version.fetch_add(1, SeqCst) + 1).to_string(),
        };
        mock::status(200).after(latency).chunk(ms(3), body)
    })
}

/// Makes one random call. Returns `true` if it was a GET that received a response.
async fn run_random_call(api: &Api, written_version: &AtomicU64, seed: u64) -> bool {
    let mut rng = fastrand::Rng::with_seed(seed);
    api.clock.sleep(ms(rng.u64(0..500))).await;
    if rng.u8(..25) == 0 {
        let version = api.client.post("w").recv_text().await.unwrap().body;
        written_version.fetch_max(version.parse().unwrap(), SeqCst);
        return false;
    }
    let (user, path) = (["ann", "bob"][rng.usize(..2)], ["a", "b"][rng.usize(..2)]);
    let (get, timeout) = (api.client.get(path).bearer_auth(user), ms(rng.u64(1..60)));
    let (min_version, token) = (written_version.load(SeqCst), CancelToken::new());
    let (result, expected_error_kind) = match rng.u8(..6) {
        0 => match select(Box::pin(get.recv_text()), api.clock.sleep(timeout)).await {
            Either::Left((result, _)) => (result, None),
            Either::Right(_) => return false,
        },
        1 => {
            let abort = api.clock.sleep(timeout).map(|()| token.cancel());
            (join!(get.cancel_token(&token).recv_text(), abort).0, Some(ErrorKind::Aborted))
        }
        2 => (get.total_timeout(timeout).recv_text().await, Some(ErrorKind::Timeout)),
        _ => (get.recv_text().await, None),
    };
    match &result {
        Ok(received) => {
            let (identity, version) = received.body.rsplit_once(' ').unwrap();
            assert_eq!(
                identity,
                format!("Bearer {user} /v1/{path}"),
                "response for a different request, seed {seed}"
            );
            assert!(version.parse::<u64>().unwrap() >= min_version, "stale response, seed {seed}");
        }
        Err(error) => assert_eq!(Some(error.kind()), expected_error_kind, "seed {seed}: {error}"),
    }
    result.is_ok()
}

#[test]
fn concurrent_calls_receive_no_mismatched_or_stale_response_and_leak_no_state() {
    let (mut response_count, mut request_count) = (0, 0);
    for seed in 0..90 {
        let builder = match seed % 3 {
            0 => new_builder(),
            1 => new_builder().max_concurrent(3),
            _ => new_builder().hedge_after(ms(60)).classify(|_| None),
        };
        let api = Api::new(&ManualClock::new(), builder.dedupe(), build_versioned_server(seed));
        let written_version = AtomicU64::new(0);
        let completions = api.run(join_all(
            (0..200).map(|index| run_random_call(&api, &written_version, seed * 1_000 + index)),
        ));
        response_count += completions.into_iter().filter(|has_response| *has_response).count();
        request_count += api.request_count();
        assert_eq!((api.client.pending().len(), api.clock.sleepers()), (0, 0), "seed {seed}");
        // A leaked in-flight entry would serve this call from the shared result, or delay it.
        for (user, path) in [("ann", "a"), ("ann", "b"), ("bob", "a"), ("bob", "b")] {
            let (count_before, start_time) = (api.request_count(), api.clock.elapsed());
            api.run(api.client.get(path).bearer_auth(user).recv_text()).unwrap();
            assert!(
                api.request_count() > count_before && api.clock.elapsed() - start_time < ms(100),
                "seed {seed}"
            );
        }
    }
    assert!(
        request_count < response_count,
        "{request_count} requests for {response_count} responses"
    );
}

#[test]
fn calls_that_time_out_one_after_another_are_each_polled_a_constant_number_of_times() {
    type SetTimeout = fn(RequestBuilder<FnAdapter>, Duration) -> RequestBuilder<FnAdapter>;
    let set_timeouts: [SetTimeout; 2] = [
        |request, timeout| request.total_timeout(timeout),
        |request, timeout| request.retries(0).attempt_timeout(timeout),
    ];
    const CALL_COUNT: u64 = 2_000;
    for set_timeout in set_timeouts {
        let (api, poll_count) =
            (Api::script(new_builder().dedupe(), [mock::hang()]), AtomicU64::new(0));
        let calls = (0..CALL_COUNT).map(|index| {
            let mut call =
                Box::pin(set_timeout(api.client.get("a"), secs(1) + ms(index)).recv_bytes());
            let poll_count = &poll_count;
            std::future::poll_fn(move |cx| {
                poll_count.fetch_add(1, SeqCst);
                call.as_mut().poll(cx)
            })
        });
        for result in api.run(join_all(calls)) {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Timeout);
        }
        // Each call is polled to start, once per second of waiting, to lead, and to time out.
        let poll_count = poll_count.into_inner();
        assert!(poll_count <= 6 * CALL_COUNT, "{poll_count} polls");
    }
}

#[test]
fn a_follower_that_is_no_longer_polled_does_not_block_the_next_from_leading() {
    let api =
        Api::script(new_builder().dedupe().attempt_timeout(None), [mock::hang(), mock::ok("")]);
    let mut calls = [(); 3].map(|()| Box::pin(api.client.get("a").recv_bytes()));
    calls.iter_mut().for_each(|call| assert!(call.now_or_never().is_none()));
    let [leader, _unpolled, follower] = calls;
    let drop_leader = async { drop(leader) };
    let (result, ()) = api.run(async { join!(follower, drop_leader) });
    assert_eq!((result.unwrap().status.as_u16(), api.request_count()), (200, 2));
}
