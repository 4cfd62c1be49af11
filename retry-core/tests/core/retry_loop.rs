//! The retry loop under `Options`: attempt counts, timeouts, hooks, leases and budgets.

use std::cell::Cell;
use std::error::Error;
use std::io;
use std::time::Duration;

use ffetch_retry::{Attempt, Budget, ManualClock, Options, StopReason, retry, retry_with};

use crate::{hang_forever, ms, return_error, secs, with_constant_delay};

/// Runs a call on `clock`.
macro_rules! run_on_clock {
    ($clock:ident, $call:expr) => {
        $clock.run($call.clock($clock.clone()))
    };
}

async fn fail_then_hang(attempt: Attempt) -> Result<(), &'static str> {
    if attempt.number() == 1 { return_error().await } else { hang_forever().await }
}

#[test]
fn two_retries_make_three_attempts_with_two_delays() {
    let (clock, mut events) = (ManualClock::new(), Vec::new());
    let call = retry(|_| return_error(), with_constant_delay(secs(1)).retries(2))
        .on_retry(|event| events.push((event.attempt(), event.delay(), event.error().copied())));
    let error = run_on_clock!(clock, call).unwrap_err();
    assert_eq!(error.to_string(), "retries exhausted after 3 attempts: down");
    assert_eq!(events, [(1, secs(1), Some("down")), (2, secs(1), Some("down"))]);
    assert_eq!(clock.elapsed(), secs(2));
}

#[test]
fn a_delay_that_would_exceed_the_deadline_is_not_started() {
    let clock = ManualClock::new();
    let call = retry(|_| return_error(), with_constant_delay(secs(5)).total_timeout(Some(secs(6))));
    let error = run_on_clock!(clock, call).unwrap_err();
    assert_eq!((error.reason(), error.last_error()), (StopReason::TotalTimeout, Some(&"down")));
    assert_eq!(clock.elapsed(), secs(5));
}

#[test]
fn the_total_timeout_starts_at_the_first_poll_and_interrupts_an_attempt() {
    let clock = ManualClock::new();
    let call = retry(fail_then_hang, with_constant_delay(secs(1)).total_timeout(Some(secs(10))));
    clock.advance(secs(60));
    let error = run_on_clock!(clock, call).unwrap_err();
    assert_eq!((error.reason(), error.last_error()), (StopReason::TotalTimeout, Some(&"down")));
    assert_eq!(clock.elapsed(), secs(70));
}

#[test]
fn a_timed_out_attempt_is_retried_and_the_last_error_is_retained() {
    let (clock, mut errors) = (ManualClock::new(), Vec::new());
    let call = retry(
        fail_then_hang,
        with_constant_delay(secs(1)).retries(2).attempt_timeout(Some(secs(5))),
    )
    .on_retry(|event| errors.push(event.error().copied()));
    let error = run_on_clock!(clock, call).unwrap_err();
    assert_eq!((error.reason(), error.last_error()), (StopReason::AttemptTimeout, Some(&"down")));
    assert_eq!(errors, [Some("down"), None]);
    assert_eq!(clock.elapsed(), secs(12));
}

#[test]
fn a_zero_timeout_expires_immediately_and_duration_max_never_expires() {
    let clock = ManualClock::new();
    let ready = |_| async { Ok::<_, ()>(()) };
    let error =
        run_on_clock!(clock, retry(ready, Options::new().total_timeout(Some(ms(0))))).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::TotalTimeout, 0));
    let error =
        run_on_clock!(clock, retry(ready, with_constant_delay(ms(0)).attempt_timeout(Some(ms(0)))))
            .unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::AttemptTimeout, 4));

    let max_timeout = Some(Duration::MAX);
    let call = retry(
        |_| return_error(),
        with_constant_delay(Duration::MAX)
            .retries(1)
            .attempt_timeout(max_timeout)
            .total_timeout(max_timeout),
    );
    assert_eq!(run_on_clock!(clock, call).unwrap_err().reason(), StopReason::Exhausted);
}

