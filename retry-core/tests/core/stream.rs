//! `retry_stream` and `retry_stream_from`.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use ffetch_retry::{
    Backoff, Breaker, Budget, CancelToken, Jitter, ManualClock, Options, StopReason, Verdict,
    retry, retry_stream, retry_stream_from,
};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};

use crate::{
    configure_policy, get_stop_reason, return_error, return_ok, secs, with_constant_delay,
};

type Item = Result<u32, &'static str>;

const EXPONENTIAL_BACKOFF: Options =
    Options::new().backoff(Backoff::exponential(secs(1), 2.0).jitter(Jitter::None));

async fn open_stream(items: &[Item]) -> Result<impl Stream<Item = Item>, &'static str> {
    Ok(stream::iter(items.iter().copied()))
}

/// Opens a stream that is idle for an hour, and then yields an error.
async fn open_idle_stream(clock: &ManualClock) -> Result<impl Stream<Item = Item>, &'static str> {
    Ok(clock.sleep(secs(3600)).map(|()| Err("disconnected")).into_stream())
}

#[test]
fn open_errors_and_stream_errors_share_the_retry_count_and_the_last_is_yielded() {
    let clock = ManualClock::new();
    let open = |attempt: ffetch_retry::Attempt| async move {
        if attempt.number() % 2 == 1 {
            Err("refused")
        } else {
            open_stream(&[Err("disconnected")]).await
        }
    };
    let retrying_stream = retry_stream(open, EXPONENTIAL_BACKOFF).clock(clock.clone());
    let items: Vec<_> = clock.run(retrying_stream.map_err(|error| error.to_string()).collect());
    assert_eq!(items, [Err("retries exhausted after 4 attempts: disconnected".into())]);
    assert_eq!(clock.elapsed(), secs(1 + 2 + 4));
}

#[test]
fn an_item_resets_the_retry_count_the_backoff_and_the_total_timeout() {
    let (clock, options) =
        (ManualClock::new(), EXPONENTIAL_BACKOFF.retries(1).total_timeout(Some(secs(2))));
    let retrying_stream =
        retry_stream(|_| open_stream(&[Ok(7), Err("disconnected")]), options).clock(clock.clone());
    assert_eq!(clock.run(retrying_stream.take(6).try_collect()), Ok(vec![7; 6]));
    assert_eq!(clock.elapsed(), secs(5));
}

#[test]
fn a_stream_that_lasts_for_reset_after_resets_the_backoff() {
    for (reset_after_seconds, expected) in [(3600, [1, 1, 1]), (3601, [1, 2, 4])] {
        let (clock, token, mut delays) = (ManualClock::new(), CancelToken::new(), Vec::new());
        let retrying_stream = retry_stream(
            |_| open_idle_stream(&clock),
            EXPONENTIAL_BACKOFF.forever().reset_after(secs(reset_after_seconds)),
        )
        .on_retry(|event| {
            delays.push(event.delay().as_secs());
            if delays.len() == 3 {
                token.cancel();
            }
        });
        clock.run(retrying_stream.cancel_token(&token).clock(clock.clone()).count());
        assert_eq!(delays, expected);
    }
}

#[test]
fn a_stream_that_stays_open_for_30_seconds_resets_the_retries_by_default() {
    let disabled: Options = toml::from_str("reset_after = 'off'").unwrap();
    for (options, open_time, expected_delays) in [
        (EXPONENTIAL_BACKOFF, secs(240), &[1; 6][..]),
        (EXPONENTIAL_BACKOFF, secs(30), &[1; 6]),
        (EXPONENTIAL_BACKOFF, secs(29), &[1, 2, 4]),
        (EXPONENTIAL_BACKOFF.reset_after(secs(241)), secs(240), &[1, 2, 4]),
        (disabled.over(EXPONENTIAL_BACKOFF), secs(240), &[1, 2, 4]),
    ] {
        // The stream ends cleanly, or with an error.
        for last_item in [None, Some::<Item>(Err("disconnected"))] {
            let (clock, mut delays) = (ManualClock::new(), Vec::new());
            let open = |_| async {
                Ok(clock.sleep(open_time).map(move |()| stream::iter(last_item)).flatten_stream())
            };
            let retrying_stream = retry_stream(open, options).reopen_on_end().clock(clock.clone());
            let retrying_stream =
                retrying_stream.on_retry(|event| delays.push(event.delay().as_secs()));
            clock.run(
                retrying_stream
                    .take_until(clock.sleep((open_time + secs(1)) * 6 + secs(1)))
                    .count(),
            );
            assert_eq!(delays, expected_delays, "{open_time:?}, {last_item:?}, {options:?}");
        }
    }
}

#[test]
fn a_slow_failure_to_open_does_not_reset_the_retries_by_default() {
    let clock = ManualClock::new();
    let open = |_| clock.sleep(secs(240)).map(|()| Err::<stream::Empty<Item>, _>("unreachable"));
    let retrying_stream = retry_stream(open, EXPONENTIAL_BACKOFF)
        .clock(clock.clone())
        .take_until(clock.sleep(secs(3600)));
    assert_eq!(
        get_stop_reason(clock.run(retrying_stream.try_collect::<Vec<_>>())),
        StopReason::Exhausted
    );
}

#[test]
fn the_time_that_a_stream_is_open_counts_toward_no_timeout() {
    let clock = ManualClock::new();
    let options =
        EXPONENTIAL_BACKOFF.forever().attempt_timeout(Some(secs(1))).total_timeout(Some(secs(5)));
    let options = options.reset_after(Duration::MAX);
    let retrying_stream = retry_stream(|_| open_idle_stream(&clock), options).clock(clock.clone());
    let error = clock.run(retrying_stream.try_collect::<Vec<_>>()).unwrap_err();
    // Backoff delays count: after 1 s and 2 s, a delay of 4 s would exceed the 5 s total timeout.
    assert_eq!((error.reason(), error.attempts()), (StopReason::TotalTimeout, 3));
    assert_eq!(clock.elapsed(), secs(3 * 3600 + 3));
}

