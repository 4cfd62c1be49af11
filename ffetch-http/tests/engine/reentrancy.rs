//! A call made from a hook never waits for the outer call that runs the hook.

use ffetch_http::{Breaker, CircuitState};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt, join};

use crate::*;

#[derive(Clone, Copy, Debug)]
enum Hook {
    Request,
    Response,
    Factory,
}

const HOOKS: [Hook; 3] = [Hook::Request, Hook::Response, Hook::Factory];

/// Returns a builder for each kind of concurrency limit, set to 1, with no timeout that could hide
/// a deadlock.
fn configure_limits() -> [ClientBuilder<FnAdapter>; 2] {
    [new_builder().max_concurrent(1), new_builder().max_concurrent_per_origin(1)]
        .map(|builder| builder.attempt_timeout(None))
}

fn log_in(client: &Client, tasks: Option<&Tasks>) -> BoxFuture<'static, Result<(), BoxError>> {
    let call = client.get("http://mock/login").send().map_ok(drop).err_into();
    match tasks {
        Some(tasks) => tasks.spawn(call).boxed(),
        None => call.boxed(),
    }
}

async fn call_with_hook(
    hook: Hook,
    client: &Client,
    tasks: Option<Tasks>,
) -> Result<usize, BoxError> {
    let (call, client) = (client.put(URL), client.clone());
    let log_in = move || log_in(&client, tasks.as_ref());
    let call = match hook {
        Hook::Request => call.transform_request(move |request, _| log_in().map_ok(|()| request)),
        Hook::Response => call.transform_response(move |response| log_in().map_ok(|()| response)),
        Hook::Factory => call.body_with(move || log_in().map_ok(|()| "order")),
    };
    read_body_length(call.await?).await
}

fn build_mock(builder: ClientBuilder<FnAdapter>) -> Mock {
    Mock::with_clock(builder, |_, _, clock| (ms(10), build_slow_response(clock, ms(10), 1, 1)))
}

#[test]
fn a_call_inside_a_hook_gets_a_permit_immediately_even_if_the_queue_is_full() {
    for hook in HOOKS {
        for builder in configure_limits() {
            let mock = build_mock(builder.max_queued(3));
            mock.run(try_join_all((0..4).map(|_| call_with_hook(hook, &mock.client, None))))
                .unwrap();
            assert!(
                mock.arrival_times_ms().len() == 8 && mock.clock.elapsed() < secs(1),
                "{hook:?}"
            );
        }
    }
}

#[test]
fn a_call_spawned_by_a_hook_gets_a_permit_after_a_second() {
    for hook in HOOKS {
        for builder in configure_limits() {
            let mock = build_mock(builder);
            Tasks::run(&mock.clock, |tasks| call_with_hook(hook, &mock.client, Some(tasks)))
                .unwrap();
            assert!((secs(1)..ms(1_100)).contains(&mock.clock.elapsed()), "{hook:?}");
        }
    }
}

#[test]
fn a_call_nested_in_two_hooks_does_not_wait_for_the_outermost_call() {
    let mock = build_mock(new_builder().max_concurrent_per_origin(1));
    let client = mock.client.clone();
    let outer = mock.client.get(URL).transform_request(move |request, _| {
        let (middle, client) = (client.get("http://other/"), client.clone());
        let middle =
            middle.transform_request(move |request, _| log_in(&client, None).map_ok(|()| request));
        middle.send().map_ok(|_| request).err_into()
    });
    mock.run(outer.send()).unwrap();
    assert_eq!(mock.arrival_times_ms(), [0, 10, 20]);
}

#[test]
fn a_call_that_a_hook_makes_can_be_the_probe() {
    for hook in HOOKS {
        for should_spawn in [false, true] {
            let builder = new_builder().retries(0).breaker(Breaker::consecutive(1, secs(5)));
            let mock = Mock::script(builder, &[(0, 503), (10, 200)]);
            mock.get_status().unwrap();
            mock.clock.advance(secs(5));
            Tasks::run(&mock.clock, |tasks| {
                call_with_hook(hook, &mock.client, should_spawn.then_some(tasks))
            })
            .unwrap();
            assert_eq!(mock.client.circuit_state(URL), CircuitState::Closed);
        }
    }
}

/// Returns a mock whose first body fails after one of two bytes. The remaining byte takes 5 s.
fn build_truncating_mock(builder: ClientBuilder<FnAdapter>) -> Mock {
    Mock::with_clock(builder, |index, request, clock| match index {
        0 => (ms(0), build_slow_response(clock, ms(10), 1, 2)),
        _ if request.headers().contains_key("range") => {
            (ms(0), build_last_byte_response(clock, secs(5)))
        }
        _ => (ms(0), build_response(200)),
    })
}

#[test]
fn a_hook_that_runs_for_a_resume_can_call_the_client() {
    for should_spawn in [false, true] {
        for mock in configure_limits().map(build_truncating_mock) {
            let length = Tasks::run(&mock.clock, async |tasks| {
                let client = mock.client.clone();
                let call = mock.client.get(URL).transform_request(move |request, context| {
                    let login = (context.attempt() > 1)
                        .then(|| log_in(&client, should_spawn.then_some(&tasks)));
                    try_join_all(login).map_ok(|_| request)
                });
                read_body_length(call.await?).await
            });
            assert_eq!(length.unwrap(), 2);
        }
    }
}

