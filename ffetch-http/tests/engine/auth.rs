//! Token refresh with `auth`.

use std::future::pending;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ffetch_http::adapter::causes;
use ffetch_http::{Breaker, ErrorKind, Rate, Token, mock};
use futures::future::{join_all, select};
use futures::{FutureExt, join, stream::FuturesUnordered};

use crate::mocks::{Api, get_header};
use crate::*;

type Builder = ClientBuilder<FnAdapter>;

/// A server that accepts only its latest token, and a client whose `auth` logs in through that same
/// client.
struct Service {
    api: Api,
    login_count: Arc<AtomicUsize>,
    valid_token_number: Arc<AtomicUsize>,
    arrivals: Arc<Mutex<Vec<Duration>>>,
}

impl Service {
    fn new(builder: Builder, login_latency: Duration, lifetime: Option<Duration>) -> Self {
        let (clock, client_cell) = (ManualClock::new(), Arc::new(OnceLock::<Client>::new()));
        let (login_count, valid_token_number) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let (count, latest_token_number, log, server_clock) =
            (login_count.clone(), valid_token_number.clone(), arrivals.clone(), clock.clone());
        let server = mock::Mock::new(move |request| {
            let (path, token) = (request.uri().path(), get_header(request, "authorization"));
            if path == "/login" {
                assert_eq!(token, "", "a call inside `auth` must not carry a token");
                latest_token_number.store(count.fetch_add(1, SeqCst) + 1, SeqCst);
                return mock::ok(format!("t{}", latest_token_number.load(SeqCst)))
                    .after(login_latency);
            }
            log.lock().unwrap().push(server_clock.elapsed());
            let is_authorized = token == format!("Bearer t{}", latest_token_number.load(SeqCst))
                && path != "/v1/unauthorized";
            let latency = if path == "/v1/slow" { secs(5) } else { ms(50) };
            mock::status(if is_authorized { 200 } else { 401 }).after(latency)
        });
        let client = client_cell.clone();
        let builder = builder.auth(move || {
            let login = client.get().unwrap().post("http://api.test/login").recv_text();
            login.map(move |login| login.map(|login| Token::from(login.body).expires_in(lifetime)))
        });
        let api = Api::new(&clock, builder, server);
        client_cell.set(api.client.clone()).unwrap();
        Self { api, login_count, valid_token_number, arrivals }
    }

    /// Returns a service whose client has cached a token that the server no longer accepts.
    fn with_expired_token(builder: Builder, login_latency: Duration) -> Self {
        let service = Self::new(builder, login_latency, None);
        assert_eq!(service.api.run(service.api.get_status("a")).unwrap(), 200);
        service.valid_token_number.store(0, SeqCst);
        service
    }

    fn login_count(&self) -> usize {
        self.login_count.load(SeqCst)
    }

    /// Runs `count` concurrent calls, and returns how many succeeded.
    fn run_concurrent_calls(&self, count: usize) -> usize {
        let calls: FuturesUnordered<_> = (0..count).map(|_| self.api.get_status("a")).collect();
        let status_codes: Vec<_> = self.api.run(calls.map(Result::unwrap).collect());
        status_codes.into_iter().filter(|status_code| *status_code == 200).count()
    }
}

#[test]
fn concurrent_calls_with_an_expired_token_cause_one_refresh() {
    for login_latency in [ms(100), secs(3)] {
        for builder in [
            new_builder(),
            new_builder().max_concurrent(1),
            new_builder().max_concurrent(8),
            new_builder().rate_limit(Rate::per_second(50.0)),
            new_builder().rate_limit(Rate::adaptive()).max_concurrent(8),
            new_builder().hedge_after(ms(20)),
            new_builder().hedge_after(ms(20)).rate_limit(Rate::per_second(50.0)).max_concurrent(8),
            new_builder().hedge_after(ms(20)).max_concurrent(8),
            new_builder().breaker(Breaker::consecutive(1, secs(60))),
            new_builder().dedupe(),
        ] {
            let case = format!("{login_latency:?} {builder:?}");
            let service = Service::with_expired_token(builder.retries(0), login_latency);
            assert_eq!(
                (service.run_concurrent_calls(1_000), service.login_count()),
                (1_000, 2),
                "{case}"
            );
            assert_eq!((service.api.client.pending().len(), service.api.clock.sleepers()), (0, 0));
        }
    }
}

