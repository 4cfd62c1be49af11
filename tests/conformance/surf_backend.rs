//! Behaviour specific to surf, including the defects of its own backend.

use ffetch_surf::{Backend, FinalUrl, RealStatus, Surf, surf};
use futures::future::BoxFuture;
use futures::{AsyncReadExt, FutureExt};

use crate::prelude::*;

async fn the_base_url_and_default_headers_apply<C: TestClient<A = Surf>>() {
    let server = Server::script([ok("")]);
    let config = || {
        surf::Config::new()
            .set_base_url((server.url() + "v1/").parse().unwrap())
            .add_header("x-a", "1")
            .unwrap()
    };
    let wrapped = surf::Client::try_from(config().add_header("x-b", "default").unwrap()).unwrap();
    for adapter in [wrapped.into(), Surf::from_config(config(), Backend::new().unwrap()).unwrap()] {
        build_settings::<C>().wrap(adapter).get("users").header("x-b", "own").await.unwrap();
        let request = server.requests().pop().unwrap();
        assert_eq!(
            (request.target.as_str(), request.header_values("x-a"), request.header_values("x-b")),
            ("/v1/users", vec!["1"], vec!["own"])
        );
    }
}

async fn a_request_that_surf_accepts_but_http_forbids_is_invalid<C: StandaloneClient<A = Surf>>() {
    let (server, client) = (Server::script([ok("")]), C::client(build_settings::<C>()));
    let file = client.execute(surf::get("file:///nowhere").build());
    let header_injection =
        client.execute(surf::get(server.url()).header("x-a", "1\r\nx-b: 2").build());
    for result in
        [file.await, header_injection.await, client.get(server.url()).header("x-a", "é").await]
    {
        assert_eq!(unwrap_error::<C>(result).kind(), ErrorKind::Invalid);
    }
    assert_eq!(server.connection_count(), 0);
}

async fn a_native_body_keeps_its_type_and_the_response_its_extensions<
    C: StandaloneClient<A = Surf>,
>() {
    let server = Server::script([
        status(503),
        status(307).header("location", "/b"),
        status(299).body("odd"),
    ]);
    let request = surf::put(server.url()).body_json(&[1]).unwrap().build();
    let mut response = C::client(build_settings::<C>()).execute(request).await.unwrap();
    assert_eq!(
        (response.status(), response.ext::<RealStatus>().unwrap().0.as_u16()),
        (surf::StatusCode::Ok, 299)
    );
    assert_eq!(
        (response.ext::<FinalUrl>().unwrap().0.path(), response.content_type()),
        ("/b", None)
    );
    assert_eq!(response.body_string().await.unwrap(), "odd");
    assert!(server.requests().iter().all(|request| request.body == b"[1]"
        && request.header_values("content-type") == ["application/json"]));
}

async fn panics_in_surfs_backend_become_network_errors<C: TestClient<A = Surf>>() {
    let (server, client) = (
        Server::script([status(529), ok("").header("x-name", "café")]),
        C::new(build_settings::<C>()),
    );
    let error = unwrap_error::<C>(client.get(server.url()).await);
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Network, 2));
}

/// Checks the limitations that the manual lists. If this fails, surf's backend has been fixed.
async fn surfs_backend_hangs_on_a_head_response_and_leaks_the_connection<
    C: TestClient<A = Surf>,
>() {
    let client = C::new(build_settings::<C>().retries(0).attempt_timeout(SHORT_TIMEOUT));
    let server = Server::script([ok("has a length")]);
    assert_eq!(
        unwrap_error::<C>(client.send(build_request(Method::HEAD, server.url())).await).kind(),
        ErrorKind::Timeout
    );
    assert_eq!(server.open_connection_count(), 1);
}

async fn a_close_delimited_body_is_not_treated_as_truncated<C: TestClient<A = Surf>>() {
    let client = C::new(build_settings::<C>().retries(0));
    for (reply, body) in [
        ("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", ""),
        ("HTTP/1.1 200 OK\r\nx-a: 1\r\n\r\nwhole", "whole"),
        ("HTTP/1.1 204 No Content\r\n\r\n", ""),
    ] {
        let server = Server::script([raw(reply)]);
        assert_eq!(read_body::<C>(client.get(server.url()).await).await, body);
    }
}

async fn a_body_that_stalls_or_exceeds_the_total_timeout_is_a_timeout_error<
    C: TestClient<A = Surf>,
>() {
    for settings in [
        build_settings::<C>().attempt_timeout(SHORT_TIMEOUT),
        build_settings::<C>().total_timeout(SHORT_TIMEOUT),
    ] {
        let server = Server::script([ok("stalls").stall_at(1), ok("truncated").truncate_at(1)]);
        let client = C::new(settings);
        for timed_out in [true, false] {
            let mut response = client.get(server.url()).await.unwrap();
            let error = response.read_to_end(&mut Vec::new()).await.unwrap_err();
            assert_eq!(error.kind() == std::io::ErrorKind::TimedOut, timed_out, "{error:?}");
        }
    }
}

fn add_url_to_error(
    request: surf::Request,
    client: surf::Client,
    next: surf::middleware::Next<'_>,
) -> BoxFuture<'_, surf::Result> {
    let message = format!("calling {}", request.url());
    async move {
        let result = next.run(request, client).await;
        result.map_err(|error| error.into_inner().context(message).into())
    }
    .boxed()
}

async fn a_failure_that_surf_middleware_wraps_is_retried_and_redacted<C: TestClient<A = Surf>>() {
    let server = Server::script([reset()]);
    let client = build_settings::<C>().retries(1).wrap(surf::Client::new().with(add_url_to_error));
    let native = |method| surf::Request::new(method, build_secret_url(&server).parse().unwrap());
    for (method, attempts) in [(surf::http::Method::Get, 2), (surf::http::Method::Post, 1)] {
        let error = unwrap_error::<C>(client.execute(native(method)).await);
        assert_eq!(error.attempts(), attempts);
        assert!(
            error.kind() != ErrorKind::Invalid && format_error_chain(&error).contains("calling")
        );
        assert_redacted(&error);
    }
    assert_eq!(server.requests().len(), 3);
}

run_on!(surf:
    a_request_that_surf_accepts_but_http_forbids_is_invalid,
    a_close_delimited_body_is_not_treated_as_truncated,
    a_body_that_stalls_or_exceeds_the_total_timeout_is_a_timeout_error,
);
run_on!([BuiltSurf] [] the_base_url_and_default_headers_apply, a_native_body_keeps_its_type_and_the_response_its_extensions);
run_on!([WrappedSurf] []
    panics_in_surfs_backend_become_network_errors,
    surfs_backend_hangs_on_a_head_response_and_leaks_the_connection,
    a_failure_that_surf_middleware_wraps_is_retried_and_redacted,
);