#[test]
fn remaining_returns_the_time_until_the_earlier_deadline() {
    let (clock, remaining_times) = (ManualClock::new(), std::cell::RefCell::new(Vec::new()));
    let options = with_constant_delay(secs(1))
        .retries(1)
        .attempt_timeout(Some(secs(5)))
        .total_timeout(Some(secs(7)));
    let operation = async |attempt: Attempt| {
        remaining_times.borrow_mut().extend(attempt.remaining());
        clock.sleep(secs(2)).await;
        remaining_times.borrow_mut().extend(attempt.remaining());
        return_error().await
    };
    run_on_clock!(clock, retry(operation, options)).unwrap_err();
    assert_eq!(*remaining_times.borrow(), [secs(5), secs(3), secs(4), secs(2)]);
}

#[test]
fn delay_with_overrides_the_delay_only_if_it_returns_some() {
    let clock = ManualClock::new();
    let call = retry(|_| return_error(), with_constant_delay(secs(1)))
        .delay_with(|attempt, error| (attempt == 2 && error == Some(&"down")).then_some(secs(100)));
    run_on_clock!(clock, call).unwrap_err();
    assert_eq!(clock.elapsed(), secs(102));
}

#[test]
fn a_stale_bail_affects_neither_the_next_attempt_nor_the_next_call() {
    let (clock, previous_attempt) = (ManualClock::new(), Cell::new(None::<Attempt>));
    for _ in 0..2 {
        let operation = |attempt| {
            previous_attempt
                .replace(Some(attempt))
                .inspect(|previous_attempt| previous_attempt.permanent(()));
            return_error()
        };
        let error = run_on_clock!(clock, retry(operation, with_constant_delay(ms(1)))).unwrap_err();
        assert_eq!((error.reason(), error.attempts()), (StopReason::Exhausted, 4));
    }
}

#[test]
fn until_retries_unready_values_and_retains_the_last_value() {
    let clock = ManualClock::new();
    let progress = |attempt: Attempt| async move { Ok::<_, String>(attempt.number() * 25) };
    assert_eq!(
        run_on_clock!(
            clock,
            retry(progress, with_constant_delay(secs(1))).until(|percent| *percent == 100)
        ),
        Ok(100)
    );
    let call =
        retry(progress, with_constant_delay(secs(1)).retries(1)).until(|percent| *percent == 100);
    let error = run_on_clock!(clock, call).unwrap_err();
    assert_eq!((error.reason(), error.last_value()), (StopReason::Exhausted, Some(&50)));
}

#[test]
fn a_timed_out_attempt_releases_its_lease() {
    let (clock, mut log) = (ManualClock::new(), Vec::new());
    let options = with_constant_delay(secs(1)).attempt_timeout(Some(secs(1)));
    let call = retry_with(
        &mut log,
        async |mut log, attempt| {
            log.push(attempt.number());
            if log.len() < 3 { hang_forever().await } else { Ok(()) }
        },
        options,
    );
    run_on_clock!(clock, call).unwrap();
    assert_eq!(log, [1, 2, 3]);
}

#[test]
fn an_unreleased_lease_stops_the_call() {
    let (clock, mut state) = (ManualClock::new(), 0);
    let call =
        retry_with(&mut state, async |lease, _| Err::<(), _>(lease), with_constant_delay(secs(1)));
    let error = run_on_clock!(clock, call).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::LeaseKept, 1));
}

