//! Benchmarks failover when one of three endpoints is killed under constant load.

use std::time::{Duration, Instant};

use ffetch_benches::nginx::Nginx;
use ffetch_reqwest::Client;

use crate::compute_median;

const ROUND_COUNT: usize = 3;
/// The calls per phase. The load is open-loop: one call starts every `CALL_INTERVAL`.
const CALL_COUNT: usize = 2_000;
const CALL_INTERVAL: Duration = Duration::from_millis(1);

struct PhaseResult {
    failure_count: usize,
    /// The p99 latency, in microseconds.
    p99: f64,
}

/// Kills `server_to_kill` after 10% of the calls, so that the measurement includes the transition.
async fn run_phase(client: &Client, mut server_to_kill: Option<Nginx>) -> PhaseResult {
    let (mut ticks, mut calls) = (tokio::time::interval(CALL_INTERVAL), Vec::new());
    for index in 0..CALL_COUNT {
        ticks.tick().await;
        let (request, start) = (client.get("item"), Instant::now());
        calls.push(tokio::spawn(async move {
            let succeeded = request.recv_bytes().await.is_ok_and(|received| received.status == 200);
            (start.elapsed(), succeeded)
        }));
        if index == CALL_COUNT / 10 {
            let server_to_kill = server_to_kill.take();
            tokio::task::spawn_blocking(move || drop(server_to_kill));
        }
    }
    let mut outcomes = futures::future::try_join_all(calls).await.expect("a task panicked");
    outcomes.sort();
    PhaseResult {
        failure_count: outcomes.iter().filter(|(_, succeeded)| !succeeded).count(),
        p99: outcomes[CALL_COUNT * 99 / 100].0.as_secs_f64() * 1e6,
    }
}

async fn run_round(balanced: bool) -> (PhaseResult, PhaseResult) {
    let servers = [(); 3].map(|()| Nginx::start("access_log off; return 200 ok;"));
    let builder = Client::builder().endpoints(servers.iter().map(Nginx::url));
    let client = if balanced { builder.balanced() } else { builder }
        .build()
        .expect("failed to build the client");
    let [first, _second, _third] = servers;
    (run_phase(&client, None).await, run_phase(&client, Some(first)).await)
}

pub async fn print_table() {
    println!(
        "\n| One of three endpoints is killed | Calls failed | p99, healthy | p99, failover | Ratio |"
    );
    println!("|---|---|---|---|---|");
    for (name, balanced) in [("In order of preference", false), ("`balanced()`", true)] {
        let mut rounds = Vec::new();
        for _ in 0..ROUND_COUNT {
            rounds.push(run_round(balanced).await);
        }
        let failure_count: usize = rounds.iter().map(|(_, failover)| failover.failure_count).sum();
        let healthy = compute_median(rounds.iter().map(|(healthy, _)| healthy.p99));
        let failover = compute_median(rounds.iter().map(|(_, failover)| failover.p99));
        println!(
            "| {name} | {failure_count} of {} | {healthy:.0} µs | {failover:.0} µs | {:.2}× |",
            ROUND_COUNT * CALL_COUNT,
            failover / healthy
        );
    }
}
