//! Stale pooled connections, and which requests are retried transparently: without consuming a
//! retry or the retry budget.

use std::sync::Barrier;

use ffetch_http::{Budget, Client};
use futures::future::join_all;

use crate::clients::BuiltClient;
use crate::net::Protocol::{Http1, Http2};
use crate::net::{Origin, Relay, ServerAction, wait_for_pool};
use crate::prelude::*;

/// Delays the first `count` responses until all `count` requests have arrived, so that each uses
/// its own connection. Later requests get `later_reply`.
fn start_barrier_server(count: usize, later_reply: Reply) -> Server {
    let barrier = Barrier::new(count);
    Server::with_request_index(move |index, _| {
        if index >= count {
            return later_reply.clone();
        }
        barrier.wait();
        ok("")
    })
}

async fn fill_pool<A: Adapter>(client: &Client<A>, url: &str, count: usize) {
    let results = join_all((0..count).map(|_| client.get(url).recv_bytes())).await;
    assert!(results.iter().all(Result::is_ok));
    wait_for_pool().await;
}

/// Starts a healthy server, and leaves `count` stale connections to it in `client`'s pool.
async fn create_stale_pool<A: Adapter>(client: &Client<A>, count: usize) -> (Server, Relay) {
    let server = start_barrier_server(count, ok(""));
    let relay = Relay::start(server.address());
    fill_pool(client, &relay.url("http"), count).await;
    relay.kill_connections();
    (server, relay)
}

async fn a_safe_request_skips_stale_connections_without_consuming_retries_or_budget<
    C: BuiltClient,
>() {
    let budget = Budget::new(0.0, 5);
    let client = C::with_test_certificate(build_settings::<C>().budget(budget.clone()));
    for (method, count) in
        [(Method::GET, 4), (Method::HEAD, 4), (Method::OPTIONS, 4), (Method::GET, 50)]
    {
        let (server, relay) = create_stale_pool(&client, count).await;
        assert_eq!(get_status::<C>(client.request(method, relay.url("http")).await), 200);
        assert!(relay.stale_write_count() > 0);
        assert_eq!(server.requests().len(), count + 1);
    }
    assert_eq!((client.stats().retries, budget.available()), (0, 5));
}

async fn a_get_has_at_most_100_transparent_retries_per_attempt<C: BuiltClient>() {
    let (server, client) = (
        start_barrier_server(105, reset()),
        C::with_test_certificate(build_settings::<C>().retries(0)),
    );
    fill_pool(&client, &server.url(), 105).await;
    let error = unwrap_error::<C>(client.get(server.url()).await);
    assert_eq!((error.attempts(), server.requests().len() - 105), (1, 101));
}

async fn a_get_whose_new_connection_closes_is_not_retried_transparently<C: BuiltClient>() {
    let client = C::with_test_certificate(build_settings::<C>().retries(0));
    for disconnect in [reset(), raw("")] {
        let server = Server::script([disconnect, ok("")]);
        assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Network);
        assert_eq!(server.requests().len(), 1);
    }
}

async fn a_put_on_a_stale_connection_consumes_a_retry<C: BuiltClient>() {
    let client = C::with_test_certificate(build_settings::<C>());
    let (_server, relay) = create_stale_pool(&client, 1).await;
    assert_eq!(get_status::<C>(client.put(relay.url("http")).body("x").await), 200);
    assert_eq!((client.stats().retries, relay.stale_write_count()), (1, 1));
}

/// Processes the second request, then closes the connection that served the first.
fn disconnect_on_second_request(index: usize) -> ServerAction {
    if index == 1 { ServerAction::Disconnect } else { ServerAction::Echo }
}

async fn a_get_whose_reused_tls_connection_closes_is_retried_transparently<C: BuiltClient>() {
    let client = C::with_test_certificate(build_settings::<C>().retries(0));
    for protocol in [Http1, Http2] {
        let server = Origin::start(protocol, disconnect_on_second_request);
        fill_pool(&client, &server.url(), 1).await;
        let result = client.get(server.url()).recv_bytes().await;
        assert!(result.is_ok(), "{protocol:?}: {result:?}");
        assert_eq!((server.request_count(), server.connection_count()), (3, 2));
    }
}

async fn a_write_whose_reused_connection_closes_is_never_retried_transparently<C: BuiltClient>() {
    let client = C::with_test_certificate(build_settings::<C>());
    // A POST gets no ordinary retry either, so its `retries` can be nonzero.
    let writes = [
        (Method::POST, "order", 3),
        (Method::POST, "", 3),
        (Method::PUT, "order", 0),
        (Method::DELETE, "", 0),
    ];
    let check = async |protocol, (method, body, retries): (Method, &'static str, u32)| {
        let server = Origin::start(protocol, disconnect_on_second_request);
        fill_pool(&client, &server.url(), 1).await;
        let write = client.request(method, server.url()).body(body).retries(retries);
        assert_eq!(unwrap_error::<C>(write.await).kind(), ErrorKind::Network);
        assert_eq!(server.take_processed_bodies(), ["", body]);
    };
    join_all(
        writes.into_iter().flat_map(|write| [check(Http1, write.clone()), check(Http2, write)]),
    )
    .await;
}

run_on!(built:
    a_safe_request_skips_stale_connections_without_consuming_retries_or_budget,
    a_get_has_at_most_100_transparent_retries_per_attempt,
    a_get_whose_new_connection_closes_is_not_retried_transparently,
    a_put_on_a_stale_connection_consumes_a_retry,
);
run_on!(tls:
    a_get_whose_reused_tls_connection_closes_is_retried_transparently,
    a_write_whose_reused_connection_closes_is_never_retried_transparently,
);
