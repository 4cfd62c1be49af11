//! A reqwest client, against the scripted server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ffetch_browser_tests::{SERVER_URL, Script, cross_platform_test, ms};
use ffetch_reqwest::mock::{self, Mock};
use ffetch_reqwest::{
    Backoff, BoxError, Breaker, Client, ClientBuilder, ErrorKind, Fault, Rate, RetryMiddleware,
    Token, Verdict, reqwest, reqwest_middleware,
};
use futures_util::future::{join, join_all};
use web_time::Instant;

fn build_settings() -> ClientBuilder {
    Client::builder().backoff(Backoff::constant(ms(5)))
}

#[cross_platform_test]
async fn send_retries_and_returns_a_reqwest_response() {
    let (client, script) = (build_settings().build().unwrap(), Script::new("503,reset,ok"));
    let response: reqwest::Response = client.get(&script.url).send().await.unwrap();
    assert_eq!(response.headers()["cache-control"], "no-store");
    assert_eq!(response.text().await.unwrap(), "hello");
    assert_eq!(script.fetch_requests().await.len(), 3);
}

#[cross_platform_test]
async fn the_final_error_response_keeps_its_body() {
    let (client, script) = (build_settings().retries(1).build().unwrap(), Script::new("503"));
    let response = client.get(&script.url).buffered().send().await.unwrap();
    assert_eq!(response.status(), 503);
    assert_eq!(response.text().await.unwrap(), "no");
    let error = client.get(&script.url).recv_json::<u32>().await.unwrap_err();
    assert_eq!(error.response().unwrap().body(), "no");
}

#[cross_platform_test]
async fn an_attempt_that_times_out_closes_its_request() {
    let (client, script) =
        (build_settings().attempt_timeout(ms(1500)).build().unwrap(), Script::new("hang,ok"));
    assert_eq!(client.get(&script.url).recv_text().await.unwrap().body, "hello");
    script.wait_until(|requests| requests.len() >= 2 && requests[0].closed).await;
}

#[cross_platform_test]
async fn recv_retries_a_truncated_or_stalled_body() {
    let (client, script) = (
        build_settings().read_timeout(ms(1000)).build().unwrap(),
        Script::new("truncate,stall,ok"),
    );
    assert_eq!(client.get(&script.url).recv_text().await.unwrap().body, "hello");
    script.wait_until(|requests| requests.len() >= 3 && requests[1].closed).await;
}

#[cross_platform_test]
async fn a_maybe_applied_post_is_not_resent() {
    let client = build_settings().attempt_timeout(ms(1500)).build().unwrap();
    for steps in ["hang,ok", "reset,ok", "truncate,ok", "500,ok", "redirect,503,ok"] {
        let script = Script::new(steps);
        match client.post(&script.url).body("order").recv_text().await {
            Ok(received) => assert!(received.status.is_server_error(), "{steps}"),
            Err(error) => assert_eq!(error.fault(), Some(Fault::MaybeSent), "{steps}: {error}"),
        }
        let requests = script.fetch_requests().await;
        let posts: Vec<_> = requests
            .iter()
            .filter(|request| request.method == "POST")
            .map(|request| &request.body)
            .collect();
        assert_eq!(posts, ["order"], "{steps}");
    }
}

#[cross_platform_test]
async fn a_post_with_an_idempotency_key_is_resent() {
    let (client, script) = (build_settings().build().unwrap(), Script::new("503,ok"));
    let request = client.post(&script.url).body("order").idempotency_key();
    assert_eq!(request.recv_text().await.unwrap().body, "hello");
    assert_eq!(script.fetch_requests().await[1].body, "order");
}

#[cross_platform_test]
async fn retry_after_delays_the_retry() {
    let (client, script, started_at) =
        (build_settings().build().unwrap(), Script::new("retry_after,ok"), Instant::now());
    assert_eq!(client.get(&script.url).recv_text().await.unwrap().body, "hello");
    assert!(started_at.elapsed() >= ms(1000), "{:?}", started_at.elapsed());
}

#[cross_platform_test]
async fn an_open_breaker_sends_nothing() {
    let client =
        build_settings().retries(0).breaker(Breaker::consecutive(2, ms(60_000))).build().unwrap();
    let script = Script::new("500");
    for _ in 0..2 {
        assert_eq!(client.get(&script.url).send().await.unwrap().status(), 500);
    }
    assert_eq!(client.get(&script.url).send().await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(script.fetch_requests().await.len(), 2);
}

#[cross_platform_test]
async fn an_adaptive_rate_completes_every_call() {
    let client = build_settings().rate_limit(Rate::adaptive()).build().unwrap();
    let script = Script::new("ok,ok,ok,ok,429,429,ok");
    let results = join_all((0..6).map(|_| client.get(&script.url).recv_text())).await;
    assert!(results.into_iter().all(|result| result.unwrap().body == "hello"));
    assert_eq!(client.stats().throttles, 2);
}

#[cross_platform_test]
async fn auth_gets_a_new_token_after_a_401() {
    let issued_count = Arc::new(AtomicU32::new(0));
    let log_in = move || {
        let number = issued_count.fetch_add(1, Relaxed);
        // In a browser, this future is not `Send`.
        async move {
            let token_prefix = reqwest::get(Script::new("ok").url).await?.text().await?;
            Ok::<_, BoxError>(Token::bearer(format!("{token_prefix}-{number}")))
        }
    };
    let (client, script) = (
        build_settings().base_url(SERVER_URL).auth(log_in).build().unwrap(),
        Script::new("401,ok"),
    );
    assert_eq!(client.get(&script.url).recv_text().await.unwrap().body, "hello");
    let tokens: Vec<_> = script
        .fetch_requests()
        .await
        .into_iter()
        .filter_map(|request| request.authorization)
        .collect();
    assert_eq!(tokens, ["Bearer hello-0", "Bearer hello-1"]);
}

#[cross_platform_test]
async fn classify_can_read_the_response_body() {
    let classify_throttled = |outcome: &ffetch_reqwest::Outcome<'_>| {
        (outcome.body() == Some(b"throttled")).then_some(Verdict::Retry)
    };
    let (client, script) = (
        build_settings().classify(classify_throttled).build().unwrap(),
        Script::new("throttled,ok"),
    );
    assert_eq!(client.get(&script.url).recv_text().await.unwrap().body, "hello");
}

#[cross_platform_test]
async fn an_abort_closes_its_request() {
    let (client, script) = (build_settings().build().unwrap(), Script::new("hang"));
    let abort = async {
        script.wait_until(|requests| requests.len() == 1).await;
        client.abort_all();
    };
    let (result, ()) = join(client.get(&script.url).send(), abort).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Aborted);
    script.wait_until(|requests| requests[0].closed).await;
    assert!(client.pending().is_empty());
}

#[cross_platform_test]
async fn the_middleware_retries() {
    let stack = reqwest_middleware::ClientBuilder::new(reqwest::Client::new());
    let (client, script) =
        (stack.with(RetryMiddleware::new(build_settings())).build(), Script::new("503,ok"));
    assert_eq!(client.get(&script.url).send().await.unwrap().text().await.unwrap(), "hello");
}

#[cross_platform_test]
async fn a_mock_returns_its_scripted_responses() {
    let client = build_settings().mock(&Mock::script([mock::status(503), mock::ok("done")]));
    assert_eq!(client.get("https://api.example.com/").recv_text().await.unwrap().body, "done");
}
