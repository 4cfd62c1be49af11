//! The callbacks and statistics of a `Policy`.

use std::sync::{Arc, Mutex};

use ffetch_retry::{Breaker, ManualClock, Policy, PolicyBuilder, retry};

use crate::{configure_policy, hang_forever, return_error, return_ok, secs, start_call};

/// Builds the policy with every callback logging a line. Also returns a function that drains the
/// log.
fn build_logging_policy(builder: PolicyBuilder) -> (Policy, impl Fn() -> Vec<String>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let [retry, hedge, open, close, complete] = [(); 5].map(|()| {
        let lines = Arc::clone(&lines);
        move |line: String| lines.lock().unwrap().push(line)
    });
    let builder = builder
        .on_retry(move |key, event| retry(format!("{key} {event}")))
        .on_hedge(move |key| hedge(format!("{key} hedge")))
        .on_circuit_open(move |key, reason| open(format!("{key} {reason:?}")))
        .on_circuit_close(move |key| close(format!("{key} closed")))
        .on_complete(move |key, result| complete(format!("{key} {result:?}")));
    (builder.build().unwrap(), move || std::mem::take(&mut *lines.lock().unwrap()))
}

#[test]
fn each_event_runs_its_callback_once_with_the_key_and_updates_stats() {
    let clock = ManualClock::new();
    let breaker = Breaker::consecutive(1, secs(30));
    let (policy, drain_log) =
        build_logging_policy(configure_policy(&clock).retries(1).breaker(breaker));
    clock.run(retry(|_| return_error(), &policy).key("a")).unwrap_err();
    let retried = "a attempt 1: failed; retrying in 1.0s";
    assert_eq!(drain_log(), [retried, "a ThresholdReached", "a Err(Exhausted)"]);
    clock.run(retry(|_| return_ok(), &policy).key("a")).unwrap_err();
    assert_eq!(drain_log(), ["a AlreadyOpen", "a Err(CircuitOpen)"]);
    clock.advance(secs(30));
    clock.run(retry(|_| return_ok(), &policy).key("a")).unwrap();
    assert_eq!(drain_log(), ["a closed", "a Ok(())"]);
    drop(start_call(retry(|_| hang_forever(), &policy).key("b").hedge_after(secs(0))));
    assert_eq!(drain_log(), ["b hedge", "b Err(Cancelled)"]);
    let stats = policy.clone().stats();
    assert_eq!((stats.calls, stats.retries, stats.hedges, stats.rejections), (4, 1, 1, 1));
}

#[test]
fn on_complete_runs_for_a_dropped_call_only_if_it_was_polled() {
    let (policy, drain_log) = build_logging_policy(Policy::builder().max_concurrent(1));
    drop(retry(|_| return_ok(), &policy).key("unpolled"));
    let running = start_call(retry(|_| hang_forever(), &policy).key("running"));
    drop(start_call(retry(|_| return_ok(), &policy).key("queued")));
    drop(running);
    assert_eq!(drain_log(), ["queued Err(Cancelled)", "running Err(Cancelled)"]);
}

#[test]
fn callbacks_for_the_same_event_run_in_registration_order() {
    let order = Arc::new(Mutex::new(Vec::new()));
    let hook = |number: u8| {
        let order = Arc::clone(&order);
        move |_: &str, _| order.lock().unwrap().push(number)
    };
    let policy = Policy::builder().on_complete(hook(1)).on_complete(hook(2)).build().unwrap();
    futures::executor::block_on(retry(|_| return_ok(), &policy)).unwrap();
    assert_eq!(*order.lock().unwrap(), [1, 2]);
}

#[test]
fn a_callback_that_panics_during_drop_does_not_leak_a_permit() {
    let hook = |_: &str, result: Result<(), _>| result.expect("injected panic");
    let policy = Policy::builder().max_concurrent(1).max_queued(0).on_complete(hook);
    let policy = policy.build().unwrap();
    drop(start_call(retry(|_| hang_forever(), &policy)));
    assert_eq!(futures::executor::block_on(retry(|_| return_ok(), &policy)), Ok(()));
}
