//! Blackholed connections, which stay open but drop all traffic, and pool eviction after a timeout.

use ffetch_http::Client;
use futures::future::join_all;
use futures::join;

use crate::clients::{BuiltClient, NetworkConfig};
use crate::net::Protocol::{self, Http1, Http2};
use crate::net::{Origin, Proxy, Relay, ServerAction, wait_for_pool};
use crate::prelude::*;

async fn run_on_both_protocols(check: impl AsyncFn(Protocol)) {
    join!(check(Http1), check(Http2));
}

/// Makes `call_count` concurrent calls, so that an HTTP/1 pool has that many connections.
async fn warm_up_pool<A: Adapter>(client: &Client<A>, url: &str, call_count: usize) {
    let calls = (0..call_count).map(|_| client.get(url).attempt_timeout(None).recv_bytes());
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    wait_for_pool().await;
}

async fn the_second_attempt_and_the_next_call_avoid_blackholed_connections<C: BuiltClient>() {
    let client =
        C::with_test_certificate(build_settings::<C>().retries(1).attempt_timeout(SHORT_TIMEOUT));
    run_on_both_protocols(async |protocol| {
        let server = Origin::start(protocol, |_| ServerAction::Echo);
        let relay = Relay::start(server.address());
        warm_up_pool(&client, &relay.url("https"), 4).await;
        relay.blackhole_connections();
        let second_attempt = client.get(relay.url("https")).recv_bytes().await;
        assert!(second_attempt.is_ok(), "{protocol:?}: {second_attempt:?}");
        // Over HTTP/1, concurrent calls would use any blackholed connection left in the pool.
        let next_result =
            join_all((0..2).map(|_| client.get(relay.url("https")).retries(0).recv_bytes())).await;
        assert!(next_result.iter().all(Result::is_ok), "{protocol:?}: {next_result:?}");
        assert_eq!(server.request_count(), 7);
    })
    .await;
}

async fn a_post_on_a_blackholed_connection_is_not_resent_and_the_next_one_succeeds<
    C: BuiltClient,
>() {
    let client = C::with_test_certificate(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT));
    run_on_both_protocols(async |protocol| {
        let server = Origin::start(protocol, |_| ServerAction::Echo);
        let relay = Relay::start(server.address());
        warm_up_pool(&client, &relay.url("https"), 2).await;
        relay.blackhole_connections();
        let error = unwrap_error::<C>(client.post(relay.url("https")).body("lost").await);
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Timeout, 1));
        assert_eq!(get_status::<C>(client.post(relay.url("https")).body("next").await), 200);
        assert_eq!(server.take_processed_bodies(), ["", "", "next"]);
    })
    .await;
}

async fn the_call_after_a_stalled_body_avoids_blackholed_connections<C: BuiltClient>() {
    let client =
        C::with_test_certificate(build_settings::<C>().retries(0).attempt_timeout(SHORT_TIMEOUT));
    run_on_both_protocols(async |protocol| {
        let server = Origin::start(protocol, |index| {
            if index == 2 { ServerAction::StallBody } else { ServerAction::Echo }
        });
        let relay = Relay::start(server.address());
        warm_up_pool(&client, &relay.url("https"), 2).await;
        let result = client.get(relay.url("https")).await;
        relay.blackhole_connections();
        assert_eq!(read_error_kind::<C>(result).await, ErrorKind::Timeout);
        let next_result = client.get(relay.url("https")).recv_bytes().await;
        assert!(next_result.is_ok(), "{protocol:?}: {next_result:?}");
        assert_eq!(server.request_count(), 4);
    })
    .await;
}

async fn evicting_connections_sends_no_request_to_the_server<C: BuiltClient>() {
    let client =
        C::with_test_certificate(build_settings::<C>().retries(0).attempt_timeout(SHORT_TIMEOUT));
    run_on_both_protocols(async |protocol| {
        let server = Origin::start(protocol, |index| {
            if index == 3 { ServerAction::Hang } else { ServerAction::Echo }
        });
        warm_up_pool(&client, &server.url(), 3).await;
        let pooled_count = server.connection_count();
        assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Timeout);
        wait_for_pool().await;
        assert_eq!(
            (server.request_count(), server.connection_count()),
            (4, pooled_count),
            "{protocol:?}"
        );
        // One new connection serves both calls: the pool is evicted once, and then works again.
        warm_up_pool(&client, &server.url(), 1).await;
        warm_up_pool(&client, &server.url(), 1).await;
        assert_eq!(
            (server.request_count(), server.connection_count()),
            (6, pooled_count + 1),
            "{protocol:?}"
        );
    })
    .await;
}

async fn evicting_plain_http_connections_sends_no_request_to_the_server_or_proxy<C: BuiltClient>() {
    let check = async |proxied: bool| {
        let server = Server::script([ok(""), ok(""), ok(""), hang(), ok("")]);
        let proxy = Proxy::start(server.address());
        let network_config =
            if proxied { NetworkConfig::with_proxy(proxy.url()) } else { NetworkConfig::default() };
        let client = C::with_network(
            build_settings::<C>().retries(0).attempt_timeout(SHORT_TIMEOUT),
            &network_config,
        );
        warm_up_pool(&client, &server.url(), 3).await;
        let pooled_count = server.connection_count();
        assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Timeout);
        warm_up_pool(&client, &server.url(), 1).await;
        assert_eq!((server.requests().len(), server.connection_count()), (5, pooled_count + 1));
    };
    join!(check(false), check(true));
}

async fn a_timeout_does_not_affect_in_flight_calls_or_other_origins<C: BuiltClient>() {
    let server = Origin::start(Http2, |index| match index {
        0 => ServerAction::EchoAfter(SHORT_TIMEOUT * 2),
        _ => ServerAction::Hang,
    });
    let (other, client) = (
        Origin::start(Http2, |_| ServerAction::Echo),
        C::with_test_certificate(build_settings::<C>().retries(0)),
    );
    warm_up_pool(&client, &other.url(), 1).await;
    let timing_out = async {
        wait_until(|| server.request_count() == 1).await;
        client.get(server.url()).attempt_timeout(SHORT_TIMEOUT).await
    };
    let (slow, timed_out) = join!(client.post(server.url()).body("order").recv_text(), timing_out);
    assert_eq!(unwrap_error::<C>(timed_out).kind(), ErrorKind::Timeout);
    assert_eq!(slow.unwrap().body, "order");
    warm_up_pool(&client, &other.url(), 1).await;
    assert_eq!(other.connection_count(), 1);
}

run_on!(built_and_tls: the_second_attempt_and_the_next_call_avoid_blackholed_connections);
run_on!(tls:
    a_post_on_a_blackholed_connection_is_not_resent_and_the_next_one_succeeds,
    the_call_after_a_stalled_body_avoids_blackholed_connections,
    evicting_connections_sends_no_request_to_the_server,
);
run_on!(built:
    evicting_plain_http_connections_sends_no_request_to_the_server_or_proxy,
    a_timeout_does_not_affect_in_flight_calls_or_other_origins,
);
