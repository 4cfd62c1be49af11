//! Tests against a real nginx. They are ignored by default, and `.ci/run` runs them.

use std::cell::Cell;
use std::collections::HashSet;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};
use std::time::Instant;

use ffetch_http::{Backoff, Breaker, Budget, CircuitState, Fault, Rate};
use futures::future::join_all;
use futures::{StreamExt, join};

use crate::clients::BuiltClient;
use crate::net::Identity;
use crate::prelude::*;

struct Nginx {
    directory: tempfile::TempDir,
    address: SocketAddr,
    process: Option<Child>,
}

impl Nginx {
    async fn start(location: &str) -> Self {
        Self::start_with_listen_options("", location).await
    }

    /// `options` are appended to the `listen` directive.
    async fn start_with_listen_options(options: &str, location: &str) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), Port::closed().address());
        let temp_path_directives: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
             http {{
                 {temp_path_directives}
                 log_format brief '$request_method $status'; access_log access.log brief;
                 log_format calls '$connection $request_uri'; access_log calls.log calls;
                 ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                 limit_req_zone $server_port zone=all:1m rate=20r/s;
                 server {{ listen {address} {options}; root .; location / {{ {location} }} }}
             }}"
        );
        std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
        std::fs::write(directory.path().join("certificate.pem"), Identity::trusted().pem())
            .unwrap();
        std::fs::write(directory.path().join("key.pem"), Identity::trusted().key_pem()).unwrap();
        let mut nginx = Self { directory, address, process: None };
        nginx.restart().await;
        nginx
    }

    /// Kills nginx, as a crash would, and starts it again.
    async fn restart(&mut self) {
        if self.kill() {
            sleep(ms(100)).await;
        }
        let mut command = Command::new("nginx");
        command.arg("-p").arg(self.directory.path()).args(["-c", "nginx.conf", "-e", "error.log"]);
        let process =
            self.process.insert(command.spawn().expect("nginx must be installed and on the PATH"));
        wait_until(|| {
            assert!(process.try_wait().unwrap().is_none(), "nginx did not start");
            TcpStream::connect(self.address).is_ok()
        })
        .await;
    }

    fn kill(&mut self) -> bool {
        self.process
            .take()
            .map(|mut process| process.kill().and_then(|()| process.wait()).unwrap())
            .is_some()
    }

    fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    async fn read_access_log(&self, count: u64) -> Vec<String> {
        self.read_log("access.log", count).await
    }

    /// Waits until the log has `count` lines, and returns them. nginx logs each request after
    /// responding.
    async fn read_log(&self, log: &str, count: u64) -> Vec<String> {
        let read = || std::fs::read_to_string(self.directory.path().join(log)).unwrap();
        wait_until(|| read().lines().count() as u64 >= count).await;
        read().lines().map(Into::into).collect()
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.kill();
    }
}

fn build_persistent_settings<C: TestClient>() -> ffetch_http::ClientBuilder<C::A> {
    build_settings::<C>().retries(200).backoff(Backoff::exponential(ms(20), 2.0).max_delay(ms(200)))
}

async fn rate_limited_posts_all_arrive_once<C: TestClient>() {
    let upstream = Server::script([ok("")]);
    let nginx = Nginx::start(&format!(
        "limit_req zone=all; limit_req_status 429; proxy_pass {};",
        upstream.url()
    ))
    .await;
    let client = C::new(build_persistent_settings::<C>());
    let results =
        join_all((0..12).map(|index| client.send(build_post(nginx.url()).body(index.to_string()))))
            .await;
    assert!(results.into_iter().all(|result| get_status::<C>(result) == 200));
    let bodies: HashSet<_> = upstream.requests().into_iter().map(|request| request.body).collect();
    assert_eq!((bodies.len(), upstream.requests().len()), (12, 12));
    assert!(nginx.read_access_log(12).await.contains(&"POST 429".into()));
}

/// Makes 100 calls, 24 at a time, with the default retries and backoff.
async fn assert_adapts_to_limit<C: TestClient>(burst: &str, rejection_status: u16) {
    let upstream = Server::new(|_| ok("").after(ms(50)));
    let limit = format!("limit_req zone=all {burst}; limit_req_status {rejection_status};");
    let nginx = Nginx::start(&format!("{limit} proxy_pass {};", upstream.url())).await;
    let client = C::new(ffetch_http::Client::builder().rate_limit(Rate::adaptive()));
    let call = async |_| assert_eq!(get_status::<C>(client.get(nginx.url()).await), 200, "{limit}");
    futures::stream::iter(0..100).for_each_concurrent(24, call).await;
    let log = nginx.read_access_log(100).await;
    let rejected_count =
        log.iter().filter(|line| **line == format!("GET {rejection_status}")).count();
    // The first 24 requests are sent before any response arrives.
    assert!((1..=24 + 25).contains(&rejected_count), "{limit} {rejected_count} rejections");
    assert_eq!(upstream.requests().len(), 100);
}

