//! Behaviour specific to the reqwest middleware and the tower layer.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ffetch_http::http::{self, Extensions};
use ffetch_http::{BoxError, RetryLayer, from_fn};
use ffetch_reqwest::reqwest_middleware::{self, Next};
use ffetch_reqwest::{Reqwest, RetryMiddleware, reqwest};
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::Full;
use tower::{Service, ServiceBuilder, ServiceExt};

use crate::clients::{Middleware, Tower, build_hyper, create_reqwest_builder};
use crate::prelude::*;

/// `ConcurrencyLimit` panics if it is called without being ready.
#[tokio::test]
async fn the_layer_is_ready_only_when_its_service_is_and_polls_readiness_for_each_retry() {
    let server = Server::script([status(503), status(503), ok("")]);
    let mut service = ServiceBuilder::new()
        .layer(build_settings::<Tower>().layer())
        .concurrency_limit(1)
        .service(build_hyper());
    let mut second_service = service.clone();
    let put = || http::Request::put(server.url()).body(Full::new(Bytes::from("whole"))).unwrap();
    let ready = ServiceExt::<http::Request<Full<Bytes>>>::ready(&mut service).await.unwrap();
    assert!(
        ServiceExt::<http::Request<Full<Bytes>>>::ready(&mut second_service)
            .now_or_never()
            .is_none()
    );
    drop(second_service);
    assert_eq!(ready.call(put()).await.unwrap().status(), 200);
    assert_eq!(server.requests().iter().filter(|request| request.body == b"whole").count(), 3);
}

#[tokio::test]
async fn queued_calls_hold_no_inner_permit_that_a_retry_needs() {
    let server = Server::script([status(503), ok("")]);
    // With no timeout, a deadlock is permanent.
    let layer = build_settings::<Tower>().max_concurrent(1).attempt_timeout(None).layer();
    let service = ServiceBuilder::new().layer(layer).concurrency_limit(2).service(build_hyper());
    let get =
        |_| service.clone().oneshot(http::Request::get(server.url()).body(String::new()).unwrap());
    let calls = tokio::time::timeout(secs(60), futures::future::try_join_all((0..6).map(get)));
    assert!(calls.await.unwrap().unwrap().iter().all(|response| response.status() == 200));
}

#[tokio::test]
async fn by_default_the_layer_does_not_classify_a_refused_connection_as_not_sent() {
    let service = ServiceBuilder::new().layer(RetryLayer::default()).service(build_hyper());
    let error = service
        .oneshot(http::Request::post(Port::closed().url()).body(String::new()).unwrap())
        .await
        .unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Network, 1));
}

#[tokio::test]
async fn the_layer_resends_a_rejected_post_only_if_its_service_is_declared_direct() {
    for (is_direct, expected_count) in [(false, 1), (true, 4)] {
        let server = Server::new(|request| match request.method.as_str() {
            "POST" => status(303).header("location", "/receipt"),
            _ => status(429),
        });
        let redirecting_client = create_reqwest_builder().build().unwrap();
        let inner = tower::service_fn(move |request: http::Request<Body>| {
            let response = redirecting_client.post(request.uri().to_string()).body("order").send();
            response.map(|response| response.map(http::Response::from))
        });
        let layer = build_settings::<Tower>().layer();
        let layer = if is_direct { layer.classify(ffetch_http::Fault::of_direct) } else { layer };
        let post = http::Request::post(server.url()).body(String::new()).unwrap();
        let response = ServiceBuilder::new().layer(layer).service(inner).oneshot(post).await;
        assert_eq!(response.unwrap().status(), 429);
        let post_count =
            server.requests().iter().filter(|request| request.method == "POST").count();
        assert_eq!(post_count, expected_count);
    }
}

fn count_runs<'a>(
    request: reqwest::Request,
    extensions: &'a mut Extensions,
    next: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
    extensions.get::<Arc<AtomicUsize>>().unwrap().fetch_add(1, SeqCst);
    *extensions.get_or_insert(0_u8) += 1;
    next.run(request, extensions)
}

