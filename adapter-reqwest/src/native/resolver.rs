//! A resolver that rotates a host's addresses after a slow or cancelled connect to that host.
//!
//! Without rotation, an attempt timeout shorter than a dead first address's share of the connect
//! timeout would never reach the second address.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use reqwest::dns::{Name, Resolve, Resolving};

/// A connect that takes this long has probably waited for a dead address.
const SLOW_CONNECT: Duration = Duration::from_secs(2);
/// The maximum number of rotated hosts. An evicted host returns to its original order.
const MAX_HOSTS: usize = 1_000;

tokio::task_local! {
    /// The lookups of the current connect. reqwest hides the host from a connector layer, but polls
    /// the resolver inside that layer's future.
    static LOOKUPS: RefCell<Vec<RotateOnDrop>>;
}

/// Runs `connect`. If it is slow or cancelled, rotates the addresses of the hosts that it resolved.
pub(super) async fn rotate_if_slow<T>(connect: impl Future<Output = T>) -> T {
    let timed_connect = async {
        let started_at = Instant::now();
        let result = connect.await;
        if started_at.elapsed() < SLOW_CONNECT {
            for lookup in &mut LOOKUPS.with(RefCell::take) {
                lookup.is_armed = false;
            }
        }
        result
    };
    LOOKUPS.scope(RefCell::default(), timed_connect).await
}

/// The number of rotations of each host that has had any.
#[derive(Default)]
struct Rotations(Mutex<HashMap<String, usize>>);

impl Rotations {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_count(&self, host: &str) -> usize {
        self.lock().get(host).copied().unwrap_or(0)
    }

    /// Increments the count of `host` if it is `expected_count`, so concurrent connects rotate once.
    fn rotate(&self, host: &str, expected_count: usize) {
        let mut counts = self.lock();
        if counts.len() >= MAX_HOSTS && !counts.contains_key(host) {
            counts.extract_if(|_, _| true).next();
        }
        let count = counts.entry(host.to_owned()).or_default();
        if *count == expected_count {
            *count = count.wrapping_add(1);
        }
    }
}

struct RotateOnDrop {
    rotations: Arc<Rotations>,
    host: Name,
    /// The host's rotation count at the time of the lookup.
    count: usize,
    is_armed: bool,
}

impl Drop for RotateOnDrop {
    fn drop(&mut self) {
        if self.is_armed {
            self.rotations.rotate(self.host.as_str(), self.count);
        }
    }
}

/// Returns a host's fixed addresses, or queries the system resolver for each new connection.
pub(super) struct Resolver {
    fixed_addresses: HashMap<String, Vec<SocketAddr>>,
    rotations: Arc<Rotations>,
}

impl Resolver {
    pub(super) fn new(fixed_addresses: &[(String, Vec<SocketAddr>)]) -> Self {
        Self {
            fixed_addresses: fixed_addresses.iter().cloned().collect(),
            rotations: Arc::default(),
        }
    }
}

impl Resolve for Resolver {
    fn resolve(&self, host: Name) -> Resolving {
        let fixed_addresses = self.fixed_addresses.get(host.as_str()).cloned();
        let rotations = Arc::clone(&self.rotations);
        Box::pin(async move {
            let mut addresses = match fixed_addresses {
                Some(addresses) => addresses,
                None => tokio::net::lookup_host((host.as_str(), 0)).await?.collect(),
            };
            if addresses.len() > 1 {
                let count = rotations.get_count(host.as_str());
                let first_index = count % addresses.len();
                addresses.rotate_left(first_index);
                let _ = LOOKUPS.try_with(|lookups| {
                    lookups.borrow_mut().push(RotateOnDrop {
                        rotations,
                        host,
                        count,
                        is_armed: true,
                    });
                });
            }
            Ok(Box::new(addresses.into_iter()) as _)
        })
    }
}

#[cfg(all(test, feature = "default-tls"))]
mod tests {
    use ffetch_http::adapter::Network;
    use tokio::net::TcpListener;

    use super::super::client::ClientState;
    use super::*;

    #[tokio::test]
    async fn a_stalled_connect_rotates_only_the_addresses_of_its_host() {
        let first = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let second = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = vec![first.local_addr().unwrap(), second.local_addr().unwrap()];
        let mut network = Network::default();
        network.addresses =
            ["a.test", "b.test"].map(|host| (host.into(), addresses.clone())).into();
        // Returns the index of the address that is tried first. The handshake is then cancelled.
        let state =
            ClientState::from_network(reqwest::Client::builder().no_proxy(), &network).unwrap();
        let connect = async |host: &str| {
            tokio::select! {
                result = state.client.get(format!("https://{host}/")).send() => panic!("{result:?}"),
                _ = first.accept() => 0,
                _ = second.accept() => 1,
            }
        };

        assert_eq!(connect("a.test").await, 0);
        assert_eq!(connect("b.test").await, 0);
        assert_eq!(connect("a.test").await, 1);
    }

    #[test]
    fn concurrent_connects_rotate_once() {
        let rotations = Rotations::default();
        rotations.rotate("a.test", 0);
        rotations.rotate("a.test", 0);
        assert_eq!(rotations.get_count("a.test"), 1);
    }

    #[test]
    fn the_number_of_rotated_hosts_is_bounded() {
        let rotations = Rotations::default();
        for index in 0..2 * MAX_HOSTS {
            let host = format!("{index}.test");
            rotations.rotate(&host, 0);
            assert_eq!(rotations.get_count(&host), 1);
        }
        assert_eq!(rotations.lock().len(), MAX_HOSTS);
    }
}
