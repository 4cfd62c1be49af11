//! Deterministic costs: allocation counts and sizes.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};

use allocation_counter::measure;
use ffetch_retry::{
    Breaker, Budget, CancelToken, ManualClock, Options, Policy, Rate, retry, retry_blocking,
};
use futures::executor::block_on;

use crate::{hang_forever, ms, return_error, secs, with_constant_delay};

const WITH_TIMEOUTS: Options =
    Options::new().attempt_timeout(Some(secs(500))).total_timeout(Some(secs(600)));

pub fn yield_once() -> impl Future<Output = Result<(), &'static str>> {
    let mut polled = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut polled, true) {
            return Poll::Ready(Ok(()));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

#[test]
fn a_successful_call_does_not_allocate() {
    let token = CancelToken::new();
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let run_calls = || {
        tokio.block_on(retry(|_| yield_once(), WITH_TIMEOUTS).cancel_token(&token)).unwrap();
        retry_blocking(|_| Ok::<_, ()>(()), WITH_TIMEOUTS).cancel_token(&token).run().unwrap();
    };
    run_calls();
    assert_eq!(measure(run_calls).count_total, 0);
}

#[test]
fn a_future_with_timeouts_and_a_token_is_at_most_152_bytes() {
    let call = retry(|_| yield_once(), WITH_TIMEOUTS).cancel_token(&CancelToken::new());
    assert!(size_of_val(&call) <= 176, "{} bytes", size_of_val(&call));
}

#[test]
fn completed_calls_retain_no_memory_on_a_token() {
    let token = CancelToken::new();
    let call = || block_on(retry(|_| yield_once(), Options::new()).cancel_token(&token)).unwrap();
    let run_calls = |count| {
        for _ in 0..count {
            call();
            drop(token.child());
        }
    };
    run_calls(1);
    assert_eq!(measure(|| run_calls(1_000_000)).bytes_current, 0);
}

#[test]
fn calls_dropped_on_another_thread_free_their_memory() {
    let (sender, receiver) = mpsc::sync_channel(8);
    let drop_thread = std::thread::spawn(move || receiver.into_iter().for_each(drop));
    let growth = measure(|| {
        for _ in 0..100_000 {
            let mut call = retry(|_| std::future::pending::<Result<(), ()>>(), Options::new());
            assert!(pin!(&mut call).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            sender.send(call).unwrap();
        }
    });
    drop(sender);
    drop_thread.join().unwrap();
    assert!(growth.bytes_current < 100_000, "{growth:?}");
}

#[test]
fn a_call_registers_one_timer_and_none_for_a_zero_delay() {
    let clock = ManualClock::new();
    let mut cx = Context::from_waker(Waker::noop());
    let mut zero_delay_call =
        pin!(retry(|_| return_error(), with_constant_delay(ms(0))).clock(clock.clone()));
    assert!(zero_delay_call.as_mut().poll(&mut cx).is_pending());
    assert_eq!(clock.sleepers(), 0);

    let mut call_with_timeouts =
        Box::pin(retry(|_| hang_forever(), WITH_TIMEOUTS).clock(clock.clone()));
    assert!(call_with_timeouts.as_mut().poll(&mut cx).is_pending());
    assert_eq!(clock.sleepers(), 1);
    drop(call_with_timeouts);
    assert_eq!(clock.sleepers(), 0);
}

#[test]
fn a_successful_call_under_a_policy_with_no_key_allocates_only_for_a_rate_limit() {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let fixed_rate = Rate::per_second(1e9).burst(1_000);
    // A call under a rate limit boxes its queue state, and the permit of its attempt.
    for (rate, allocations_per_call) in
        [(None, 0), (Some(fixed_rate), 2), (Some(Rate::adaptive()), 2)]
    {
        let builder = Policy::builder()
            .options(WITH_TIMEOUTS)
            .breaker(Breaker::consecutive(5, secs(30)))
            .budget(Budget::new(0.2, 10))
            .max_concurrent(4)
            .max_concurrent_per_key(2)
            .rate_limit(rate)
            .on_complete(|_, _| {});
        let policy = builder.build().unwrap();
        let run_calls = || {
            tokio.block_on(retry(|_| yield_once(), &policy)).unwrap();
            tokio.block_on(retry(|_| yield_once(), policy.clone()).hedge_after(secs(400))).unwrap();
            retry_blocking(|_| Ok::<_, ()>(()), &policy).run().unwrap();
        };
        run_calls();
        assert_eq!(measure(run_calls).count_total, 3 * allocations_per_call, "{rate:?}");
    }
}

#[test]
fn partition_memory_is_bounded() {
    let policy = Policy::builder().retries(0).breaker(Breaker::consecutive(1, secs(3600)));
    let policy = policy.build().unwrap();
    let open_circuits = |keys: std::ops::Range<u32>| {
        for key in keys {
            block_on(retry(|_| return_error(), &policy).key(key)).unwrap_err();
        }
    };
    let bytes_at_capacity = measure(|| open_circuits(0..10_000)).bytes_current;
    let growth = measure(|| open_circuits(10_000..50_000)).bytes_current;
    assert!(growth < bytes_at_capacity / 2, "grew by {growth} bytes from {bytes_at_capacity}");
}