#[test]
fn calls_that_waited_for_a_token_still_obey_the_rate_limit() {
    let service =
        Service::with_expired_token(new_builder().rate_limit(Rate::per_second(10.0)), secs(5));
    assert_eq!(service.run_concurrent_calls(100), 100);
    let arrivals = service.arrivals.lock().unwrap();
    let count_in_second = |window_start: &Duration| {
        arrivals
            .iter()
            .filter(|time| (*window_start..*window_start + secs(1)).contains(time))
            .count()
    };
    let max_per_second = arrivals.iter().map(count_in_second).max().unwrap();
    assert!(max_per_second <= 10, "{max_per_second} requests in one second");
}

#[test]
fn a_call_that_queued_after_a_refresh_sends_the_latest_token() {
    let service = Service::new(new_builder().max_concurrent(1), secs(3), Some(secs(10)));
    assert_eq!(service.run_concurrent_calls(1_000), 1_000);
    let authorizations = service.api.header_values("authorization");
    let token_numbers: Vec<u32> = authorizations
        .iter()
        .filter_map(|token| token.strip_prefix("Bearer t")?.parse().ok())
        .collect();
    assert!(token_numbers.is_sorted() && service.login_count() > 2);
}

#[test]
fn a_post_is_resent_once_with_its_body_but_a_stream_is_not() {
    let service = Service::with_expired_token(new_builder().retries(0), ms(1));
    let api = &service.api;
    assert_eq!(api.run(api.client.post("a").body("order").send()).unwrap().status(), 200);
    assert_eq!(api.server.requests().iter().filter(|request| request.body() == "order").count(), 2);

    service.valid_token_number.store(0, SeqCst);
    let stream = Body::from_stream(futures::stream::iter([Ok::<_, BoxError>("once")]), None);
    assert_eq!(api.run(api.client.post("a").body(stream).send()).unwrap().status(), 401);
    assert_eq!((api.run(api.get_status("a")).unwrap(), service.login_count()), (200, 3));
}

#[test]
fn a_401_for_an_already_replaced_token_starts_no_refresh() {
    let service = Service::with_expired_token(new_builder(), ms(1));
    let (slow, fast) = service
        .api
        .run(async { join!(service.api.get_status("slow"), service.api.get_status("a")) });
    assert_eq!((slow.unwrap(), fast.unwrap(), service.login_count()), (200, 200, 2));
}

#[test]
fn refreshes_followed_by_401_back_off_and_resume_after_the_backoff() {
    let service = Service::new(new_builder(), ms(1), None);
    let api = &service.api;
    while api.clock.elapsed() < secs(120) {
        assert_eq!(api.run(api.get_status("unauthorized")).unwrap(), 401);
    }
    assert!((8..=15).contains(&service.login_count()), "{}", service.login_count());
    service.valid_token_number.store(0, SeqCst);
    api.clock.advance(secs(30));
    assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
    service.valid_token_number.store(0, SeqCst);
    assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
}

#[test]
fn a_token_is_refreshed_early_by_ten_percent_of_its_lifetime_up_to_30_seconds() {
    for (lifetime, refresh_second) in [(100, 90), (3_600, 3_570)] {
        let service = Service::new(new_builder(), ms(0), Some(secs(lifetime)));
        let count_logins_at = |second| {
            service.api.clock.advance(secs(second) - service.api.clock.elapsed());
            assert_eq!(service.run_concurrent_calls(3), 3);
            service.login_count()
        };
        assert_eq!([0, refresh_second - 1, refresh_second].map(count_logins_at), [1, 1, 2]);
    }
}

/// Returns a client whose logins take 1 s. The first `fault_count` logins then run `fault`.
fn build_api_with_faults<F>(builder: Builder, fault_count: usize, fault: fn() -> F) -> Api
where
    F: Future<Output = Result<&'static str, BoxError>> + Send + 'static,
{
    let (clock, login_count) = (ManualClock::new(), AtomicUsize::new(0));
    let server_clock = clock.clone();
    let builder = builder.auth(move || {
        let (is_faulty, latency) =
            (login_count.fetch_add(1, SeqCst) < fault_count, server_clock.sleep(secs(1)));
        async move {
            latency.await;
            if is_faulty { fault().await } else { Ok("s3cret") }
        }
    });
    Api::new(&clock, builder, mock::Mock::script([mock::ok("")]))
}

