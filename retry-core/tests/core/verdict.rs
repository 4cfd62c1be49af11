//! The verdicts of `classify`, and the policy's limits on them.

use std::time::Duration;

use ffetch_retry::{Budget, ManualClock, StopReason, Verdict, retry};

use crate::{configure_policy, get_stop_reason, return_error, return_ok, secs};

#[test]
fn only_the_stop_verdict_prevents_retries() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).retries(2).build().unwrap();
    for (verdict, expected) in [
        (Verdict::Retry, (StopReason::Exhausted, 3)),
        (Verdict::Throttled, (StopReason::Exhausted, 3)),
        (Verdict::Stop, (StopReason::Rejected, 1)),
    ] {
        let error =
            clock.run(retry(|_| return_error(), &policy).classify(|_| verdict)).unwrap_err();
        assert_eq!((error.reason(), error.attempts()), expected);
    }
}

#[test]
fn after_sets_a_delay_on_every_verdict_except_stop() {
    assert_eq!(Verdict::Retry.after(secs(1)), Verdict::RetryAfter(secs(1)));
    assert_eq!(Verdict::Throttled.after(secs(1)).after(None), Verdict::ThrottledFor(secs(1)));
    assert_eq!(Verdict::Stop.after(secs(1)), Verdict::Stop);
}

#[test]
fn retry_after_replaces_the_backoff_with_up_to_ten_percent_jitter() {
    for verdict in [Verdict::Retry, Verdict::Throttled] {
        let (clock, mut requested_delay) = (ManualClock::new(), None);
        let call = retry(|_| return_error(), configure_policy(&clock).retries(1).build().unwrap())
            .classify(|_| verdict.after(secs(50)))
            .on_retry(|event| requested_delay = event.asked());
        clock.run(call).unwrap_err();
        assert_eq!(requested_delay, Some(secs(50)));
        assert!((secs(50)..=secs(55)).contains(&clock.elapsed()));
    }
}

#[test]
fn a_delay_above_max_retry_after_ends_the_call_unless_retry_delay_shortens_it() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).retries(1).max_retry_after(secs(10)).build().unwrap();
    let call = |retry_after| {
        retry(|_| return_error(), &policy).classify(move |_| Verdict::ThrottledFor(retry_after))
    };
    for retry_after in [secs(11), Duration::MAX] {
        let error = clock.run(call(retry_after)).unwrap_err();
        assert_eq!(
            (error.reason(), error.retry_in()),
            (StopReason::RateLimited, Some(retry_after))
        );
    }
    assert_eq!(clock.elapsed(), secs(0));
    assert_eq!(get_stop_reason(clock.run(call(secs(10)))), StopReason::Exhausted);
    assert_eq!(
        get_stop_reason(clock.run(call(secs(11)).retry_delay(|_| secs(1)))),
        StopReason::Exhausted
    );
}

#[test]
fn the_last_classify_applies_and_bail_overrides_it() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).retries(1).build().unwrap();
    let call =
        retry(|_| return_error(), &policy).classify(|_| Verdict::Stop).classify(|_| Verdict::Retry);
    assert_eq!(get_stop_reason(clock.run(call)), StopReason::Exhausted);
    let bailing_call = retry(|attempt| async move { attempt.bail::<(), _>(()) }, &policy);
    assert_eq!(
        get_stop_reason(clock.run(bailing_call.classify(|_| Verdict::Retry))),
        StopReason::Bailed
    );
}

#[test]
fn all_calls_of_a_policy_share_one_budget() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).forever().budget(Budget::new(0.25, 2)).build().unwrap();
    let run_failing_call = || clock.run(retry(|_| return_error(), &policy)).unwrap_err();
    assert_eq!(run_failing_call().to_string(), "retry budget spent after 3 attempts: down");
    assert_eq!(run_failing_call().attempts(), 1);
    for _ in 0..2 {
        clock.run(retry(|_| return_ok(), &policy)).unwrap();
    }
    assert_eq!(run_failing_call().attempts(), 2);
}
