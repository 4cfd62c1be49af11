//! Large and streamed request bodies.

use ffetch_http::BoxError;
use futures::StreamExt;

use crate::prelude::*;

async fn a_one_shot_stream_is_sent_once<C: TestClient>() {
    for status_code in [503, 429] {
        let server = Server::script([status(status_code), ok("")]);
        let put = build_request(Method::PUT, server.url())
            .body(build_one_shot_body(generate_bytes(1, 200_000)));
        assert_eq!(get_status::<C>(C::new(build_settings::<C>()).send(put).await), status_code);
        let [request] = &server.requests()[..] else { panic!("expected exactly one request") };
        assert!(request.body == generate_bytes(1, 200_000));
    }
}

async fn body_with_resends_a_complete_stream<C: StandaloneClient>() {
    let server = Server::script([status(503), reset(), ok("")]);
    let put = C::client(build_settings::<C>())
        .put(server.url())
        .body_with(|| async { Ok::<_, BoxError>(build_one_shot_body(generate_bytes(1, 200_000))) });
    assert_eq!(get_status::<C>(put.send().await), 200);
    assert_eq!(
        server
            .requests()
            .iter()
            .filter(|request| request.body == generate_bytes(1, 200_000))
            .count(),
        3
    );
}

async fn a_body_factory_error_ends_the_call<C: StandaloneClient>() {
    let server = Server::script([ok("")]);
    let put = C::client(build_settings::<C>())
        .put(server.url())
        .body_with(|| async { Err::<String, _>("no such file") });
    let error = unwrap_error::<C>(put.send().await);
    assert!(error.kind() == ErrorKind::Hook && error.to_string().ends_with("no such file"));
    assert_eq!(server.connection_count(), 0);
}

async fn a_failed_stream_is_never_received_as_a_complete_request<C: TestClient>() {
    let server = Server::script([ok("")]);
    let failing_body = Body::from_stream(futures::stream::iter([Ok("half"), Err("disk")]), None);
    let short_body = Body::from_stream(futures::stream::iter([Ok::<_, BoxError>("half")]), Some(8));
    for body in [failing_body, short_body] {
        assert!(
            C::new(build_settings::<C>())
                .send(build_request(Method::PUT, server.url()).body(body))
                .await
                .is_err()
        );
    }
    assert_eq!(server.requests(), []);
}

async fn the_attempt_timeout_does_not_end_an_upload_that_makes_progress<C: TestClient>() {
    let server = Server::script([ok("")]);
    let slow_stream = futures::stream::iter(0..15).then(|_| async {
        sleep(SHORT_TIMEOUT / 10).await;
        Ok::<_, BoxError>("x")
    });
    let put = build_request(Method::PUT, server.url()).body(Body::from_stream(slow_stream, None));
    assert_eq!(
        get_status::<C>(
            C::new(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT)).send(put).await
        ),
        200
    );
    assert_eq!(server.requests()[0].body, [b'x'; 15]);
}

async fn the_attempt_timeout_does_not_end_a_large_upload_to_a_slow_reader<C: TestClient>() {
    // The upload takes 160 delays of 15 ms. Draining the socket buffers at the end takes a small
    // fraction of that.
    let server = Server::script([ok("")]).with_read_delay(ms(15)).without_request_log();
    let put = build_request(Method::PUT, server.url()).body(vec![7; 40 << 20]);
    assert_eq!(
        get_status::<C>(C::new(build_settings::<C>().attempt_timeout(ms(1500))).send(put).await),
        200
    );
    assert_eq!(server.connection_count(), 1);
}

async fn an_upload_that_the_server_never_reads_times_out<C: TestClient>() {
    let idle_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let put = build_post(format!("http://{}/", idle_listener.local_addr().unwrap()))
        .body(vec![7; 40 << 20]);
    assert_eq!(
        unwrap_error::<C>(C::new(build_settings::<C>().attempt_timeout(ms(200))).send(put).await)
            .kind(),
        ErrorKind::Timeout
    );
}

run_on!(all:
    a_one_shot_stream_is_sent_once,
    a_failed_stream_is_never_received_as_a_complete_request,
    the_attempt_timeout_does_not_end_an_upload_that_makes_progress,
    the_attempt_timeout_does_not_end_a_large_upload_to_a_slow_reader,
    an_upload_that_the_server_never_reads_times_out,
);
run_on!(clients: body_with_resends_a_complete_stream, a_body_factory_error_ends_the_call);
