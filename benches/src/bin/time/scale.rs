//! Benchmarks the time per call with many calls in flight. It should be independent of their
//! number.

use ffetch_benches::closures::{OperationResult, guard_with_backon, guard_with_ffetch};
use ffetch_benches::executor::Executor;
use ffetch_benches::leak;
use ffetch_benches::stacks::{MockTransport, build_reqwest_retry, read_body};
use ffetch_benches::table::{Ratio::Overhead, Row, print_heading};
use ffetch_reqwest::{CancelToken, Client, RetryMiddleware};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

/// Starts `count` calls, runs `after_first_poll` once each has been polled, and awaits them all.
async fn run_concurrently<F: Future>(
    count: usize,
    call: impl Fn() -> F,
    after_first_poll: impl FnOnce() + Send,
) -> usize {
    let mut calls: FuturesUnordered<_> = (0..count).map(|_| call().left_future()).collect();
    calls.extend([async { after_first_poll() }.then(|()| std::future::pending()).right_future()]);
    calls.take(count).count().await
}

pub fn print_table(executor: Executor) {
    print_heading("Concurrent calls, time per call");
    let transport = leak(MockTransport::new(3, 0, 0).with_yield());
    let unlimited = transport.build_client(RetryMiddleware::default());
    let limited = transport.build_client(RetryMiddleware::new(Client::builder().max_concurrent(5)));
    let (peer, semaphore) =
        (transport.build_client(build_reqwest_retry()), leak(tokio::sync::Semaphore::new(5)));
    for count in [10, 1_000, 100_000] {
        let bare = || {
            executor.repeat(move || {
                run_concurrently(
                    count,
                    move || transport.handle_request(transport.build_request()),
                    || (),
                )
            })
        };
        let peer_call = move || read_body(peer.execute(transport.build_request()));

        let ffetch_calls = move || {
            run_concurrently(
                count,
                move || read_body(unlimited.execute(transport.build_request())),
                || (),
            )
        };
        let row =
            Row::new(format!("{count} pending"), Overhead, bare(), executor.repeat(ffetch_calls));
        let row = if count == 100_000 { row.target_ratio(1.0) } else { row };
        row.add_peer(
            "reqwest-retry",
            executor.repeat(move || run_concurrently(count, peer_call, || ())),
        )
        .calls_per_iteration(count)
        .print();

        let queued = move || {
            run_concurrently(
                count,
                move || read_body(limited.execute(transport.build_request())),
                || (),
            )
        };
        let behind_semaphore = move || async move {
            let _permit = semaphore.acquire().await;
            peer_call().await
        };
        Row::new(format!("{count} queued"), Overhead, bare(), executor.repeat(queued))
            .add_peer(
                "reqwest-retry and a semaphore",
                executor.repeat(move || run_concurrently(count, behind_semaphore, || ())),
            )
            .calls_per_iteration(count)
            .print();

        let hang_forever = std::future::pending::<OperationResult>;
        let ffetch = move || async move {
            let token = CancelToken::new();
            run_concurrently(count, || guard_with_ffetch(hang_forever, &token), || token.cancel())
                .await
        };
        let backon = move || async move {
            let token = CancellationToken::new();
            run_concurrently(count, || guard_with_backon(hang_forever, &token), || token.cancel())
                .await
        };
        let bare = executor
            .repeat(move || run_concurrently(count, ffetch_benches::closures::yield_once, || ()));
        Row::new(
            format!("{count} guarded, and cancelled"),
            Overhead,
            bare,
            executor.repeat(ffetch),
        )
        .add_peer("backon", executor.repeat(backon))
        .calls_per_iteration(count)
        .print();
    }
}
