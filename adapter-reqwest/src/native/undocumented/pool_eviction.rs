//! Evicts the pooled connections to an unresponsive origin.
//!
//! A timed-out request leaves its HTTP/2 connection in the pool, and a firewall that dropped one
//! HTTP/1 connection has probably dropped the idle ones too. hyper can poison a connection, but exposes
//! it only in an error. So each connection is given a probe that hyper rejects before writing a byte.
//!
//! The canary test fails if hyper stops doing so. Eviction stops at the first probe that does not
//! fail that way, and the remaining connections stay in the pool.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ffetch_http::Url;
use ffetch_http::adapter::causes;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use http::{Method, Version};
use hyper_util::client::legacy;
use reqwest::{Client, Request};

use super::super::runtime;
use super::poll_scope::PollScope;

/// The maximum number of connections that one eviction removes.
const MAX_CONNECTIONS: usize = 1_000;
/// The maximum duration of one eviction, during which requests to its origin wait.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ORIGINS: usize = 1_000;

type EvictionTask = Shared<BoxFuture<'static, ()>>;

#[derive(Default)]
pub(crate) struct PoolEviction {
    /// Each running task holds a clone, so a request can check for none without locking.
    running: Arc<()>,
    /// The start time and the task of each origin's latest eviction.
    latest: Mutex<HashMap<String, (Instant, EvictionTask)>>,
}

impl PoolEviction {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Instant, EvictionTask)>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts an eviction for the origin of `url`, unless one started within the last `idle_time`.
    pub(crate) fn start(&self, client: &Client, url: &Url, idle_time: Duration) {
        let (origin, mut latest) = (url.origin().ascii_serialization(), self.lock());
        if latest.get(&origin).is_some_and(|(started_at, _)| started_at.elapsed() < idle_time) {
            return;
        }
        let Ok(url) = Url::parse(&origin) else { return };
        if latest.len() >= MAX_ORIGINS {
            latest.clear();
        }
        let (client, running) = (client.clone(), Arc::clone(&self.running));
        let task = runtime::spawn(async move {
            let _ = tokio::time::timeout(EVICTION_TIMEOUT, evict_connections(&client, &url)).await;
            drop(running);
        });
        latest.insert(origin, (Instant::now(), task.map(drop).boxed().shared()));
    }

    /// Returns the eviction that a request to `url` must await, if any.
    pub(crate) fn find_task(&self, url: &Url) -> Option<EvictionTask> {
        if Arc::strong_count(&self.running) == 1 {
            return None;
        }
        let origin = url.origin().ascii_serialization();
        self.lock().get(&origin).map(|(_, task)| task.clone())
    }
}

async fn evict_connections(client: &Client, url: &Url) {
    for _ in 0..MAX_CONNECTIONS {
        // An HTTP/1 connection rejects the version, and an HTTP/2 one rejects a CONNECT with a body.
        let mut probe = Request::new(Method::CONNECT, url.clone());
        *probe.version_mut() = Version::HTTP_2;
        *probe.body_mut() = Some("-".into());
        let mut response = pin!(client.execute(probe));
        let scope = PollScope { is_pool_only: true, ..PollScope::default() };
        let Err(error) = poll_fn(|cx| scope.run(|| response.as_mut().poll(cx)).0).await else {
            return;
        };
        match causes(&error).find_map(|cause| cause.downcast_ref::<legacy::Error>()?.connect_info())
        {
            Some(connection) => connection.poison(),
            None => return,
        }
    }
}

#[cfg(all(test, feature = "http2"))]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::{TcpListener, TcpStream};

    use super::super::super::client::ClientState;
    use super::*;

    /// Serves one connection, and calls `record` with the method of each request.
    async fn serve_connection(socket: TcpStream, is_http2: bool, record: impl Fn(&str)) {
        if is_http2 {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((request, mut sender))) = connection.accept().await {
                record(request.method().as_str());
                sender.send_response(http::Response::new(()), true).unwrap();
            }
            return;
        }
        let mut lines = BufReader::new(socket).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if line.contains(" HTTP/") {
                record(line.split(' ').next().unwrap());
            } else if line.is_empty() {
                lines.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            }
        }
    }

    #[tokio::test]
    async fn a_probe_still_evicts_a_connection_without_reaching_the_server() {
        for is_http2 in [false, true] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
            let (sender, requests) = std::sync::mpsc::channel();
            tokio::spawn(async move {
                for index in 0_usize..usize::MAX {
                    let (socket, sender) = (listener.accept().await.unwrap().0, sender.clone());
                    let record =
                        move |method: &str| sender.send(format!("{method} {index}")).unwrap();
                    tokio::spawn(serve_connection(socket, is_http2, record));
                }
            });
            let builder = Client::builder().no_proxy();
            let builder = if is_http2 { builder.http2_prior_knowledge() } else { builder };
            let client = ClientState::from_builder(builder).unwrap().client;
            let send_request = async || {
                client.get(url.clone()).send().await.unwrap();
                // hyper returns the connection to its pool from another task.
                tokio::task::yield_now().await;
            };

            send_request().await;
            send_request().await;
            evict_connections(&client, &url).await;
            send_request().await;
            let requests: Vec<_> = requests.try_iter().collect();
            assert_eq!(requests, ["GET 0", "GET 0", "GET 1"], "is_http2: {is_http2}");
        }
    }
}
