//! Benchmarks a closure under a `Policy`, with no failures and no queueing.

use std::num::NonZeroU32;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use ffetch_benches::closures::{ATTEMPT_TIMEOUT, OperationError, OperationResult, yield_once};
use ffetch_benches::executor::{BenchLoop, Executor};
use ffetch_benches::leak;
use ffetch_benches::table::{Ratio::Overhead, Row, print_heading};
use ffetch_retry::{Breaker, Policy, PolicyBuilder, Rate, retry};
use layered::{Execute, Service, Stack};
use seatbelt::RecoveryInfo;
use tower::{ServiceBuilder, ServiceExt};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;

use crate::closures::{build_seatbelt_context, build_seatbelt_retry};

const MAX_CONCURRENT: usize = 64;
const BREAKER_RESET: Duration = Duration::from_secs(30);
/// A rate above the throughput of a thread, so that no call is delayed.
const RATE_PER_SECOND: u32 = 1_000_000_000;

pub fn print_table(one_thread: Executor, two_threads: Executor) {
    print_heading("A closure under a policy");
    for executor in [one_thread, two_threads] {
        for (kind, breaker) in [
            ("consecutive", Breaker::consecutive(5, BREAKER_RESET)),
            ("failure_rate", Breaker::failure_rate(0.5, 20, BREAKER_RESET, BREAKER_RESET)),
        ] {
            let policy = Policy::builder().breaker(breaker).max_concurrent(MAX_CONCURRENT);
            build_row(
                &format!("`{kind}` breaker, limit and timeout"),
                executor,
                policy.attempt_timeout(ATTEMPT_TIMEOUT),
            )
            .add_peer("seatbelt", build_seatbelt_loop(executor))
            .add_peer(
                "tower-resilience",
                build_tower_resilience_loop(executor, kind == "consecutive"),
            )
            .target_ratio(0.33)
            .print();
        }
        let quota = governor::Quota::per_second(
            NonZeroU32::new(RATE_PER_SECOND).expect("`RATE_PER_SECOND` is zero"),
        );
        let limiter = leak(governor::RateLimiter::direct(quota));
        let rate_limited = move || async move {
            limiter.until_ready().await;
            yield_once().await
        };
        let policy =
            Policy::builder().rate_limit(Rate::per_second(RATE_PER_SECOND).burst(RATE_PER_SECOND));
        build_row("A rate limit that is not reached", executor, policy)
            .add_peer(
                "governor and backon",
                executor.repeat(move || rate_limited.retry(ExponentialBuilder::new())),
            )
            .target_ratio(0.5)
            .print();
    }
}

fn build_row(name: &str, executor: Executor, builder: PolicyBuilder) -> Row {
    let policy = leak(builder.build().expect("invalid policy"));
    let ffetch = executor.repeat(move || retry(|_| yield_once(), policy));
    Row::new(format!("{name} ({})", executor.name()), Overhead, executor.repeat(yield_once), ffetch)
}

/// seatbelt has no concurrency limit, so this adds a tokio semaphore.
fn build_seatbelt_loop(executor: Executor) -> BenchLoop {
    let (context, semaphore) =
        (build_seatbelt_context(executor), leak(tokio::sync::Semaphore::new(MAX_CONCURRENT)));
    let breaker = seatbelt::breaker::Breaker::layer("breaker", &context)
        .recovery_with(|result: &OperationResult, _| match result {
            Ok(_) => RecoveryInfo::never(),
            Err(_) => RecoveryInfo::retry(),
        })
        .rejected_input_error(|(), _| OperationError);
    let timeout = seatbelt::timeout::Timeout::layer("timeout", &context)
        .timeout_error(|_| OperationError)
        .timeout(ATTEMPT_TIMEOUT);
    let stack = (build_seatbelt_retry(&context), breaker, timeout, Execute::new(|()| yield_once()));
    let service = leak(stack.into_service());
    executor.repeat(move || async move {
        let _permit = semaphore.acquire().await;
        service.execute(()).await
    })
}

fn build_tower_resilience_loop(executor: Executor, consecutive: bool) -> BenchLoop {
    let breaker = CircuitBreakerLayer::builder().wait_duration_in_open(BREAKER_RESET);
    let breaker = if consecutive { breaker.consecutive_failures(5) } else { breaker };
    let stack = ServiceBuilder::new()
        .layer(
            BulkheadLayer::builder()
                .max_concurrent_calls(MAX_CONCURRENT)
                .build()
                .expect("invalid bulkhead configuration"),
        )
        .layer(breaker.build().expect("invalid breaker configuration"))
        .layer(RetryLayer::builder().max_attempts(4).build())
        .layer(TimeLimiterLayer::builder().timeout_duration(ATTEMPT_TIMEOUT).build());
    let service = leak(stack.service_fn(|()| yield_once()));
    executor.repeat(move || service.clone().oneshot(()))
}
