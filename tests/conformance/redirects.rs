//! Redirects: resending of writes, and stripping of sensitive headers.

use ffetch_http::http::{HeaderMap, HeaderName, HeaderValue};
use ffetch_http::{BoxError, Client};
use ffetch_reqwest::Reqwest;
use ffetch_surf::{Backend, Surf, surf};

use crate::clients::create_reqwest_builder;
use crate::prelude::*;

/// Headers outside the allowlist, whether or not their names look like secrets.
const SECRET_HEADERS: [&str; 10] = [
    "x-jwt",
    "x-tenant",
    "x-api-key",
    "private-token",
    "x-client-secret",
    "authorization",
    "cookie",
    "x-sessionid",
    "x-hub-signature-256",
    "x-password",
];

fn redirect_to(status_code: u16, location: impl ToString) -> Reply {
    status(status_code).header("location", location)
}

fn list_methods(server: &Server) -> Vec<String> {
    server.requests().into_iter().map(|request| request.method).collect()
}

async fn a_post_is_sent_once_when_the_redirect_target_refuses_the_connection<C: TestClient>() {
    let closed = Port::closed();
    for redirect_status in [302, 303, 307] {
        let server = Server::script([redirect_to(redirect_status, closed.url())]);
        let error =
            unwrap_error::<C>(C::new(build_settings::<C>()).send(build_post(server.url())).await);
        assert_eq!(
            (error.kind(), list_methods(&server)),
            (ErrorKind::Network, vec!["POST".into()])
        );
    }
}

async fn a_post_is_sent_once_when_the_redirect_target_returns_429<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    for location in ["/receipt", "/"] {
        for body in [Bytes::new(), "order".into(), generate_bytes(1, 1 << 20)] {
            let server = Server::script([redirect_to(303, location), status(429)]);
            assert_eq!(
                get_status::<C>(client.send(build_post(server.url()).body(body)).await),
                429
            );
            assert_eq!(list_methods(&server), ["POST", "GET"]);
        }
    }
}

async fn a_303_turns_a_delete_into_a_get<C: TestClient>() {
    let server = Server::script([redirect_to(303, "/list"), ok("")]);
    assert_eq!(
        get_status::<C>(
            C::new(build_settings::<C>()).send(build_request(Method::DELETE, server.url())).await
        ),
        200
    );
    assert_eq!(list_methods(&server), ["DELETE", "GET"]);
}

async fn a_cross_origin_307_forwards_the_body_but_no_credentials<C: TestClient>() {
    for body in [generate_bytes(1, 10), generate_bytes(2, 1 << 20)] {
        let target = Server::script([ok("")]);
        let server = Server::script([redirect_to(307, target.url())]);
        let request = build_post(server.url())
            .header("authorization", "a")
            .header("cookie", "c")
            .body(body.clone());
        assert_eq!(get_status::<C>(C::new(build_settings::<C>()).send(request).await), 200);
        let [received] = &target.requests()[..] else { panic!("expected exactly one request") };
        assert!(received.method == "POST" && received.body == body);
        assert_eq!((received.header("authorization"), received.header("cookie")), (None, None));
    }
}

async fn a_large_post_is_sent_to_each_location_once<C: TestClient>() {
    let server = Server::script([redirect_to(308, "/b"), redirect_to(307, "/c"), status(429)]);
    assert_eq!(
        get_status::<C>(
            C::new(build_settings::<C>())
                .send(build_post(server.url()).body(generate_bytes(1, 1 << 20)))
                .await
        ),
        429
    );
    let targets: Vec<_> = server.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(targets, ["/", "/b", "/c"]);
}

async fn a_large_write_arrives_once_at_the_url_that_redirects_it<C: TestClient>() {
    for (method, redirect_status) in
        [(Method::PATCH, 302), (Method::PATCH, 301), (Method::POST, 307), (Method::PUT, 308)]
    {
        let server = Server::new(move |request| match request.target.as_str() {
            "/" => redirect_to(redirect_status, "/next"),
            _ => ok(""),
        });
        let write = build_request(method, server.url()).body(generate_bytes(1, 600 * 1024));
        assert_eq!(get_status::<C>(C::new(build_settings::<C>()).send(write).await), 200);
        let requests = server.requests();
        let targets: Vec<_> = requests.iter().map(|request| &request.target).collect();
        assert_eq!(targets, ["/", "/next"]);
        assert!(requests.iter().all(|request| request.body == generate_bytes(1, 600 * 1024)));
    }
}

