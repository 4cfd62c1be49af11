//! Benchmarks closure retries without a `Policy`.

use std::hint::black_box;

use backon::{BlockingRetryable, ExponentialBuilder, Retryable, RetryableWithContext};
use ffetch_benches::closures::*;
use ffetch_benches::executor::{Executor, repeat_on_threads};
use ffetch_benches::table::{Ratio::Overhead, Row, print_heading};
use ffetch_benches::{guard_with_backon_on, leak};
use ffetch_retry::{CancelToken, Options, retry, retry_blocking, retry_with};
use futures::FutureExt;
use layered::{Execute, Service, Stack};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, ServiceExt, service_fn};

pub fn print_table(tokio: Executor) {
    print_heading("Closures");
    build_guarded_row("Guarded call", tokio, yield_once).target_ratio(0.4).print();
    let executor = Executor::AsyncStd(1);
    let (ffetch_token, peer_token) = (leak(CancelToken::new()), leak(CancellationToken::new()));
    Row::new(
        format!("Guarded call ({})", executor.name()),
        Overhead,
        executor.repeat(yield_once),
        executor.repeat(move || guard_with_ffetch(yield_once, ffetch_token)),
    )
    .add_peer(
        "backon",
        executor.repeat(move || {
            guard_with_backon_on!(async_std::future::timeout, yield_once, peer_token)
        }),
    )
    .target_ratio(0.4)
    .print();
    build_guarded_row("Guarded, immediately ready", tokio, return_ready).target_ratio(0.33).print();
    print_plain_rows(tokio);
    print_variant_rows(tokio);
}

/// Returns the default options through `black_box`, so that they are not constant-folded.
fn load_options() -> Options {
    *black_box(&const { Options::new() })
}

fn load_backon_policy() -> ExponentialBuilder {
    *black_box(&const { ExponentialBuilder::new() })
}

pub fn build_seatbelt_retry<In: Clone + Send + 'static>(
    context: &ResilienceContext<In, OperationResult>,
) -> seatbelt::retry::RetryLayer<In, OperationResult> {
    let recovery = |result: &OperationResult, _: seatbelt::retry::RecoveryArgs<'_>| {
        if result.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
    };
    seatbelt::retry::Retry::layer("retry", context)
        .clone_input()
        .recovery_with(recovery)
        .max_retry_attempts(3)
}

pub fn build_seatbelt_context<In>(executor: Executor) -> ResilienceContext<In, OperationResult> {
    ResilienceContext::new(executor.block_on(async { tick::Clock::new_tokio() }))
}

fn build_guarded_row<F: Future<Output = OperationResult> + Send + 'static>(
    name: &str,
    executor: Executor,
    operation: impl Fn() -> F + Copy + Send + Sync + 'static,
) -> Row {
    let (ffetch_token, peer_token, context) = (
        leak(CancelToken::new()),
        leak(CancellationToken::new()),
        build_seatbelt_context(executor),
    );
    let timeout = |duration| {
        seatbelt::timeout::Timeout::layer("timeout", &context)
            .timeout_error(|_| OperationError)
            .timeout(duration)
    };
    let seatbelt = leak(
        (
            timeout(TOTAL_TIMEOUT),
            build_seatbelt_retry(&context),
            timeout(ATTEMPT_TIMEOUT),
            Execute::new(move |()| operation()),
        )
            .into_service(),
    );
    let tower = move || {
        ServiceBuilder::new()
            .retry(ThreeRetries(0))
            .timeout(ATTEMPT_TIMEOUT)
            .service_fn(move |()| operation())
            .oneshot(())
    };
    let tokio_retry = move || {
        tokio_retry::Retry::start(ExponentialBackoff::from_millis(10).take(3), move || {
            with_attempt_timeout(operation())
        })
    };
    Row::new(
        format!("{name} ({})", executor.name()),
        Overhead,
        executor.repeat(operation),
        executor.repeat(move || guard_with_ffetch(operation, ffetch_token)),
    )
    .add_peer("backon", executor.repeat(move || guard_with_backon(operation, peer_token)))
    .add_peer("tokio-retry", executor.repeat(move || guard_with_tokio(tokio_retry, peer_token)))
    .add_peer("tower", executor.repeat(move || guard_with_tokio(tower, peer_token)))
    .add_peer(
        "seatbelt",
        executor.repeat(move || peer_token.run_until_cancelled(seatbelt.execute(()))),
    )
}

fn print_plain_rows(executor: Executor) {
    let row = |name| {
        Row::new(
            name,
            Overhead,
            executor.repeat(return_ready),
            executor.repeat(|| retry(|_| return_ready(), load_options())),
        )
    };
    row("Plain, immediately ready")
        .add_peer("backon", executor.repeat(|| return_ready.retry(load_backon_policy())))
        .target_ratio(1.0)
        .print();
    let seatbelt = leak(
        (
            build_seatbelt_retry(&build_seatbelt_context(executor)),
            Execute::new(|()| return_ready()),
        )
            .into_service(),
    );
    row("Plain, immediately ready, against the lowest-overhead peers")
        .add_peer(
            "tokio-retry",
            executor.repeat(|| {
                tokio_retry::Retry::start(
                    ExponentialBackoff::from_millis(black_box(10)).take(3),
                    return_ready,
                )
            }),
        )
        .add_peer(
            "tower",
            executor.repeat(|| {
                tower::retry::Retry::new(
                    black_box(ThreeRetries(0)),
                    service_fn(|()| return_ready()),
                )
                .oneshot(())
            }),
        )
        .add_peer("seatbelt", executor.repeat(move || seatbelt.execute(())))
        .print();
}

fn print_variant_rows(executor: Executor) {
    async fn increment_state(state: &mut u64) -> OperationResult {
        *state += 1;
        return_ok().map(|_| *state)
    }
    let with_lease = move || async move {
        retry_with(&mut 0, async |mut state, _| increment_state(&mut state).await, load_options())
            .await
    };
    let with_context = move || {
        (|mut state: u64| {
            async move { (increment_state(&mut state).await, state) }
                .map(|(result, state)| (state, result))
        })
        .retry(load_backon_policy())
        .context(0)
    };
    Row::new("`retry_with`", Overhead, executor.repeat(return_ready), executor.repeat(with_lease))
        .add_peer("backon", executor.repeat(with_context))
        .target_ratio(1.0)
        .print();

    let until = move || retry(|_| return_ready(), load_options()).until(|value| *value == 1);
    let mapped = move || {
        (|| {
            return_ready().map(|result| {
                result.and_then(|value| if value == 1 { Ok(value) } else { Err(OperationError) })
            })
        })
        .retry(load_backon_policy())
    };
    Row::new("`until`", Overhead, executor.repeat(return_ready), executor.repeat(until))
        .add_peer("backon", executor.repeat(mapped))
        .print();

    Row::new(
        "`retry_blocking`",
        Overhead,
        repeat_on_threads(1, return_ok),
        repeat_on_threads(1, move || retry_blocking(|_| return_ok(), load_options()).run()),
    )
    .add_peer("backon", repeat_on_threads(1, move || return_ok.retry(load_backon_policy()).call()))
    .target_ratio(1.0)
    .print();
}