#[tokio::test]
async fn inner_middleware_runs_for_each_attempt_and_shares_the_extensions() {
    let (server, run_count) =
        (Server::script([status(503), ok("")]), Arc::new(AtomicUsize::new(0)));
    let stack = reqwest_middleware::ClientBuilder::new(create_reqwest_builder().build().unwrap());
    let client =
        stack.with(RetryMiddleware::new(build_settings::<Middleware>())).with(count_runs).build();
    let mut extensions = Extensions::new();
    extensions.insert(run_count.clone());
    client
        .execute_with_extensions(client.get(server.url()).build().unwrap(), &mut extensions)
        .await
        .unwrap();
    assert_eq!((run_count.load(SeqCst), extensions.get()), (2, Some(&2_u8)));
}

#[tokio::test]
async fn over_an_ffetch_adapter_the_middleware_resends_a_post_after_a_refused_connection() {
    let adapter = Reqwest::from_builder(create_reqwest_builder()).unwrap();
    let middleware = RetryMiddleware::new(build_settings::<Middleware>()).over(adapter.clone());
    let client = reqwest_middleware::ClientBuilder::new(adapter.client().clone())
        .with(middleware.clone())
        .build();
    client.post(Port::closed().url()).send().await.unwrap_err();
    assert_eq!(middleware.stats().retries, 3);
}

fn respond_from_memory<'a>(
    request: reqwest::Request,
    _: &'a mut Extensions,
    _: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
    let body = generate_bytes(1, request.url().path()[1..].parse().unwrap());
    async { Ok(http::Response::new(body).into()) }.boxed()
}

#[tokio::test]
async fn only_a_small_fully_received_body_is_unaffected_by_an_abort() {
    let retry = RetryMiddleware::default();
    let stack = reqwest_middleware::ClientBuilder::new(create_reqwest_builder().build().unwrap());
    let client = stack.with(retry.clone()).with(respond_from_memory).build();
    let small = client.get("http://mock/16384").send().await.unwrap();
    let large = client.get("http://mock/16385").send().await.unwrap();
    retry.abort_all();
    assert!(small.bytes().await.unwrap() == generate_bytes(1, 16_384));
    let error = large.bytes().await.unwrap_err();
    assert_eq!(ffetch_reqwest::Error::find(&error).unwrap().kind(), ErrorKind::Aborted);
}

#[tokio::test]
async fn in_the_middleware_a_requests_timeout_replaces_the_attempt_timeout() {
    let server = Server::script([ok("a").after(ms(300)).paced(1, ms(300))]);
    let retry =
        RetryMiddleware::new(build_settings::<Middleware>().retries(0).attempt_timeout(ms(50)));
    let stack = reqwest_middleware::ClientBuilder::new(create_reqwest_builder().build().unwrap());
    let client = stack.with(retry).build();
    let error = client.get(server.url()).send().await.unwrap_err();
    assert_eq!(downcast_error(error).kind(), ErrorKind::Timeout);
    let response = client.get(server.url()).timeout(secs(300)).send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "a");
}

fn downcast_error(error: reqwest_middleware::Error) -> ffetch_reqwest::Error {
    match error {
        reqwest_middleware::Error::Middleware(error) => error.downcast().unwrap(),
        other => panic!("{other}"),
    }
}

/// An inner layer's error, whose message contains the full URL.
#[derive(Debug)]
struct UrlContextError(String, BoxError);

impl fmt::Display for UrlContextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "calling {}", self.0)
    }
}

impl StdError for UrlContextError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.1)
    }
}

/// Builds an inner middleware's error from the request URL and the error that it received.
type ErrorWrapper = fn(String, reqwest_middleware::Error) -> anyhow::Error;

