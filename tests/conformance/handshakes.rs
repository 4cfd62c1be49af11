//! Connections that fail or stall before a request can be sent.

use std::sync::Mutex;

use ffetch_http::{ClientBuilder, Fault};
use futures::join;

use crate::clients::{BuiltClient, NetworkConfig};
use crate::net::Protocol::Http2;
use crate::net::{HandshakeAction, Identity, Origin, Relay, ServerAction};
use crate::prelude::*;

async fn a_post_is_resent_when_its_handshake_fails<C: BuiltClient>() {
    let (server, client) = (
        Origin::start(Http2, |_| ServerAction::Echo),
        C::with_test_certificate(build_settings::<C>()),
    );
    for action in [HandshakeAction::Alert, HandshakeAction::Close, HandshakeAction::Reset] {
        let relay = Relay::start_with_fault(server.address(), action, 2);
        let result = client.post(relay.url("https")).body("order").recv_text().await;
        assert!(result.is_ok(), "{action:?}: {result:?}");
        assert_eq!(
            (relay.connection_count(), server.take_processed_bodies()),
            (3, vec!["order".into()])
        );
    }
    assert_eq!(client.stats().retries, 6);
}

async fn an_untrusted_certificate_is_reported_and_not_retried<C: StandaloneClient>() {
    let server = Origin::start_with_identity(&Identity::generate(), Http2, |_| ServerAction::Echo);
    let error = unwrap_error::<C>(C::client(build_settings::<C>()).get(server.url()).await);
    assert_eq!((error.kind(), server.connection_count()), (ErrorKind::Network, 1));
    assert!(error.to_string().to_lowercase().contains("certificate"), "{error}");
}

async fn a_certificate_for_another_host_is_not_retried<C: BuiltClient>() {
    let server = Origin::start(Http2, |_| ServerAction::Echo);
    let url = format!("https://localhost:{}/", server.address().port());
    let error = unwrap_error::<C>(C::with_test_certificate(build_settings::<C>()).get(url).await);
    assert_eq!((error.fault(), server.connection_count()), (Some(Fault::Permanent), 1));
}

/// Returns settings in which only the attempt timeout, or only the connect timeout, can expire.
fn build_timeout_settings<C: BuiltClient>() -> [(ClientBuilder<C::A>, NetworkConfig); 2] {
    let with_connect_timeout =
        |timeout| NetworkConfig { connect_timeout: Some(timeout), ..NetworkConfig::default() };
    [
        (build_settings::<C>().attempt_timeout(SHORT_TIMEOUT), with_connect_timeout(secs(600))),
        (build_settings::<C>().attempt_timeout(None), with_connect_timeout(SHORT_TIMEOUT)),
    ]
}

async fn a_post_that_stalls_in_its_handshake_is_resent_and_arrives_once<C: BuiltClient>() {
    let check = async |(settings, network_config): (ClientBuilder<C::A>, NetworkConfig)| {
        let server = Origin::start(Http2, |_| ServerAction::Echo);
        let relay = Relay::start_with_fault(server.address(), HandshakeAction::Stall, 1);
        let post =
            C::with_network(settings, &network_config).post(relay.url("https")).body("order");
        assert_eq!(get_status::<C>(post.await), 200);
        assert_eq!(server.take_processed_bodies(), ["order"]);
    };
    let [by_attempt, by_connect] = build_timeout_settings::<C>();
    join!(check(by_attempt), check(by_connect));
}

async fn a_post_that_stalls_while_connecting_is_resent_and_arrives_once<C: BuiltClient>() {
    let check = async |(settings, network_config): (ClientBuilder<C::A>, NetworkConfig)| {
        let (port, (servers, recorder)) = (Port::blackholed(), Log::pair());
        let (url, port) = (port.url(), Mutex::new(Some(port)));
        let settings = settings.on_retry(move |_| {
            if let Some(port) = port.lock().unwrap().take() {
                recorder.push(port.serve(|_| ok("")));
            }
        });
        assert_eq!(
            get_status::<C>(
                C::with_network(settings, &network_config).post(url).body("order").await
            ),
            200
        );
        assert_eq!(servers.take()[0].requests().len(), 1);
    };
    let [by_attempt, by_connect] = build_timeout_settings::<C>();
    join!(check(by_attempt), check(by_connect));
}

async fn a_timeout_while_connecting_is_classified_as_not_sent<C: BuiltClient>() {
    let (port, client) =
        (Port::blackholed(), C::with_test_certificate(build_settings::<C>().retries(0)));
    let error =
        unwrap_error::<C>(client.post(port.url()).attempt_timeout(SHORT_TIMEOUT).body("x").await);
    assert_eq!((error.kind(), error.fault()), (ErrorKind::Timeout, Some(Fault::NotSent)));
}

async fn a_post_that_times_out_after_its_handshake_is_not_resent<C: BuiltClient>() {
    let server = Origin::start(Http2, |_| ServerAction::Hang);
    let post = C::with_test_certificate(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT))
        .post(server.url())
        .body("order");
    assert_eq!(unwrap_error::<C>(post.await).kind(), ErrorKind::Timeout);
    assert_eq!(server.take_processed_bodies(), ["order"]);
}

async fn a_post_is_not_resent_when_connecting_to_its_redirect_target_stalls<C: BuiltClient>() {
    let check = async |(settings, network_config): (ClientBuilder<C::A>, NetworkConfig)| {
        let port = Port::blackholed();
        let server = Server::script([status(303).header("location", port.url())]);
        assert!(
            C::with_network(settings, &network_config)
                .post(server.url())
                .body("order")
                .await
                .is_err()
        );
        assert_eq!(server.requests().len(), 1);
    };
    let [by_attempt, by_connect] = build_timeout_settings::<C>();
    join!(check(by_attempt), check(by_connect));
}

run_on!(
    [BuiltReqwest BuiltSurf WrappedReqwest WrappedSurf ReqwestRustls ReqwestNativeTls SurfRustls SurfNativeTls] []
    an_untrusted_certificate_is_reported_and_not_retried
);
run_on!(built_and_tls: a_post_that_stalls_in_its_handshake_is_resent_and_arrives_once);
run_on!(tls:
    a_post_is_resent_when_its_handshake_fails,
    a_certificate_for_another_host_is_not_retried,
    a_post_that_times_out_after_its_handshake_is_not_resent,
);
run_on!(built:
    a_post_that_stalls_while_connecting_is_resent_and_arrives_once,
    a_timeout_while_connecting_is_classified_as_not_sent,
    a_post_is_not_resent_when_connecting_to_its_redirect_target_stalls,
);