#[test]
fn a_body_retains_its_permit_during_a_short_request_hook_of_its_resume() {
    for mock in configure_limits().map(build_truncating_mock) {
        let clock = mock.clock.clone();
        let call = mock
            .client
            .get(URL)
            .transform_request(move |request, _| clock.sleep(ms(10)).map(|()| Ok(request)));
        let download = async { read_body_length(call.await?).await };
        mock.run(async { join!(download, mock.client.get(URL).send()) }).0.unwrap();
        assert_eq!(mock.arrival_times_ms(), [10, 1_030, 6_030]);
    }
}

#[test]
fn a_body_retains_its_permit_while_a_response_hook_reads_it() {
    for builder in configure_limits() {
        let mock = Mock::with_clock(builder, |_, _, clock| {
            (ms(0), build_slow_response(clock, secs(5), 1, 1))
        });
        let call = mock.client.get(URL).transform_response(|response| {
            read_body_length(response).map_ok(|_| build_response(200))
        });
        mock.run(async { join!(call.send(), mock.client.get(URL).send()) }).0.unwrap();
        assert_eq!(mock.arrival_times_ms(), [0, 5_000]);
    }
}

#[test]
fn a_body_retains_its_permit_if_it_arrives_while_the_hook_of_a_hedge_is_running() {
    for builder in configure_limits() {
        let mock = Mock::with_clock(builder, |_, _, clock| {
            (ms(200), build_slow_response(clock, secs(5), 1, 1))
        });
        let call = mock.client.get(URL).hedge_after(ms(100)).transform_request(
            async |request, context| {
                if context.is_hedge() { std::future::pending().await } else { Ok(request) }
            },
        );
        let download = async { read_body_length(call.await?).await };
        mock.run(async { join!(download, mock.client.get(URL).send()) }).0.unwrap();
        assert_eq!(mock.arrival_times_ms(), [0, 5_200]);
    }
}

#[test]
fn an_unread_body_does_not_retain_the_queue_entry_of_its_hedge() {
    for builder in configure_limits() {
        let mock = Mock::with_clock(builder, |index, _, clock| match index {
            0 => (ms(500), build_slow_response(clock, secs(5), 1, 1)),
            1 => (ms(10), build_response(200)),
            _ => (secs(1), build_response(200)),
        });
        let client = mock.client.clone();
        let call =
            mock.client.get(URL).hedge_after(ms(100)).transform_request(move |request, context| {
                try_join_all(context.is_hedge().then(|| log_in(&client, None))).map_ok(|_| request)
            });
        let get = || mock.client.get(URL).send();
        let (unread, second, third) = mock.run(async { join!(call.send(), get(), get()) });
        assert!(unread.is_ok() && second.is_ok() && third.is_ok());
    }
}

#[test]
fn a_slow_call_inside_a_hook_keeps_the_borrowed_permit_from_other_calls() {
    for builder in [new_builder().max_concurrent(1), new_builder().max_concurrent_per_origin(1)] {
        let mock = Mock::script(builder, &[(5_000, 200), (10, 200)]);
        let client = mock.client.clone();
        let outer = mock.client.get(URL).transform_request(move |request, _| {
            client.get(URL).send().map_ok(|_| request).err_into()
        });
        mock.run(futures::future::try_join(outer.send(), mock.client.get(URL).send())).unwrap();
        assert_eq!(mock.arrival_times_ms(), [0, 5_000, 5_010]);
    }
}

#[test]
fn a_token_refresh_goes_ahead_of_the_calls_that_are_queued_for_the_rate() {
    let own_client = Arc::new(std::sync::OnceLock::<Client>::new());
    let client = Arc::clone(&own_client);
    let log_in = move || client.get().unwrap().get("login").send().map_ok(|_| "t0ken");
    let builder =
        new_builder().base_url(URL).rate_limit(ffetch_http::Rate::per_second(1)).auth(log_in);
    let mock = Mock::script(builder.attempt_timeout(secs(5)).retries(0), &[(10, 200)]);
    own_client.set(mock.client.clone()).unwrap();
    let calls = (0..20).map(|_| mock.client.get("orders").send());
    // The refresh starts only after the others have queued.
    mock.run(mock.client.get("warm-up").no_auth().send()).unwrap();
    mock.run(try_join_all(calls)).unwrap();
    assert_eq!(mock.arrivals.lock().unwrap()[1].1, "/login");
}

#[test]
fn only_one_of_the_calls_that_a_hook_makes_is_the_probe() {
    let builder = new_builder().retries(0).breaker(Breaker::consecutive(1, secs(5)));
    let mock = Mock::script(builder, &[(0, 503), (10, 200)]);
    mock.get_status().unwrap();
    mock.clock.advance(secs(5));
    let client = mock.client.clone();
    let outer = mock.client.get(URL).transform_request(move |request, _| {
        futures::future::join_all((0..5).map(|_| client.get(URL).send())).map(|_| Ok(request))
    });
    mock.run(outer.send()).unwrap();
    assert_eq!(mock.arrival_times_ms(), [0, 5_000, 5_010]);
}

#[test]
fn a_permit_is_reused_promptly_after_a_borrowed_body_that_outlives_its_parent() {
    let mock = Mock::with_clock(new_builder().max_concurrent(1), |_, _, clock| {
        (ms(0), build_slow_response(clock, ms(100), 1, 1))
    });
    let client = mock.client.clone();
    let outer = mock.client.get(URL).transform_response(move |response| {
        let nested = client.get(URL).send().err_into();
        nested.inspect(move |_| drop(response))
    });
    let read_outer = async { read_body_length(outer.await?).await };
    mock.run(async { join!(read_outer, mock.client.get(URL).send()) }).0.unwrap();
    let next_start = mock.arrival_times_ms()[2];
    assert!((100..=120).contains(&next_start), "{next_start} ms");
}
