//! Compares plain reqwest with a built client, both with default settings, under the same faults.

use std::pin::pin;

use async_compat::Compat;
use ffetch_http::{Client, ClientBuilder};
use ffetch_reqwest::reqwest;
use futures::future::{Either, join_all, select};

use crate::clients::{BuiltClient, NetworkConfig};
use crate::net::Protocol::{self, Http1, Http2};
use crate::net::{
    HOST_NAME, HandshakeAction, Origin, Proxy, ProxyAction, Relay, ServerAction, wait_for_pool,
};
use crate::prelude::*;

/// The number of sequential calls made under each fault.
const CALL_COUNT: usize = 3;

#[derive(Clone, Copy, Debug)]
enum InjectedFault {
    Handshake(HandshakeAction),
    Proxy(ProxyAction),
    ClosedPort,
    UnreachableAddress,
    BlackholedConnection,
    StaleConnection,
    Disconnect,
    RefusedStreams,
    ResetStream,
    Goaways,
}

/// A server and the network path to it, with one injected fault. Each client gets its own.
struct Network {
    fault: InjectedFault,
    server: Origin,
    relay: Relay,
    proxy: Option<Proxy>,
    first_address: Option<Port>,
}

impl Network {
    fn new(fault: InjectedFault, protocol: Protocol) -> Self {
        let server = Origin::start(
            protocol,
            match fault {
                InjectedFault::Disconnect => {
                    |index| if index == 1 { ServerAction::Disconnect } else { ServerAction::Echo }
                }
                InjectedFault::RefusedStreams => |index| match index % 3 {
                    2 => ServerAction::Echo,
                    _ => ServerAction::Reset(h2::Reason::REFUSED_STREAM),
                },
                InjectedFault::ResetStream => |index| match index {
                    1 => ServerAction::Reset(h2::Reason::INTERNAL_ERROR),
                    _ => ServerAction::Echo,
                },
                InjectedFault::Goaways => |_| ServerAction::EchoThenGoaway,
                _ => |_| ServerAction::Echo,
            },
        );
        let relay = match fault {
            InjectedFault::Handshake(action) => {
                Relay::start_with_fault(server.address(), action, 1)
            }
            _ => Relay::start(server.address()),
        };
        let proxy = match fault {
            InjectedFault::Proxy(action) => {
                Some(Proxy::start_with_fault(relay.address(), action, 1))
            }
            _ => None,
        };
        let first_address = match fault {
            InjectedFault::ClosedPort => Some(Port::closed()),
            InjectedFault::UnreachableAddress => Some(Port::blackholed()),
            _ => None,
        };
        Self { fault, server, relay, proxy, first_address }
    }

    /// Returns the client settings that this network needs, if any. Networks that need none share
    /// one client, because clients are slow to build.
    fn network_config(&self) -> Option<NetworkConfig> {
        let addresses =
            |first: &Port| NetworkConfig::with_addresses([first.address(), self.relay.address()]);
        let proxy = self.proxy.as_ref().map(|proxy| NetworkConfig::with_proxy(proxy.url()));
        proxy.or(self.first_address.as_ref().map(addresses))
    }

    fn url(&self) -> String {
        match self.first_address {
            Some(_) => format!("https://{HOST_NAME}/"),
            None => self.relay.url("https"),
        }
    }

    /// Waits for connections to be pooled, and breaks them if `call_index` is 0.
    async fn inject_pool_fault(&self, call_index: usize) {
        wait_for_pool().await;
        match self.fault {
            InjectedFault::BlackholedConnection if call_index == 0 => {
                self.relay.blackhole_connections()
            }
            InjectedFault::StaleConnection if call_index == 0 => self.relay.kill_connections(),
            _ => {}
        }
    }
}

/// Returns `None` if `future` exceeds [`SHORT_TIMEOUT`]. Plain reqwest has no timeout of its own.
async fn await_with_timeout<T>(future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), pin!(sleep(SHORT_TIMEOUT))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Returns, for each call, whether plain reqwest completed it.
async fn run_plain_reqwest<C: BuiltClient>(
    shared: &reqwest::Client,
    network: Network,
    method: &Method,
) -> Vec<bool> {
    let client = network.network_config().map_or(shared.clone(), |mut network_config| {
        // reqwest does skip an unreachable address, but by default only after 30 s or more.
        network_config.connect_timeout =
            matches!(network.fault, InjectedFault::UnreachableAddress).then_some(SHORT_TIMEOUT / 2);
        network_config.apply_to_reqwest(C::create_tls_builder()).build().unwrap()
    });
    let mut completed = Vec::new();
    for call_index in 0..CALL_COUNT {
        let request = client.request(method.clone(), network.url()).body(call_index.to_string());
        let result =
            await_with_timeout(Compat::new(async { request.send().await?.text().await })).await;
        completed.push(matches!(result, Some(Ok(_))));
        network.inject_pool_fault(call_index).await;
    }
    completed
}

