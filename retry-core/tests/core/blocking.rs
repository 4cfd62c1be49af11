//! `retry_blocking`.

use std::thread;

use ffetch_retry::{Breaker, CancelToken, ManualClock, Policy, StopReason, retry, retry_blocking};

use crate::{
    configure_policy, get_stop_reason, hang_forever, ms, secs, start_call, with_constant_delay,
};

#[test]
fn backoff_sleeps_on_the_manual_clock() {
    let clock = ManualClock::new();
    let call =
        retry_blocking(|attempt| Ok::<_, ()>(attempt.number()), with_constant_delay(secs(3600)));
    assert_eq!(call.until(|number| *number == 3).clock(clock.clone()).run(), Ok(3));
    assert_eq!(clock.elapsed(), secs(7200));
}

#[test]
fn cancellation_interrupts_the_backoff() {
    let token = CancelToken::new();
    let error = retry_blocking(|_| Err::<(), _>("down"), with_constant_delay(secs(3600)))
        .on_retry(|_| {
            let token = token.clone();
            thread::spawn(move || {
                thread::sleep(ms(20));
                token.cancel();
            });
        })
        .cancel_token(&token)
        .run();
    assert_eq!(error.unwrap_err().to_string(), "cancelled after 1 attempt: down");
}

#[test]
fn an_attempt_that_exceeds_the_total_timeout_returns_its_result_and_is_not_retried() {
    let clock = ManualClock::new();
    let run_past_deadline = |result: Result<u8, u8>| {
        let operation = |_| {
            clock.advance(secs(9));
            result
        };
        retry_blocking(operation, with_constant_delay(ms(0)).total_timeout(Some(secs(1))))
            .clock(clock.clone())
            .run()
    };
    assert_eq!(run_past_deadline(Ok(1)), Ok(1));
    let error = run_past_deadline(Err(2)).unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::TotalTimeout, 1));
}

#[tokio::test(start_paused = true)]
async fn a_blocking_call_completes_under_paused_tokio_time() {
    let error =
        retry_blocking(|_| Err::<(), _>("down"), with_constant_delay(ms(1))).run().unwrap_err();
    assert_eq!(error.attempts(), 4);
}

#[test]
fn blocking_calls_open_and_probe_a_circuit() {
    let clock = ManualClock::new();
    let policy =
        configure_policy(&clock).breaker(Breaker::consecutive(1, secs(30))).build().unwrap();
    let call = |result: Result<u8, u8>| retry_blocking(|_| result, &policy).key("a").run();
    assert_eq!(get_stop_reason(call(Err(1))), StopReason::Exhausted);
    assert_eq!(get_stop_reason(call(Ok(2))), StopReason::CircuitOpen);
    clock.advance(secs(30));
    assert_eq!(call(Ok(3)), Ok(3));
}

#[test]
fn the_total_timeout_applies_while_queued() {
    let policy = Policy::builder().max_concurrent(1).total_timeout(ms(20)).build().unwrap();
    let _permit_holder = start_call(retry(|_| hang_forever(), &policy));
    let error = retry_blocking(|_| Ok::<_, ()>(()), &policy).run().unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (StopReason::TotalTimeout, 0));
}
