//! Calls that start inside an attempt of another call under the same policy.

use std::cell::Cell;
use std::time::Duration;

use ffetch_retry::{
    Breaker, CircuitState, ManualClock, Policy, PolicyBuilder, Rate, StopReason, retry,
    retry_blocking,
};
use futures::FutureExt;
use futures::future::{join_all, try_join_all};

use crate::{
    configure_policy, get_stop_reason, hang_forever, ms, return_error, return_ok, secs, start_call,
};

/// Returns a builder whose total timeout turns a deadlock into an error.
fn configure_bounded_policy(clock: &ManualClock) -> PolicyBuilder {
    configure_policy(clock).total_timeout(secs(1_000))
}

/// Makes a call with `key` that takes 1 s, and returns the time at which its attempt started.
async fn run_leaf_call(
    clock: &ManualClock,
    policy: &Policy,
    key: &str,
) -> Result<Duration, StopReason> {
    let operation = |_| async {
        let start_time = clock.elapsed();
        clock.sleep(secs(1)).await;
        Ok::<_, ()>(start_time)
    };
    retry(operation, policy).key(key).await.map_err(|error| error.reason())
}

#[test]
fn a_nested_call_completes_under_a_limit_of_one_even_if_the_queue_is_full() {
    let set_limits: [fn(PolicyBuilder) -> PolicyBuilder; 3] = [
        |builder| builder.max_concurrent(1),
        |builder| builder.max_concurrent_per_key(1),
        |builder| builder.max_concurrent(1).max_concurrent_per_key(1),
    ];
    for set_limit in set_limits {
        let clock = ManualClock::new();
        let policy = set_limit(configure_bounded_policy(&clock)).max_queued(2).build().unwrap();
        let outer_calls = (0..3).map(|_| retry(|_| run_leaf_call(&clock, &policy, ""), &policy));
        assert_eq!(clock.run(try_join_all(outer_calls)).unwrap(), [0, 1, 2].map(secs));
    }
}

#[test]
fn a_nested_blocking_call_borrows_the_permit() {
    let clock = ManualClock::new();
    let policy = configure_bounded_policy(&clock).max_concurrent(1).build().unwrap();
    let run_inner = || retry_blocking(|_| Ok::<_, ()>(7), &policy).run();
    assert_eq!(retry_blocking(|_| run_inner(), &policy).run().unwrap(), 7);
    assert_eq!(clock.run(retry(|_| std::future::ready(run_inner()), &policy)).unwrap(), 7);
    assert_eq!(clock.elapsed(), Duration::ZERO);
}

#[test]
fn sibling_calls_borrow_one_at_a_time_and_use_any_free_permits() {
    for (limit, expected_seconds) in [(1, [0, 1, 2]), (2, [0, 0, 1]), (3, [0, 0, 0])] {
        let clock = ManualClock::new();
        let policy = configure_bounded_policy(&clock).max_concurrent(limit).build().unwrap();
        let run_siblings = |_| try_join_all((0..3).map(|_| run_leaf_call(&clock, &policy, "")));
        let start_times = clock.run(retry(run_siblings, &policy)).unwrap();
        assert_eq!(start_times, expected_seconds.map(secs), "max_concurrent({limit})");
    }
}

#[test]
fn a_permit_is_borrowed_through_calls_with_other_keys_and_policies() {
    let clock = ManualClock::new();
    let build_policy = || {
        configure_bounded_policy(&clock)
            .max_concurrent(1)
            .max_concurrent_per_key(1)
            .build()
            .unwrap()
    };
    let (policy, other_policy) = (build_policy(), build_policy());
    let run_inner = |_| retry(|_| run_leaf_call(&clock, &policy, "a"), &other_policy);
    let run_middle = |_| retry(run_inner, &policy).key("b");
    assert_eq!(clock.run(retry(run_middle, &policy).key("a")).unwrap(), Duration::ZERO);
}

#[test]
fn a_nested_call_does_not_wait_for_a_call_that_is_queued_behind_its_parent() {
    let clock = ManualClock::new();
    let policy = configure_bounded_policy(&clock)
        .max_concurrent(1)
        .max_concurrent_per_key(1)
        .build()
        .unwrap();
    let run_nested = |_| clock.sleep(secs(1)).then(|()| run_leaf_call(&clock, &policy, "b"));
    // The second call takes the permit of "b", and then queues for the global one.
    let (nested, queued) = clock.run(async {
        futures::join!(retry(run_nested, &policy).key("a"), run_leaf_call(&clock, &policy, "b"))
    });
    assert_eq!((nested.unwrap(), queued.unwrap()), (secs(1), secs(2)));
}

#[test]
fn a_nested_call_waits_for_the_rate_ahead_of_calls_that_need_its_parents_permit() {
    let clock = ManualClock::new();
    let policy =
        configure_bounded_policy(&clock).max_concurrent(1).rate_limit(Rate::per_second(0.1));
    let policy = policy.build().unwrap();
    let outer_calls = (0..3).map(|_| retry(|_| run_leaf_call(&clock, &policy, ""), &policy));
    let start_times = clock.run(try_join_all(outer_calls)).unwrap();
    assert_eq!(
        Vec::from_iter(start_times.iter().map(|time| (*time + ms(100)).as_secs())),
        [10, 30, 50]
    );
}

#[test]
fn a_call_inside_the_probe_is_admitted() {
    let clock = ManualClock::new();
    let policy =
        configure_policy(&clock).breaker(Breaker::consecutive(1, secs(5))).build().unwrap();
    clock.run(retry(|_| return_error(), &policy)).unwrap_err();
    clock.advance(secs(5));
    let probe = start_call(retry(|_| run_leaf_call(&clock, &policy, ""), &policy));
    assert_eq!(
        get_stop_reason(clock.run(retry(|_| return_ok(), &policy))),
        StopReason::CircuitOpen
    );
    clock.run(probe).unwrap();
    assert_eq!(policy.circuit_state(""), CircuitState::Closed);
}

#[test]
fn nested_calls_never_exceed_the_limit() {
    let clock = ManualClock::new();
    let policy = configure_bounded_policy(&clock).max_concurrent(3).build().unwrap();
    let (running_count, peak_count) = (Cell::new(0), Cell::new(0));
    let run_leaf = |_| async {
        peak_count.set(peak_count.get().max(running_count.replace(running_count.get() + 1) + 1));
        clock.sleep(ms(700)).await;
        running_count.set(running_count.get() - 1);
        Ok::<_, ()>(())
    };
    let run_children = |count| try_join_all((0..count).map(|_| retry(run_leaf, &policy)));
    let outer_calls = [1, 4, 2, 5, 3].map(|count| retry(move |_| run_children(count), &policy));
    assert!(clock.run(join_all(outer_calls)).iter().all(Result::is_ok));
    assert_eq!(peak_count.get(), 3);
}

#[test]
fn dropping_a_parent_releases_its_permit_and_stops_lending_it() {
    let clock = ManualClock::new();
    let policy = configure_policy(&clock).max_concurrent(1).build().unwrap();
    drop(start_call(retry(|_| retry(|_| hang_forever(), &policy), &policy)));
    let _running = start_call(retry(|_| hang_forever(), &policy));
    assert!(retry(|_| return_ok(), &policy).now_or_never().is_none());
    assert_eq!(policy.stats().calls, 4);
}
