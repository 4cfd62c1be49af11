//! Timers and policies on tokio, async-std and a plain executor.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ffetch_retry::{
    Attempt, Breaker, CancelToken, Options, Policy, StopReason, ThreadClock, retry, retry_blocking,
    retry_stream,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Builder;

use crate::{
    get_stop_reason, hang_forever, ms, return_error, return_ok, secs, start_call,
    with_constant_delay,
};

const SHORT_TIMEOUT: Options = with_constant_delay(ms(2)).attempt_timeout(Some(ms(10)));

async fn succeed_on_third_attempt(attempt: Attempt) -> Result<u32, &'static str> {
    match attempt.number() {
        1 => return_error().await?,
        2 => hang_forever().await?,
        _ => {}
    }
    Ok(attempt.number())
}

#[test]
fn one_thread_can_use_each_runtime_sequentially() {
    let call = || retry(succeed_on_third_attempt, SHORT_TIMEOUT);
    // Each call finds a cached timer from a different runtime, which may have shut down.
    let cache_timer = || retry(|_| async { crate::cost::yield_once().await }, SHORT_TIMEOUT);
    for _ in 0..2 {
        let tokio = Builder::new_current_thread().enable_time().build().unwrap();
        assert_eq!(tokio.block_on(call()), Ok(3));
        tokio.block_on(cache_timer()).unwrap();
    }
    assert_eq!(async_std::task::block_on(call()), Ok(3));
    async_std::task::block_on(cache_timer()).unwrap();
    assert_eq!(futures::executor::block_on(call()), Ok(3));
}

#[test]
fn a_tokio_runtime_without_a_time_driver_works_with_thread_clock() {
    let runtime = Builder::new_current_thread().build().unwrap();
    assert_eq!(
        runtime.block_on(retry(succeed_on_third_attempt, SHORT_TIMEOUT).clock(ThreadClock)),
        Ok(3)
    );
}

fn with_attempt_timeout(timeout: Duration) -> Options {
    Options::new().retries(0).attempt_timeout(Some(timeout))
}

/// Completes a call, which leaves a timer armed for `cached_timeout` in the thread's cache. Then
/// returns how long a hung call with `timeout` takes to fail.
async fn measure_timeout_after_call(cached_timeout: Duration, timeout: Duration) -> Duration {
    retry(|_| crate::cost::yield_once(), with_attempt_timeout(cached_timeout)).await.unwrap();
    let start = Instant::now();
    let result = retry(|_| hang_forever(), with_attempt_timeout(timeout)).await;
    assert_eq!(get_stop_reason(result), StopReason::AttemptTimeout);
    start.elapsed()
}

/// Runs in real time, because timers are not cached under paused tokio time.
#[test]
fn a_cached_timer_neither_shortens_nor_extends_the_next_timeout() {
    for (cached_timeout, timeout) in [(ms(200), ms(400)), (secs(3_600), ms(10))] {
        for use_tokio in [true, false] {
            let (sender, receiver) = mpsc::channel();
            // A new thread starts with an empty timer cache.
            std::thread::spawn(move || {
                let calls = measure_timeout_after_call(cached_timeout, timeout);
                sender.send(if use_tokio {
                    Builder::new_current_thread().enable_time().build().unwrap().block_on(calls)
                } else {
                    futures::executor::block_on(calls)
                })
            });
            let case = format!("cached {cached_timeout:?}, timeout {timeout:?}, tokio {use_tokio}");
            // The 60 s limit only detects a call that waits for the cached one-hour timer.
            let elapsed = receiver
                .recv_timeout(secs(60))
                .unwrap_or_else(|error| panic!("{case}: the timeout did not fire: {error}"));
            assert!(elapsed >= timeout, "{case}: the timeout fired after {elapsed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn consecutive_timeouts_are_exact_under_paused_tokio_time() {
    for (first, second) in [(secs(1), secs(60)), (secs(60), secs(1))] {
        retry(|_| crate::cost::yield_once(), with_attempt_timeout(first)).await.unwrap();
        let start = tokio::time::Instant::now();
        retry(|_| hang_forever(), with_attempt_timeout(second)).await.unwrap_err();
        assert_eq!(start.elapsed(), second);
    }
}

#[tokio::test]
async fn a_zero_delay_loop_yields_to_other_tasks_timeouts_and_cancellation() {
    let zero_delay = with_constant_delay(ms(0)).forever();
    let error =
        retry(|_| return_error(), zero_delay.total_timeout(Some(ms(10)))).await.unwrap_err();
    assert_eq!(error.reason(), StopReason::TotalTimeout);

    let token = CancelToken::new();
    let call = retry(|_| return_error(), zero_delay).cancel_token(&token);
    tokio::spawn(async move {
        tokio::time::sleep(ms(10)).await;
        token.cancel();
    });
    assert_eq!(call.await.unwrap_err().reason(), StopReason::Cancelled);
}

#[tokio::test]
async fn an_attempt_that_exhausts_the_tokio_coop_budget_still_times_out() {
    async fn exhaust_coop_budget(_: Attempt) -> Result<(), ()> {
        loop {
            tokio::task::consume_budget().await;
        }
    }
    let error =
        retry(exhaust_coop_budget, SHORT_TIMEOUT.retry_on_timeout(false)).await.unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::AttemptTimeout, 1));
}

#[tokio::test(start_paused = true)]
async fn a_completed_call_does_not_auto_advance_paused_time() {
    let start = tokio::time::Instant::now();
    let options = Options::new().attempt_timeout(Some(secs(30)));
    retry(|_| crate::cost::yield_once(), options).await.unwrap();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        std::thread::sleep(ms(50));
        sender.send(())
    });
    receiver.await.unwrap();
    assert_eq!(start.elapsed(), ms(0));
}

