//! Which requests are retried, and `Retry-After`.

use std::sync::{Barrier, Mutex};
use std::time::{Duration, SystemTime};

use ffetch_http::Backoff;

use crate::prelude::*;

async fn a_get_recovers_from_a_reset_a_503_and_a_timeout<C: TestClient>() {
    let server = Server::script([reset(), status(503), hang(), ok("done")]);
    let client = C::new(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT));
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, "done");
    assert_eq!((server.requests().len(), client.stats().retries), (4, 3));
}

async fn each_status_is_retried_as_documented<C: TestClient>() {
    let client = C::new(build_settings::<C>().retries(1));
    let retried = [(408, 2, 2), (429, 2, 2), (500, 2, 1), (502, 2, 1), (503, 2, 1), (504, 2, 1)];
    let not_retried = [200, 400, 401, 404, 409, 501, 505].map(|status| (status, 1, 1));
    for (status_code, expected_gets, expected_posts) in retried.into_iter().chain(not_retried) {
        let server = Server::script([status(status_code)]);
        assert_eq!(get_status::<C>(client.get(server.url()).await), status_code);
        assert_eq!(get_status::<C>(client.send(build_post(server.url())).await), status_code);
        let count_requests =
            |method| server.requests().iter().filter(|request| request.method == method).count();
        assert_eq!(
            (count_requests("GET"), count_requests("POST")),
            (expected_gets, expected_posts),
            "{status_code}"
        );
    }
}

async fn only_idempotent_methods_and_requests_with_a_key_are_resent<C: TestClient>() {
    let client = C::new(build_settings::<C>().retries(1));
    let idempotent = ["HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"].map(|method| (method, "", 2));
    for (method, key, expected_requests) in
        idempotent.into_iter().chain([("PATCH", "", 1), ("POST", " ", 1), ("POST", "k1", 2)])
    {
        let server = Server::script([status(502)]);
        let request =
            build_request(method.parse().unwrap(), server.url()).header("idempotency-key", key);
        assert_eq!(get_status::<C>(client.send(request).await), 502);
        assert_eq!(server.requests().len(), expected_requests, "{method} {key:?}");
    }
}

async fn the_final_503_is_returned_with_its_body<C: TestClient>() {
    let server = Server::with_request_index(|index, _| status(503).body(format!("try {index}")));
    assert_eq!(
        read_body::<C>(C::new(build_settings::<C>()).get(server.url()).await).await,
        "try 3"
    );
}

async fn an_earlier_response_is_never_returned_for_a_later_failure<C: TestClient>() {
    let server = Server::script([status(503), reset()]);
    let error = unwrap_error::<C>(C::new(build_settings::<C>()).get(server.url()).await);
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::RetryLimit, 4));
    assert!(error.native().is_some() && std::error::Error::source(&error).is_some());

    let server = Server::script([status(503), hang()]);
    let error = unwrap_error::<C>(
        C::new(build_settings::<C>().retries(1).attempt_timeout(SHORT_TIMEOUT))
            .get(server.url())
            .await,
    );
    assert_eq!((error.kind(), error.is_total_timeout()), (ErrorKind::Timeout, false));
}

async fn a_post_is_not_resent_after_a_reset_or_a_timeout<C: TestClient>() {
    let client = C::new(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT));
    for (reply, kind) in
        [(reset(), ErrorKind::Network), (raw(""), ErrorKind::Network), (hang(), ErrorKind::Timeout)]
    {
        // The first call leaves a pooled connection. Clients retry internally only on reused
        // connections.
        let server = Server::script([ok("warm"), reply, ok("twice")]);
        read_body::<C>(client.get(server.url()).await).await;
        let error = unwrap_error::<C>(client.send(build_post(server.url())).await);
        assert_eq!((error.kind(), error.attempts(), server.requests().len()), (kind, 1, 2));
    }
}

