//! The rate limiter's queue: rejection, wakeups, poll counts and partition eviction.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Wake};

use super::*;

#[test]
fn a_call_that_would_exceed_max_wait_is_rejected_with_retry_in() {
    let clock = ManualClock::new();
    let policy = build_rate_limited_policy(&clock, Rate::per_minute(1).max_wait(secs(59)));
    clock.run(measure_start_ms(&clock, &policy, "")).unwrap();
    let error = retry_blocking(|_| Ok::<_, ()>(()), &policy).run().unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::RateLimited, 0));
    assert_eq!((error.retry_in().unwrap().as_secs(), clock.elapsed()), (60, ms(0)));
    assert_eq!((policy.stats().rejections, policy.stats().queued), (1, 0));
}

#[test]
fn unpolled_waiters_do_not_block_the_queue_and_proceed_when_polled() {
    for unpolled_count in [1, 200] {
        let clock = ManualClock::new();
        let policy = build_rate_limited_policy(&clock, Rate::per_second(10));
        clock.run(measure_start_ms(&clock, &policy, "")).unwrap();
        let unpolled_calls = Vec::from_iter(
            (0..unpolled_count).map(|_| start_call(measure_start_ms(&clock, &policy, ""))),
        );
        // The delay is at most one 100 ms interval for each unpolled waiter, plus 2 s.
        let start_ms = clock.run(measure_start_ms(&clock, &policy, "")).unwrap();
        assert!(start_ms <= unpolled_count * 100 + 2_000, "{unpolled_count}: {start_ms}");
        assert!(clock.run(join_all(unpolled_calls)).iter().all(Result::is_ok));
    }
}

#[test]
fn wakers_run_outside_the_queue_lock() {
    struct ReentrantWaker {
        policy: Policy,
        wake_count: AtomicUsize,
    }

    impl Wake for ReentrantWaker {
        fn wake(self: Arc<Self>) {
            // `stats` takes the queue lock. It runs on another thread so that a deadlock times out.
            let ((sender, receiver), policy) = (mpsc::channel(), self.policy.clone());
            std::thread::spawn(move || sender.send(policy.stats().queued));
            receiver.recv_timeout(secs(30)).expect("the waker ran while the queue lock was held");
            self.wake_count.fetch_add(1, SeqCst);
        }
    }

    // A waiter's timer also runs its waker, so wakeups are only counted across queue operations
    // during which the clock does not advance.
    let clock = ManualClock::new();
    let policy = build_rate_limited_policy(&clock, Rate::per_second(1));
    let probe = Arc::new(ReentrantWaker { policy: policy.clone(), wake_count: 0.into() });
    let waker = Waker::from(Arc::clone(&probe));
    let enqueue_with_probe = || {
        let mut call = Box::pin(measure_start_ms(&clock, &policy, ""));
        assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        call
    };
    let take_wake_count = || probe.wake_count.swap(0, SeqCst);
    clock.run(measure_start_ms(&clock, &policy, "")).unwrap();

    let head = start_call(measure_start_ms(&clock, &policy, ""));
    let _unpolled = enqueue_with_probe();
    assert_eq!(take_wake_count(), 0);
    drop(head);
    assert!(take_wake_count() > 0, "removing the head of the queue did not wake the next waiter");

    clock.advance(secs(60));
    take_wake_count();
    let mut later_call = Box::pin(measure_start_ms(&clock, &policy, ""));
    let first_poll = later_call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(take_wake_count() > 0, "skipping an unpolled waiter did not wake it");
    match first_poll {
        Poll::Ready(result) => result.unwrap(),
        Poll::Pending => clock.run(later_call).unwrap(),
    };
}

/// Runs `call_count` concurrent calls that each take `latency`. Returns the mean polls per call.
fn measure_polls_per_call(
    configure: impl Fn(PolicyBuilder) -> PolicyBuilder,
    latency: Duration,
    call_count: u64,
) -> u64 {
    let (clock, poll_count) = (ManualClock::new(), Cell::new(0));
    let policy = configure(configure_policy(&clock)).build().unwrap();
    let (clock, poll_count) = (&clock, &poll_count);
    let call = |_| {
        let operation = move |_| futures::FutureExt::map(clock.sleep(latency), Ok::<_, ()>);
        let mut call = Box::pin(retry(operation, &policy));
        poll_fn(move |cx| {
            poll_count.set(poll_count.get() + 1);
            assert!(poll_count.get() < call_count * 100, "more than 100 polls per call");
            call.as_mut().poll(cx)
        })
    };
    assert!(clock.run(join_all((0..call_count).map(call))).iter().all(Result::is_ok));
    poll_count.get() / call_count
}

#[test]
fn queued_calls_are_polled_at_most_five_times_each() {
    assert!(
        measure_polls_per_call(|policy| policy.rate_limit(Rate::per_second(1_000)), ms(0), 100_000)
            <= 5
    );
    assert!(
        measure_polls_per_call(|policy| policy.rate_limit(Rate::per_minute(1)), ms(0), 10_000) <= 5
    );
}

#[test]
fn a_queue_blocked_by_max_concurrent_does_not_wake_every_call_on_every_permit() {
    let configure =
        |policy: PolicyBuilder| policy.rate_limit(Rate::per_second(1_000)).max_concurrent(2);
    let poll_count = measure_polls_per_call(configure, secs(1), 5_000);
    assert!(poll_count <= 40, "{poll_count}");
}

#[test]
fn the_partition_count_is_bounded_and_a_partition_in_use_is_retained() {
    let clock = ManualClock::new();
    let policy = build_rate_limited_policy(&clock, Rate::per_minute(1).max_wait(secs(90)));
    let call = |key: &str| clock.run(measure_start_ms(&clock, &policy, key));
    call("busy").unwrap();
    let _queued = start_call(measure_start_ms(&clock, &policy, "busy"));
    for key in 0..30_000 {
        call(&key.to_string()).unwrap();
    }
    assert_eq!(call("busy"), Err(StopReason::RateLimited));
    let is_retained = |key: &u32| {
        futures::FutureExt::now_or_never(measure_start_ms(&clock, &policy, &key.to_string()))
            .is_none()
    };
    assert!((1..=10_000).contains(&(0..30_000).rev().filter(is_retained).count()));
}
