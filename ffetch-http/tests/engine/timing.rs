//! Backoff delays, `Retry-After` and timeouts.

use std::time::Duration;

use ffetch_http::http::Response;
use ffetch_http::{Backoff, Body, BoxError, Client, Error, ErrorKind, FnAdapter, Jitter, Options};
use futures::StreamExt;

use crate::*;

fn build_retry_after_mock(
    builder: ClientBuilder<FnAdapter>,
    status_code: u16,
    retry_after: &'static str,
) -> Mock {
    let response = move || {
        Response::builder()
            .status(status_code)
            .header("retry-after", retry_after)
            .body(Body::empty())
            .unwrap()
    };
    Mock::new(builder, move |index, _| {
        (ms(0), if index == 0 { response() } else { build_response(200) })
    })
}

#[test]
fn the_defaults_are_three_retries_a_200_ms_base_delay_and_a_30_s_attempt_timeout() {
    let mock = Mock::script(Client::builder(), &[(3_600_000, 200)]);
    let error = mock.get_status().unwrap_err();
    assert_eq!(
        error.to_string(),
        "GET http://mock/: timed out waiting for the server after 4 attempts"
    );
    assert!((secs(120)..=secs(120) + ms(200 + 400 + 800)).contains(&mock.clock.elapsed()));
}

#[test]
fn the_default_jitter_covers_a_range_that_doubles_from_200_ms() {
    let runs = Vec::from_iter((0..300).map(|_| {
        let mock = Mock::script(Client::builder(), &[(0, 503)]);
        mock.get_status().unwrap();
        mock.arrival_times_ms()
    }));
    for (retry, cap) in [200, 400, 800].into_iter().enumerate() {
        let delays = || runs.iter().map(|times| times[retry + 1] - times[retry]);
        let (min_delay, max_delay) = (delays().min().unwrap(), delays().max().unwrap());
        assert!(
            min_delay < cap / 4 && (cap * 3 / 4..=cap).contains(&max_delay),
            "delays range from {min_delay} to {max_delay} ms with a cap of {cap} ms"
        );
    }
}

#[test]
fn each_backoff_delay_elapses_in_full() {
    let backoff = Backoff::exponential(ms(100), 3.0).max_delay(ms(500)).jitter(Jitter::None);
    let mock = Mock::script(new_builder().backoff(backoff), &[(10, 503)]);
    assert_eq!(
        (mock.get_status().unwrap(), mock.arrival_times_ms()),
        (503, vec![0, 110, 420, 930])
    );
}

#[test]
fn retry_delay_returning_retry_after_unchanged_does_not_bypass_max_retry_after() {
    for status_code in [429, 503] {
        let mock = build_retry_after_mock(
            new_builder().retry_delay(|retrying| retrying.delay()),
            status_code,
            "3600",
        );
        assert_eq!((mock.get_status().unwrap(), mock.clock.elapsed()), (status_code, ms(0)));
    }
}

#[test]
fn options_override_only_explicitly_set_values() {
    let five_retries = Options::new().retries(5);
    let expected = Vec::from_iter((0..6).map(|attempt| attempt * 31_000));
    let mock = Mock::script(new_builder().options(five_retries), &[(3_600_000, 200)]);
    assert_eq!(
        (mock.get_status().unwrap_err().kind(), &mock.arrival_times_ms()),
        (ErrorKind::Timeout, &expected)
    );

    let mock = Mock::script(new_builder(), &[(3_600_000, 200)]);
    mock.run(mock.client.get(URL).options(five_retries).send()).unwrap_err();
    assert_eq!(mock.arrival_times_ms(), expected);

    let mock = Mock::script(
        new_builder().options(five_retries.attempt_timeout(None)),
        &[(3_600_000, 200)],
    );
    assert_eq!(mock.get_status().unwrap(), 200);
}

#[test]
fn a_body_that_is_always_ready_stops_at_the_total_timeout_or_an_abort() {
    for (buffered, should_abort) in [(true, true), (true, false), (false, true), (false, false)] {
        let with_timeout = new_builder().total_timeout(secs(1));
        let with_timeout = if buffered { with_timeout.buffered() } else { with_timeout };
        let mock = Mock::new(with_timeout, |_, _| {
            let chunks = futures::stream::repeat("x").take(100_000).map(Ok::<_, BoxError>);
            (ms(0), Response::new(Body::from_stream(chunks, None)))
        });
        let (client, clock) = (mock.client.clone(), mock.clock.clone());
        let call = mock.client.get(URL).on_progress(move |progress| {
            assert!(progress.received <= 100, "the body was read after the timeout or abort");
            match progress.received {
                100 if should_abort => client.abort_all(),
                100 => clock.advance(secs(1)),
                _ => {}
            }
        });
        let error = mock.run(async { read_body_length(call.await?).await }).unwrap_err();
        let kind = if should_abort { ErrorKind::Aborted } else { ErrorKind::Timeout };
        assert_eq!(Error::<FnAdapter>::find(&*error).unwrap().kind(), kind);
    }
}

