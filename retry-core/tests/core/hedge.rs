//! Hedged attempts.

use std::cell::Cell;
use std::rc::Rc;

use ffetch_retry::{
    Attempt, Breaker, Budget, CircuitState, ManualClock, Policy, StopReason, Verdict, retry,
};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::{configure_policy, get_stop_reason, hang_forever, return_error, secs};

type Outcome = Result<&'static str, &'static str>;

/// Returns an operation whose primary and hedged attempts each sleep for the given seconds, and
/// then return the given outcome.
fn script_attempts(
    clock: &ManualClock,
    primary: (u64, Outcome),
    hedge: (u64, Outcome),
) -> impl FnMut(Attempt) -> LocalBoxFuture<'static, Outcome> {
    move |attempt| {
        let (seconds, outcome) = if attempt.is_hedge() { hedge } else { primary };
        clock.sleep(secs(seconds)).map(move |()| outcome).boxed_local()
    }
}

fn build_default_policy() -> (ManualClock, Policy) {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).build().unwrap();
    (clock, policy)
}

#[test]
fn the_first_success_is_returned_and_a_failure_waits_for_the_other_attempt() {
    for (primary, hedge, outcome, seconds, expected_hedges) in [
        ((1, Ok("primary")), (0, Ok("hedge")), Ok("primary"), 1, 0),
        ((1, Err("primary")), (0, Ok("hedge")), Err("primary"), 1, 0),
        ((9, Ok("primary")), (1, Ok("hedge")), Ok("hedge"), 3, 1),
        ((3, Ok("primary")), (9, Ok("hedge")), Ok("primary"), 3, 1),
        ((3, Err("primary")), (5, Ok("hedge")), Ok("hedge"), 7, 1),
        ((9, Ok("primary")), (1, Err("hedge")), Ok("primary"), 9, 1),
        ((3, Err("primary")), (5, Err("hedge")), Err("hedge"), 7, 1),
    ] {
        let (clock, policy) = build_default_policy();
        let result =
            clock.run(retry(script_attempts(&clock, primary, hedge), &policy).hedge_after(secs(2)));
        assert_eq!(result.map_err(|error| error.into_last_error().unwrap()), outcome);
        assert_eq!((clock.elapsed(), policy.stats().hedges), (secs(seconds), expected_hedges));
    }
}

#[test]
fn the_slower_attempt_is_dropped_before_the_call_returns() {
    for hedge_wins in [true, false] {
        let ((clock, policy), drop_tracker) = (build_default_policy(), Rc::new(()));
        let operation = |attempt: Attempt| {
            let (tracker_clone, wins) =
                (Rc::clone(&drop_tracker), attempt.is_hedge() == hedge_wins);
            clock
                .sleep(secs(if wins { 3 } else { 99 }))
                .map(move |()| Ok::<_, ()>(Rc::strong_count(&tracker_clone)))
        };
        let mut call = Box::pin(retry(operation, &policy).hedge_after(secs(2)));
        clock.run(&mut call).unwrap();
        assert_eq!(Rc::strong_count(&drop_tracker), 1);
    }
}

#[test]
fn a_stop_verdict_from_either_attempt_cancels_the_other() {
    for (primary, hedge) in
        [((3, Err("fatal")), (9, Ok("late"))), ((9, Ok("late")), (1, Err("fatal")))]
    {
        let (clock, policy) = build_default_policy();
        let call =
            retry(script_attempts(&clock, primary, hedge), &policy).classify(|_| Verdict::Stop);
        assert_eq!(get_stop_reason(clock.run(call.hedge_after(secs(2)))), StopReason::Rejected);
        assert_eq!(clock.elapsed(), secs(3));
    }
}

#[test]
fn an_unready_value_waits_for_the_other_attempt() {
    let (clock, policy) = build_default_policy();
    let call = || retry(script_attempts(&clock, (3, Ok("not ready")), (5, Ok("ready"))), &policy);
    let is_ready = |value: &&str| *value == "ready";
    assert_eq!(clock.run(call().until(is_ready).hedge_after(secs(2))), Ok("ready"));
    assert_eq!(clock.run(call().hedge_after(secs(2)).until(is_ready)), Ok("ready"));
}