fn format_error_chain(error: &ffetch_http::Error) -> String {
    causes(error).map(|cause| format!("{cause} {cause:?}\n")).collect()
}

#[test]
fn a_failed_refresh_returns_its_cause_to_all_waiters_and_is_retried_after_the_backoff() {
    for (api, cause) in [
        (
            build_api_with_faults(new_builder(), 1, || async { Err("wrong password".into()) }),
            "wrong password",
        ),
        (build_api_with_faults(new_builder(), 1, || async { panic!("in auth") }), "panicked"),
        (build_api_with_faults(new_builder(), 1, || async { Ok("s3cret\0") }), "control character"),
    ] {
        for result in api.run(join_all((0..20).map(|_| api.get_status("a")))) {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Hook);
            assert!(error.to_string().contains(cause), "{error}");
            assert!(!format_error_chain(&error).contains("s3cret"));
        }
        api.clock.advance(secs(1));
        assert_eq!((api.run(api.get_status("a")).unwrap(), api.request_count()), (200, 1));
    }
}

#[test]
fn a_hung_refresh_is_replaced_by_a_new_refresh() {
    for builder in
        [new_builder(), new_builder().max_concurrent(2), new_builder().attempt_timeout(None)]
    {
        let api = build_api_with_faults(builder, 1, pending);
        let results = api.run(join_all((0..20).map(|_| api.client.post("a").send())));
        assert!(results.into_iter().all(|result| result.unwrap().status() == 200));
    }
}

#[test]
fn a_refresh_timeout_names_auth_and_does_not_open_the_circuit() {
    let api = build_api_with_faults(
        new_builder().breaker(Breaker::consecutive(1, secs(600))),
        usize::MAX,
        pending,
    );
    let error = api.run(api.get_status("a")).unwrap_err();
    assert_eq!((error.kind(), api.request_count()), (ErrorKind::Timeout, 0), "{error}");
    assert!(error.to_string().contains("`auth`"), "{error}");
    assert!(!api.client.circuit_open());
}

#[test]
fn a_refresh_continues_after_the_call_that_started_it_is_dropped() {
    let api = build_api_with_faults(new_builder(), 0, pending);
    let dropped = || select(Box::pin(api.get_status("a")), api.clock.sleep(ms(500))).map(drop);
    let ((), surviving) = api.run(async { join!(dropped(), api.get_status("a")) });
    assert_eq!((surviving.unwrap(), api.clock.elapsed()), (200, secs(1)));
}

/// Starts a call, and drops it after `delay`.
fn drop_call_after(api: &Api, delay: Duration) {
    api.run(select(Box::pin(api.get_status("a")), api.clock.sleep(delay)).map(drop));
}

/// Returns a client whose `log_in` runs `issue_token` with the refresh's number, from 1, and the
/// number of refreshes so far.
fn build_api<F>(
    builder: Builder,
    issue_token: impl Fn(usize, ManualClock) -> F + Send + Sync + 'static,
) -> (Api, Arc<AtomicUsize>)
where
    F: Future<Output = Result<Token, BoxError>> + Send + 'static,
{
    let (clock, refresh_count) = (ManualClock::new(), Arc::new(AtomicUsize::new(0)));
    let (issuer_clock, counter) = (clock.clone(), refresh_count.clone());
    let builder =
        builder.auth(move || issue_token(counter.fetch_add(1, SeqCst) + 1, issuer_clock.clone()));
    (Api::new(&clock, builder, mock::Mock::script([mock::ok("")])), refresh_count)
}

/// Takes two steps of a second each, so it cannot complete in one poll after a suspension.
async fn issue_slowly(number: usize, clock: ManualClock) -> Result<Token, BoxError> {
    clock.sleep(secs(1)).await;
    clock.sleep(secs(1)).await;
    Ok(Token::bearer(format!("t{number}")).expires_in(secs(7_200)))
}

#[test]
fn the_next_call_continues_a_refresh_whose_only_caller_was_dropped() {
    for (idle_time, expected) in [(0, "Bearer t1"), (3_600, "Bearer t1"), (7_200, "Bearer t2")] {
        let (api, _) = build_api(new_builder().retries(0), issue_slowly);
        drop_call_after(&api, ms(500));
        api.clock.advance(secs(idle_time));
        assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
        assert_eq!(api.header_values("authorization"), [expected], "after {idle_time} s");
    }
}

