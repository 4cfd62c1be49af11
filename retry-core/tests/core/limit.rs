//! The concurrency limits of a `Policy`, and their queues.

use std::cell::RefCell;

use ffetch_retry::{CancelToken, ManualClock, Policy, StopReason, retry};
use futures::FutureExt;
use futures::future::join_all;

use crate::{
    configure_policy, get_stop_reason, hang_forever, return_error, return_ok, secs, start_call,
};

/// Runs a 1 s call for each character of `keys`, concurrently. Returns their start times in
/// seconds.
fn measure_start_seconds(clock: &ManualClock, policy: &Policy, keys: &str) -> Vec<u64> {
    let operation = |_| async {
        let start_second = clock.elapsed().as_secs();
        clock.sleep(secs(1)).await;
        Ok::<_, ()>(start_second)
    };
    let calls = keys.chars().map(|key| retry(operation, policy).key(key));
    clock.run(join_all(calls)).into_iter().map(Result::unwrap).collect()
}

fn has_available_permit(policy: &Policy) -> bool {
    retry(|_| return_ok(), policy).now_or_never() == Some(Ok(()))
}

#[test]
fn calls_beyond_max_concurrent_start_in_fifo_order() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).max_concurrent(2).build().unwrap();
    assert_eq!(measure_start_seconds(&clock, &policy, "abcde"), [0, 0, 1, 1, 2]);
}

#[test]
fn a_call_queued_on_its_key_holds_no_global_permit() {
    let clock = ManualClock::new();
    let policy =
        configure_policy(&clock).max_concurrent(2).max_concurrent_per_key(1).build().unwrap();
    assert_eq!(measure_start_seconds(&clock, &policy, "aaabc"), [0, 1, 2, 0, 1]);
}

#[test]
fn a_full_queue_rejects_calls_until_an_entry_is_removed() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).max_concurrent(1).max_queued(1).build().unwrap();
    let (_running, queued) = (
        start_call(retry(|_| hang_forever(), &policy)),
        start_call(retry(|_| return_ok(), &policy)),
    );
    let error = clock.run(retry(|_| return_ok(), &policy)).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::QueueFull, 0));
    drop(queued);
    let _queued = start_call(retry(|_| return_ok(), &policy));
    assert_eq!(policy.stats().rejections, 1);
}

#[test]
fn a_call_holds_its_permit_during_backoff() {
    let (clock, order) = (ManualClock::new(), RefCell::new(String::new()));
    let policy = configure_policy(&clock).max_concurrent(1).retries(1).build().unwrap();
    let call = |name| {
        let order = &order;
        retry(move |_| return_error().inspect(move |_| order.borrow_mut().push(name)), &policy)
    };
    clock.run(join_all(['a', 'b'].map(call)));
    assert_eq!(*order.borrow(), "aabb");
}

#[test]
fn queue_time_counts_toward_the_total_timeout_but_not_the_attempt_timeout() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).max_concurrent(1).attempt_timeout(secs(2));
    let policy = policy.total_timeout(secs(10)).build().unwrap();
    assert_eq!(measure_start_seconds(&clock, &policy, "abcd"), [0, 1, 2, 3]);
    let _permit_holder = start_call(retry(|_| hang_forever(), &policy));
    let error = clock.run(retry(|_| return_ok(), &policy)).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::TotalTimeout, 0));
    assert_eq!(clock.elapsed(), secs(14));
}

#[test]
fn cancellation_removes_a_queued_call() {
    let (clock, token) = (ManualClock::new(), CancelToken::new());
    let policy = configure_policy(&clock).max_concurrent(1).build().unwrap();
    let permit_holder = start_call(retry(|_| hang_forever(), &policy));
    let mut queued = start_call(retry(|_| return_ok(), &policy).cancel_token(&token));
    token.cancel();
    assert_eq!(get_stop_reason(clock.run(&mut queued)), StopReason::Cancelled);
    drop(permit_holder);
    assert!(has_available_permit(&policy));
}

#[test]
fn a_call_dropped_at_any_stage_releases_exactly_its_permits() {
    let clock = ManualClock::new();
    let new_builder = || configure_policy(&clock).retries(1);
    let both_limits = new_builder().max_concurrent(1).max_concurrent_per_key(1);
    for policy in
        [new_builder().max_concurrent(1), new_builder().max_concurrent_per_key(1), both_limits]
    {
        let policy = policy.build().unwrap();
        let start_hung_call = || start_call(retry(|_| hang_forever(), &policy));
        drop(retry(|_| return_ok(), &policy));
        drop(start_hung_call());
        drop(start_call(retry(|_| return_error(), &policy)));
        drop(start_call(retry(|_| hang_forever(), &policy).hedge_after(secs(0))));
        assert!(has_available_permit(&policy));

        let (running, queued, next_waiter) =
            (start_hung_call(), start_hung_call(), start_hung_call());
        drop(queued);
        assert!(!has_available_permit(&policy));
        // `next_waiter` is granted the permit, and is dropped before it is polled again.
        drop(running);
        assert!(!has_available_permit(&policy));
        drop(next_waiter);
        assert!(has_available_permit(&policy));

        let _permit_holder = start_hung_call();
        assert!(!has_available_permit(&policy));
    }
    assert_eq!(clock.sleepers(), 0);
}

#[test]
fn a_call_that_panics_releases_its_permit() {
    let policy = Policy::builder().max_concurrent(1).build().unwrap();
    let call =
        retry(|_| return_ok().map(|_| -> Result<(), ()> { panic!("injected panic") }), &policy);
    assert!(std::panic::AssertUnwindSafe(call).catch_unwind().now_or_never().unwrap().is_err());
    assert!(has_available_permit(&policy));
}
