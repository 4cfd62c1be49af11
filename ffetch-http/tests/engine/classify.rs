//! `classify`, `should_retry`, and the bodies of error responses.

use ffetch_http::{Breaker, ErrorKind, Outcome, Verdict, mock};

use crate::mocks::Api;
use crate::*;

fn classify_by_body(outcome: &Outcome<'_, FnAdapter>) -> Option<Verdict> {
    match outcome.body()? {
        b"throttled" => Some(Verdict::Throttled),
        b"wait" => Some(Verdict::ThrottledFor(secs(20))),
        b"again" => Some(Verdict::Retry),
        b"no credit" => Some(Verdict::Stop),
        _ => None,
    }
}

#[test]
fn only_a_throttled_verdict_resends_a_post() {
    for (status_code, body, expected) in [
        (400, "throttled", "done"),
        (200, "throttled", "done"),
        (400, "again", "again"),
        (429, "no credit", "no credit"),
        (429, "other", "done"),
    ] {
        let api = Api::script(
            new_builder().classify(classify_by_body),
            [mock::status(status_code).body(body), mock::ok("done")],
        );
        assert_eq!(
            api.run(api.client.post("a").recv_text()).unwrap().body,
            expected,
            "{status_code} {body}"
        );
    }
    let api = Api::script(new_builder().classify(|_| Verdict::Throttled), [mock::reset()]);
    assert_eq!(api.run(api.client.post("a").send()).unwrap_err().attempts(), 1);
}

#[test]
fn a_verdict_sets_the_delay_and_is_recorded_by_the_breaker() {
    let api = Api::script(
        new_builder().classify(classify_by_body),
        [mock::status(400).body("wait"), mock::ok("")],
    );
    assert_eq!(api.run(api.get_status("a")).unwrap(), 200);
    assert!((secs(20)..=secs(22)).contains(&api.clock.elapsed()));
    for (status_code, body, should_open) in
        [(500, "no credit", false), (200, "again", true), (500, "", true)]
    {
        let builder = new_builder().retries(0).breaker(Breaker::consecutive(1, secs(60)));
        let api =
            Api::script(builder.classify(classify_by_body), [mock::status(status_code).body(body)]);
        assert_eq!(
            (api.run(api.get_status("a")).unwrap(), api.client.circuit_open()),
            (status_code, should_open)
        );
    }
}

#[test]
fn a_hook_receives_a_prefix_of_a_long_error_body_and_the_caller_receives_all_of_it() {
    const BODY_LENGTH: usize = 200_000;
    let chunked =
        (0..20).fold(mock::status(400), |reply, _| reply.chunk(ms(1), vec![7; BODY_LENGTH / 20]));
    for (reply, expected_streamed, expected_buffered) in [
        (mock::status(400).body(vec![7; BODY_LENGTH]), Some(65_536), Some(65_536)),
        (chunked, Some(65_536), Some(65_536)),
        (mock::ok(vec![7; BODY_LENGTH]), None, Some(BODY_LENGTH)),
    ] {
        for should_retry in [false, true] {
            let hook_body_lengths = Arc::new(Mutex::new(Vec::new()));
            let log = hook_body_lengths.clone();
            let builder = new_builder().retries(1).should_retry(move |outcome| {
                log.lock().unwrap().push(outcome.body().map(<[u8]>::len));
                should_retry
            });
            let api = Api::script(builder, [reply.clone()]);
            assert_eq!(
                api.run(async { read_body_length(api.client.get("a").await?).await }).unwrap(),
                BODY_LENGTH
            );
            assert_eq!(api.run(api.client.get("a").recv_bytes()).unwrap().body.len(), BODY_LENGTH);
            let hook_body_lengths = hook_body_lengths.lock().unwrap();
            assert_eq!(
                (hook_body_lengths[0], hook_body_lengths[hook_body_lengths.len() - 1]),
                (expected_streamed, expected_buffered)
            );
        }
    }
}

#[test]
fn a_stalled_or_truncated_error_body_is_classified_by_the_bytes_received() {
    let throttled = || mock::status(400).body("throttled");
    for (reply, expected_elapsed) in
        [(throttled().then_stall(), secs(2)), (throttled().then_cut(), secs(1))]
    {
        let builder =
            new_builder().attempt_timeout(ms(500)).read_timeout(secs(9)).classify(classify_by_body);
        let api = Api::script(builder, [reply, mock::ok("")]);
        assert_eq!(
            (api.run(api.client.post("a").send()).unwrap().status().as_u16(), api.clock.elapsed()),
            (200, expected_elapsed)
        );
    }
    let slow = mock::status(400).body("a").chunk(secs(5), "b");
    let api = Api::script(
        new_builder().classify(classify_by_body),
        [slow, mock::status(400).body("a").then_cut()],
    );
    assert_eq!(api.run(api.client.get("a").recv_text()).unwrap().body, "ab");
    assert!(api.run(async { read_body_length(api.client.get("a").await.unwrap()).await }).is_err());
}

#[test]
fn recv_json_retains_the_full_non_2xx_response_in_the_error() {
    let not_found = mock::status(404).header("x-why", "gone").json(&[4, 0, 4]);
    let api = Api::script(new_builder(), [not_found.clone(), not_found, mock::ok("<html>")]);
    let error = api.run(api.client.get("a").recv_json::<Vec<u8>>()).unwrap_err();
    assert_eq!((error.kind(), error.status().unwrap().as_u16()), (ErrorKind::Status, 404));
    let response = error.response().unwrap();
    assert_eq!(response.headers()["x-why"], "gone");
    assert_eq!(response.json(), Some([4, 0, 4]));
    let text = api.run(api.client.get("a").recv_text()).unwrap();
    assert_eq!(text.error_for_status().unwrap_err().body(), "[4,0,4]");
    let error = api.run(api.client.get("a").recv_json::<u8>()).unwrap_err();
    assert_eq!((error.kind(), error.response().is_none()), (ErrorKind::Decode, true));
}
