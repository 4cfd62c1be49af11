//! The circuit breaker over real sockets, with a manual clock and no backoff delay.

use ffetch_http::{Backoff, Breaker, ClientBuilder, ManualClock};
use futures::future::{FutureExt, join_all, select};
use futures::join;

use crate::prelude::*;

fn build_breaker_settings<C: TestClient>(breaker: Breaker) -> (ClientBuilder<C::A>, ManualClock) {
    let clock = ManualClock::new();
    (
        build_settings::<C>()
            .retries(0)
            .backoff(Backoff::constant(ms(0)))
            .breaker(breaker)
            .clock(clock.clone()),
        clock,
    )
}

const OPEN_ON_FIRST_FAILURE: Breaker = Breaker::consecutive(1, secs(30));

async fn the_circuit_opens_rejects_calls_probes_and_closes<C: TestClient>() {
    let server = Server::script([
        status(503),
        status(503),
        status(429),
        reset(),
        reset(),
        status(500),
        status(404),
    ]);
    let ((settings, clock), (log, open_recorder)) =
        (build_breaker_settings::<C>(Breaker::consecutive(2, secs(30))), Log::pair());
    let close_recorder = open_recorder.clone();
    let settings = settings
        .retries(1)
        .on_circuit_open(move |_, reason| open_recorder.push(format!("{reason:?}")));
    let client = C::new(settings.on_circuit_close(move |_, response| {
        close_recorder.push(C::A::status(response).to_string())
    }));
    // A request body stops curl from retrying internally, which would consume a scripted reply.
    let put = || client.send(build_request(Method::PUT, server.url()).body("x"));
    assert_eq!((get_status::<C>(put().await), client.circuit_open()), (503, false));
    assert_eq!(
        (unwrap_error::<C>(put().await).kind(), client.circuit_open()),
        (ErrorKind::RetryLimit, true)
    );

    clock.advance(secs(10));
    let rejection = unwrap_error::<C>(put().await);
    assert_eq!(
        (rejection.kind(), rejection.retry_in(), server.requests().len()),
        (ErrorKind::CircuitOpen, Some(secs(20)), 4)
    );
    clock.advance(secs(20));
    assert_eq!(
        (unwrap_error::<C>(put().await).kind(), client.circuit_open()),
        (ErrorKind::Network, true)
    );
    clock.advance(secs(30));
    assert_eq!((get_status::<C>(put().await), client.circuit_open()), (500, true));
    clock.advance(secs(30));
    assert_eq!((get_status::<C>(put().await), client.circuit_open()), (404, false));
    assert_eq!(
        log.take(),
        [
            "ThresholdReached",
            "AlreadyOpen",
            "ThresholdReached",
            "ThresholdReached",
            "404 Not Found"
        ]
    );
    assert_eq!(client.stats().rejections, 1);
}

async fn repeated_404s_or_aborts_leave_the_circuit_closed<C: TestClient>() {
    let server = Server::new(|request| if request.target == "/" { status(404) } else { hang() });
    let client = C::new(build_breaker_settings::<C>(OPEN_ON_FIRST_FAILURE).0);
    for _ in 0..3 {
        assert_eq!(get_status::<C>(client.get(server.url()).await), 404);
        let (result, ()) = join!(client.get(server.url() + "hang"), async { client.abort_all() });
        assert_eq!(unwrap_error::<C>(result).kind(), ErrorKind::Aborted);
    }
    assert!(!client.circuit_open());
}

async fn concurrent_callers_send_only_one_probe<C: TestClient>() {
    let (server, (settings, clock)) = (
        Server::script([status(503), ok("").after(ms(200))]),
        build_breaker_settings::<C>(OPEN_ON_FIRST_FAILURE),
    );
    let client = C::new(settings);
    client.get(server.url()).await.unwrap();
    clock.advance(secs(30));
    let results = join_all((0..100).map(|_| client.get(server.url()))).await;
    assert_eq!(
        (results.iter().filter(|result| result.is_ok()).count(), server.requests().len()),
        (1, 2)
    );
}

async fn after_a_dropped_probe_the_next_caller_probes<C: TestClient>() {
    let (server, (settings, clock)) = (
        Server::script([status(503), hang(), ok("")]),
        build_breaker_settings::<C>(OPEN_ON_FIRST_FAILURE),
    );
    let client = C::new(settings);
    client.get(server.url()).await.unwrap();
    clock.advance(secs(30));
    drop(
        select(
            client.get(server.url()).boxed(),
            wait_until(|| server.requests().len() == 2).boxed(),
        )
        .await,
    );
    assert_eq!(
        (get_status::<C>(client.get(server.url()).await), client.circuit_open()),
        (200, false)
    );
}

async fn a_success_that_started_before_the_circuit_opened_does_not_close_it<C: TestClient>() {
    let server =
        Server::new(
            |request| if request.target == "/" { status(503) } else { ok("").after(ms(300)) },
        );
    let client = C::new(build_breaker_settings::<C>(OPEN_ON_FIRST_FAILURE).0);
    let (slow, failed) = join!(client.get(server.url() + "slow"), client.get(server.url()));
    assert_eq!(
        (get_status::<C>(slow), get_status::<C>(failed), client.circuit_open()),
        (200, 503, true)
    );
}

