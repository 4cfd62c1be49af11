//! Calls from several threads against a server that injects random faults, while callers randomly
//! abort and drop calls. This is a separate binary because it measures process memory and sockets.
//!
//! `FFETCH_SOAK_CALLS` sets the number of calls for each adapter.

use std::alloc::System;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_std::task::sleep;
use fastrand::Rng;
use ffetch_http::adapter::Build;
use ffetch_http::{Backoff, Breaker, CancelToken, Client, ErrorKind, Method};
use ffetch_testbed::{Reply, Request, Server, hang, ok, raw, reset, status};
use futures::future::{FutureExt, join_all, select};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const THREAD_COUNT: usize = 4;
const TASKS_PER_THREAD: usize = 8;
const ROUND_COUNT: usize = 5;
const MAX_SOCKETS: usize = 4 * THREAD_COUNT * TASKS_PER_THREAD;

/// The allowed heap growth: a fixed amount for tables that reach their final capacity, and an
/// amount per call that is far below any real leak.
const HEAP_TOLERANCE: usize = 48 * 1024;
const HEAP_TOLERANCE_PER_CALL: usize = 4;

thread_local! {
    /// Whether this connection has served a request. The server uses one thread per connection.
    static IS_REUSED: Cell<bool> = const { Cell::new(false) };
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

struct Counters {
    /// How many times the server applied each POST. A request rejected with 408 or 429 is not
    /// applied.
    applied_counts: Vec<AtomicU8>,
    /// How many POSTs had a reused connection closed with no response: `[empty body, other body]`.
    disconnect_counts: [AtomicUsize; 2],
    /// If set, the server responds to each GET with 200 and then closes the connection.
    is_healthy: AtomicBool,
    next_id: AtomicUsize,
    verified_count: AtomicUsize,
    rng: Mutex<Rng>,
}

fn handle_request(counters: &Counters, request: &Request) -> Reply {
    let echo = ok(request.target.clone());
    if counters.is_healthy.load(Relaxed) && request.method == "GET" {
        return echo.header("connection", "close");
    }
    let (sample, is_reused) = (counters.rng.lock().unwrap().u8(..100), IS_REUSED.replace(true));
    if request.method == "POST" && is_reused && (14..18).contains(&sample) {
        counters.disconnect_counts[usize::from(!request.body.is_empty())].fetch_add(1, Relaxed);
    }
    if request.method == "POST" && sample >= 6 {
        counters.applied_counts[request.target[1..].parse::<usize>().unwrap()]
            .fetch_add(1, Relaxed);
    }
    match sample {
        0..3 => status(429).header("retry-after-ms", 2),
        3..6 => status(408),
        6..14 => status(503).body("busy"),
        14..16 => reset(),
        16..18 => raw(""),
        18..20 => raw("HTTP/1.1 200 OK\r\ncontent-"),
        20..23 => echo.truncate_at(1),
        23 => echo.stall_at(1),
        24 => hang(),
        25..30 => echo.after(ms(5)),
        _ => echo,
    }
}

async fn run_caller<A: Build>(client: &Client<A>, url: &str, counters: &Counters, end_id: usize) {
    while let Ok(id) =
        counters.next_id.try_update(Relaxed, Relaxed, |id| (id < end_id).then_some(id + 1))
    {
        let (mut rng, token) = (Rng::with_seed(id as u64), CancelToken::new());
        let (method, body) = [(Method::GET, ""), (Method::POST, "order"), (Method::POST, "")]
            [rng.usize(..3)]
        .clone();
        let mut call = client
            .request(method, format!("{url}{id}"))
            .body(body)
            .cancel_token(&token)
            .recv_text()
            .boxed();
        let sample = rng.u16(..1_000);
        if sample < 100 {
            call = match select(call, sleep(Duration::from_micros(rng.u64(..2_000))).boxed()).await
            {
                futures::future::Either::Right((_, call)) if sample >= 50 => call,
                _ => continue,
            };
            match sample {
                50 => client.abort_all(),
                51..60 => client.pending().first().into_iter().for_each(|call| call.abort()),
                _ => token.cancel(),
            }
        }
        match call.await {
            Ok(received) if received.status == 200 => {
                assert_eq!(received.body, format!("/{id}"));
                counters.verified_count.fetch_add(1, Relaxed);
            }
            Err(error) if error.kind() == ErrorKind::CircuitOpen => sleep(ms(2)).await,
            _ => {}
        }
    }
}

/// Closes the idle connections, whose buffers would hide a small leak. The calls also verify that
/// the client recovers. Any connection that remains open has leaked.
async fn drain_pool<A: Build>(client: &Client<A>, server: &Server, counters: &Counters) {
    counters.is_healthy.store(true, Relaxed);
    for _ in 0..=MAX_SOCKETS {
        let received = client.get(server.url()).attempt_timeout(None).recv_text().await.unwrap();
        assert!(received.status == 200 && !client.circuit_open());
    }
    counters.is_healthy.store(false, Relaxed);
    for _ in 0..100 {
        sleep(ms(100)).await;
        if server.open_connection_count() == 0 {
            return;
        }
    }
    panic!("{} connections have leaked", server.open_connection_count());
}

fn count_live_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

fn run_soak<A: Build>(name: &str, call_count: usize) {
    let counters = Arc::new(Counters {
        applied_counts: (0..call_count).map(|_| AtomicU8::new(0)).collect(),
        disconnect_counts: Default::default(),
        is_healthy: AtomicBool::new(false),
        next_id: AtomicUsize::new(0),
        verified_count: AtomicUsize::new(0),
        rng: Mutex::new(Rng::with_seed(1)),
    });
    let server_counters = counters.clone();
    let server =
        Server::new(move |request| handle_request(&server_counters, request)).without_request_log();
    let settings =
        Client::<A>::builder().backoff(Backoff::exponential(ms(1), 2.0)).attempt_timeout(ms(100));
    let settings =
        settings.hedge_after(ms(30)).max_concurrent(24).breaker(Breaker::consecutive(4, ms(2)));
    let (client, url) = (settings.build().unwrap(), server.url());
    let tokio = tokio::runtime::Runtime::new().unwrap();

    let mut heap_sizes = Vec::new();
    for round in 1..=ROUND_COUNT {
        let tasks =
            || {
                join_all((0..TASKS_PER_THREAD).map(|_| {
                    run_caller(&client, &url, &counters, call_count * round / ROUND_COUNT)
                }))
            };
        std::thread::scope(|scope| {
            for _ in 0..THREAD_COUNT / 2 {
                scope.spawn(|| tokio.block_on(tasks()));
                scope.spawn(|| async_std::task::block_on(tasks()));
            }
        });
        assert!(client.pending().is_empty());
        std::thread::sleep(ms(200));
        let socket_count = server.open_connection_count();
        assert!(socket_count <= MAX_SOCKETS, "{socket_count} sockets");
        tokio.block_on(drain_pool(&client, &server, &counters));
        heap_sizes.push(count_live_bytes());
    }

    let (stats, verified_count) = (client.stats(), counters.verified_count.load(Relaxed));
    println!(
        "{name}: {stats:?}, {verified_count} verified responses, {:?} disconnects during POSTs, heap: {heap_sizes:?}",
        counters.disconnect_counts
    );
    assert_eq!(
        counters.applied_counts.iter().position(|count| count.load(Relaxed) > 1),
        None,
        "a POST was applied twice"
    );
    assert!(verified_count > call_count / 4 && stats.retries > 0 && stats.hedges > 0);
    assert!(counters.disconnect_counts.iter().all(|count| count.load(Relaxed) > 0));
    let max_growth =
        HEAP_TOLERANCE + HEAP_TOLERANCE_PER_CALL * (call_count - call_count / ROUND_COUNT);
    assert!(
        heap_sizes[ROUND_COUNT - 1] < heap_sizes[0] + max_growth,
        "the heap grew: {heap_sizes:?}"
    );
}

#[test]
fn no_post_is_duplicated_no_response_is_mismatched_and_nothing_hangs_or_leaks() {
    let call_count =
        std::env::var("FFETCH_SOAK_CALLS").map_or(10_000, |count| count.parse().unwrap());
    run_soak::<ffetch_reqwest::Reqwest>("reqwest", call_count);
    run_soak::<ffetch_surf::Surf>("surf", call_count);
}
