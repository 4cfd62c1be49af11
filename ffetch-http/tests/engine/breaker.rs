//! The circuit breaker of a `Client`, and `Circuit`.

use std::time::Duration;

use ffetch_http::{Breaker, Circuit, CircuitState, ErrorKind};
use futures::join;
use proptest::prelude::*;

use crate::*;

#[test]
fn in_flight_calls_stop_retrying_when_the_circuit_opens() {
    let mock = Mock::new(new_builder().breaker(Breaker::consecutive(1, secs(30))), |_, request| {
        (ms(request.uri().path()[1..].parse().unwrap()), build_response(503))
    });
    let get = |latency: u32| mock.client.get(format!("{URL}{latency}"));
    let (in_backoff, opening, in_flight) =
        mock.clock.run(async { join!(get(0).send(), get(100).retries(0).send(), get(200).send()) });
    assert_eq!(
        (opening.unwrap().status().as_u16(), in_flight.unwrap().status().as_u16()),
        (503, 503)
    );
    let error = in_backoff.unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts(), mock.arrival_times_ms().len()),
        (ErrorKind::CircuitOpen, 1, 3)
    );
}

#[test]
fn a_timeout_counts_as_a_failure_but_a_hook_error_does_not() {
    let mock = Mock::script(
        new_builder().retries(0).breaker(Breaker::consecutive(1, secs(30))),
        &[(99_000, 200)],
    );
    let failing_hook_call =
        mock.client.get(URL).transform_request(|_, _| async { Err("no".into()) });
    assert_eq!(
        (mock.clock.run(failing_hook_call.send()).unwrap_err().kind(), mock.client.circuit_open()),
        (ErrorKind::Hook, false)
    );
    assert_eq!(
        (mock.get_status().unwrap_err().kind(), mock.client.circuit_open()),
        (ErrorKind::Timeout, true)
    );
}

#[test]
fn failure_rate_requires_min_calls_and_ignores_calls_outside_its_window() {
    let clock = ManualClock::new();
    let circuit =
        Circuit::with_clock(Breaker::failure_rate(0.5, 4, secs(10), secs(30)), clock.clone());
    let record_failure = || circuit.admit().unwrap().failure();
    assert!(!(record_failure() || record_failure() || record_failure()));
    clock.advance(secs(10));
    (0..4).for_each(|_| assert!(!circuit.admit().unwrap().success()));
    assert_eq!(
        [record_failure(), record_failure(), record_failure(), record_failure()],
        [false, false, false, true]
    );
}

#[test]
fn origin_eviction_bounds_memory_and_retains_an_open_circuit() {
    let breaker = Breaker::consecutive(1, secs(30));
    for other_origin_status in [200, 503] {
        let client: Client =
            new_builder().retries(0).breaker(breaker).clock(ManualClock::new()).wrap(from_fn(
                move |request| async move {
                    Ok::<_, BoxError>(build_response(if request.uri().host() == Some("mock") {
                        503
                    } else {
                        other_origin_status
                    }))
                },
            ));
        let call = |url: String| futures::executor::block_on(client.get(url).send()).unwrap();
        call(URL.into());
        let growth = allocation_counter::measure(|| {
            (0..100_000).for_each(|index| drop(call(format!("http://mock{index}/"))))
        });
        assert!(growth.bytes_max < 5_000_000, "{growth:?}");
        assert!(
            other_origin_status == 503
                || client.circuit_state("HTTP://Mock:80/other") == CircuitState::Open
        );
    }
}

#[derive(Clone, Debug)]
enum Step {
    Begin,
    /// Ends the nth in-flight call: with a success, with a failure, or (`None`) by dropping it.
    End(usize, Option<bool>),
    Wait(u64),
}

/// The reference model. Each call is tagged with the `generation` in which it was admitted.
#[derive(Default)]
struct Model {
    generation: u32,
    failures: u32,
    open_until: Option<Duration>,
    is_probing: bool,
}

