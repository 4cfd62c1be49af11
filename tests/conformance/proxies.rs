//! Calls through a forward proxy.

use ffetch_http::adapter::Build;

use crate::clients::{BuiltClient, NetworkConfig};
use crate::net::Protocol::{Http1, Http2};
use crate::net::{HOST_NAME, Origin, Proxy, ProxyAction, ServerAction};
use crate::prelude::*;

/// `ann:hunter2`.
const CREDENTIALS: &str = "Basic YW5uOmh1bnRlcjI=";

/// Replaces the loopback address, which the environment's `NO_PROXY` often lists.
fn replace_host(url: &str) -> String {
    url.replace("127.0.0.1", HOST_NAME)
}

async fn https_uses_a_tunnel_that_hides_request_headers_from_the_proxy<C: BuiltClient>() {
    for protocol in [Http1, Http2] {
        let server = Origin::start(protocol, |_| ServerAction::Echo);
        let proxy = Proxy::start(server.address());
        let client = C::with_network(
            build_settings::<C>().retries(0),
            &NetworkConfig::with_proxy(proxy.url()),
        );
        let post = client.post(replace_host(&server.url())).bearer_auth("t0ken").body("order");
        assert_eq!(post.recv_text().await.unwrap().body, "order");
        let [head] = &proxy.take_request_heads()[..] else { panic!("expected exactly one tunnel") };
        assert!(
            head.starts_with(&format!("CONNECT {HOST_NAME}:{} ", server.address().port())),
            "{head}"
        );
        assert!(head.contains(CREDENTIALS) && !head.contains("t0ken"), "{head}");
    }
}

async fn plain_http_is_sent_to_the_proxy_with_an_absolute_url<C: BuiltClient>() {
    let (server, unreachable) = (Server::script([status(503), ok("fine")]), Port::closed());
    let proxy = Proxy::start(server.address());
    let client = C::with_network(build_settings::<C>(), &NetworkConfig::with_proxy(proxy.url()));
    assert_eq!(
        client.get(replace_host(&unreachable.url())).recv_text().await.unwrap().body,
        "fine"
    );
    let first = &server.requests()[0];
    assert_eq!(first.target, replace_host(&unreachable.url()));
    assert_eq!(first.header("proxy-authorization"), Some(CREDENTIALS));
}

async fn a_post_whose_plain_http_proxy_closes_is_not_resent<C: BuiltClient>() {
    let server = Server::script([reset(), ok("")]);
    let proxy = Proxy::start(server.address());
    let client = C::with_network(build_settings::<C>(), &NetworkConfig::with_proxy(proxy.url()));
    let error = unwrap_error::<C>(client.post(replace_host(&server.url())).body("order").await);
    assert_eq!((error.kind(), server.requests().len()), (ErrorKind::Network, 1));
}

async fn a_post_is_resent_when_its_tunnel_fails<C: BuiltClient>() {
    for action in [
        ProxyAction::Reject(502),
        ProxyAction::Reject(503),
        ProxyAction::Reject(504),
        ProxyAction::Close,
    ] {
        let server = Origin::start(Http1, |_| ServerAction::Echo);
        let proxy = Proxy::start_with_fault(server.address(), action, 2);
        let client =
            C::with_network(build_settings::<C>(), &NetworkConfig::with_proxy(proxy.url()));
        let result = client.post(replace_host(&server.url())).body("order").recv_text().await;
        assert!(result.is_ok(), "{action:?}: {result:?}");
        assert_eq!(
            (client.stats().retries, server.take_processed_bodies()),
            (2, vec!["order".into()])
        );
    }
}

async fn a_post_is_resent_when_its_tunnel_stalls<C: BuiltClient>() {
    let server = Origin::start(Http1, |_| ServerAction::Echo);
    let proxy = Proxy::start_with_fault(server.address(), ProxyAction::Stall, 1);
    let client = C::with_network(
        build_settings::<C>().attempt_timeout(SHORT_TIMEOUT),
        &NetworkConfig::with_proxy(proxy.url()),
    );
    assert_eq!(get_status::<C>(client.post(replace_host(&server.url())).body("order").await), 200);
    assert_eq!(server.take_processed_bodies(), ["order"]);
}

