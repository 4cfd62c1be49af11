//! Measures load amplification, download resumption and tail latency against a faulty loopback
//! server.

use std::time::{Duration, Instant};

use ffetch_benches::stacks::{build_reqwest_retry, read_body};
use ffetch_reqwest::reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use ffetch_reqwest::{Backoff, Budget, Bytes, Client, reqwest};
use ffetch_testbed::{Server, file, ok, status};
use futures::StreamExt;

const CALL_COUNT: usize = 2_000;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn print_row(
    name: &str,
    ffetch_result: String,
    peer_result: String,
    target: &str,
    is_target_met: bool,
) {
    println!(
        "| {name} | {ffetch_result} | {peer_result} | {target}, {} |",
        if is_target_met { "met" } else { "**missed**" }
    );
}

/// Makes `CALL_COUNT` calls, ten at a time. Returns the requests per call and the p99 latency.
async fn generate_load<F: Future>(server: Server, call: impl Fn(String) -> F) -> (f64, Duration) {
    let measure_call = |_| async {
        let start = Instant::now();
        call(server.url()).await;
        start.elapsed()
    };
    let mut latencies: Vec<_> =
        futures::stream::iter(0..CALL_COUNT).map(measure_call).buffer_unordered(10).collect().await;
    (
        server.requests().len() as f64 / CALL_COUNT as f64,
        *latencies.select_nth_unstable(CALL_COUNT * 99 / 100).1,
    )
}

/// reqwest-retry has no retry budget, so only the first row is a direct comparison.
async fn measure_outage(peer: &ClientWithMiddleware) {
    let new_builder = || Client::builder().backoff(Backoff::constant(ms(1)));
    let (unbudgeted, budgeted) =
        (new_builder().build(), new_builder().budget(Budget::new(0.2, 10)).build());
    let (unbudgeted, budgeted) = (
        unbudgeted.expect("failed to build the client"),
        budgeted.expect("failed to build the client"),
    );
    let start_failing_server = || Server::script([status(503)]);
    let (ffetch_result, _) =
        generate_load(start_failing_server(), |url| read_body(unbudgeted.get(url).send())).await;
    let (peer_result, _) =
        generate_load(start_failing_server(), |url| read_body(peer.get(url).send())).await;
    let name = "Requests per call to a server that is down";
    print_row(
        name,
        format!("{ffetch_result:.2}"),
        format!("{peer_result:.2}"),
        "no more",
        ffetch_result <= peer_result,
    );
    let (ffetch_result, _) =
        generate_load(start_failing_server(), |url| read_body(budgeted.get(url).send())).await;
    let (name, is_target_met) =
        ("The same, with a budget of 20% and 10", ffetch_result <= 1.2 + 10.0 / CALL_COUNT as f64);
    print_row(
        name,
        format!("{ffetch_result:.3}"),
        "no budget".into(),
        "≤ 1.2 and the reserve",
        is_target_met,
    );
}

async fn measure_interrupted_download(peer: &ClientWithMiddleware) {
    let content: Bytes = (0..64_000_000_u32).map(|index| (index % 251) as u8).collect();
    let server_content = content.clone();
    let server =
        Server::new(move |request| file(request, "\"v1\"", &server_content).truncate_at(4_000_000));
    let client = Client::new().expect("failed to build the client");
    let is_complete = client
        .get(server.url())
        .await
        .expect("the request failed")
        .bytes()
        .await
        .is_ok_and(|bytes| bytes == content);
    let transfer_ratio = server.body_bytes_sent() as f64 / content.len() as f64;
    let peer_result =
        peer.get(server.url()).send().await.expect("the request failed").bytes().await.is_ok();
    let describe_result = |is_complete| if is_complete { "complete" } else { "fails" };
    let name = format!("A 64 MB download interrupted {} times", client.stats().resumes);
    print_row(
        &name,
        format!("{}, {transfer_ratio:.2}× its bytes", describe_result(is_complete)),
        describe_result(peer_result).into(),
        "complete, ≤ 1.05×",
        is_complete && transfer_ratio <= 1.05,
    );
}

async fn measure_tail_latency(peer: &ClientWithMiddleware) {
    let client = Client::builder().hedge_after(ms(20)).build().expect("failed to build the client");
    let start_stalling_server = || {
        Server::with_request_index(|index, _| {
            ok("done").after(ms(if index % 50 == 7 { 500 } else { 2 }))
        })
    };
    let (requests, ffetch_result) =
        generate_load(start_stalling_server(), |url| read_body(client.get(url).send())).await;
    let (_, peer_result) =
        generate_load(start_stalling_server(), |url| read_body(peer.get(url).send())).await;
    let name = "p99 when 2% of responses take 500 ms and the rest 2 ms, hedged after 20 ms";
    let is_target_met = ffetch_result * 5 <= peer_result && requests <= 1.1;
    print_row(
        name,
        format!("{ffetch_result:.0?}, {requests:.2}× the requests"),
        format!("{peer_result:.0?}"),
        "5× lower, ≤ 1.1×",
        is_target_met,
    );
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!(
        "\n### When the server fails\n\n| Workload | ffetch | reqwest-retry | Target |\n|---|---|---|---|"
    );
    let peer = ClientBuilder::new(reqwest::Client::new()).with(build_reqwest_retry()).build();
    measure_outage(&peer).await;
    measure_interrupted_download(&peer).await;
    measure_tail_latency(&peer).await;
}