#[test]
fn each_attempt_has_one_hedge_that_restarts_the_attempt_timeout_and_is_not_a_retry() {
    let (clock, start_count) = (ManualClock::new(), Cell::new(0));
    let policy = configure_policy(&clock).retries(1).attempt_timeout(secs(10)).build().unwrap();
    let operation = |_| {
        start_count.set(start_count.get() + 1);
        hang_forever()
    };
    let error = clock.run(retry(operation, &policy).hedge_after(secs(2))).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::AttemptTimeout, 2));
    assert_eq!((start_count.get(), clock.elapsed()), (4, secs(12 + 1 + 12)));
}

#[test]
fn a_hedge_neither_extends_the_total_timeout_nor_starts_after_the_attempt_timeout() {
    let clock = ManualClock::new();
    let total_timeout_policy = configure_policy(&clock).total_timeout(secs(5)).build().unwrap();
    let call = retry(|_| hang_forever(), &total_timeout_policy).hedge_after(secs(2));
    assert_eq!(
        (get_stop_reason(clock.run(call)), clock.elapsed()),
        (StopReason::TotalTimeout, secs(5))
    );
    let attempt_timeout_policy = configure_policy(&clock).attempt_timeout(secs(2)).build().unwrap();
    clock.run(retry(|_| hang_forever(), &attempt_timeout_policy).hedge_after(secs(2))).unwrap_err();
    assert_eq!(
        (total_timeout_policy.stats().hedges, attempt_timeout_policy.stats().hedges),
        (1, 0)
    );
}

#[test]
fn a_hedge_withdraws_from_the_budget_and_is_skipped_if_the_budget_is_empty() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).budget(Budget::new(0.0, 1)).build().unwrap();
    for expected_winner in ["hedge", "primary"] {
        let call = retry(script_attempts(&clock, (9, Ok("primary")), (1, Ok("hedge"))), &policy);
        assert_eq!(clock.run(call.hedge_after(secs(2))), Ok(expected_winner));
    }
}

#[test]
fn a_probe_is_not_hedged_and_withdraws_nothing_from_the_budget() {
    let (clock, budget) = (ManualClock::new(), Budget::new(0.0, 1));
    let policy = configure_policy(&clock).breaker(Breaker::consecutive(1, secs(0)));
    let policy = policy.budget(budget.clone()).build().unwrap();
    clock.run(retry(|_| return_error(), &policy)).unwrap_err();
    let probe = retry(script_attempts(&clock, (9, Ok("primary")), (1, Ok("hedge"))), &policy);
    assert_eq!((clock.run(probe.hedge_after(secs(2))), budget.available()), (Ok("primary"), 1));
}

#[test]
fn the_breaker_records_one_outcome_for_a_hedged_pair() {
    let clock = ManualClock::new();
    let policy =
        configure_policy(&clock).breaker(Breaker::consecutive(2, secs(30))).build().unwrap();
    let (closed, open) = (CircuitState::Closed, CircuitState::Open);
    for (hedge, state) in [(Ok("up"), closed), (Err("down"), closed), (Err("down"), open)] {
        let call = retry(script_attempts(&clock, (3, Err("down")), (5, hedge)), &policy);
        let _ = clock.run(call.hedge_after(secs(2)));
        assert_eq!(policy.circuit_state(""), state);
    }
}

#[test]
fn the_retry_after_of_the_attempt_that_failed_first_is_retained() {
    // The hedge fails after 5 s, or would take 99 s and times out.
    for hedge_seconds in [5, 99] {
        let (clock, mut requested_delays) = (ManualClock::new(), Vec::new());
        let policy = configure_policy(&clock).retries(1).attempt_timeout(secs(10)).build().unwrap();
        let call =
            retry(script_attempts(&clock, (3, Err("busy")), (hedge_seconds, Err("down"))), &policy)
                .classify(|error| Verdict::Retry.after((*error == "busy").then_some(secs(60))))
                .on_retry(|event| requested_delays.push(event.asked()));
        clock.run(call.hedge_after(secs(2))).unwrap_err();
        assert_eq!(requested_delays, [Some(secs(60))]);
    }
}