const ERROR_WRAPPERS: [ErrorWrapper; 4] = [
    |_, error| anyhow::Error::new(error).context("calling"),
    |url, error| anyhow::Error::new(error).context(format!("calling {url}")),
    |url, error| UrlContextError(url, error.into()).into(),
    |url, error| match error {
        reqwest_middleware::Error::Reqwest(error) => UrlContextError(url, error.into()).into(),
        other => panic!("{other}"),
    },
];

fn wrap_errors<'a>(
    request: reqwest::Request,
    extensions: &'a mut Extensions,
    next: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
    let (url, wrap) = (request.url().to_string(), *extensions.get::<ErrorWrapper>().unwrap());
    let response_future = next.run(request, extensions);
    response_future.map(move |result| result.map_err(|error| wrap(url, error).into())).boxed()
}

/// Calls a server that resets each connection, through a middleware that applies `wrap` to errors.
/// Returns the error and the server's request count.
async fn call_with_error_wrapper(
    wrap: ErrorWrapper,
    method: Method,
) -> (reqwest_middleware::Error, usize) {
    let (server, mut extensions) = (Server::script([reset()]), Extensions::new());
    extensions.insert(wrap);
    let stack = reqwest_middleware::ClientBuilder::new(create_reqwest_builder().build().unwrap());
    let client =
        stack.with(RetryMiddleware::new(build_settings::<Middleware>())).with(wrap_errors).build();
    // reqwest's builder would move the password out of the URL.
    let request = reqwest::Request::new(method, build_secret_url(&server).parse().unwrap());
    let error = client.execute_with_extensions(request, &mut extensions).await.unwrap_err();
    (error, server.requests().len())
}

#[tokio::test]
async fn an_error_wrapped_by_inner_middleware_is_classified_by_its_source() {
    for (index, wrap) in ERROR_WRAPPERS.into_iter().enumerate() {
        let (error, request_count) = call_with_error_wrapper(wrap, Method::GET).await;
        assert_eq!(
            (downcast_error(error).kind(), request_count),
            (ErrorKind::RetryLimit, 4),
            "{index}"
        );
        let (error, request_count) = call_with_error_wrapper(wrap, Method::POST).await;
        assert_eq!(
            (downcast_error(error).kind(), request_count),
            (ErrorKind::Network, 1),
            "{index}"
        );
    }
}

#[tokio::test]
async fn an_error_wrapped_by_inner_middleware_keeps_its_message_and_is_redacted() {
    for wrap in ERROR_WRAPPERS {
        let (error, _) = call_with_error_wrapper(wrap, Method::GET).await;
        assert_redacted(&error);
        let error = downcast_error(error);
        assert_redacted(&error);
        assert!(format_error_chain(&error).contains("calling"), "{error:?}");
    }
}

#[tokio::test]
async fn an_inner_middleware_error_with_no_network_cause_is_redacted_and_not_retried() {
    let (error, request_count) =
        call_with_error_wrapper(|url, _| anyhow::anyhow!("refusing {url}"), Method::GET).await;
    let error = downcast_error(error);
    assert_eq!((error.attempts(), request_count), (1, 1));
    assert_redacted(&error);
}

#[tokio::test]
async fn the_errors_of_a_function_and_of_a_service_are_retried_and_redacted() {
    let server = Server::script([reset()]);
    let send = |request: http::Request<Body>| {
        let url = request.uri().to_string();
        build_hyper()
            .request(request)
            .map(|result| result.map_err(|error| UrlContextError(url, error.into())))
    };
    let get = || http::Request::get(build_secret_url(&server)).body(Body::empty()).unwrap();
    let function = build_settings::<Tower>().wrap(from_fn(send));
    let service = ServiceBuilder::new().layer(build_settings::<Tower>().layer()).service_fn(send);
    for result in [function.execute(get()).await, service.oneshot(get()).await] {
        let error = unwrap_error::<Tower>(result);
        assert!(
            error.attempts() == 4 && format_error_chain(&error).contains("calling"),
            "{error:?}"
        );
        assert_redacted(&error);
    }
}
