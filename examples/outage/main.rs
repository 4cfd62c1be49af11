//! Simulates many clients during a server outage and its recovery, under four policies.
//!
//! The clients run the library on the manual clock. The example prints a table, and plots the load
//! to the path in its first argument, or to `outage.svg` in the temporary directory. Run it with
//! `--release`.

mod chart;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use ffetch_http::{Backoff, BoxError, Breaker, Budget, Client, ClientBuilder, FnAdapter, Jitter};
use ffetch_retry::ManualClock;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::server::{CAPACITY, HANG_TIME, RECOVERY_TIME, Server, TICK, TICKS_PER_SECOND};

/// Each client starts one call per second, regardless of the outcome of its previous call.
const CLIENT_COUNT: u32 = 2_000;
const DURATION_SECONDS: u32 = 60;

type Policy = fn(ClientBuilder<FnAdapter>) -> ClientBuilder<FnAdapter>;

const POLICIES: [(&str, Policy); 4] = [
    ("no jitter", |builder| {
        builder.backoff(Backoff::exponential(Duration::from_millis(200), 2.0).jitter(Jitter::None))
    }),
    ("full jitter", |builder| builder),
    ("budget", |builder| builder.budget(Budget::new(0.1, 3))),
    ("breaker", |builder| builder.breaker(Breaker::consecutive(3, Duration::from_secs(5)))),
];

/// Request and success counts per tick.
struct SimulationResult {
    name: &'static str,
    requests: Vec<u32>,
    successes: Vec<u32>,
}

fn simulate_outage(name: &'static str, policy: Policy) -> SimulationResult {
    fastrand::seed(1);
    let clock = ManualClock::new();
    let server = Server::new(clock.clone());
    let clients: Vec<Client> = (0..CLIENT_COUNT)
        .map(|_| policy(Client::builder().clock(clock.clone())).wrap(server.adapter()))
        .collect();
    let calls = FuturesUnordered::new();
    for (client, index) in clients.iter().zip(0..) {
        for second in 0..DURATION_SECONDS {
            let start_delay = clock.sleep(
                Duration::from_secs(second.into()) + Duration::from_secs(1) / CLIENT_COUNT * index,
            );
            calls.push(async move {
                start_delay.await;
                drop(Box::pin(client.get("http://service/").send()).await);
            });
        }
    }
    clock.run(calls.count());
    let (requests, successes) =
        server.get_tick_counts((DURATION_SECONDS * TICKS_PER_SECOND) as usize);
    SimulationResult { name, requests, successes }
}

fn print_row(run: &SimulationResult) {
    let to_tick_index = |time: Duration| time.div_duration_f64(TICK) as usize;
    let (baseline, calls) =
        (CLIENT_COUNT / TICKS_PER_SECOND, f64::from(CLIENT_COUNT * DURATION_SECONDS));
    let sum_counts = |counts: &[u32]| f64::from(counts.iter().sum::<u32>());
    let peak = f64::from(run.requests.iter().copied().max().unwrap_or(0)) / f64::from(baseline);
    let outage = &run.requests[to_tick_index(HANG_TIME)..to_tick_index(RECOVERY_TIME)];
    let load = sum_counts(outage) / f64::from(baseline) / outage.len() as f64;
    let last_degraded_tick = run
        .successes
        .iter()
        .rposition(|success_count| *success_count < baseline * 95 / 100)
        .unwrap_or(0);
    let recovery = match last_degraded_tick + 1 {
        recovery_tick if recovery_tick == run.successes.len() => "never".into(),
        recovery_tick => {
            format!(
                "{:.1} s",
                (TICK * recovery_tick as u32).saturating_sub(RECOVERY_TIME).as_secs_f64()
            )
        }
    };
    println!(
        "| {} | {load:.2}× | {peak:.1}× | {recovery} | {:.0}% |",
        run.name,
        100.0 * sum_counts(&run.successes) / calls
    );
}

fn main() -> Result<(), BoxError> {
    println!(
        "{CLIENT_COUNT} clients, server capacity {CAPACITY} requests per second, down from {HANG_TIME:?} to {RECOVERY_TIME:?}.\n"
    );
    println!(
        "| Policy | Load in the outage | Peak load | Time to recover | Calls served |\n|---|---|---|---|---|"
    );
    let runs = POLICIES.map(|(name, policy)| simulate_outage(name, policy));
    runs.iter().for_each(print_row);

    let path = std::env::args_os()
        .nth(1)
        .map_or_else(|| std::env::temp_dir().join("outage.svg"), PathBuf::from);
    chart::draw_chart(&runs, &path)?;
    println!("\nWrote {}", path.display());
    Ok(())
}
