//! `reset_after`, and merging with `Options::over`.

use ffetch_retry::{Backoff, Jitter, ManualClock, Options, StopReason, retry, retry_blocking};

use crate::{get_stop_reason, hang_forever, return_error, secs, with_constant_delay};

const EXPONENTIAL_BACKOFF: Options =
    Options::new().backoff(Backoff::exponential(secs(1), 2.0).jitter(Jitter::None));

#[test]
fn an_attempt_that_lasts_for_reset_after_resets_the_retry_count_and_backoff() {
    let (clock, mut delays) = (ManualClock::new(), Vec::new());
    let mut uptimes = [0, 0, 3600, 3599, 3600, 0, 0].into_iter();
    let connect = |_| {
        let uptime = clock.sleep(secs(uptimes.next().unwrap()));
        async {
            uptime.await;
            return_error().await
        }
    };
    let call = retry(connect, EXPONENTIAL_BACKOFF.retries(2).reset_after(secs(3600)))
        .on_retry(|event| delays.push(event.delay().as_secs()));
    assert_eq!(get_stop_reason(clock.run(call.clock(clock.clone()))), StopReason::Exhausted);
    assert_eq!(delays, [1, 2, 1, 2, 1, 2]);
}

#[test]
fn reset_after_resets_the_backoff_of_a_blocking_call() {
    let (clock, mut connection_count) = (ManualClock::new(), 0);
    let subscribe = |_| {
        clock.advance(secs(7200));
        connection_count += 1;
        if connection_count <= 10 { Err("disconnected") } else { Ok(()) }
    };
    let options = EXPONENTIAL_BACKOFF.forever().reset_after(secs(60));
    retry_blocking(subscribe, options).clock(clock.clone()).run().unwrap();
    assert_eq!(clock.elapsed(), secs(11 * 7200 + 10));
}

#[test]
fn neither_a_timeout_nor_a_delay_counts_toward_reset_after() {
    let clock = ManualClock::new();
    let options = with_constant_delay(secs(9)).reset_after(secs(1)).attempt_timeout(Some(secs(5)));
    let options = options.total_timeout(Some(secs(1000)));
    let hung_call = retry(|_| hang_forever(), options).clock(clock.clone());
    assert_eq!(get_stop_reason(clock.run(hung_call)), StopReason::AttemptTimeout);
    let failing_call = retry(|_| return_error(), options).clock(clock.clone());
    assert_eq!(get_stop_reason(clock.run(failing_call)), StopReason::Exhausted);
}

#[test]
fn over_overrides_only_explicitly_set_options_including_default_values() {
    let defaults = with_constant_delay(secs(9))
        .retries(9)
        .attempt_timeout(Some(secs(9)))
        .total_timeout(Some(secs(9)))
        .retry_on_timeout(false)
        .reset_after(secs(9));
    assert_eq!(Options::new().over(defaults), defaults);
    let setters: [fn(Options) -> Options; 6] = [
        |options| options.retries(3),
        |options| options.backoff(Backoff::EXPONENTIAL),
        |options| options.attempt_timeout(None),
        |options| options.total_timeout(None),
        |options| options.retry_on_timeout(true),
        |options| options.reset_after(secs(1)),
    ];
    for setter in setters {
        assert_eq!(setter(Options::new()).over(defaults), setter(defaults));
        assert_eq!(Options::new().over(setter(Options::new())).over(defaults), setter(defaults));
    }
}