async fn ten_redirects_are_followed_and_a_loop_is_not_retried<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    let server =
        Server::with_request_index(
            |index, _| if index < 10 { redirect_to(302, "/?key=abc") } else { ok("") },
        );
    assert_eq!(get_status::<C>(client.get(server.url()).await), 200);

    let server = Server::script([redirect_to(302, "/?key=abc")]);
    let error = unwrap_error::<C>(client.get(server.url()).await);
    assert_eq!((error.kind(), server.requests().len()), (ErrorKind::Network, 11));
    assert!(error.to_string().contains("redirects") && !format_error_chain(&error).contains("abc"));
}

async fn a_redirect_to_a_non_http_scheme_is_rejected<C: TestClient>() {
    let server = Server::script([redirect_to(302, "ftp://127.0.0.1:1/?key=abc")]);
    let error = unwrap_error::<C>(C::new(build_settings::<C>()).get(server.url()).await);
    assert_eq!((error.kind(), server.requests().len()), (ErrorKind::Network, 1));
    assert!(!format_error_chain(&error).contains("abc"));
}

async fn no_referer_is_sent<C: TestClient>() {
    let server = Server::script([redirect_to(302, "/next"), ok("")]);
    assert_eq!(
        get_status::<C>(C::new(build_settings::<C>()).get(server.url() + "?key=abc").await),
        200
    );
    assert_eq!(server.requests()[1].header("referer"), None);
}

fn build_secret_headers() -> HeaderMap {
    let build_header = |name| (HeaderName::from_static(name), HeaderValue::from_static("s3cret"));
    SECRET_HEADERS.map(build_header).into_iter().collect()
}

/// Returns the names of the headers that contain the secret value.
fn list_secret_headers(request: &Request) -> Vec<&str> {
    let secret = request.headers.iter().filter(|(_, value)| value.contains("s3cret"));
    secret.map(|(name, _)| name.as_str()).collect()
}

/// A redirect chain over two origins: within the first, then to the second, then back to the first.
struct RedirectChain {
    first_origin: Server,
    second_origin: Server,
}

impl RedirectChain {
    fn new() -> Self {
        let port = Port::closed();
        let second_origin = Server::script([redirect_to(307, port.url() + "return")]);
        let cross_origin_redirect = redirect_to(302, second_origin.url());
        let first_origin = port.serve(move |request| match request.target.as_str() {
            "/" => redirect_to(307, "/same-origin"),
            "/same-origin" => cross_origin_redirect.clone(),
            _ => ok(""),
        });
        Self { first_origin, second_origin }
    }

    /// Returns the two requests before the first cross-origin redirect, and the two after it.
    fn split_requests(&self) -> ([Request; 2], [Request; 2]) {
        let [first, same_origin, returned] = self.first_origin.requests().try_into().unwrap();
        let [cross_origin] = self.second_origin.requests().try_into().unwrap();
        ([first, same_origin], [cross_origin, returned])
    }

    #[track_caller]
    fn assert_secrets_stripped(&self, count: usize) {
        let (before, after) = self.split_requests();
        for request in before {
            assert_eq!(list_secret_headers(&request).len(), count, "{request:?}");
            assert_eq!(request.header_values("accept-language"), ["1"]);
        }
        for request in after {
            assert!(list_secret_headers(&request).is_empty(), "{request:?}");
            assert_eq!(request.header_values("accept-language"), ["1"]);
        }
    }

    #[track_caller]
    fn assert_absent_after_cross_origin(&self, names: &[&str]) {
        for request in self.split_requests().1 {
            assert!(names.iter().all(|name| request.header(name).is_none()), "{request:?}");
        }
    }
}

async fn request_secrets_are_stripped_on_a_cross_origin_redirect<C: StandaloneClient>() {
    let (chain, client) = (RedirectChain::new(), C::client(build_settings::<C>()));
    let request = client
        .get(chain.first_origin.url())
        .headers(build_secret_headers())
        .header("accept-language", "1");
    assert_eq!(get_status::<C>(request.await), 200);
    chain.assert_secrets_stripped(SECRET_HEADERS.len());
    chain.assert_absent_after_cross_origin(&SECRET_HEADERS);
}

async fn default_header_secrets_are_stripped_on_a_cross_origin_redirect<C: TestClient>() {
    let (chain, mut settings) =
        (RedirectChain::new(), build_settings::<C>().default_header("accept-language", "1"));
    for name in SECRET_HEADERS {
        settings = settings.default_header(name, "s3cret");
    }
    assert_eq!(get_status::<C>(C::new(settings).get(chain.first_origin.url()).await), 200);
    chain.assert_secrets_stripped(SECRET_HEADERS.len());
    chain.assert_absent_after_cross_origin(&SECRET_HEADERS);
}