async fn an_empty_post_is_not_resent_when_a_reused_connection_is_reset<C: TestClient>() {
    let server = Server::script([ok("warm"), reset(), ok("twice")]);
    let client = C::new(build_settings::<C>());
    read_body::<C>(client.get(server.url()).await).await;
    assert_eq!(
        unwrap_error::<C>(client.send(build_request(Method::POST, server.url())).await).kind(),
        ErrorKind::Network
    );
    assert_eq!(server.requests().len(), 2);
}

/// curl reconnects internally, and would report only the refused connection.
async fn a_post_whose_server_crashes_is_not_classified_as_not_sent<C: TestClient>() {
    let server = Server::script([ok("warm"), hang()]);
    let (client, url) = (C::new(build_settings::<C>()), server.url());
    read_body::<C>(client.get(&url).await).await;
    let crash = async move { wait_until(|| server.requests().len() == 2).await };
    let (result, ()) = futures::join!(client.send(build_post(url)), crash);
    assert_eq!(unwrap_error::<C>(result).attempts(), 1);
}

async fn a_post_to_a_port_that_opens_later_arrives_once<C: TestClient>() {
    let (port, (servers, recorder)) = (Port::closed(), Log::pair());
    let (url, port) = (port.url(), Mutex::new(Some(port)));
    let start_server =
        move || port.lock().unwrap().take().map(|port| recorder.push(port.serve(|_| ok("made"))));
    let client = C::new(build_settings::<C>().on_retry(move |_| start_server().unwrap_or(())));
    assert_eq!(get_status::<C>(client.send(build_post(url)).await), 200);
    assert_eq!(servers.take()[0].requests().len(), 1);
}

async fn a_put_is_resent_with_the_same_body_and_headers<C: TestClient>() {
    let server = Server::script([status(500), reset(), ok("")]);
    let put = build_request(Method::PUT, server.url())
        .header("content-type", "application/json")
        .body(r#"{"a":1}"#);
    assert_eq!(
        get_status::<C>(
            C::new(build_settings::<C>()).send(put.header("x-tag", "a").header("x-tag", "b")).await
        ),
        200
    );
    let requests = server.requests();
    assert_eq!(requests, vec![requests[0].clone(); 3]);
    assert_eq!(requests[0].body, br#"{"a":1}"#);
    assert_eq!(requests[0].header_values("x-tag").join(", "), "a, b");
}

async fn a_response_truncated_in_its_headers_is_retried<C: TestClient>() {
    for partial_head in [
        "HTTP/1.1 200 OK\r\n",
        "HTTP/1.1 200 OK\r\nx-a: 1\r\n",
        "HTTP/1.1 200 OK\r\nx-a: 1\r\ncontent-le",
        "HTT",
    ] {
        let server = Server::script([raw(partial_head), ok("whole")]);
        assert_eq!(
            read_body::<C>(C::new(build_settings::<C>()).get(server.url()).await).await,
            "whole",
            "{partial_head:?}"
        );
    }
}

async fn statuses_and_headers_that_surf_does_not_support_are_preserved<C: TestClient>() {
    let interim = raw(
        "HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 499 X\r\nx-name: café\r\ncontent-length: 0\r\n\r\n",
    );
    let server = Server::script([status(520), status(529), status(599), interim]);
    let response = C::new(build_settings::<C>()).get(server.url()).await.unwrap();
    assert_eq!((C::A::status(&response).as_u16(), server.requests().len()), (499, 4));
    let headers = C::A::response_headers(&response);
    assert!(headers["x-name"].as_bytes().starts_with(b"caf") && !headers.contains_key("link"));
}

async fn a_head_response_with_a_content_length_does_not_wait_for_a_body<C: TestClient>() {
    let server = Server::script([ok("twelve bytes")]);
    let response = C::new(build_settings::<C>().buffered())
        .send(build_request(Method::HEAD, server.url()))
        .await
        .unwrap();
    assert_eq!(C::A::response_headers(&response)["content-length"], "12");
    assert_eq!(read_body::<C>(Ok(response)).await, "");
}

async fn a_timed_out_response_is_not_returned_to_the_next_call<C: TestClient>() {
    let server =
        Server::script([ok("late").after(SHORT_TIMEOUT + ms(100)), ok("own").after(ms(200))]);
    let client = C::new(build_settings::<C>().retries(0).attempt_timeout(SHORT_TIMEOUT));
    assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Timeout);
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, "own");
}