proptest! {
    #![proptest_config(build_proptest_config(1_000))]

    #[test]
    fn the_circuit_matches_the_reference_model(
        threshold in 1..4_u32,
        steps in prop::collection::vec(prop_oneof![
            4 => Just(Step::Begin),
            4 => (0..8_usize, prop::option::weighted(0.85, prop::bool::weighted(0.3))).prop_map(|(n, end)| Step::End(n, end)),
            1 => (0..15_u64).prop_map(Step::Wait),
        ], 0..120),
    ) {
        let clock = ManualClock::new();
        let circuit = Circuit::with_clock(Breaker::consecutive(threshold, secs(10)), clock.clone());
        let (mut model, mut calls) = (Model::default(), Vec::new());
        for step in steps {
            let now = clock.elapsed();
            match step {
                Step::Wait(seconds) => clock.advance(secs(seconds)),
                Step::Begin => match model.open_until {
                    Some(until) if now < until || model.is_probing => prop_assert_eq!(circuit.admit().err(), Some(until.saturating_sub(now))),
                    open => {
                        model.is_probing = open.is_some();
                        calls.push((circuit.admit().unwrap(), model.generation));
                    }
                },
                Step::End(..) if calls.is_empty() => {}
                Step::End(index, outcome) => {
                    let (permit, call_generation) = calls.remove(index % calls.len());
                    let is_current = call_generation == model.generation;
                    model.is_probing &= !is_current;
                    let Some(success) = outcome else { continue };
                    if is_current {
                        model.failures = if success { 0 } else { model.failures + 1 };
                    }
                    let is_transition = is_current && (model.open_until.is_some() || model.failures >= threshold);
                    prop_assert_eq!(if success { permit.success() } else { permit.failure() }, is_transition);
                    if is_transition {
                        model = Model { generation: model.generation + 1, open_until: (!success).then_some(now + secs(10)), ..Model::default() };
                    }
                }
            }
            prop_assert_eq!(circuit.state() == CircuitState::Closed, model.open_until.is_none());
        }
    }
}

#[test]
fn a_hung_server_opens_the_circuit_even_if_calls_spend_most_of_their_time_queued() {
    for limited_builder in
        [new_builder().max_concurrent(2), new_builder().max_concurrent_per_origin(2)]
    {
        let builder =
            limited_builder.total_timeout(secs(2)).breaker(Breaker::consecutive(5, secs(600)));
        let mock = &Mock::script(builder, &[(3_600_000, 200)]);
        mock.run(futures::future::join_all((0..200).map(|index| async move {
            mock.clock.sleep(ms(50) * index).await;
            mock.client.get(URL).await.unwrap_err()
        })));
        assert!(mock.client.circuit_open());
    }
}

#[test]
fn a_timeout_caused_by_a_slow_hook_does_not_open_the_circuit() {
    for (hook_seconds, should_open) in [(1, true), (29, false)] {
        let builder = new_builder().retries(0).breaker(Breaker::consecutive(1, secs(30)));
        let mock = Mock::script(builder, &[(99_000, 200)]);
        let clock = mock.clock.clone();
        let call = mock.client.get(URL).transform_request(move |request, _| {
            futures::FutureExt::map(clock.sleep(secs(hook_seconds)), |()| Ok(request))
        });
        assert_eq!(mock.run(call.send()).unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(mock.client.circuit_open(), should_open);
    }
}

#[test]
fn a_probe_succeeds_when_its_response_headers_arrive() {
    for base_builder in [new_builder(), new_builder().buffered()] {
        let builder = base_builder.retries(0).breaker(Breaker::consecutive(1, secs(5)));
        let mock = Mock::with_clock(builder, |index, _, clock| {
            (
                ms(0),
                if index == 0 {
                    build_response(503)
                } else {
                    build_slow_response(clock, secs(9), 1, 1)
                },
            )
        });
        mock.get_status().unwrap();
        mock.clock.advance(secs(5));
        let state = async { mock.client.circuit_state(URL) };
        assert_eq!(
            mock.run(async { join!(mock.client.get(URL).send(), state) }).1,
            CircuitState::Closed
        );
    }
}

#[test]
fn a_body_error_counts_as_a_failure_only_if_the_resume_fails() {
    // The response to the range request: the remaining bytes, the whole body again, or an error.
    for (status_code, should_open) in [(206, false), (200, true), (416, true), (503, true)] {
        let builder = new_builder().breaker(Breaker::consecutive(2, secs(30)));
        let mock = Mock::with_clock(builder, move |_, request, clock| match status_code {
            _ if !request.headers().contains_key("range") => {
                (ms(0), build_slow_response(clock, ms(1), 1, 2))
            }
            206 => (ms(0), build_last_byte_response(clock, ms(1))),
            _ => (ms(0), build_response(status_code)),
        });
        for expected in [false, should_open] {
            assert_eq!(
                mock.run(async { read_body_length(mock.client.get(URL).await?).await }).is_err(),
                should_open
            );
            assert_eq!(mock.client.circuit_open(), expected, "{status_code}");
        }
    }
}
