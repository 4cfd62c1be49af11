//! Host names with several addresses, and host names whose addresses change.

use std::net::SocketAddr;
use std::sync::Mutex;

use ffetch_reqwest::reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::clients::{BuiltClient, FromBuilder, NetworkConfig};
use crate::net::Protocol::Http2;
use crate::net::{HOST_NAME, Origin, ServerAction};
use crate::prelude::*;

async fn by_default_one_attempt_skips_an_unreachable_first_address<C: BuiltClient>() {
    let (unreachable, server) = (Port::blackholed(), Server::script([ok("")]));
    let client = C::with_network(
        build_settings::<C>().retries(0),
        &NetworkConfig::with_addresses([unreachable.address(), server.address()]),
    );
    assert_eq!(
        get_status::<C>(client.post(format!("http://{HOST_NAME}/")).body("order").await),
        200
    );
    assert_eq!(server.requests().len(), 1);
}

async fn the_connect_timeout_is_split_among_the_addresses<C: BuiltClient>() {
    let (unreachable, server) = (Port::blackholed(), Origin::start(Http2, |_| ServerAction::Echo));
    let network_config = NetworkConfig {
        connect_timeout: Some(SHORT_TIMEOUT * 2),
        ..NetworkConfig::with_addresses([unreachable.address(), server.address()])
    };
    // Half of the default connect timeout would not fit in this attempt.
    let client =
        C::with_network(build_settings::<C>().retries(0).attempt_timeout(secs(4)), &network_config);
    assert_eq!(
        get_status::<C>(client.post(format!("https://{HOST_NAME}/")).body("order").await),
        200
    );
    assert_eq!(server.take_processed_bodies(), ["order"]);
}

async fn short_attempts_skip_unreachable_addresses_and_the_next_call_avoids_them<C: BuiltClient>() {
    let (unreachable, server) = (
        [Port::blackholed(), Port::blackholed()],
        Server::script([ok("").header("connection", "close")]),
    );
    let network_config = NetworkConfig::with_addresses([
        unreachable[0].address(),
        unreachable[1].address(),
        server.address(),
    ]);
    let client =
        C::with_network(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT), &network_config);
    let post = || client.post(format!("http://{HOST_NAME}/")).body("order");
    assert_eq!(get_status::<C>(post().await), 200);
    assert_eq!(get_status::<C>(post().retries(0).await), 200);
    assert_eq!(server.requests().len(), 2);
}

/// Returns the next address on each lookup. `None` means that the name does not exist.
struct ScriptedResolver(Mutex<std::vec::IntoIter<Option<SocketAddr>>>);

impl Resolve for ScriptedResolver {
    fn resolve(&self, _: Name) -> Resolving {
        let address = self.0.lock().unwrap().next().flatten();
        Box::pin(async move { Ok(Box::new([address.ok_or("no such name")?].into_iter()) as Addrs) })
    }
}

async fn each_attempt_resolves_the_host_name_again<C: BuiltClient<A: FromBuilder>>() {
    let (old_port, new_server) = (Port::closed(), Server::script([ok("")]));
    let addresses = vec![None, Some(old_port.address()), Some(new_server.address())];
    let builder =
        C::create_tls_builder().dns_resolver(ScriptedResolver(Mutex::new(addresses.into_iter())));
    let client = build_settings::<C>().wrap(C::A::from_builder(builder));
    assert_eq!(
        get_status::<C>(client.post(format!("http://{HOST_NAME}/")).body("order").await),
        200
    );
    assert_eq!((client.stats().retries, new_server.requests().len()), (2, 1));
}

run_on!(built_and_tls: the_connect_timeout_is_split_among_the_addresses);
run_on!(built:
    by_default_one_attempt_skips_an_unreachable_first_address,
    short_attempts_skip_unreachable_addresses_and_the_next_call_avoids_them,
    each_attempt_resolves_the_host_name_again,
);
