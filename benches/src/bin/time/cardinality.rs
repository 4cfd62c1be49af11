//! Benchmarks the time per call of each feature. It should be independent of the key count and the
//! thread count.

use std::cell::Cell;
use std::time::Duration;

use ffetch_benches::closures::yield_once;
use ffetch_benches::executor::{BenchLoop, Executor};
use ffetch_benches::leak;
use ffetch_benches::table::{format_nanos, matches_filter, measure_medians};
use ffetch_http::{
    Body, BoxError, Breaker, Client, ClientBuilder, FnAdapter, Policy, PolicyBuilder, Rate,
    RetryLayer, from_fn, http, retry,
};
use tower::{ServiceBuilder, ServiceExt};

const KEY_COUNTS: [usize; 3] = [1, 1_000, 100_000];
const BREAKER: Breaker = Breaker::consecutive(5, Duration::from_secs(30));

type Builder = ClientBuilder<FnAdapter>;

pub fn print_table(one_thread: Executor, two_threads: Executor) {
    println!("\n### Time per call in memory, on one thread and on two\n");
    println!("| Workload | 1 | 1,000 | 100,000 |\n|---|---|---|---|");
    let print_row = |name: &str, workload: &dyn Fn(Executor, usize) -> Option<BenchLoop>| {
        if matches_filter(name) {
            let format_cell = |count| {
                let times = measure_medians(&[
                    &workload(one_thread, count)?,
                    &workload(two_threads, count)?,
                ]);
                Some(format!("{}, {}", format_nanos(times[0]), format_nanos(times[1])))
            };
            println!(
                "| {name} | {} |",
                KEY_COUNTS.map(|count| format_cell(count).unwrap_or_default()).join(" | ")
            );
        }
    };
    let (policy, client) = (Policy::builder, <Client>::builder);
    let adaptive = Rate::adaptive();

    print_row("Keys of a policy with a breaker", &|executor, count| {
        build_policy_loop(executor, count, policy().breaker(BREAKER))
    });
    print_row("Keys of a policy with a rate", &|executor, count| {
        build_policy_loop(executor, count, policy().rate_limit(adaptive))
    });
    print_row("Origins of a default client", &|executor, count| {
        build_client_loop(executor, client(), generate_origins(count))
    });
    print_row("Origins with a breaker and a limit", &|executor, count| {
        build_client_loop(
            executor,
            client().breaker(BREAKER).max_concurrent_per_origin(64),
            generate_origins(count),
        )
    });
    print_row("Origins with a rate", &|executor, count| {
        build_client_loop(executor, client().rate_limit(adaptive), generate_origins(count))
    });
    print_row("Origins of a tower layer with a breaker", &build_layer_loop);
    print_row("Paths with `auth`", &|executor, count| {
        let log_in = || async { Ok::<_, BoxError>("token".to_owned()) };
        build_client_loop(
            executor,
            client().base_url("https://api.test/").auth(log_in),
            generate_paths(count),
        )
    });
    print_row("Paths with `dedupe`", &|executor, count| {
        build_client_loop(
            executor,
            client().base_url("https://api.test/").dedupe(),
            generate_paths(count),
        )
    });
    print_row("Balanced endpoints", &|executor, count| {
        let builder = client().endpoints(generate_origins(count)).balanced();
        builder.validate().ok()?;
        build_client_loop(executor, builder, generate_paths(1))
    });
}

fn generate_origins(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("https://host-{index}.test/items/")).collect()
}

fn generate_paths(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("items/{index}")).collect()
}

/// Cycles through `items` with a stride that defeats the CPU prefetcher.
fn next_item<T>(items: &[T]) -> &T {
    thread_local!(static INDEX: Cell<usize> = const { Cell::new(0) });
    INDEX.set((INDEX.get() + 7_919) % items.len());
    &items[INDEX.get()]
}

async fn handle_request(_: http::Request<Body>) -> Result<http::Response<Body>, BoxError> {
    Ok(http::Response::new(Body::from("an item")))
}

fn build_policy_loop(
    executor: Executor,
    count: usize,
    builder: PolicyBuilder,
) -> Option<BenchLoop> {
    let (policy, keys) =
        (leak(builder.build().expect("invalid policy")), leak(generate_paths(count)));
    Some(executor.repeat(move || retry(|_| yield_once(), policy).key(next_item(keys))))
}

fn build_client_loop(executor: Executor, builder: Builder, urls: Vec<String>) -> Option<BenchLoop> {
    let (client, urls) = (leak(builder.wrap(from_fn(handle_request))), leak(urls));
    Some(executor.repeat(move || async move {
        client.get(next_item(urls)).recv_bytes().await.expect("failed to read the body")
    }))
}

fn build_layer_loop(executor: Executor, count: usize) -> Option<BenchLoop> {
    let layer = RetryLayer::builder().breaker(BREAKER).layer();
    let (service, urls) = (
        leak(ServiceBuilder::new().layer(layer).service_fn(handle_request)),
        leak(generate_origins(count)),
    );
    Some(executor.repeat(move || async move {
        let request =
            http::Request::get(next_item(urls)).body(Body::empty()).expect("invalid request");
        service.clone().oneshot(request).await.expect("the request failed")
    }))
}
