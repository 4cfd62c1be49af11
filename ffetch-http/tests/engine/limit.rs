//! Concurrency limits and their queues.

use ffetch_http::{Breaker, ErrorKind};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, join};

use crate::*;

#[test]
fn ten_thousand_queued_calls_start_in_fifo_order() {
    let mock = Mock::script(new_builder().max_concurrent(10), &[(1_000, 200)]);
    let calls: FuturesUnordered<_> =
        (0..10_000).map(|index| mock.client.get(format!("{URL}{index}")).send()).collect();
    mock.clock.run(calls.map(Result::unwrap).count());
    let arrivals = mock.arrivals.lock().unwrap();
    assert!(
        arrivals
            .iter()
            .cloned()
            .eq((0..10_000).map(|index| (secs(index / 10), format!("/{index}"))))
    );
}

#[test]
fn a_call_dropped_or_aborted_at_any_stage_releases_its_permit_and_queue_entry() {
    let mock = Mock::script(new_builder().max_concurrent(1).max_queued(3), &[(1_000, 200)]);
    let start_call = || {
        let mut call = mock.client.get(URL).send().boxed();
        assert!((&mut call).now_or_never().is_none());
        call
    };
    let (running, granted, queued, aborted) =
        (start_call(), start_call(), start_call(), start_call());
    assert_eq!(mock.get_status().unwrap_err().kind(), ErrorKind::QueueFull);
    assert_eq!(
        mock.client.pending().iter().map(|call| call.attempt()).collect::<Vec<_>>(),
        [1, 0, 0, 0]
    );
    mock.client.pending()[3].abort();
    assert_eq!(mock.clock.run(aborted).unwrap_err().kind(), ErrorKind::Aborted);
    drop(queued);
    // The permit is granted to a call that is dropped before it is polled again.
    drop((running, granted));
    assert_eq!((mock.get_status().unwrap(), mock.arrival_times_ms()), (200, vec![0, 0]));
    let (_running, _queued) = (start_call(), start_call());
    assert_eq!(mock.arrival_times_ms().len(), 3);
}

#[test]
fn queue_time_counts_toward_the_total_timeout_and_not_against_the_breaker() {
    let mock = Mock::script(
        new_builder().max_concurrent(1).breaker(Breaker::consecutive(1, secs(30))),
        &[(5_000, 200)],
    );
    let get = |timeout_seconds| {
        mock.client.get(URL).attempt_timeout(secs(6)).total_timeout(secs(timeout_seconds)).send()
    };
    let (succeeded, queued, interrupted, long_timeout) =
        mock.clock.run(async { join!(get(9), get(2), get(7), get(99)) });
    assert!(succeeded.is_ok() && long_timeout.is_ok() && !mock.client.circuit_open());
    let errors = [queued, interrupted].map(|result| {
        result.map_err(|error| (error.is_total_timeout(), error.attempts())).unwrap_err()
    });
    assert_eq!(errors, [(true, 0), (true, 1)]);
}

#[test]
fn an_aborted_probe_releases_its_concurrency_and_probe_permits() {
    let builder =
        new_builder().retries(0).max_concurrent(1).breaker(Breaker::consecutive(1, secs(1)));
    let mock = Mock::script(builder, &[(0, 503), (9_000, 200), (0, 200)]);
    assert_eq!(mock.get_status().unwrap(), 503);
    mock.clock.advance(secs(1));
    let (probe, ()) = mock
        .clock
        .run(async { join!(mock.client.get(URL).send(), async { mock.client.abort_all() }) });
    assert_eq!(probe.unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!((mock.get_status().unwrap(), mock.client.circuit_open()), (200, false));
}

#[test]
fn a_call_queued_on_its_origin_holds_no_client_wide_permit() {
    let builder = new_builder().max_concurrent(2).max_concurrent_per_origin(1);
    let mock = Mock::script(builder, &[(1_000, 200)]);
    let urls = ["http://a/1", "http://A:80/2", "http://a/3", "http://a:81/4", "https://a/5"];
    mock.run(futures::future::try_join_all(urls.map(|url| mock.client.get(url).send()))).unwrap();
    let mut arrivals = mock.arrivals.lock().unwrap().clone();
    arrivals.sort_by(|a, b| a.1.cmp(&b.1));
    assert_eq!(Vec::from_iter(arrivals.iter().map(|(time, _)| time.as_secs())), [0, 1, 2, 0, 1]);
}
