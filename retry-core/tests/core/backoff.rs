//! Backoff curves, `max_delay` and jitter.

use std::time::Duration;

use ffetch_retry::{Backoff, Jitter};

use crate::{ms, secs};

fn collect_delay_seconds(backoff: Backoff) -> Vec<u64> {
    backoff.jitter(Jitter::None).delays().take(7).map(|delay| delay.as_secs()).collect()
}

#[test]
fn delays_follow_their_formula_up_to_max_delay() {
    assert_eq!(collect_delay_seconds(Backoff::default()), [1, 2, 4, 8, 16, 30, 30]);
    assert_eq!(collect_delay_seconds(Backoff::fibonacci(secs(3))), [3, 3, 6, 9, 15, 24, 30]);
    assert_eq!(collect_delay_seconds(Backoff::LINEAR), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(
        collect_delay_seconds(Backoff::linear(secs(5), secs(10))),
        [5, 15, 25, 30, 30, 30, 30]
    );
    assert_eq!(collect_delay_seconds(Backoff::constant(secs(90))), [90; 7]);
    let squares = Backoff::custom(|n| secs(u64::from(n * n)));
    assert_eq!(collect_delay_seconds(squares), [1, 4, 9, 16, 25, 36, 49]);
    assert_eq!(collect_delay_seconds(squares.max_delay(secs(10))), [1, 4, 9, 10, 10, 10, 10]);
}

#[test]
fn a_base_above_the_default_max_delay_becomes_max_delay() {
    assert_eq!(collect_delay_seconds(Backoff::exponential(secs(60), 2.0)), [60; 7]);
}

#[test]
fn extreme_inputs_neither_overflow_nor_exceed_max_delay() {
    for base in [ms(100), Duration::MAX] {
        let factors = [0.0, -1.0, 2.0, f64::NAN, f64::INFINITY, f64::MAX];
        let curves = factors.map(|factor| Backoff::exponential(base, factor)).into_iter().chain([
            Backoff::fibonacci(base),
            Backoff::linear(base, Duration::MAX),
            Backoff::constant(base),
            Backoff::custom(|_| Duration::MAX),
        ]);
        for curve in curves {
            for max_delay in [secs(30), Duration::MAX] {
                for attempt in [0, 1, 64, 1_100, u32::MAX] {
                    let capped = curve.max_delay(max_delay);
                    let delay = capped.jitter(Jitter::None).delay(attempt, None);
                    assert!(
                        (ms(100)..=max_delay).contains(&delay),
                        "{capped:?} at {attempt}: {delay:?}"
                    );
                    for jitter in [Jitter::Full, Jitter::Equal, Jitter::Decorrelated] {
                        assert!(
                            capped.jitter(jitter).delay(attempt, Some(Duration::MAX)) <= max_delay
                        );
                    }
                }
            }
        }
    }
    assert_eq!(Backoff::default().jitter(Jitter::None).delay(u32::MAX, None), secs(30));
}

#[test]
fn jitter_covers_its_range_after_max_delay_is_reached() {
    for (jitter, min_seconds) in [(Jitter::Full, 0), (Jitter::Equal, 15), (Jitter::Decorrelated, 1)]
    {
        let mut histogram = [0; 31];
        for delay in Backoff::default().jitter(jitter).seed(7).delays().skip(100).take(10_000) {
            assert!((secs(min_seconds)..=secs(30)).contains(&delay), "{jitter:?}: {delay:?}");
            histogram[delay.as_secs() as usize] += 1;
        }
        let is_spread =
            histogram[min_seconds as usize..30].iter().all(|count| (30..2_000).contains(count));
        assert!(is_spread, "{jitter:?}: {histogram:?}");
    }
}

#[test]
fn jitter_is_deterministic_only_with_a_seed() {
    let collect_delays = |backoff: Backoff| backoff.delays().take(20).collect::<Vec<_>>();
    assert_eq!(
        collect_delays(Backoff::default().seed(1)),
        collect_delays(Backoff::default().seed(1))
    );
    assert_ne!(
        collect_delays(Backoff::default().seed(1)),
        collect_delays(Backoff::default().seed(2))
    );
    assert_ne!(collect_delays(Backoff::default()), collect_delays(Backoff::default()));
}