async fn retry_after_sets_the_delay_in_each_of_its_formats<C: TestClient>() {
    let skewed = SystemTime::now() - secs(600);
    let reply_with_dates = |date: &str, retry_at: &str| {
        status(503).header("date", date).header("retry-after", retry_at)
    };
    let server_date = "Sun, 06 Nov 1994 08:49:30 GMT";
    let reply_with_retry_after = |value| status(429).header("retry-after", value);
    let cases = [
        (reply_with_retry_after("2.5"), ms(2500)),
        (reply_with_retry_after("100"), secs(100)),
        (reply_with_dates(server_date, "Sun, 06 Nov 1994 08:49:37 GMT"), secs(7)),
        (reply_with_dates(server_date, "Sunday, 06-Nov-94 08:49:38 GMT"), secs(8)),
        (reply_with_dates(server_date, "Sun Nov  6 08:49:39 1994"), secs(9)),
        (
            reply_with_dates(
                &httpdate::fmt_http_date(skewed),
                &httpdate::fmt_http_date(skewed + secs(3)),
            ),
            secs(3),
        ),
        (reply_with_retry_after("-1"), ms(1)),
        (reply_with_retry_after("tomorrow"), ms(1)),
        (reply_with_retry_after(""), ms(1)),
    ];
    let (delays, recorder) = Log::pair();
    let client = C::new(build_settings::<C>().retry_delay(move |retrying| {
        recorder.push(retrying.delay());
        Duration::ZERO
    }));
    for (reply, expected) in cases {
        let server = Server::script([reply, ok("")]);
        assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
        let delay = delays.take()[0];
        assert!(
            (expected..=expected + expected / 10).contains(&delay),
            "{delay:?} for {expected:?}"
        );
    }
}

async fn a_response_whose_retry_after_is_too_long_is_returned<C: TestClient>() {
    let client = C::new(build_settings::<C>().total_timeout(secs(60)));
    for value in ["7200", "99999999999999999999999999", "90"] {
        let server =
            Server::script([status(503).header("retry-after", value).body("later"), ok("")]);
        assert_eq!(read_body::<C>(client.get(server.url()).await).await, "later");
    }
}

async fn discarded_responses_leave_their_connections_reusable<C: TestClient>() {
    // Every other 503 sends its body after a delay.
    let server = Server::with_request_index(|index, _| match index % 4 {
        0 => status(503).body("busy"),
        2 => status(503).body("busy").paced(4, ms(2)),
        _ => ok("done"),
    });
    let client = C::new(build_settings::<C>().backoff(Backoff::constant(ms(0))));
    for _ in 0..200 {
        assert_eq!(read_body::<C>(client.get(server.url()).await).await, "done");
    }
    assert!(server.connection_count() <= 10, "{} connections", server.connection_count());
}

async fn a_503_whose_body_never_ends_does_not_block_the_retry<C: TestClient>() {
    let endless = status(503).body("...").chunked().stall_at(2);
    for settings in [build_settings::<C>(), build_settings::<C>().buffered()] {
        let server = Server::script([
            endless.clone(),
            status(503).body(generate_bytes(1, 1 << 20)).stall_at(999_999),
            ok("done"),
        ]);
        assert_eq!(
            read_body::<C>(C::new(settings.attempt_timeout(None)).get(server.url()).await).await,
            "done"
        );
    }
}

/// Leaves a connection in the pool. A client task returns it there after the body ends.
async fn warm_up_pool<C: TestClient>(client: &C, server: &Server) {
    read_body::<C>(client.get(server.url()).await).await;
    sleep(ms(100)).await;
}

