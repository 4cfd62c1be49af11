//! The circuit breaker of a `Policy`, and its per-key partitions.

use ffetch_retry::CircuitState::{Closed, HalfOpen, Open};
use ffetch_retry::{Breaker, ManualClock, Policy, StopReason, Verdict, retry};
use futures::future::join_all;

use crate::{
    configure_policy, get_stop_reason, hang_forever, ms, return_error, return_ok, secs, start_call,
};

const SINGLE_FAILURE_BREAKER: Breaker = Breaker::consecutive(1, secs(30));

fn build_policy(breaker: Breaker, retries: u32) -> (ManualClock, Policy) {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).breaker(breaker).retries(retries).build().unwrap();
    (clock, policy)
}

/// Makes one call for each character of `calls`: `x` fails, and any other character succeeds.
fn run_calls(clock: &ManualClock, policy: &Policy, key: &str, calls: &str) {
    for call in calls.chars() {
        let result = if call == 'x' { Err(()) } else { Ok(()) };
        let outcome = clock.run(retry(|_| async { result }, policy).key(key));
        assert_eq!(outcome.map_err(|error| error.reason()), result.or(Err(StopReason::Exhausted)));
    }
}

#[test]
fn consecutive_failures_are_counted_per_call_after_retries() {
    let (clock, policy) = build_policy(Breaker::consecutive(2, secs(30)), 3);
    run_calls(&clock, &policy, "", "x.x");
    assert_eq!((policy.circuit_state(""), policy.circuit_open()), (Closed, false));
    run_calls(&clock, &policy, "", "x");
    assert_eq!((policy.circuit_state(""), policy.circuit_open()), (Open, true));
    clock.advance(secs(10));
    let error = clock.run(retry(|_| return_ok(), &policy.clone())).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::CircuitOpen, 0));
    assert_eq!(error.retry_in(), Some(secs(20)));
}

#[test]
fn failure_rate_requires_min_calls_and_the_threshold_within_its_window() {
    let (clock, policy) = build_policy(Breaker::failure_rate(0.5, 4, secs(10), secs(30)), 0);
    run_calls(&clock, &policy, "", "xxx");
    clock.advance(secs(10));
    run_calls(&clock, &policy, "", "...xx");
    assert_eq!(policy.circuit_state(""), Closed);
    run_calls(&clock, &policy, "", "x");
    assert_eq!(policy.circuit_state(""), Open);
}

#[test]
fn only_one_probe_runs_at_a_time_and_dropping_it_allows_another() {
    let (clock, policy) = build_policy(SINGLE_FAILURE_BREAKER, 0);
    run_calls(&clock, &policy, "", "x");
    clock.advance(secs(30));
    let probe = start_call(retry(|_| hang_forever(), &policy));
    assert_eq!(
        get_stop_reason(clock.run(retry(|_| return_ok(), &policy))),
        StopReason::CircuitOpen
    );
    drop(probe);
    assert_eq!(policy.circuit_state(""), HalfOpen);
    run_calls(&clock, &policy, "", ".");
    assert_eq!(policy.circuit_state(""), Closed);
}

#[test]
fn a_failed_probe_is_not_retried_and_reports_retry_in() {
    let (clock, policy) = build_policy(SINGLE_FAILURE_BREAKER, 3);
    run_calls(&clock, &policy, "", "x");
    clock.advance(secs(30));
    let error = clock.run(retry(|_| return_error(), &policy)).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::CircuitOpen, 1));
    assert_eq!((error.last_error(), error.retry_in()), (Some(&"down"), Some(secs(30))));
}

#[test]
fn a_call_in_backoff_is_not_retried_after_the_circuit_opens() {
    let (clock, policy) = build_policy(SINGLE_FAILURE_BREAKER, 3);
    let call_in_backoff = start_call(retry(|_| return_error(), &policy));
    drop(start_call(retry(|_| return_error(), &policy)));
    let error = clock.run(call_in_backoff).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::CircuitOpen, 1));
}

#[test]
fn a_dropped_call_counts_as_a_failure_only_if_an_attempt_failed() {
    let (_, policy) = build_policy(SINGLE_FAILURE_BREAKER, 3);
    drop(retry(|_| return_error(), &policy));
    drop(start_call(retry(|_| hang_forever(), &policy)));
    assert_eq!(policy.circuit_state(""), Closed);
    drop(start_call(retry(|_| return_error(), &policy)));
    assert_eq!(policy.circuit_state(""), Open);
}

