//! Message framing: declared lengths, and an unbounded request stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use ffetch_http::BoxError;

use crate::net::{Listener, drain};
use crate::prelude::*;

async fn a_truncated_body_whose_content_length_overflows_is_an_error<C: StandaloneClient>() {
    let client = C::client(build_settings::<C>());
    // The first value is 2^64 + 5, which would wrap around to the actual body length.
    for length in ["18446744073709551621", "18446744073709551615", "99999999999999999999999"] {
        let server = Server::script([raw(format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\nhello"
        ))]);
        assert!(client.get(server.url()).recv_bytes().await.is_err(), "{length}");
    }
}

async fn a_stream_is_sent_with_the_callers_content_length<C: TestClient>() {
    let server = Server::script([ok("")]);
    let put = build_request(Method::PUT, server.url()).header("content-length", "200000");
    assert_eq!(
        get_status::<C>(
            C::new(build_settings::<C>())
                .send(put.body(build_one_shot_body(generate_bytes(1, 200_000))))
                .await
        ),
        200
    );
    let request = &server.requests()[0];
    assert_eq!(
        (request.header_values("content-length"), request.header("transfer-encoding")),
        (vec!["200000"], None)
    );
    assert!(request.body == generate_bytes(1, 200_000));
}

async fn the_total_timeout_stops_an_upload_that_is_always_ready<C: TestClient>() {
    let (is_closed, is_exhausted) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (closed_flag, exhausted_flag) = (is_closed.clone(), is_exhausted.clone());
    let server = Listener::start(move |_, socket| {
        let closed_flag = closed_flag.clone();
        async move {
            drain(socket).await;
            closed_flag.store(true, SeqCst);
            Ok(())
        }
    });
    // The stream ends after 30 s, so that a client that never yields fails the test instead of
    // hanging.
    let start = Instant::now();
    let chunks = std::iter::from_fn(move || {
        exhausted_flag.store(start.elapsed() > secs(30), SeqCst);
        (!exhausted_flag.load(SeqCst)).then_some(Ok::<_, BoxError>("a few bytes"))
    });
    let put = build_request(Method::PUT, server.url("http"))
        .body(Body::from_stream(futures::stream::iter(chunks), None));
    let client = C::new(build_settings::<C>().total_timeout(SHORT_TIMEOUT));
    assert!(unwrap_error::<C>(client.send(put).await).is_total_timeout());
    wait_until(|| is_closed.load(SeqCst) || is_exhausted.load(SeqCst)).await;
    assert!(!is_exhausted.load(SeqCst), "the upload continued after the total timeout");
}

run_on!(built:
    a_truncated_body_whose_content_length_overflows_is_an_error,
    a_stream_is_sent_with_the_callers_content_length,
    the_total_timeout_stops_an_upload_that_is_always_ready,
);