#[test]
fn a_suspended_refresh_on_the_same_client_blocks_no_call() {
    for builder in [
        new_builder(),
        new_builder().max_concurrent(1),
        new_builder().max_concurrent_per_origin(1),
        new_builder().rate_limit(Rate::per_second(1.0)).max_concurrent(1),
        new_builder().rate_limit(Rate::adaptive()),
    ] {
        let case = format!("{builder:?}");
        let service = Service::new(builder.retries(0), secs(3), None);
        let api = &service.api;
        drop_call_after(api, ms(500));
        assert_eq!(api.client.pending().len(), 0, "{case}");
        api.run(api.client.idle());
        api.client.abort_all();
        api.clock.advance(secs(3_600));
        assert_eq!((service.run_concurrent_calls(3), service.login_count()), (3, 1), "{case}");
    }
}

#[test]
fn a_queued_call_continues_a_refresh_that_held_the_only_permit() {
    let service = Service::new(new_builder().max_concurrent(1).retries(0), secs(3), None);
    let api = &service.api;
    let dropped =
        async { drop(select(Box::pin(api.get_status("a")), api.clock.sleep(ms(500))).await) };
    let ((), queued) = api.run(async { join!(dropped, api.get_status("a")) });
    assert_eq!((queued.unwrap(), service.login_count()), (200, 1));
}

#[test]
fn a_suspended_refresh_is_dropped_with_the_client() {
    let resource = Arc::new(());
    let weak = Arc::downgrade(&resource);
    let (api, _) = build_api(new_builder(), move |_, _| {
        let resource = weak.upgrade();
        pending().inspect(move |_| drop(resource))
    });
    drop_call_after(&api, secs(1));
    assert_eq!((Arc::strong_count(&resource), api.clock.sleepers()), (2, 0));
    drop(api);
    assert_eq!(Arc::strong_count(&resource), 1);
}

#[test]
fn a_hung_refresh_times_out_on_the_sum_of_its_waits_and_is_replaced() {
    let api = build_api_with_faults(new_builder().attempt_timeout(secs(10)).retries(0), 1, pending);
    for _ in 0..2 {
        drop_call_after(&api, secs(4));
        api.clock.advance(secs(100));
    }
    let resumed_at = api.clock.elapsed();
    assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
    // 2 s of the timeout remained, and the next refresh takes 1 s.
    assert_eq!(api.clock.elapsed() - resumed_at, secs(3));
}

#[test]
fn a_refresh_that_failed_long_ago_does_not_fail_the_next_call() {
    let api = build_api_with_faults(new_builder(), 1, || async { Err("connection reset".into()) });
    drop_call_after(&api, ms(500));
    api.clock.advance(secs(60));
    assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
}

#[test]
fn a_token_is_used_until_it_expires_if_its_early_refresh_fails_or_hangs() {
    for hangs in [false, true] {
        let (api, refresh_count) =
            build_api(new_builder().retries(0), move |number, _| async move {
                match number {
                    1 => Ok(Token::bearer("t1").expires_in(secs(3_600))),
                    _ if hangs => pending().await,
                    _ => Err("issuer unavailable".into()),
                }
            });
        api.run(api.get_status("a")).unwrap();
        api.clock.advance(secs(3_580));
        for _ in 0..3 {
            assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
        }
        assert_eq!(
            (api.header_values("authorization"), refresh_count.load(SeqCst)),
            (vec!["Bearer t1".to_owned(); 4], 2)
        );
        api.clock.advance(secs(3_600) - api.clock.elapsed());
        let expected = if hangs { ErrorKind::Timeout } else { ErrorKind::Hook };
        assert_eq!(
            (api.run(api.get_status("a")).unwrap_err().kind(), api.request_count()),
            (expected, 4)
        );
    }
}

