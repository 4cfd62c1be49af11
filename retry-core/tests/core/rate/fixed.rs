//! Fixed rates, and validation of `Rate`.

use super::*;

fn measure_batch_starts(rate: Rate, call_count: usize) -> Vec<Result<u128, StopReason>> {
    let clock = ManualClock::new();
    let policy = build_rate_limited_policy(&clock, rate);
    clock.run(join_all((0..call_count).map(|_| measure_start_ms(&clock, &policy, ""))))
}

#[test]
fn attempts_are_evenly_spaced_after_the_burst() {
    assert_eq!(measure_batch_starts(Rate::per_second(4), 3), [0, 250, 500].map(Ok));
    assert_eq!(measure_batch_starts(Rate::per_second(0.5), 3), [0, 2_000, 4_000].map(Ok));
    assert_eq!(
        measure_batch_starts(Rate::per_minute(30).burst(3), 5),
        [0, 0, 0, 2_000, 4_000].map(Ok)
    );
}

#[test]
fn idle_time_accumulates_at_most_burst_permits() {
    let clock = ManualClock::new();
    let policy = build_rate_limited_policy(&clock, Rate::per_second(1).burst(2));
    clock.run(measure_start_ms(&clock, &policy, "")).unwrap();
    clock.advance(secs(100));
    let start_times = clock.run(join_all((0..3).map(|_| measure_start_ms(&clock, &policy, ""))));
    assert_eq!(start_times, [100_000, 100_000, 101_000].map(Ok));
}

#[test]
fn an_adaptive_rate_delays_no_call_before_the_first_throttle() {
    assert_eq!(measure_batch_starts(Rate::adaptive(), 1_000), [Ok(0); 1_000]);
}

#[test]
fn extreme_rate_burst_and_max_wait_values_do_not_overflow() {
    assert_eq!(measure_batch_starts(Rate::per_second(f64::MAX), 100), [Ok(0); 100]);
    assert_eq!(measure_batch_starts(Rate::per_minute(1).burst(u32::MAX), 100), [Ok(0); 100]);
    assert_eq!(
        measure_batch_starts(Rate::per_second(1).max_wait(Duration::MAX), 2),
        [Ok(0), Ok(1_000)]
    );
    let second_rejected = [Ok(0), Err(StopReason::RateLimited)];
    assert_eq!(measure_batch_starts(Rate::per_second(1).max_wait(ms(0)), 2), second_rejected);
    for per_second in [1e-9, 1e-15, f64::MIN_POSITIVE] {
        assert_eq!(
            measure_batch_starts(Rate::per_second(per_second).max_wait(secs(86_400)), 2),
            second_rejected
        );
        let clock = ManualClock::new();
        let policy = build_rate_limited_policy(&clock, Rate::per_second(per_second));
        clock.run(measure_start_ms(&clock, &policy, "")).unwrap();
        let _queued = [(); 3].map(|()| start_call(measure_start_ms(&clock, &policy, "")));
    }
}

#[test]
fn an_invalid_rate_is_a_build_error_that_names_rate_limit() {
    let invalid_rates = [0.0, -1.0, f64::NAN, f64::INFINITY].map(Rate::per_second);
    for rate in
        invalid_rates.into_iter().chain([Rate::per_second(1).burst(0), Rate::adaptive().burst(2)])
    {
        let error = Policy::builder().rate_limit(rate).build().unwrap_err();
        assert!(error.to_string().contains("`rate_limit"), "{error}");
    }
}