async fn an_open_circuit_does_not_affect_other_origins<C: TestClient>() {
    let (failing_server, healthy_server) =
        (Server::script([status(503)]), Server::script([ok("")]));
    let client =
        C::new(build_breaker_settings::<C>(Breaker::failure_rate(0.5, 2, secs(60), secs(30))).0);
    for _ in 0..2 {
        assert_eq!(
            (
                get_status::<C>(client.get(failing_server.url()).await),
                get_status::<C>(client.get(healthy_server.url()).await)
            ),
            (503, 200)
        );
    }
    assert_eq!(
        unwrap_error::<C>(client.get(failing_server.url() + "other").await).kind(),
        ErrorKind::CircuitOpen
    );
    assert_eq!(get_status::<C>(client.get(healthy_server.url()).await), 200);
}

async fn a_shared_breaker_rejects_calls_to_every_origin<C: TestClient>() {
    let (failing_server, healthy_server) =
        (Server::script([status(503)]), Server::script([ok("")]));
    let client = C::new(build_breaker_settings::<C>(OPEN_ON_FIRST_FAILURE.shared()).0);
    assert_eq!(get_status::<C>(client.get(failing_server.url()).await), 503);
    assert_eq!(
        unwrap_error::<C>(client.get(healthy_server.url()).await).kind(),
        ErrorKind::CircuitOpen
    );
}

async fn truncated_streamed_bodies_open_the_circuit<C: TestClient>() {
    let server = Server::script([ok(generate_bytes(1, 40_000)).truncate_at(20_000)]);
    for breaker in
        [Breaker::consecutive(3, secs(30)), Breaker::failure_rate(0.9, 3, secs(9), secs(30))]
    {
        let client = C::new(build_breaker_settings::<C>(breaker).0);
        for expected_open in [false, false, true] {
            assert_eq!(
                read_error_kind::<C>(client.get(server.url()).await).await,
                ErrorKind::Network
            );
            assert_eq!(client.circuit_open(), expected_open);
        }
    }
}

async fn failed_calls_that_are_dropped_during_backoff_open_the_circuit<C: TestClient>() {
    let (server, (delays, recorder)) = (Server::script([status(503), reset()]), Log::pair());
    let settings = build_breaker_settings::<C>(Breaker::consecutive(2, secs(30))).0.retries(1);
    let client =
        C::new(settings.backoff(Backoff::constant(secs(9))).on_retry(move |_| recorder.push(())));
    for expected_open in [false, true] {
        let backoff_started = wait_until(|| !delays.take().is_empty());
        drop(
            futures::future::select(Box::pin(client.get(server.url())), Box::pin(backoff_started))
                .await,
        );
        assert_eq!(client.circuit_open(), expected_open);
    }
}

async fn an_unresponsive_server_behind_a_full_queue_opens_the_circuit<C: TestClient>() {
    let server = Server::script([hang()]);
    let (settings, clock) = build_breaker_settings::<C>(Breaker::consecutive(3, secs(600)));
    let client = C::new(settings.max_concurrent(1).total_timeout(secs(10)));
    // One call starts each second, so the oldest queued call has only one second until its
    // deadline.
    let mut calls = Vec::new();
    for _ in 0..40 {
        calls.push(Box::pin(client.get(server.url())));
        calls.retain_mut(|call| futures::FutureExt::now_or_never(call).is_none());
        clock.advance(secs(1));
    }
    assert!(client.circuit_open());
}

async fn a_resume_after_the_reset_timeout_is_the_probe<C: TestClient>() {
    let content = generate_bytes(1, 40_000);
    let served = content.clone();
    let server = Server::with_request_index(move |index, request| match index {
        0 => file(request, "\"v\"", &served).truncate_at(20_000),
        1 => status(503),
        _ => file(request, "\"v\"", &served),
    });
    let (settings, clock) = build_breaker_settings::<C>(OPEN_ON_FIRST_FAILURE);
    let client = C::new(settings.retries(1).should_retry(|outcome| outcome.error().is_some()));
    let download = client.get(server.url()).await;
    assert_eq!(
        (get_status::<C>(client.get(server.url()).await), client.circuit_open()),
        (503, true)
    );
    clock.advance(secs(30));
    assert!(read_body::<C>(download).await == content);
    assert_eq!(client.circuit_state(server.url()), ffetch_http::CircuitState::Closed);
}

run_on!(all:
    a_shared_breaker_rejects_calls_to_every_origin,
    truncated_streamed_bodies_open_the_circuit,
    failed_calls_that_are_dropped_during_backoff_open_the_circuit,
    an_unresponsive_server_behind_a_full_queue_opens_the_circuit,
    a_resume_after_the_reset_timeout_is_the_probe,
    the_circuit_opens_rejects_calls_probes_and_closes,
    repeated_404s_or_aborts_leave_the_circuit_closed,
    concurrent_callers_send_only_one_probe,
    after_a_dropped_probe_the_next_caller_probes,
    a_success_that_started_before_the_circuit_opened_does_not_close_it,
    an_open_circuit_does_not_affect_other_origins,
);