async fn a_safe_request_whose_reused_connection_closes_is_retried_transparently<C: TestClient>() {
    let client = C::new(build_settings::<C>().retries(0));
    for method in [Method::GET, Method::HEAD, Method::OPTIONS] {
        for disconnect in [reset(), raw("")] {
            let server = Server::script([ok("warm"), disconnect, ok("")]);
            warm_up_pool(&client, &server).await;
            assert_eq!(
                get_status::<C>(client.send(build_request(method.clone(), server.url())).await),
                200
            );
            assert_eq!((server.requests().len(), server.connection_count()), (3, 2), "{method}");
        }
    }
    assert_eq!(client.stats().retries, 0);
}

async fn no_write_is_retried_transparently<C: TestClient>() {
    let client = C::new(build_settings::<C>().retries(0));
    for method in [Method::POST, Method::PATCH, Method::PUT, Method::DELETE] {
        for disconnect in [reset(), raw("")] {
            let server = Server::script([ok("warm"), disconnect, ok("twice")]);
            warm_up_pool(&client, &server).await;
            unwrap_error::<C>(client.send(build_request(method.clone(), server.url())).await);
            assert_eq!((server.requests().len(), server.connection_count()), (2, 1), "{method}");
        }
    }
}

async fn a_non_idempotent_get_is_not_retried_transparently<C: StandaloneClient>() {
    let server = Server::script([ok("warm"), reset(), ok("twice")]);
    let client = C::client(build_settings::<C>());
    read_body::<C>(client.get(server.url()).await).await;
    sleep(ms(100)).await;
    unwrap_error::<C>(client.get(server.url()).idempotent(false).await);
    assert_eq!((server.requests().len(), server.connection_count()), (2, 1));
}

async fn transparent_retries_stop_at_the_first_new_connection<C: TestClient>() {
    let (server, client) =
        (Server::script([ok("warm"), reset()]), C::new(build_settings::<C>().retries(0)));
    warm_up_pool(&client, &server).await;
    assert_eq!(unwrap_error::<C>(client.get(server.url()).await).attempts(), 1);
    assert_eq!((server.requests().len(), server.connection_count()), (3, 2));
}

async fn a_get_succeeds_after_four_stale_pooled_connections<C: TestClient>() {
    let barrier = Barrier::new(4);
    let server = Server::with_request_index(move |index, _| match index {
        0..4 => {
            barrier.wait();
            ok("warm")
        }
        4..8 => reset(),
        _ => ok("alive"),
    });
    let client = C::new(build_settings::<C>().retries(0));
    futures::future::join_all([(); 4].map(|()| warm_up_pool(&client, &server))).await;
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, "alive");
    assert_eq!(server.connection_count(), 5);
}

run_on!(all:
    a_get_recovers_from_a_reset_a_503_and_a_timeout,
    each_status_is_retried_as_documented,
    only_idempotent_methods_and_requests_with_a_key_are_resent,
    the_final_503_is_returned_with_its_body,
    an_earlier_response_is_never_returned_for_a_later_failure,
    a_post_is_not_resent_after_a_reset_or_a_timeout,
    an_empty_post_is_not_resent_when_a_reused_connection_is_reset,
    a_response_truncated_in_its_headers_is_retried,
    a_post_whose_server_crashes_is_not_classified_as_not_sent,
    a_put_is_resent_with_the_same_body_and_headers,
    a_timed_out_response_is_not_returned_to_the_next_call,
    retry_after_sets_the_delay_in_each_of_its_formats,
    a_response_whose_retry_after_is_too_long_is_returned,
    discarded_responses_leave_their_connections_reusable,
    a_503_whose_body_never_ends_does_not_block_the_retry,
);
run_on!(all_except_wrapped_surf:
    statuses_and_headers_that_surf_does_not_support_are_preserved,
    a_head_response_with_a_content_length_does_not_wait_for_a_body,
);
run_on!([BuiltReqwest BuiltSurf WrappedSurf FromFn] [Tower] a_post_to_a_port_that_opens_later_arrives_once);
run_on!(built:
    a_safe_request_whose_reused_connection_closes_is_retried_transparently,
    no_write_is_retried_transparently,
    a_non_idempotent_get_is_not_retried_transparently,
    transparent_retries_stop_at_the_first_new_connection,
    a_get_succeeds_after_four_stale_pooled_connections,
);