async fn assert_same_calls_complete<C: BuiltClient>(
    shared: &Client<C::A>,
    network: Network,
    method: &Method,
    completed: &[bool],
    case: &str,
) {
    let client = network.network_config().map_or(shared.clone(), |network_config| {
        C::with_network(ClientBuilder::default(), &network_config)
    });
    for (call_index, &must_complete) in completed.iter().enumerate() {
        let call_future =
            client.request(method.clone(), network.url()).body(call_index.to_string()).recv_text();
        if must_complete {
            let response = call_future
                .await
                .unwrap_or_else(|error| panic!("{case}, call {call_index}: {error:?}"));
            assert_eq!(response.body, call_index.to_string(), "{case}");
        } else {
            await_with_timeout(call_future).await;
        }
        network.inject_pool_fault(call_index).await;
    }
    let processed_bodies = network.server.take_processed_bodies();
    assert!(
        method == Method::GET || processed_bodies.windows(2).all(|pair| pair[0] != pair[1]),
        "{case}: {processed_bodies:?}"
    );
}

async fn compare_clients<C: BuiltClient>(cases: &[(InjectedFault, Protocol)]) {
    let plain = NetworkConfig::default().apply_to_reqwest(C::create_tls_builder()).build().unwrap();
    let built = C::with_test_certificate(ClientBuilder::default());
    let check = async |(fault, protocol): (InjectedFault, Protocol), method: Method| {
        let completed =
            run_plain_reqwest::<C>(&plain, Network::new(fault, protocol), &method).await;
        let case = format!(
            "{method} over {protocol:?} with {fault:?}, where reqwest completed {completed:?}"
        );
        assert_same_calls_complete::<C>(
            &built,
            Network::new(fault, protocol),
            &method,
            &completed,
            &case,
        )
        .await;
        completed.contains(&true)
    };
    let checks =
        cases.iter().flat_map(|&case| [check(case, Method::GET), check(case, Method::POST)]);
    assert!(join_all(checks).await.contains(&true), "plain reqwest completed no calls");
}

async fn a_built_client_succeeds_whenever_plain_reqwest_does_on_failing_connections<
    C: BuiltClient,
>() {
    let faults = [
        InjectedFault::Handshake(HandshakeAction::Alert),
        InjectedFault::Handshake(HandshakeAction::Close),
        InjectedFault::Handshake(HandshakeAction::Stall),
        InjectedFault::BlackholedConnection,
        InjectedFault::StaleConnection,
        InjectedFault::Disconnect,
    ];
    let mut cases: Vec<_> =
        faults.into_iter().flat_map(|fault| [(fault, Http1), (fault, Http2)]).collect();
    cases.extend(
        [InjectedFault::RefusedStreams, InjectedFault::ResetStream, InjectedFault::Goaways]
            .map(|fault| (fault, Http2)),
    );
    compare_clients::<C>(&cases).await;
}

async fn a_built_client_succeeds_whenever_plain_reqwest_does_through_a_proxy<C: BuiltClient>() {
    let actions = [ProxyAction::Reject(502), ProxyAction::Reject(407), ProxyAction::Close];
    compare_clients::<C>(&actions.map(|action| (InjectedFault::Proxy(action), Http2))).await;
}

async fn a_built_client_succeeds_whenever_plain_reqwest_does_on_a_second_address<C: BuiltClient>() {
    compare_clients::<C>(&[
        (InjectedFault::ClosedPort, Http2),
        (InjectedFault::UnreachableAddress, Http2),
    ])
    .await;
}

run_on!(tls:
    a_built_client_succeeds_whenever_plain_reqwest_does_on_failing_connections,
    a_built_client_succeeds_whenever_plain_reqwest_does_through_a_proxy,
);
// These wait for half of the default connect timeout, so each adapter runs on one TLS library.
run_on!([ReqwestRustls SurfNativeTls] [] a_built_client_succeeds_whenever_plain_reqwest_does_on_a_second_address);