async fn a_407_is_not_retried_and_the_password_is_redacted<C: BuiltClient>() {
    let server = Origin::start(Http1, |_| ServerAction::Echo);
    let proxy = Proxy::start_with_fault(server.address(), ProxyAction::Reject(407), 1);
    let client = C::with_network(build_settings::<C>(), &NetworkConfig::with_proxy(proxy.url()));
    let error = unwrap_error::<C>(client.get(replace_host(&server.url())).await);
    assert_eq!((error.kind(), proxy.take_request_heads().len()), (ErrorKind::Network, 1));
    assert!(!format_error_chain(&error).contains("hunter2"), "{error:?}");
}

async fn a_proxy_that_is_down_is_retried_and_never_bypassed<C: BuiltClient>() {
    let (server, closed_port) = (Origin::start(Http1, |_| ServerAction::Echo), Port::closed());
    let network_config =
        NetworkConfig::with_proxy(format!("http://ann:hunter2@{}", closed_port.address()));
    let network_config = NetworkConfig { addresses: vec![server.address()], ..network_config };
    let error = unwrap_error::<C>(
        C::with_network(build_settings::<C>(), &network_config)
            .post(replace_host(&server.url()))
            .body("x")
            .await,
    );
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::RetryLimit, 4));
    assert_eq!(server.connection_count(), 0);
    assert!(!format_error_chain(&error).contains("hunter2"), "{error:?}");
}

async fn a_malformed_proxy_url_is_invalid_and_the_password_is_redacted<C: BuiltClient<A: Build>>() {
    for url in [
        "http://ann:hunter2@127.0.0.1:port",
        "http://ann:hunter2@127.0.0.1:99999",
        "http://ann:hunter2@[::1",
        "http://ann:hunter2@",
        "ann:hunter2@127.0.0.1:port",
        "gopher://ann:hunter2@127.0.0.1:1",
    ] {
        let settings = build_settings::<C>().proxy(url);
        assert!(!format!("{settings:?}").contains("hunter2"));
        let Err(error) = settings.build() else { panic!("{url} was accepted") };
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(!format_error_chain(&error).contains("hunter2"), "{error:?}");
    }
}

/// Changing the environment needs `unsafe`, so the test runs itself again in a child process.
#[tokio::test]
async fn a_host_in_no_proxy_is_reached_directly() {
    const TEST_NAME: &str = "proxies::a_host_in_no_proxy_is_reached_directly";
    const NO_PROXY: &str = "other.test, 127.0.0.1";
    if std::env::var("NO_PROXY").as_deref() != Ok(NO_PROXY) {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", TEST_NAME]).env("NO_PROXY", NO_PROXY).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    async fn count_proxied_requests<A: Build>(url: &str, proxy: &Proxy) -> usize {
        let client = ffetch_http::Client::<A>::builder().proxy(proxy.url()).build().unwrap();
        assert_eq!(client.get(url).recv_text().await.unwrap().body, "fine");
        proxy.take_request_heads().len()
    }
    let server = Server::script([ok("fine")]);
    let proxy = Proxy::start(server.address());
    for (url, expected_count) in [(server.url(), 0), (replace_host(&server.url()), 1)] {
        let counts = [
            count_proxied_requests::<ffetch_reqwest::Reqwest>(&url, &proxy).await,
            count_proxied_requests::<ffetch_surf::Surf>(&url, &proxy).await,
        ];
        assert_eq!(counts, [expected_count; 2], "{url}");
    }
}

run_on!(built_and_tls:
    https_uses_a_tunnel_that_hides_request_headers_from_the_proxy,
    a_post_is_resent_when_its_tunnel_fails,
    a_407_is_not_retried_and_the_password_is_redacted,
);
run_on!(tls: a_post_is_resent_when_its_tunnel_stalls);
run_on!(built:
    plain_http_is_sent_to_the_proxy_with_an_absolute_url,
    a_post_whose_plain_http_proxy_closes_is_not_resent,
    a_proxy_that_is_down_is_retried_and_never_bypassed,
    a_malformed_proxy_url_is_invalid_and_the_password_is_redacted,
);