#[test]
fn non_retryable_errors_and_unready_values_do_not_open_the_circuit() {
    let (clock, policy) = build_policy(SINGLE_FAILURE_BREAKER, 1);
    clock.run(retry(|_| return_error(), &policy).classify(|_| Verdict::Stop)).unwrap_err();
    clock.run(retry(|_| return_error(), &policy).should_retry(|_| false)).unwrap_err();
    clock.run(retry(|attempt| async move { attempt.bail::<(), _>(()) }, &policy)).unwrap_err();
    clock.run(retry(|_| return_ok(), &policy).until(|()| false)).unwrap_err();
    assert_eq!(policy.circuit_state(""), Closed);
    clock.run(retry(|_| return_error(), &policy).classify(|_| Verdict::Throttled)).unwrap_err();
    assert_eq!(policy.circuit_state(""), Open);
}

#[test]
fn each_key_has_a_circuit_unless_the_breaker_is_shared() {
    for (breaker, expected_other_state) in
        [(SINGLE_FAILURE_BREAKER, Closed), (SINGLE_FAILURE_BREAKER.shared(), Open)]
    {
        let (clock, policy) = build_policy(breaker, 0);
        run_calls(&clock, &policy, "seen", ".");
        run_calls(&clock, &policy, "dead", "x");
        assert!(policy.circuit_open() && policy.circuit_state("dead") == Open);
        for key in ["", "seen", "new"] {
            assert_eq!(policy.circuit_state(key), expected_other_state);
            assert_eq!(
                clock.run(retry(|_| return_ok(), &policy).key(key)).is_ok(),
                expected_other_state == Closed
            );
        }
    }
}

#[test]
fn key_eviction_retains_open_failing_and_in_use_partitions() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).breaker(Breaker::consecutive(2, secs(30)));
    let policy = policy.max_concurrent_per_key(1).max_queued(0).build().unwrap();
    run_calls(&clock, &policy, "open", "xx");
    run_calls(&clock, &policy, "failing", "x");
    let _in_flight = start_call(retry(|_| hang_forever(), &policy).key("busy"));
    for key in 0..50_000 {
        clock.run(retry(|_| return_ok(), &policy).key(key)).unwrap();
    }
    run_calls(&clock, &policy, "failing", "x");
    assert_eq!([policy.circuit_state("open"), policy.circuit_state("failing")], [Open; 2]);
    assert_eq!(
        get_stop_reason(clock.run(retry(|_| return_ok(), &policy).key("busy"))),
        StopReason::QueueFull
    );
}

/// Starts a call every 100 ms, with `max_concurrent` 1 and a total timeout of 1 s. Returns the
/// number of calls that failed with `CircuitOpen`.
fn count_circuit_open_errors(server_latency: std::time::Duration) -> usize {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).breaker(Breaker::consecutive(3, secs(60)));
    let policy = policy.max_concurrent(1).total_timeout(secs(1)).build().unwrap();
    let serve = |_| async {
        clock.sleep(server_latency).await;
        return_ok().await
    };
    let call = async |number: u64| {
        clock.sleep(ms(100 * number)).await;
        retry(serve, &policy).await.is_err_and(|error| error.reason() == StopReason::CircuitOpen)
    };
    clock.run(join_all((0..100).map(call))).into_iter().filter(|is_rejected| *is_rejected).count()
}

#[test]
fn a_hung_server_behind_a_full_queue_opens_the_circuit() {
    assert!(count_circuit_open_errors(secs(3600)) >= 50);
}

#[test]
fn timeouts_caused_by_queue_time_do_not_open_the_circuit() {
    assert_eq!(count_circuit_open_errors(ms(350)), 0);
}

#[test]
fn a_total_timeout_during_a_late_until_attempt_does_not_open_the_circuit() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock)
        .breaker(SINGLE_FAILURE_BREAKER)
        .forever()
        .total_timeout(ms(4450))
        .build()
        .unwrap();
    let poll = |_| async {
        clock.sleep(ms(100)).await;
        return_ok().await
    };
    let call = retry(poll, &policy).until(|()| false);
    assert_eq!(
        (get_stop_reason(clock.run(call)), clock.elapsed()),
        (StopReason::TotalTimeout, ms(4450))
    );
    assert_eq!(policy.circuit_state(""), Closed);
}