#[test]
fn failed_refreshes_back_off_and_calls_fail_with_the_last_cause() {
    let (api, refresh_count) = build_api(new_builder(), |number, _| async move {
        Err(format!("invalid_grant {number}").into())
    });
    let assert_fails = || {
        let error = api.run(api.get_status("a")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Hook);
        assert!(
            error.to_string().ends_with(&format!("invalid_grant {}", refresh_count.load(SeqCst))),
            "{error}"
        );
    };
    // With equal jitter, each delay is between half of its maximum and the maximum.
    for (index, max_delay) in [1, 2, 4, 8, 16, 30, 30].map(secs).into_iter().enumerate() {
        (0..100).for_each(|_| assert_fails());
        api.clock.advance(max_delay / 2 - ms(1));
        assert_fails();
        assert_eq!(refresh_count.load(SeqCst), index + 1);
        api.clock.advance(max_delay / 2 + ms(1));
    }
    assert_eq!(api.request_count(), 0);
}

#[test]
fn a_successful_refresh_resets_the_backoff() {
    let (api, refresh_count) = build_api(new_builder(), |number, _| async move {
        if number == 5 { Ok(Token::bearer("t").expires_in(secs(10))) } else { Err("down".into()) }
    });
    for (index, delay) in [0, 30, 30, 30, 30, 30, 1].into_iter().enumerate() {
        api.clock.advance(secs(delay));
        assert_eq!(api.run(api.get_status("a")).is_ok(), index == 4);
        assert_eq!(refresh_count.load(SeqCst), index + 1);
    }
}

#[test]
fn invalidate_token_forces_a_refresh_even_during_the_backoff() {
    let (api, _) = build_api(new_builder(), |number, _| async move {
        if number == 1 {
            Err("wrong password".into())
        } else {
            Ok(Token::bearer(format!("t{number}")))
        }
    });
    api.run(api.get_status("a")).unwrap_err();
    for _ in 0..2 {
        api.client.invalidate_token();
        api.run(join_all([api.get_status("a"), api.get_status("a")]));
    }
    assert_eq!(
        api.header_values("authorization"),
        ["Bearer t2", "Bearer t2", "Bearer t3", "Bearer t3"]
    );
}

#[test]
fn a_call_after_invalidate_token_waits_for_an_earlier_refresh_but_does_not_use_it() {
    let (api, _) = build_api(new_builder(), issue_slowly);
    let later_call = async {
        api.clock.sleep(ms(500)).await;
        api.client.invalidate_token();
        api.get_status("a").await
    };
    let (earlier, later) = api.run(async { join!(api.get_status("a"), later_call) });
    assert_eq!((earlier.unwrap(), later.unwrap(), api.clock.elapsed()), (200, 200, secs(4)));
    assert_eq!(api.header_values("authorization"), ["Bearer t1", "Bearer t2"]);
}

#[test]
fn an_unpolled_caller_does_not_block_the_refresh() {
    let api = build_api_with_faults(new_builder(), 0, pending);
    let mut unpolled_call = Box::pin(api.get_status("a"));
    assert!((&mut unpolled_call).now_or_never().is_none());
    assert_eq!((api.run(api.get_status("a")).unwrap(), api.clock.elapsed()), (200, secs(1)));
}

#[test]
fn no_auth_and_an_explicit_authorization_header_skip_the_refresh() {
    let api = build_api_with_faults(new_builder(), usize::MAX, pending);
    api.run(api.client.get("a").no_auth().send()).unwrap();
    api.run(api.client.get("a").bearer_auth("explicit").send()).unwrap();
    assert_eq!(api.header_values("authorization"), ["", "Bearer explicit"]);
}

#[test]
fn a_token_appears_in_no_debug_or_display_output() {
    let builder = new_builder().auth(|| async { Ok::<_, BoxError>("s3cret") });
    let mut output = format!("{builder:?}");
    let echo = mock::status(403).header("x-echo", "s3cret").body("s3cret");
    let api = Api::script(builder.retries(0), [mock::reset(), mock::hang(), echo]);
    for _ in 0..3 {
        let pending_debug =
            api.clock.sleep(secs(1)).map(|()| format!("{:?}", api.client.pending()));
        let (result, pending_debug) =
            api.run(async { join!(api.client.get("a").recv_json::<u8>(), pending_debug) });
        output += &(format_error_chain(&result.unwrap_err()) + &pending_debug);
    }
    output += &format!("{:?} {:?}", api.client, api.server.requests());
    assert_eq!(api.header_values("authorization"), ["Bearer s3cret"; 3]);
    assert!(!output.contains("s3cret"), "{output}");
}
