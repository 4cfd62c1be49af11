//! Throttles and `rate_limit`, over real sockets.

use std::time::Instant;

use ffetch_http::Rate;

use crate::prelude::*;

fn build_exhausted_quota_reply(status_code: u16, reset: &str) -> Reply {
    status(status_code).header("X-RateLimit-Remaining", 0).header("X-RateLimit-Reset", reset)
}

async fn a_write_throttled_with_403_is_resent_after_the_quota_reset<C: TestClient>() {
    let (server, client) = (
        Server::script([build_exhausted_quota_reply(403, "0.2"), ok("")]),
        C::new(build_settings::<C>()),
    );
    let started_at = Instant::now();
    assert_eq!(get_status::<C>(client.send(build_post(server.url())).await), 200);
    assert!(started_at.elapsed() >= ms(200));
    assert_eq!(server.requests().len(), 2);
}

async fn a_write_that_is_throttled_after_a_redirect_is_not_resent<C: TestClient>() {
    for throttle_status in [403, 429] {
        let server = Server::new(move |request| match request.target.as_str() {
            "/receipt" => build_exhausted_quota_reply(throttle_status, "0.01"),
            _ => status(303).header("location", "/receipt"),
        });
        assert_eq!(
            get_status::<C>(C::new(build_settings::<C>()).send(build_post(server.url())).await),
            throttle_status
        );
        assert_eq!(server.requests().len(), 2);
    }
}

async fn a_should_retry_header_is_honoured_but_does_not_make_a_write_retryable<C: TestClient>() {
    let server = Server::script([status(400).header("Stripe-Should-Retry", true)]);
    let client = C::new(build_settings::<C>().retries(1));
    client.get(server.url()).await.unwrap();
    assert_eq!(server.requests().len(), 2);
    client.send(build_post(server.url())).await.unwrap();
    assert_eq!(server.requests().len(), 3);
}

async fn an_exhausted_quota_limits_only_its_own_credential<C: TestClient>() {
    let server = Server::script([build_exhausted_quota_reply(200, "50"), ok("")]);
    let client = C::new(build_settings::<C>().rate_limit(Rate::adaptive().max_wait(secs(1))));
    let send_with_token = |token| {
        client.send(build_request(Method::GET, server.url()).header("authorization", token))
    };
    assert_eq!(get_status::<C>(send_with_token("Bearer a").await), 200);
    let error = unwrap_error::<C>(send_with_token("Bearer a").await);
    assert_eq!((error.kind(), error.retry_in().is_some()), (ErrorKind::RateLimited, true));
    assert_eq!(
        (get_status::<C>(send_with_token("Bearer b").await), server.requests().len()),
        (200, 2)
    );
}

async fn a_fixed_rate_spaces_the_calls<C: TestClient>() {
    let (server, client) =
        (Server::script([ok("")]), C::new(build_settings::<C>().rate_limit(Rate::per_second(20))));
    let started_at = Instant::now();
    for result in futures::future::join_all((0..5).map(|_| client.get(server.url()))).await {
        assert_eq!(get_status::<C>(result), 200);
    }
    assert!(started_at.elapsed() >= ms(190));
}

run_on!(all:
    a_write_throttled_with_403_is_resent_after_the_quota_reset,
    a_should_retry_header_is_honoured_but_does_not_make_a_write_retryable,
    an_exhausted_quota_limits_only_its_own_credential,
    a_fixed_rate_spaces_the_calls,
);
run_on!(redirecting: a_write_that_is_throttled_after_a_redirect_is_not_resent);