#[test]
fn the_attempt_timeout_applies_to_opening_the_stream() {
    let (clock, options) =
        (ManualClock::new(), with_constant_delay(secs(0)).attempt_timeout(Some(secs(1))));
    let open = |_| std::future::pending::<Result<stream::Empty<Item>, _>>();
    let retrying_stream = retry_stream(open, options).clock(clock.clone());
    assert_eq!(
        get_stop_reason(clock.run(retrying_stream.try_collect::<Vec<_>>())),
        StopReason::AttemptTimeout
    );
}

#[test]
fn an_ended_stream_is_reopened_only_with_reopen_on_end() {
    let clock = ManualClock::new();
    let build_stream =
        |items| retry_stream(move |_| open_stream(items), EXPONENTIAL_BACKOFF).clock(clock.clone());
    assert_eq!(clock.run(build_stream(&[Ok(1)]).take(3).try_collect()), Ok(vec![1]));
    assert_eq!(
        clock.run(build_stream(&[Ok(1)]).reopen_on_end().take(3).try_collect()),
        Ok(vec![1; 3])
    );
    let empty = build_stream(&[]).reopen_on_end().try_collect::<Vec<_>>();
    assert_eq!(get_stop_reason(clock.run(empty)), StopReason::Exhausted);
}

#[test]
fn a_cursor_resumes_after_the_last_yielded_item() {
    let (clock, open_cursors) = (ManualClock::new(), RefCell::new(Vec::new()));
    let open = |next: u32, _| {
        open_cursors.borrow_mut().push(next);
        async move { Ok(stream::iter([Ok(next), Ok(next + 1), Err("disconnected"), Ok(99)])) }
    };
    let retrying_stream =
        retry_stream_from(1, open, |next, item| *next = item + 1, EXPONENTIAL_BACKOFF);
    assert!(open_cursors.borrow().is_empty());
    let items = clock.run(retrying_stream.clock(clock.clone()).take(6).try_collect());
    assert_eq!((items, open_cursors.take()), (Ok(vec![1, 2, 3, 4, 5, 6]), vec![1, 3, 5]));
}

#[test]
fn a_stream_error_is_classified_and_withdraws_from_the_budget() {
    let clock = ManualClock::new();
    let build_stream = || {
        retry_stream(|_| open_stream(&[Ok(1), Err("disconnected")]), EXPONENTIAL_BACKOFF)
            .clock(clock.clone())
    };
    let stopped_stream = build_stream().classify(|_| Verdict::Stop).take(9).try_collect::<Vec<_>>();
    assert_eq!(get_stop_reason(clock.run(stopped_stream)), StopReason::Rejected);
    let items: Vec<_> = clock.run(build_stream().budget(&Budget::new(0.0, 2)).take(9).collect());
    assert_eq!((items.len(), get_stop_reason(items[3].clone())), (4, StopReason::BudgetSpent));
}

#[test]
fn cancellation_ends_an_idle_or_always_ready_stream() {
    for items in [stream::pending::<Item>().boxed(), stream::repeat(Ok(1)).boxed()] {
        let (token, items) = (CancelToken::new(), Cell::new(Some(items)));
        let open = |_| async { items.take().ok_or("opened twice") };
        let mut retrying_stream =
            Box::pin(retry_stream(open, EXPONENTIAL_BACKOFF).cancel_token(&token));
        retrying_stream.next().now_or_never();
        token.cancel();
        assert_eq!(
            get_stop_reason(retrying_stream.next().now_or_never().flatten().unwrap()),
            StopReason::Cancelled
        );
        assert_eq!(retrying_stream.next().now_or_never(), Some(None));
    }
}

#[test]
fn an_open_stream_holds_no_permit_and_is_not_reopened_while_the_circuit_is_open() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).retries(1).max_concurrent(1).max_queued(0);
    let policy = policy.breaker(Breaker::consecutive(1, secs(30))).build().unwrap();
    let mut retrying_stream =
        Box::pin(retry_stream(|_| open_stream(&[Ok(1), Err("disconnected")]), &policy));
    assert_eq!(clock.run(retrying_stream.next()), Some(Ok(1)));
    assert_eq!(clock.run(retry(|_| return_ok(), &policy)), Ok(()));
    clock.run(retry(|_| return_error(), &policy)).unwrap_err();
    assert_eq!(
        get_stop_reason(clock.run(retrying_stream.next()).unwrap()),
        StopReason::CircuitOpen
    );
}

#[test]
fn a_stream_with_unlimited_retries_waits_for_an_open_circuit_and_probes_it() {
    for (total_timeout, expected) in [(secs(60), Ok(1)), (secs(20), Err(StopReason::CircuitOpen))] {
        let clock = ManualClock::new();
        let policy = configure_policy(&clock).forever().total_timeout(total_timeout);
        let policy = policy.breaker(Breaker::consecutive(1, secs(30))).build().unwrap();
        let failing_call = retry(|_| return_error(), &policy).retry_delay(|_| total_timeout);
        clock.run(failing_call).unwrap_err();
        let mut retrying_stream = Box::pin(retry_stream(|_| open_stream(&[Ok(1)]), &policy));
        assert_eq!(
            clock.run(retrying_stream.next()).unwrap().map_err(|error| error.reason()),
            expected
        );
        assert_eq!(clock.elapsed() == secs(30), expected.is_ok());
        assert_eq!(policy.circuit_open(), expected.is_err());
    }
}