async fn secrets_added_by_a_hook_are_stripped_on_a_cross_origin_redirect<C: TestClient>() {
    let chain = RedirectChain::new();
    let settings = build_settings::<C>().transform_request(|mut request, _| async {
        for (name, value) in &build_secret_headers() {
            C::A::set_header(&mut request, name.clone(), value.clone());
        }
        Ok(request)
    });
    let request =
        build_request(Method::GET, chain.first_origin.url()).header("accept-language", "1");
    assert_eq!(get_status::<C>(C::new(settings).send(request).await), 200);
    chain.assert_secrets_stripped(SECRET_HEADERS.len());
    chain.assert_absent_after_cross_origin(&SECRET_HEADERS);
}

async fn a_sensitive_header_is_stripped_regardless_of_its_name<C: StandaloneClient>() {
    let mut sensitive = HeaderValue::from_static("s3cret");
    sensitive.set_sensitive(true);
    let hook_value = sensitive.clone();
    let settings = build_settings::<C>().default_header("x-default", sensitive.clone());
    let client = C::client(settings.transform_request(move |mut request, _| {
        C::A::set_header(&mut request, HeaderName::from_static("x-hook"), hook_value.clone());
        async { Ok(request) }
    }));
    let chain = RedirectChain::new();
    let request = client
        .get(chain.first_origin.url())
        .header("x-own", sensitive)
        .header("accept-language", "1");
    assert_eq!(get_status::<C>(request.await), 200);
    chain.assert_secrets_stripped(3);
}

async fn the_idempotency_key_and_forward_headers_are_sent_to_another_origin<C: TestClient>() {
    let settings =
        build_settings::<C>().forward_header("X-Trace-Token").forward_header("x-shard-key");
    let (chain, client) =
        (RedirectChain::new(), C::new(settings.default_header("x-shard-key", "2")));
    let request = build_post(chain.first_origin.url())
        .header("x-trace-token", "1")
        .header("idempotency-key", "3")
        .header("x-api-key", "s3cret");
    assert_eq!(get_status::<C>(client.send(request).await), 200);
    for request in chain.split_requests().1 {
        assert_eq!(
            ["x-trace-token", "x-shard-key", "idempotency-key", "x-api-key"]
                .map(|name| request.header(name)),
            [Some("1"), Some("2"), Some("3"), None]
        );
    }
}

async fn a_retry_restores_the_secrets_that_a_redirect_stripped<C: TestClient>() {
    let second_origin = Server::script([status(503), ok("")]);
    let first_origin = Server::script([redirect_to(302, second_origin.url())]);
    let client = C::new(build_settings::<C>().default_header("x-api-key", "s3cret"));
    assert_eq!(get_status::<C>(client.get(first_origin.url()).await), 200);
    let count_secrets = |server: &Server| {
        server
            .requests()
            .iter()
            .map(|request| list_secret_headers(request).len())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (count_secrets(&first_origin), count_secrets(&second_origin)),
        (vec![1, 1], vec![0, 0])
    );
}

async fn secrets_in_a_surf_config_are_stripped_on_a_cross_origin_redirect<
    C: TestClient<A = Surf>,
>() {
    let (chain, mut config) =
        (RedirectChain::new(), surf::Config::new().add_header("accept-language", "1").unwrap());
    for name in SECRET_HEADERS {
        config = config.add_header(name, "s3cret").unwrap();
    }
    let client =
        build_settings::<C>().wrap(Surf::from_config(config, Backend::new().unwrap()).unwrap());
    assert_eq!(get_status::<C>(client.get(chain.first_origin.url()).await), 200);
    chain.assert_secrets_stripped(SECRET_HEADERS.len());
    chain.assert_absent_after_cross_origin(&SECRET_HEADERS);
}

fn build_client_with_defaults<C: TestClient<A = Reqwest>>(defaults: HeaderMap) -> Client<Reqwest> {
    build_settings::<C>()
        .wrap(Reqwest::from_builder(create_reqwest_builder().default_headers(defaults)).unwrap())
}

async fn secrets_in_a_reqwest_builder_are_stripped_on_a_cross_origin_redirect<
    C: TestClient<A = Reqwest>,
>() {
    let (chain, mut defaults) = (RedirectChain::new(), build_secret_headers());
    let mut sensitive = HeaderValue::from_static("s3cret");
    sensitive.set_sensitive(true);
    defaults.insert("x-marked", sensitive);
    defaults.insert("accept-language", 1.into());
    assert_eq!(
        get_status::<C>(
            build_client_with_defaults::<C>(defaults).get(chain.first_origin.url()).await
        ),
        200
    );
    chain.assert_secrets_stripped(SECRET_HEADERS.len() + 1);
}

async fn an_authorization_of_reqwests_builder_is_absent_at_another_origin<
    C: TestClient<A = Reqwest>,
