//! The features that API clients are built from, over real sockets.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ffetch_http::{BoxError, ClientBuilder, ManualClock, Token, Verdict, mock};
use futures::future::join_all;

use crate::prelude::*;

/// Returns settings whose `auth` callback issues the tokens `t1`, `t2` and so on.
fn build_auth_settings<C: TestClient>(
    server: &Server,
    token: fn(String) -> Token,
) -> ClientBuilder<C::A> {
    let login_count = AtomicUsize::new(1);
    build_settings::<C>().base_url(server.url()).auth(move || {
        let token = token(format!("t{}", login_count.fetch_add(1, SeqCst)));
        async { Ok::<_, BoxError>(token) }
    })
}

fn list_header_values(server: &Server, name: &str) -> Vec<String> {
    server
        .requests()
        .iter()
        .map(|request| request.header(name).unwrap_or_default().to_owned())
        .collect()
}

async fn a_post_is_resent_after_a_401_and_after_a_throttle_in_a_body<C: TestClient>() {
    let server =
        Server::script([status(401), status(400).body("throttled"), status(400).body("no")]);
    let settings = build_auth_settings::<C>(&server, Token::bearer)
        .retries(1)
        .classify(|outcome| (outcome.body() == Some(b"throttled")).then_some(Verdict::Throttled));
    assert_eq!(read_body::<C>(C::new(settings).send(build_post(server.url())).await).await, "no");
    assert_eq!(
        list_header_values(&server, "authorization"),
        ["Bearer t1", "Bearer t2", "Bearer t2"]
    );
    assert!(server.requests().iter().all(|request| request.body == b"order"));
}

async fn assert_token_is_not_sent_cross_origin<C: TestClient>(
    name: &str,
    token: fn(String) -> Token,
) {
    let other = Server::script([status(401)]);
    let server = Server::script([status(302).header("location", other.url())]);
    let client = C::new(build_auth_settings::<C>(&server, token));
    assert_eq!(get_status::<C>(client.get(server.url()).await), 401);
    assert_eq!(get_status::<C>(client.get(other.url()).await), 401);
    assert!(matches!(&list_header_values(&server, name)[..], [token] if token.ends_with("t1")));
    assert_eq!(list_header_values(&other, name), ["", ""]);
}

async fn a_bearer_token_is_never_sent_to_another_origin<C: TestClient>() {
    assert_token_is_not_sent_cross_origin::<C>("authorization", Token::bearer).await;
}

async fn a_token_in_a_custom_header_is_stripped_when_ffetch_follows_redirects<C: TestClient>() {
    assert_token_is_not_sent_cross_origin::<C>("x-who", |token| Token::header("x-who", token))
        .await;
}

async fn identical_gets_share_one_request<C: TestClient>() {
    let server = Server::script([status(203).body("shared").after(ms(50))]);
    let client = C::new(build_auth_settings::<C>(&server, Token::bearer).buffered().dedupe());
    for result in join_all((0..5).map(|_| client.get(server.url()))).await {
        assert_eq!(C::A::status(result.as_ref().unwrap()), 203);
        assert_eq!(read_body::<C>(result).await, "shared");
    }
    assert_eq!(list_header_values(&server, "authorization"), ["Bearer t1"]);
}

run_on!(all: a_post_is_resent_after_a_401_and_after_a_throttle_in_a_body);
run_on!(redirecting: a_bearer_token_is_never_sent_to_another_origin);
run_on!(built: a_token_in_a_custom_header_is_stripped_when_ffetch_follows_redirects);
run_on!([BuiltReqwest WrappedReqwest FromFn Middleware] [Tower] identical_gets_share_one_request);

#[tokio::test]
async fn the_surf_builder_deduplicates_requests() {
    let server = Server::script([ok("shared").after(ms(50))]);
    let client = ffetch_surf::Client::builder().base_url(server.url()).dedupe().build().unwrap();
    for result in join_all((0..5).map(|_| client.get("a").recv_text())).await {
        assert_eq!(result.unwrap().body, "shared");
    }
    assert_eq!(server.requests().len(), 1);
}

/// Defines a test that uses only what the adapter crate exports.
macro_rules! define_mock_test {
    ($test:ident, $adapter:ident) => {
        #[test]
        fn $test() {
            #[expect(unused_imports, reason = "it only has to be exported")]
            use $adapter::Retry;
            use $adapter::{Client, Token, mock::Mock};

            let (clock, busy) = (ManualClock::new(), mock::status(503).header("retry-after", 60));
            let server = Mock::script([mock::refuse(), busy, mock::json(&7)]);
            let settings = Client::builder().forever().base_url("http://api.test/v1");
            let settings = settings.auth(|| async { Ok::<_, BoxError>(Token::bearer("t")) });
            let client = settings.clock(clock.clone()).mock(&server);
            assert_eq!(clock.run(client.put("n").json(&6).recv_json::<u8>()).unwrap().body, 7);
            let last = &server.requests()[2];
            assert_eq!((last.uri().path(), &last.body()[..]), ("/v1/n", &b"6"[..]));
            assert_eq!(last.headers()["authorization"], "Bearer t");
            assert!(clock.elapsed() >= secs(60));
        }
    };
}

define_mock_test!(reqwest_has_a_mock, ffetch_reqwest);
define_mock_test!(surf_has_a_mock, ffetch_surf);
