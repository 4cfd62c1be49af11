//! Which headers reach another origin: by a redirect, a mirror or a default header.

use ffetch_http::http::{self, HeaderMap, HeaderName, HeaderValue};
use ffetch_http::{BoxError, Client, ClientBuilder, Token};
use ffetch_reqwest::{Reqwest, RetryMiddleware, reqwest, reqwest_middleware};
use ffetch_surf::{Backend, Surf, surf};
use tower::{Layer, ServiceExt};

use crate::clients::{FromBuilder, Middleware, Tower, build_hyper, create_reqwest_builder};
use crate::prelude::*;

const SECRET: &str = "s3cret";

fn has_secret(request: &Request) -> bool {
    request.headers.iter().any(|(_, value)| value.contains(SECRET))
}

/// Returns a server that redirects every request, and the other origin that it redirects to.
fn start_redirecting_pair() -> (Server, Server) {
    let target = Server::script([ok("")]);
    (Server::script([status(302).header("location", target.url())]), target)
}

/// Each way to make ffetch add a credential in the header `x-jwt` or `x-who`.
fn build_credential_settings<C: TestClient>(
    base: &Server,
) -> [(&'static str, ClientBuilder<C::A>); 3] {
    let mut sensitive = HeaderValue::from_static(SECRET);
    sensitive.set_sensitive(true);
    let log_in = || async { Ok::<_, BoxError>(Token::header("x-who", SECRET)) };
    [
        ("x-jwt", build_settings::<C>().default_header("x-jwt", SECRET)),
        ("x-who", build_settings::<C>().default_header("x-who", sensitive)),
        ("x-who", build_settings::<C>().base_url(base.url()).auth(log_in)),
    ]
}

async fn a_credential_that_the_client_would_forward_is_invalid<C: TestClient>() {
    let (server, _target) = start_redirecting_pair();
    for (name, settings) in build_credential_settings::<C>(&server) {
        let error = unwrap_error::<C>(C::new(settings).get(server.url()).await);
        assert_eq!((error.kind(), server.connection_count()), (ErrorKind::Invalid, 0));
        let text = format_error_chain(&error);
        assert!(text.contains(name) && text.contains("forward_header") && !text.contains(SECRET));
    }
}

async fn forward_header_allows_a_credential_and_other_headers_need_no_opt_in<C: TestClient>() {
    let server = Server::script([ok("")]);
    let forwarding = build_credential_settings::<C>(&server)
        .map(|(name, settings)| settings.forward_header(name));
    let unaffected = ["authorization", "cookie", "x-version"]
        .map(|name| build_settings::<C>().default_header(name, SECRET));
    for settings in forwarding.into_iter().chain(unaffected) {
        assert_eq!(get_status::<C>(C::new(settings).get(server.url()).await), 200);
    }
    assert_eq!(server.requests().iter().filter(|request| has_secret(request)).count(), 6);
}

async fn a_credential_is_sent_and_not_forwarded_where_redirects_are_controlled<C: TestClient>() {
    let (server, target) = start_redirecting_pair();
    for (_, settings) in build_credential_settings::<C>(&server) {
        assert!(C::new(settings).get(server.url()).await.is_ok());
    }
    assert_eq!(server.requests().iter().filter(|request| has_secret(request)).count(), 3);
    assert!(!target.requests().iter().any(has_secret));
}

#[tokio::test]
async fn a_reqwest_client_without_redirects_may_send_any_credential() {
    let (server, target) = start_redirecting_pair();
    let inner =
        create_reqwest_builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    for (_, settings) in build_credential_settings::<Middleware>(&server) {
        let wrapped = settings.clone().wrap(inner.clone());
        assert_eq!(wrapped.get(server.url()).await.unwrap().status(), 302);
        let stack = reqwest_middleware::ClientBuilder::new(inner.clone())
            .with(RetryMiddleware::new(settings).over(inner.clone()))
            .build();
        assert_eq!(stack.get(server.url()).send().await.unwrap().status(), 302);
    }
    assert_eq!((server.requests().len(), target.connection_count()), (6, 0));
}

#[tokio::test]
async fn a_credential_is_invalid_on_a_tower_service_that_is_not_declared_direct() {
    let server = Server::script([ok("")]);
    for (_, settings) in build_credential_settings::<Tower>(&server) {
        let request = http::Request::get(server.url()).body(String::new()).unwrap();
        let error = settings.layer().layer(build_hyper()).oneshot(request).await.unwrap_err();
        assert_eq!((error.kind(), server.connection_count()), (ErrorKind::Invalid, 0));
    }
}

/// Asserts that `adapter`'s default headers, which contain [`SECRET`], reach no other origin.
async fn assert_defaults_are_sent_only_to_the_base_url<A: Adapter>(adapter: A) {
    let (base, other) = (Server::script([status(404)]), Server::script([ok("file")]));
    let client = Client::<A>::builder().base_url(base.url()).wrap(adapter.clone());
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    client.get(other.url()).recv_bytes().await.unwrap();
    client.get("file").download(&path).mirror(other.url()).await.unwrap();
    let without_base = Client::<A>::builder().wrap(adapter);
    without_base.get(base.url()).download(&path).mirror(other.url()).await.unwrap();
    assert_eq!(base.requests().iter().filter(|request| has_secret(request)).count(), 2);
    assert_eq!(other.requests().len(), 3);
    assert!(!other.requests().iter().any(has_secret), "{:?}", other.requests());

    client.get(other.url()).bearer_auth("own").recv_bytes().await.unwrap();
    assert_eq!(other.requests()[3].header_values("authorization"), ["Bearer own"]);
}

fn build_reqwest_with_defaults() -> reqwest::ClientBuilder {
    let build_header = |name| (HeaderName::from_static(name), HeaderValue::from_static(SECRET));
    create_reqwest_builder()
        .default_headers(["authorization", "x-tenant"].map(build_header).into_iter().collect())
}

async fn default_headers_of_a_reqwest_builder_are_sent_only_to_the_base_url<
    C: TestClient<A: FromBuilder>,
>() {
    assert_defaults_are_sent_only_to_the_base_url(
        C::A::from_builder(build_reqwest_with_defaults()),
    )
    .await;
}

#[tokio::test]
async fn default_headers_of_a_wrapped_client_are_sent_only_to_the_base_url() {
    let reqwest = Reqwest::from(build_reqwest_with_defaults().build().unwrap());
    assert_defaults_are_sent_only_to_the_base_url(reqwest).await;

    let backend = Backend::from(Reqwest::from_builder(build_reqwest_with_defaults()).unwrap());
    assert_defaults_are_sent_only_to_the_base_url(Surf::from(surf::Client::with_http_client(
        backend,
    )))
    .await;

    let config = surf::Config::new().add_header("authorization", SECRET).unwrap();
    let surf: surf::Client = config.add_header("x-tenant", SECRET).unwrap().try_into().unwrap();
    assert_defaults_are_sent_only_to_the_base_url(Surf::from(surf)).await;
}

async fn only_allowlisted_default_headers_are_sent_to_other_origins<C: TestClient>() {
    let (base, other) = (Port::closed(), Server::script([ok("")]));
    let settings = build_settings::<C>().base_url(base.url()).default_header("x-tenant", SECRET);
    let settings = settings.user_agent("tool/1").default_header("x-shard", "7");
    let request = build_request(Method::GET, other.url()).header("x-own", "1");
    assert_eq!(
        get_status::<C>(C::new(settings.forward_header("x-shard")).send(request).await),
        200
    );
    assert_eq!(
        ["x-tenant", "user-agent", "x-shard", "x-own"]
            .map(|name| other.requests()[0].header(name).map(str::to_owned)),
        [None, Some("tool/1".into()), Some("7".into()), Some("1".into())]
    );
}

/// Generates header names, their sources and redirect chains from seeds.
async fn no_header_outside_the_allowlist_reaches_a_second_origin<C: TestClient<A: FromBuilder>>() {
    const STANDARD_NAMES: [&str; 6] =
        ["authorization", "cookie", "referer", "origin", "x-jwt", "baggage"];
    // Each server redirects to the location in the rest of the path.
    let servers = [(); 2].map(|()| {
        Server::new(|request| match request.target[1..].split_once('/') {
            Some((code, location)) => status(code.parse().unwrap()).header("location", location),
            None => ok(""),
        })
    });
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sources: [HeaderMap; 4] = Default::default();
        for _ in 0..rng.usize(1..5) {
            let random_name = format!("x-{}", rng.u32(..));
            let name = *STANDARD_NAMES.get(rng.usize(..8)).unwrap_or(&random_name.as_str());
            let mut value = HeaderValue::from_static(SECRET);
            value.set_sensitive(rng.bool());
            sources[rng.usize(..4)].insert(name.parse::<HeaderName>().unwrap(), value);
        }
        let [builder_defaults, defaults, hook_headers, own_headers] = sources;
        let mut settings = build_settings::<C>().context_id("x-request-id");
        for (name, value) in &defaults {
            settings = settings.default_header(name, value);
        }
        let settings = settings.transform_request(move |mut request, _| {
            for (name, value) in &hook_headers {
                C::A::set_header(&mut request, name.clone(), value.clone());
            }
            async { Ok(request) }
        });
        let adapter =
            C::A::from_builder(create_reqwest_builder().default_headers(builder_defaults));
        let mut url = servers[1].url();
        for server_index in [rng.usize(..2), rng.usize(..2), 0] {
            let code = rng.choice([301, 302, 303, 307, 308]).unwrap();
            url = format!("{}{code}/{url}", servers[server_index].url());
        }
        let method = rng.choice([Method::GET, Method::POST, Method::PATCH]).unwrap();
        let first_index = servers[0].requests().len();
        let request = settings.wrap(adapter).request(method, url).headers(own_headers);
        assert_eq!(get_status::<C>(request.header("traceparent", "1").await), 200, "seed {seed}");
        assert!(has_secret(&servers[0].requests()[first_index]), "seed {seed}");
        for request in servers[1].requests() {
            assert!(!has_secret(&request), "seed {seed}: {request:?}");
            assert!(request.header("traceparent").and(request.header("x-request-id")).is_some());
        }
    }
}

run_on!([WrappedReqwest WrappedSurf Middleware] []
    a_credential_that_the_client_would_forward_is_invalid,
    forward_header_allows_a_credential_and_other_headers_need_no_opt_in,
);
run_on!([BuiltReqwest BuiltSurf FromFn] [Tower]
    a_credential_is_sent_and_not_forwarded_where_redirects_are_controlled
);
run_on!(built:
    default_headers_of_a_reqwest_builder_are_sent_only_to_the_base_url,
    no_header_outside_the_allowlist_reaches_a_second_origin,
);
run_on!(all: only_allowlisted_default_headers_are_sent_to_other_origins);