#[test]
fn retry_after_is_not_capped_by_max_delay() {
    let mock = build_retry_after_mock(
        new_builder().backoff(Backoff::LINEAR.max_delay(secs(1))),
        503,
        "120",
    );
    assert_eq!(mock.get_status().unwrap(), 200);
    assert!((120_000..=132_000).contains(&mock.arrival_times_ms()[1]));
}

#[test]
fn retry_after_does_not_make_a_response_retryable() {
    for status_code in [400, 401, 404] {
        assert_eq!(
            build_retry_after_mock(new_builder(), status_code, "1").get_status().unwrap(),
            status_code
        );
    }
    assert_eq!(
        build_retry_after_mock(new_builder().retries(0), 503, "1").get_status().unwrap(),
        503
    );
}

#[test]
fn jitter_on_retry_after_does_not_push_the_retry_past_the_deadline() {
    for _ in 0..50 {
        assert_eq!(
            build_retry_after_mock(new_builder().total_timeout(ms(10_001)), 503, "10")
                .get_status()
                .unwrap(),
            200
        );
    }
}

#[test]
fn retry_delay_overrides_a_retry_after_above_max_retry_after() {
    let mock = build_retry_after_mock(
        new_builder().retry_delay(|retrying| retrying.delay().min(secs(5))),
        503,
        "7200",
    );
    assert_eq!((mock.get_status().unwrap(), mock.arrival_times_ms()), (200, vec![0, 5_000]));
}

#[test]
fn the_total_timeout_interrupts_an_attempt_but_returns_an_already_received_response() {
    let error = Mock::script(new_builder().total_timeout(secs(5)), &[(0, 503), (9_000, 200)])
        .get_status()
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.is_total_timeout(), error.attempts()),
        (ErrorKind::Timeout, true, 2)
    );

    let mock = Mock::script(new_builder().total_timeout(ms(1_500)), &[(0, 503)]);
    assert_eq!((mock.get_status().unwrap(), mock.clock.elapsed()), (503, secs(1)));
}

/// Returns a client whose response bodies yield one byte per second for 120 s.
fn build_slow_body_client(builder: ClientBuilder<FnAdapter>) -> (Client, ManualClock) {
    let clock = ManualClock::new();
    let server_clock = clock.clone();
    let client = builder.clock(clock.clone()).wrap(from_fn(move |_| {
        let server_clock = server_clock.clone();
        let bytes = futures::stream::iter(0..120)
            .then(move |_| server_clock.sleep(secs(1)))
            .map(|()| Ok::<_, BoxError>("x"));
        async { Ok::<_, BoxError>(Response::new(Body::from_stream(bytes, Some(120)))) }
    }));
    (client, clock)
}

async fn download_length(client: &Client, pause: impl AsyncFn()) -> Result<usize, BoxError> {
    let (mut body, mut length) = (client.get(URL).await?.into_body(), 0);
    while let Some(chunk) = body.chunk().await? {
        length += chunk.len();
        pause().await;
    }
    Ok(length)
}

#[test]
fn a_steady_download_does_not_time_out_however_long_the_reader_pauses() {
    for (builder, pause) in [
        (new_builder(), Duration::ZERO),
        (new_builder(), secs(60)),
        (new_builder().buffered(), Duration::ZERO),
    ] {
        let (client, clock) = build_slow_body_client(builder);
        assert_eq!(
            clock.run(download_length(&client, async || clock.sleep(pause).await)).unwrap(),
            120
        );
        assert_eq!(client.stats().retries, 0);
    }
}

#[test]
fn the_total_timeout_covers_the_body_and_the_response_hook() {
    let with_timeout = || new_builder().total_timeout(ms(50_500));
    for builder in [
        with_timeout(),
        with_timeout().buffered(),
        with_timeout().transform_response(|_| std::future::pending()),
    ] {
        let (client, clock) = build_slow_body_client(builder);
        let error = clock.run(download_length(&client, async || {})).unwrap_err();
        assert!(Error::<FnAdapter>::find(&*error).unwrap().is_total_timeout());
        assert_eq!(clock.elapsed(), ms(50_500));
    }
}

#[test]
fn a_hook_that_turns_a_get_into_a_post_makes_it_unsafe_to_resend() {
    let builder = new_builder().transform_request(|mut request, _| async {
        *request.method_mut() = ffetch_http::Method::POST;
        Ok(request)
    });
    let mock = Mock::script(builder, &[(0, 502)]);
    assert_eq!((mock.get_status().unwrap(), mock.arrival_times_ms().len()), (502, 1));
}