async fn an_adaptive_rate_completes_every_call_under_limit_req<C: TestClient>() {
    let limits = [("burst=20 nodelay", 429), ("burst=20 nodelay", 503), ("", 429), ("", 503)];
    join_all(
        limits
            .map(|(burst, rejection_status)| assert_adapts_to_limit::<C>(burst, rejection_status)),
    )
    .await;
}

async fn only_a_get_is_retried_after_a_502_from_the_proxy<C: TestClient>() {
    let closed_port = Port::closed();
    let (nginx, client) = (
        Nginx::start(&format!("proxy_pass {};", closed_port.url())).await,
        C::new(build_settings::<C>()),
    );
    assert_eq!(get_status::<C>(client.send(build_post(nginx.url())).await), 502);
    assert_eq!(get_status::<C>(client.get(nginx.url()).await), 502);
    assert_eq!(
        nginx.read_access_log(5).await,
        ["POST 502", "GET 502", "GET 502", "GET 502", "GET 502"]
    );
}

async fn restarts_under_load_fail_no_get_and_duplicate_no_post<C: TestClient>() {
    let upstream = Server::new(|request| ok(request.target.clone()).after(ms(5)));
    let mut nginx = Nginx::start(&format!("proxy_pass {};", upstream.url())).await;
    let (url, client) = (nginx.url(), C::new(build_persistent_settings::<C>().buffered()));
    let call = async |index: u32| {
        let url = format!("{url}{index}");
        let result = client
            .send(if index.is_multiple_of(2) {
                build_request(Method::GET, url)
            } else {
                build_post(url)
            })
            .await;
        if index.is_multiple_of(2) || result.is_ok() {
            assert_eq!(read_body::<C>(result).await, format!("/{index}"));
        }
    };
    let restarts = async {
        for request_count in [100, 300] {
            wait_until(|| upstream.requests().len() >= request_count).await;
            nginx.restart().await;
        }
    };
    join!(futures::stream::iter(0..600).for_each_concurrent(8, call), restarts);
    let mut seen_posts = HashSet::new();
    assert!(
        upstream
            .requests()
            .into_iter()
            .all(|request| request.method == "GET" || seen_posts.insert(request.target))
    );
    assert!(client.stats().retries > 0 && client.pending().is_empty());
}

async fn a_download_survives_two_restarts<C: TestClient>() {
    let mut nginx = Nginx::start("").await;
    // At each restart, the unsent remainder must far exceed the socket buffers.
    let content = generate_bytes(1, 999_983).repeat(120);
    std::fs::write(nginx.directory.path().join("file"), &content).unwrap();
    let client = C::new(build_persistent_settings::<C>());
    let mut body = C::A::split(client.get(nginx.url() + "file").await.unwrap()).1;
    let (mut offset, mut restarts) = (0, 0);
    while let Some(chunk) = body.chunk().await.unwrap() {
        assert!(content[offset..].starts_with(&chunk));
        offset += chunk.len();
        if restarts < 2 && client.stats().resumes >= restarts {
            nginx.restart().await;
            restarts += 1;
        }
    }
    assert_eq!((offset, client.stats().resumes), (content.len(), 2));
}

/// Kills and restarts the first of three endpoints, under steady GETs and POSTs. With
/// `pause_posts`, no POST is sent from just before the kill until the circuit opens. Returns the
/// number of failed calls.
async fn run_endpoint_outage<C: TestClient>(pause_posts: bool) -> u64 {
    const CONCURRENCY: u64 = 8;
    let (upstream, reset_timeout) = (Server::new(|_| ok("").after(ms(2))), ms(500));
    let start_proxy = async |name| {
        Nginx::start(&format!("proxy_pass http://{}/{name}/;", upstream.address())).await
    };
    let (mut nginx_a, nginx_b, nginx_c) =
        (start_proxy("a").await, start_proxy("b").await, start_proxy("c").await);
    let settings =
        build_settings::<C>().endpoints([nginx_a.url(), nginx_b.url(), nginx_c.url()]).buffered();
    let client = C::new(settings.breaker(Breaker::consecutive(5, reset_timeout)));
    let (next_index, posts_in_flight, failed_count) =
        (Cell::new(0_u64), Cell::new(0), Cell::new(0));
    let (is_outage_starting, is_done) = (Cell::new(false), Cell::new(false));
    let run_caller = async |_| {
        while !is_done.get() {
            let index = next_index.replace(next_index.get() + 1);
            if index.is_multiple_of(2) || pause_posts && is_outage_starting.get() {
                assert_eq!(get_status::<C>(client.get(index.to_string()).await), 200);
            } else {
                posts_in_flight.set(posts_in_flight.get() + 1);
                match client.send(build_post(index.to_string())).await {
                    Err(error) if error.fault() == Some(Fault::MaybeSent) => {
                        failed_count.set(failed_count.get() + 1);
                    }
                    result => assert_eq!(get_status::<C>(result), 200),
                }
                posts_in_flight.set(posts_in_flight.get() - 1);
            }
            sleep(ms(5)).await;
        }
    };
    let count_posts_via = |name: &str| {
        let requests = upstream.requests();
        requests
            .iter()
            .filter(|request| request.method == "POST" && request.target.starts_with(name))
            .count()
    };
    let outage = async {
        wait_until(|| count_posts_via("/a/") >= 30).await;
        assert_eq!(count_posts_via("/b/"), 0);
        is_outage_starting.set(true);
        wait_until(|| !pause_posts || posts_in_flight.get() == 0).await;
        nginx_a.kill();
        // This socket refuses connections, and reserves the port until nginx restarts.
        let reserved = tokio::net::TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).and_then(|()| reserved.bind(nginx_a.address)).unwrap();
        wait_until(|| client.circuit_state(nginx_a.url()) != CircuitState::Closed).await;
        is_outage_starting.set(false);

        // Each attempt at the killed endpoint causes a retry. Attempts that were in flight when the
        // circuit opened are not probes.
        let (opened_at, initial_count) = (Instant::now(), client.stats().retries);
        wait_until(|| opened_at.elapsed() > reset_timeout * 3 && count_posts_via("/b/") >= 30)
            .await;
        let attempts = client.stats().retries - initial_count;
        let probes = opened_at.elapsed().div_duration_f64(reset_timeout) as u64 + 1;
        assert!(
            attempts <= probes + CONCURRENCY,
            "{attempts} attempts, with {probes} probes expected"
        );

        let initial_count = count_posts_via("/a/");
        nginx_a.restart().await;
        wait_until(|| count_posts_via("/a/") >= initial_count + 30).await;
        is_done.set(true);
    };
    join!(join_all((0..CONCURRENCY).map(run_caller)), outage);
    let mut seen_posts = HashSet::new();
    for request in upstream.requests().into_iter().filter(|request| request.method == "POST") {
        assert!(
            seen_posts.insert(request.target[3..].to_owned()),
            "{} arrived twice",
            request.target
        );
    }
    assert!(client.pending().is_empty() && !client.circuit_open());
    // Each caller can lose at most one established connection and one partly established one.
    assert!(failed_count.get() <= 2 * CONCURRENCY, "{} POSTs failed", failed_count.get());
    failed_count.get()
}