>() {
    let (chain, mut defaults) = (RedirectChain::new(), HeaderMap::new());
    defaults.insert("authorization", HeaderValue::from_static("s3cret"));
    let client = build_client_with_defaults::<C>(defaults);
    assert_eq!(
        get_status::<C>(client.get(chain.first_origin.url()).header("accept-language", "1").await),
        200
    );
    chain.assert_secrets_stripped(1);
    chain.assert_absent_after_cross_origin(&["authorization"]);
}

async fn from_builder_sends_a_large_post_to_each_location_once<C: TestClient<A = Reqwest>>() {
    for defaults in [HeaderMap::new(), build_secret_headers()] {
        let server = Server::script([redirect_to(308, "/b"), redirect_to(307, "/c"), status(429)]);
        let client = build_client_with_defaults::<C>(defaults);
        assert_eq!(
            get_status::<C>(client.post(server.url()).body(generate_bytes(1, 1 << 20)).await),
            429
        );
        let requests = server.requests();
        let targets: Vec<_> = requests.iter().map(|request| &request.target).collect();
        assert_eq!(targets, ["/", "/b", "/c"]);
        assert!(requests.iter().all(|request| request.body == generate_bytes(1, 1 << 20)));
    }
}

async fn a_307_or_308_is_followed_with_a_body_recreated_by_body_with<C: StandaloneClient>() {
    let server = Server::script([redirect_to(307, "/b"), redirect_to(308, "/c"), ok("")]);
    let request = C::client(build_settings::<C>())
        .post(server.url())
        .body_with(|| async { Ok::<_, BoxError>(build_one_shot_body(generate_bytes(1, 200_000))) });
    assert_eq!(get_status::<C>(request.await), 200);
    assert_eq!(list_methods(&server), ["POST"; 3]);
    assert!(server.requests().iter().all(|request| request.body == generate_bytes(1, 200_000)));
}

async fn a_307_for_a_one_shot_body_is_returned_to_the_caller<C: TestClient>() {
    let server = Server::script([redirect_to(307, "/b"), ok("")]);
    let request = build_post(server.url()).body(build_one_shot_body(generate_bytes(1, 200_000)));
    assert_eq!(get_status::<C>(C::new(build_settings::<C>()).send(request).await), 307);
    assert_eq!(list_methods(&server), ["POST"]);
}

/// The manual documents this behaviour. If this test fails, reqwest has changed its rule.
async fn a_wrapped_client_applies_its_own_header_stripping_rule<C: TestClient>() {
    let second_origin = Server::script([ok("")]);
    let first_origin = Server::script([redirect_to(302, second_origin.url())]);
    let request = build_request(Method::GET, first_origin.url())
        .header("x-api-key", "s3cret")
        .header("cookie", "s3cret");
    assert_eq!(get_status::<C>(C::new(build_settings::<C>()).send(request).await), 200);
    assert_eq!(list_secret_headers(&second_origin.requests()[0]), ["x-api-key"]);
}

run_on!(redirecting:
    a_post_is_sent_once_when_the_redirect_target_refuses_the_connection,
    a_post_is_sent_once_when_the_redirect_target_returns_429,
    a_303_turns_a_delete_into_a_get,
    a_large_write_arrives_once_at_the_url_that_redirects_it,
    a_cross_origin_307_forwards_the_body_but_no_credentials,
    ten_redirects_are_followed_and_a_loop_is_not_retried,
    a_redirect_to_a_non_http_scheme_is_rejected,
);
run_on!(built:
    a_large_post_is_sent_to_each_location_once,
    no_referer_is_sent,
    request_secrets_are_stripped_on_a_cross_origin_redirect,
    default_header_secrets_are_stripped_on_a_cross_origin_redirect,
    secrets_added_by_a_hook_are_stripped_on_a_cross_origin_redirect,
    a_sensitive_header_is_stripped_regardless_of_its_name,
    the_idempotency_key_and_forward_headers_are_sent_to_another_origin,
    a_retry_restores_the_secrets_that_a_redirect_stripped,
    a_307_or_308_is_followed_with_a_body_recreated_by_body_with,
    a_307_for_a_one_shot_body_is_returned_to_the_caller,
);
run_on!([BuiltReqwest] []
    secrets_in_a_reqwest_builder_are_stripped_on_a_cross_origin_redirect,
    an_authorization_of_reqwests_builder_is_absent_at_another_origin,
    from_builder_sends_a_large_post_to_each_location_once,
);
run_on!([BuiltSurf] [] secrets_in_a_surf_config_are_stripped_on_a_cross_origin_redirect);
run_on!([WrappedReqwest Middleware] [] a_wrapped_client_applies_its_own_header_stripping_rule);