#[test]
fn a_budget_limits_retries_to_its_ratio_plus_the_reserve() {
    let (clock, budget) = (ManualClock::new(), Budget::new(0.2, 10));
    // Deposits from successful calls must not raise the balance above the reserve.
    (0..1_000).for_each(|_| budget.earn());
    let errors: Vec<_> = (0..1_000)
        .map(|_| {
            run_on_clock!(
                clock,
                retry(|_| return_error(), with_constant_delay(ms(1))).budget(&budget)
            )
            .unwrap_err()
        })
        .collect();
    let attempts: u32 = errors.iter().map(|error| error.attempts()).sum();
    assert!((1_200..=1_210).contains(&attempts), "{attempts}");
    assert_eq!(errors[999].reason(), StopReason::BudgetSpent);
    assert_eq!(errors[999].last_error(), Some(&"down"));
}

#[test]
fn boxed_has_the_last_error_as_its_source() {
    let clock = ManualClock::new();
    let call =
        retry(|_| async { Err::<(), _>(io::Error::other("disk")) }, with_constant_delay(ms(1)));
    let error = run_on_clock!(clock, call).unwrap_err().boxed();
    assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().to_string(), "disk");
    assert_eq!((error.reason(), error.attempts()), (StopReason::Exhausted, 4));
}

#[test]
fn a_retry_event_displays_the_attempt_cause_and_delay() {
    let (clock, mut lines) = (ManualClock::new(), Vec::new());
    let operation = async |attempt: ffetch_retry::Attempt| match attempt.number() {
        1 => return_error().await.map(|()| true),
        2 => hang_forever().await.map(|()| true),
        number => Ok(number == 4),
    };
    let call = retry(operation, with_constant_delay(ms(20)).attempt_timeout(Some(secs(1))))
        .until(|ready| *ready)
        .on_retry(|event| lines.push(event.to_string()));
    clock.run(call.clock(clock.clone())).unwrap();
    let causes = ["1: down", "2: timed out", "3: not ready"];
    assert_eq!(lines, causes.map(|cause| format!("attempt {cause}; retrying in 20.0ms")));
}

#[test]
fn permanent_takes_effect_when_called_even_if_its_result_is_unused() {
    let (clock, found) = (ManualClock::new(), std::hint::black_box(Some(())));
    let eager = |attempt: Attempt| async move {
        found.ok_or(attempt.permanent("missing"))?;
        return_error().await
    };
    let lazy = |attempt: Attempt| async move {
        found.ok_or_else(|| attempt.permanent("missing"))?;
        return_error().await
    };
    assert_eq!(run_on_clock!(clock, retry(eager, Options::new())).unwrap_err().attempts(), 1);
    assert_eq!(run_on_clock!(clock, retry(lazy, Options::new())).unwrap_err().attempts(), 4);
}

#[test]
fn timeouts_are_governed_by_retry_on_timeout_not_should_retry() {
    let (clock, options) = (ManualClock::new(), Options::new().attempt_timeout(Some(secs(1))));
    for (options, attempts) in [(options, 4), (options.retry_on_timeout(false), 1)] {
        let call = retry(|_| hang_forever(), options).should_retry(|_| false);
        assert_eq!(run_on_clock!(clock, call).unwrap_err().attempts(), attempts);
    }
}

#[test]
fn no_budget_is_withdrawn_from_if_one_of_them_is_empty() {
    let (clock, full_budget, empty_budget) =
        (ManualClock::new(), Budget::new(0.0, 5), Budget::new(0.0, 0));
    let call = retry(|_| return_error(), Options::new()).budget(&full_budget).budget(&empty_budget);
    assert_eq!(run_on_clock!(clock, call).unwrap_err().reason(), StopReason::BudgetSpent);
    assert_eq!(full_budget.available(), 5);
}

#[test]
fn retry_delay_receives_the_delay_that_it_replaces() {
    let clock = ManualClock::new();
    let call = retry(|_| return_error(), with_constant_delay(secs(2)).retries(1))
        .retry_delay(|event| event.delay() * 3)
        .retry_delay(|event| event.delay() + secs(1));
    run_on_clock!(clock, call).unwrap_err();
    assert_eq!(clock.elapsed(), secs(7));
}
