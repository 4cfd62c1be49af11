//! What a call counts and pays for, across resets, rejections and reopened streams.

use std::cell::RefCell;
use std::time::Duration;

use ffetch_retry::{
    Backoff, Breaker, Budget, CancelToken, ManualClock, Options, Rate, StopReason, retry,
    retry_stream,
};
use futures::{FutureExt, StreamExt, stream};

use crate::{
    configure_policy, get_stop_reason, ms, return_error, secs, start_call, with_constant_delay,
};

#[test]
fn a_retry_that_the_rate_rejects_is_not_paid_for() {
    let (clock, budget) = (ManualClock::new(), Budget::new(0.0, 5));
    let rate = Rate::per_minute(1).max_wait(secs(1));
    let policy = configure_policy(&clock).retries(3).rate_limit(rate).budget(budget.clone());
    let error = clock.run(retry(|_| return_error(), &policy.build().unwrap())).unwrap_err();
    assert_eq!(
        (error.reason(), error.attempts(), budget.available()),
        (StopReason::RateLimited, 1, 5)
    );
}

#[test]
fn a_retry_that_is_cancelled_or_dropped_during_its_delay_is_not_paid_for() {
    let (clock, budget, token) = (ManualClock::new(), Budget::new(0.0, 5), CancelToken::new());
    let start = || {
        let call = retry(|_| return_error(), with_constant_delay(secs(1)));
        start_call(call.budget(&budget).cancel_token(&token).clock(clock.clone()))
    };
    let (dropped, cancelled) = (start(), start());
    assert_eq!(budget.available(), 3);
    drop(dropped);
    token.cancel();
    assert_eq!(
        (get_stop_reason(clock.run(cancelled)), budget.available()),
        (StopReason::Cancelled, 5)
    );
}

#[test]
fn attempts_counts_every_attempt_although_reset_after_restarts_the_retries() {
    let (clock, numbers) = (ManualClock::new(), RefCell::new(Vec::new()));
    let operation = |attempt: ffetch_retry::Attempt| {
        numbers.borrow_mut().push(attempt.number());
        let duration = if numbers.borrow().len() < 6 { secs(60) } else { ms(1) };
        clock.sleep(duration).then(|()| return_error())
    };
    let options = with_constant_delay(secs(1)).retries(1).reset_after(secs(60));
    let error = clock.run(retry(operation, options).clock(clock.clone())).unwrap_err();
    assert_eq!((error.attempts(), numbers.take()), (6, vec![1, 2, 2, 2, 2, 2]));
}

#[test]
fn a_reset_after_of_fifty_days_is_kept() {
    let fifty_days = Duration::from_hours(50 * 24);
    assert_eq!(Options::new().reset_after(fifty_days).get_reset_after(), Some(fifty_days));
}

#[test]
fn a_stream_uses_its_backoff_again_after_a_failed_and_then_a_successful_probe() {
    let (clock, open_times) = (ManualClock::new(), RefCell::new(Vec::new()));
    let policy = configure_policy(&clock).forever().backoff(Backoff::constant(secs(20)));
    let policy = policy.breaker(Breaker::consecutive(1, secs(5))).build().unwrap();
    // A call that is dropped after a failed attempt opens the circuit.
    drop(start_call(retry(|_| return_error(), &policy)));
    let open = |_| {
        open_times.borrow_mut().push(clock.elapsed().as_secs());
        let is_first_probe = open_times.borrow().len() == 1;
        async move { if is_first_probe { Err("down") } else { Ok(stream::iter([Ok(()), Err("lost")])) } }
    };
    assert_eq!(clock.run(retry_stream(open, &policy).take(3).count()), 3);
    let open_times = open_times.take();
    assert_eq!(
        [open_times[2] - open_times[1], open_times[3] - open_times[2]],
        [20, 20],
        "{open_times:?}"
    );
}
