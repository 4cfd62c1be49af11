//! Counts the instructions per GET, which are independent of machine load.
//!
//! The program runs itself under callgrind for each client, passing the client name, a URL and a
//! call count.

use std::process::Command;
use std::time::Duration;

use ffetch_benches::nginx::Nginx;
use ffetch_benches::stacks::build_reqwest_retry;
use ffetch_benches::table::{print_heading, print_line};
use ffetch_reqwest::{Client, RetryMiddleware, reqwest, reqwest_middleware};

const BODY_LENGTH: usize = 1_000;
/// Allocator cost depends on URL length, so calls cycle through this many URLs.
const URL_COUNT: usize = 20;
/// Subtracting the shorter run removes the startup and connection costs.
const CALL_COUNTS: (u64, u64) = (100, 1_100);

macro_rules! request {
    ($client:expr, $url:expr) => {
        $client
            .get($url)
            .header("accept", "application/json")
            .header("x-api-version", "3")
            .header("x-request-source", "benchmark")
    };
}

macro_rules! send_and_read {
    ($client:expr, $url:expr) => {
        request!($client, $url)
            .send()
            .await
            .expect("the request failed")
            .bytes()
            .await
            .expect("failed to read the body")
    };
}

async fn run_calls(client_name: &str, url: &str, call_count: usize) {
    let (raw, ffetch) =
        (reqwest::Client::new(), Client::new().expect("failed to build the client"));
    let urls: Vec<_> =
        (0..URL_COUNT).map(|size| format!("{url}?q={}", "a".repeat(3 * size))).collect();
    let with_read_timeout =
        reqwest::Client::builder().read_timeout(Duration::from_secs(30)).build();
    let new_stack = reqwest_middleware::ClientBuilder::new;
    let peer = new_stack(with_read_timeout.expect("failed to build the client"))
        .with(build_reqwest_retry())
        .build();
    let middleware =
        new_stack(raw.clone()).with(RetryMiddleware::default().over(raw.clone())).build();
    for url in urls.iter().cycle().take(call_count) {
        let body = match client_name {
            "raw" => send_and_read!(raw, url),
            "peer" => send_and_read!(peer, url),
            "send" => send_and_read!(ffetch, url),
            "recv" => {
                request!(ffetch, url).recv_bytes().await.expect("failed to read the body").body
            }
            "middleware" => send_and_read!(middleware, url),
            other => panic!("unknown client name `{other}`"),
        };
        assert_eq!(body.len(), BODY_LENGTH);
    }
}

fn count_instructions(client_name: &str, url: &str) -> f64 {
    let run_callgrind = |call_count: u64| {
        let output = Command::new("valgrind")
            .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
            .arg(std::env::current_exe().expect("failed to get the executable path"))
            .args([client_name, url, &call_count.to_string()])
            .output()
            .expect("failed to run valgrind");
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        let line = log
            .lines()
            .find_map(|line| line.split_once("Collected :"))
            .expect("callgrind printed no instruction count");
        line.1.trim().parse::<f64>().expect("invalid instruction count")
    };
    (run_callgrind(CALL_COUNTS.1) - run_callgrind(CALL_COUNTS.0))
        / (CALL_COUNTS.1 - CALL_COUNTS.0) as f64
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let [client_name, url, call_count] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        return run_calls(client_name, url, call_count.parse().expect("invalid call count")).await;
    }
    let directory = tempfile::tempdir().expect("failed to create a temporary directory");
    std::fs::write(directory.path().join("item"), [b'x'; BODY_LENGTH])
        .expect("failed to write the file");
    let nginx = Nginx::serve_directory(directory.path());
    let by_address = format!("{}item", nginx.url());
    let by_name = by_address.replace("127.0.0.1", "localhost");

    print_heading("Instructions for a GET of 1 kB");
    for (name, client_name, url, target) in [
        ("`send()`, then `bytes()`", "send", &by_address, Some(0.5)),
        ("`recv_bytes()`", "recv", &by_address, Some(0.5)),
        ("As a middleware", "middleware", &by_address, Some(1.0)),
        ("`send()` to a host with a name", "send", &by_name, None),
    ] {
        let raw = count_instructions("raw", url);
        let (ffetch_overhead, peer_overhead) =
            (count_instructions(client_name, url) - raw, count_instructions("peer", url) - raw);
        let cells = [
            format!("{raw:.0}"),
            format!("{ffetch_overhead:+.0}"),
            format!("reqwest-retry {peer_overhead:+.0}"),
        ];
        print_line(name, cells, ffetch_overhead / peer_overhead, target);
    }
}
