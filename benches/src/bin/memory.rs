//! Measures allocations and heap usage. It is a separate binary because the counting allocator
//! would distort timings.

use std::alloc::System;

use ffetch_benches::closures::{
    OperationResult, guard_with_backon, guard_with_ffetch, return_ready, yield_once,
};
use ffetch_benches::leak;
use ffetch_benches::stacks::{MockTransport, build_reqwest_retry, read_body};
use ffetch_http::Client;
use ffetch_http::adapter::Build;
use ffetch_reqwest::{Bytes, CancelToken, Options, retry};
use ffetch_testbed::{Server, file};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio_util::sync::CancellationToken;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const TASK_COUNT: usize = 100_000;

fn get_live_bytes() -> f64 {
    let stats = HEAP.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

async fn count_allocations<F: Future>(call: impl Fn() -> F) -> f64 {
    call().await;
    let before = HEAP.stats().allocations;
    for _ in 0..1_000 {
        call().await;
    }
    ((HEAP.stats().allocations - before) / 1_000) as f64
}

async fn measure_heap_per_pending_task<F: Future<Output: Send> + Send + 'static>(
    call: impl Fn() -> F,
) -> f64 {
    let before = get_live_bytes();
    let tasks: Vec<_> = (0..TASK_COUNT).map(|_| tokio::spawn(call())).collect();
    // Tasks are first polled in spawn order, so all of them have been polled after this.
    tokio::spawn(async {}).await.expect("a task panicked");
    let bytes_per_task = (get_live_bytes() - before) / TASK_COUNT as f64;
    tasks.iter().for_each(tokio::task::JoinHandle::abort);
    futures::future::join_all(tasks).await;
    bytes_per_task
}

async fn measure_peak_streaming_heap<A: Build>(length: usize) -> f64 {
    // The content is leaked, so that the server of one run cannot free it during the next.
    let content = Bytes::from_static(vec![0; length].leak());
    let (server, client) = (
        Server::new(move |request| file(request, "\"v1\"", &content)),
        Client::<A>::new().expect("failed to build the client"),
    );
    let (before, mut peak) = (get_live_bytes(), 0.0_f64);
    let mut body = A::split(client.get(server.url()).await.expect("the request failed")).1;
    while let Some(_chunk) = body.chunk().await.expect("failed to read the body") {
        peak = peak.max(get_live_bytes() - before);
    }
    peak / 1e3
}

fn print_row(
    name: &str,
    bare: f64,
    ffetch: f64,
    (peer, peer_value): (&str, f64),
    target: Option<f64>,
) {
    let ratio = if ffetch == 0.0 { 0.0 } else { ffetch / peer_value };
    let verdict = target.map(|target| {
        format!("≤ {target:.2}, {}", if ratio <= target { "met" } else { "**missed**" })
    });
    println!(
        "| {name} | {bare:.0} | {ffetch:.0} | {peer} {peer_value:.0} | {ratio:.2} | {} |",
        verdict.unwrap_or_default()
    );
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    ffetch_benches::table::print_heading("Memory");
    let (ffetch_token, peer_token) = (leak(CancelToken::new()), leak(CancellationToken::new()));
    let (ffetch, backon) = (
        || guard_with_ffetch(yield_once, ffetch_token),
        || guard_with_backon(yield_once, peer_token),
    );
    let sizes = [size_of_val(&yield_once()), size_of_val(&ffetch()), size_of_val(&backon())]
        .map(|size| size as f64);
    print_row("Bytes in the guarded future", sizes[0], sizes[1], ("backon", sizes[2]), Some(0.6));

    let hang_forever = std::future::pending::<OperationResult>;
    let bare = measure_heap_per_pending_task(hang_forever).await;
    let ffetch_bytes =
        measure_heap_per_pending_task(|| guard_with_ffetch(hang_forever, ffetch_token)).await;
    let peer = measure_heap_per_pending_task(|| guard_with_backon(hang_forever, peer_token)).await;
    print_row(
        "Bytes of heap for each of 100,000 waiting tasks",
        bare,
        ffetch_bytes,
        ("backon", peer),
        Some(0.5),
    );

    let plain = count_allocations(|| retry(|_| return_ready(), Options::new())).await;
    let peer = count_allocations(|| {
        backon::Retryable::retry(return_ready, backon::ExponentialBuilder::default())
    })
    .await;
    print_row(
        "Allocations in a plain call",
        count_allocations(return_ready).await,
        plain,
        ("backon", peer),
        Some(0.0),
    );
    print_row(
        "Allocations in a guarded call",
        count_allocations(yield_once).await,
        count_allocations(ffetch).await,
        ("backon", count_allocations(backon).await),
        None,
    );

    for (name, length) in [("empty", 0), ("1 kB", 1_000)] {
        let transport = MockTransport::new(3, 0, length);
        let ffetch_client = transport.build_client(ffetch_reqwest::RetryMiddleware::default());
        let peer_client = transport.build_client(build_reqwest_retry());
        let bare = count_allocations(|| transport.handle_request(transport.build_request())).await;
        let layered =
            count_allocations(|| read_body(ffetch_client.execute(transport.build_request()))).await;
        let peer =
            count_allocations(|| read_body(peer_client.execute(transport.build_request()))).await;
        print_row(
            &format!("Allocations that the middleware adds to a GET, {name} response"),
            0.0,
            layered - bare,
            ("reqwest-retry", peer - bare),
            None,
        );
    }

    println!("\n| Peak heap while streaming | 10 MB | 100 MB | 1 GB |\n|---|---|---|---|");
    let (mut reqwest, mut surf) = (String::new(), String::new());
    for length in [10_000_000, 100_000_000, 1_000_000_000] {
        reqwest += &format!(
            " {:.0} kB |",
            measure_peak_streaming_heap::<ffetch_reqwest::Reqwest>(length).await
        );
        surf +=
            &format!(" {:.0} kB |", measure_peak_streaming_heap::<ffetch_surf::Surf>(length).await);
    }
    println!("| reqwest |{reqwest}\n| surf |{surf}");
}