async fn an_endpoint_that_is_killed_and_restarted_fails_no_call<C: TestClient>() {
    assert_eq!(run_endpoint_outage::<C>(true).await, 0);
}

async fn a_killed_endpoint_fails_only_maybe_applied_posts<C: TestClient>() {
    println!("maybe-applied POSTs: {}", run_endpoint_outage::<C>(false).await);
}

/// Makes 5,000 calls, 100 at a time and half of them POSTs. nginx sends GOAWAY every 1,000
/// requests.
async fn assert_no_call_fails_across_goaways<C: BuiltClient>(
    settings: ffetch_http::ClientBuilder<C::A>,
) {
    let nginx = Nginx::start_with_listen_options("ssl http2", "return 200 $server_protocol;").await;
    let client = C::with_test_certificate(settings);
    let call = async |index: u32| {
        let url = format!("https://{}/{index}", nginx.address);
        let request =
            if index.is_multiple_of(2) { client.get(url) } else { client.post(url).body("order") };
        let result = request.recv_text().await;
        result.map(|response| assert_eq!(response.body, "HTTP/2.0")).err()
    };
    let outcomes: Vec<_> =
        futures::stream::iter(0..5000).map(call).buffer_unordered(100).collect().await;
    let errors: Vec<_> = outcomes.into_iter().flatten().collect();
    assert!(errors.is_empty(), "{} failed: {:?}", errors.len(), &errors[..errors.len().min(4)]);

    let lines = nginx.read_log("calls.log", 5000).await;
    let (mut connections, mut posts) = (HashSet::new(), HashSet::new());
    for (connection, path) in lines.iter().map(|line| line.split_once(" /").unwrap()) {
        connections.insert(connection);
        let index: u32 = path.parse().unwrap();
        assert!(index.is_multiple_of(2) || posts.insert(index), "POST {index} arrived twice");
    }
    assert_eq!(posts.len(), 2500);
    assert!(connections.len() >= 5, "nginx closed too few connections with GOAWAY");
}

async fn goaways_fail_no_call_with_a_small_retry_budget<C: BuiltClient>() {
    assert_no_call_fails_across_goaways::<C>(build_settings::<C>().budget(Budget::new(0.1, 10)))
        .await;
}

async fn goaways_fail_no_call_with_retries_disabled<C: BuiltClient>() {
    assert_no_call_fails_across_goaways::<C>(build_settings::<C>().retries(0)).await;
}

run_on!(#[ignore = "needs nginx"] [ReqwestRustls ReqwestNativeTls SurfRustls SurfNativeTls] []
    goaways_fail_no_call_with_a_small_retry_budget,
    goaways_fail_no_call_with_retries_disabled,
);
run_on!(#[ignore = "needs nginx"] [BuiltReqwest BuiltSurf] []
    rate_limited_posts_all_arrive_once,
    an_adaptive_rate_completes_every_call_under_limit_req,
    only_a_get_is_retried_after_a_502_from_the_proxy,
    restarts_under_load_fail_no_get_and_duplicate_no_post,
    a_download_survives_two_restarts,
    an_endpoint_that_is_killed_and_restarted_fails_no_call,
    a_killed_endpoint_fails_only_maybe_applied_posts,
);
