//! A call remains pending, and keeps its concurrency permit, while its body is streamed.

use std::pin::pin;

use ffetch_http::ManualClock;
use futures::future::{join_all, select};
use futures::{FutureExt, join};

use crate::prelude::*;

/// Returns a reply whose body is too large to arrive together with its headers.
fn build_large_reply() -> Reply {
    ok(generate_bytes(1, 40_000))
}

async fn concurrency_limits_count_a_call_until_its_body_ends<C: TestClient>() {
    for settings in [
        build_settings::<C>().max_concurrent(4),
        build_settings::<C>().max_concurrent_per_origin(4),
    ] {
        // The clock never advances, so no idle body releases its permit, even on a loaded machine.
        let (server, client) =
            (Server::script([build_large_reply()]), C::new(settings.clock(ManualClock::new())));
        join_all((0..20).map(async |_| {
            let result = client.get(server.url()).await;
            assert!(client.pending().iter().filter(|call| call.attempt() > 0).count() <= 4);
            assert_eq!(read_body::<C>(result).await.len(), 40_000);
        }))
        .await;

        let unread_responses = join_all((0..4).map(|_| client.get(server.url()))).await;
        let mut fifth_call = pin!(client.get(server.url()));
        assert!(fifth_call.as_mut().now_or_never().is_none());
        assert_eq!(
            Vec::from_iter(client.pending().iter().map(|call| call.attempt())),
            [1, 1, 1, 1, 0]
        );
        drop(unread_responses);
        assert_eq!(get_status::<C>(fifth_call.await), 200);
    }
}

async fn a_shutdown_waits_for_a_body_and_then_aborts_it<C: TestClient>() {
    let server = Server::script([build_large_reply().stall_at(20_000)]);
    let client = C::new(build_settings::<C>().clock(ManualClock::new()));
    let result = client.get(server.url()).await;
    let shut_down = async {
        select(pin!(client.idle()), pin!(sleep(ms(20)))).await;
        assert!(client.pending().len() == 1 && client.idle().now_or_never().is_none());
        client.abort_all();
        client.idle().await;
    };
    assert_eq!(join!(read_error_kind::<C>(result), shut_down).0, ErrorKind::Aborted);
}

async fn collecting_responses_before_reading_them_does_not_deadlock<C: TestClient>() {
    let (server, clock) = (Server::script([build_large_reply()]), ManualClock::new());
    let client =
        C::new(build_settings::<C>().max_concurrent(2).attempt_timeout(None).clock(clock.clone()));
    for result in
        run_with_fast_clock(&clock, join_all((0..6).map(|_| client.get(server.url())))).await
    {
        assert!(read_body::<C>(result).await == generate_bytes(1, 40_000));
    }
}

async fn a_saturated_origin_takes_no_permits_from_other_origins<C: TestClient>() {
    let (hanging_server, other) = (Server::script([hang()]), Server::script([ok("")]));
    let client = C::new(
        build_settings::<C>().max_concurrent(2).max_concurrent_per_origin(1).attempt_timeout(None),
    );
    let mut blocked_calls = pin!(join_all((0..5).map(|_| client.get(hanging_server.url()))));
    assert!(blocked_calls.as_mut().now_or_never().is_none());
    assert_eq!(get_status::<C>(client.get(other.url()).await), 200);
    assert_eq!(client.pending().iter().filter(|call| call.attempt() > 0).count(), 1);
}

async fn the_total_timeout_or_an_abort_stops_a_buffered_body_that_is_always_ready<C: TestClient>() {
    let server = Server::script([ok(vec![0; 4 << 20])]);
    for kind in [ErrorKind::Timeout, ErrorKind::Aborted] {
        let (clock, token) = (ManualClock::new(), ffetch_http::CancelToken::new());
        let (hook_clock, hook_token) = (clock.clone(), token.clone());
        let settings = build_settings::<C>().buffered().total_timeout(secs(5)).clock(clock);
        let settings = settings.transform_request(move |request, context| {
            context.cancel_token(&hook_token);
            async { Ok(request) }
        });
        let client = C::new(settings.on_progress(move |_| match kind {
            ErrorKind::Timeout => hook_clock.advance(secs(5)),
            _ => token.cancel(),
        }));
        assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), kind);
    }
}

run_on!(all:
    concurrency_limits_count_a_call_until_its_body_ends,
    a_shutdown_waits_for_a_body_and_then_aborts_it,
    collecting_responses_before_reading_them_does_not_deadlock,
    a_saturated_origin_takes_no_permits_from_other_origins,
    the_total_timeout_or_an_abort_stops_a_buffered_body_that_is_always_ready,
);