#[test]
fn a_call_succeeds_after_the_runtime_that_first_polled_it_shuts_down() {
    for pending_polls in [1, 2] {
        let operation = |_| async move {
            for _ in 0..pending_polls {
                crate::cost::yield_once().await?;
            }
            return_ok().await
        };
        let options = Options::new().retries(0).attempt_timeout(Some(secs(600)));
        let tokio = Builder::new_current_thread().enable_time().build().unwrap();
        let entered = tokio.enter();
        let call = start_call(retry(operation, options));
        drop(entered);
        drop(tokio);
        assert_eq!(futures::executor::block_on(call), Ok(()));
    }
}

/// Exercises a queue, a hedge, a stream and a breaker on the timer of the current runtime.
async fn exercise_policy() {
    let policy = Policy::builder().options(with_constant_delay(ms(1)).retries(1)).max_concurrent(1);
    let policy = policy.breaker(Breaker::consecutive(1, secs(3600))).build().unwrap();
    let hedge_wins = |attempt: Attempt| async move {
        if attempt.is_hedge() { return_ok().await } else { hang_forever().await }
    };
    let hedged = || retry(hedge_wins, &policy).hedge_after(ms(2));
    assert_eq!(futures::join!(hedged(), hedged()), (Ok(()), Ok(())));
    let retrying_stream =
        retry_stream(|_| async { Ok(stream::iter([Ok(1), Err("disconnected")])) }, &policy);
    assert_eq!(retrying_stream.take(3).try_collect().await, Ok(vec![1; 3]));
    assert_eq!(get_stop_reason(retry(|_| return_error(), &policy).await), StopReason::Exhausted);
    assert_eq!(get_stop_reason(retry(|_| return_ok(), &policy).await), StopReason::CircuitOpen);
}

#[test]
fn a_policy_works_on_every_runtime() {
    Builder::new_current_thread().enable_time().build().unwrap().block_on(exercise_policy());
    async_std::task::block_on(exercise_policy());
    futures::executor::block_on(exercise_policy());
}

#[test]
fn threads_and_tasks_share_one_concurrency_limit() {
    let policy = Policy::builder().max_concurrent(2).build().unwrap();
    let (running, max_running) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let operation = || {
        max_running.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(ms(1));
        Ok::<_, ()>(running.fetch_sub(1, SeqCst))
    };
    let call = || retry(|_| async { operation() }, &policy);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| retry_blocking(|_| operation(), &policy).run().unwrap());
            scope.spawn(|| async_std::task::block_on(call()).unwrap());
            scope
                .spawn(|| Builder::new_current_thread().build().unwrap().block_on(call()).unwrap());
        }
    });
    assert!(max_running.into_inner() <= 2);
    assert_eq!(policy.stats().calls, 24);
}
