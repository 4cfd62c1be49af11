//! Resuming of interrupted streamed bodies.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ffetch_http::{Budget, Progress};
use flate2::{Compression, write::GzEncoder};

use crate::hooks::set_header;
use crate::prelude::*;

const ETAG: &str = "\"v1\"";

fn build_content() -> Bytes {
    generate_bytes(1, 10_000)
}

fn serve_file(request: &Request) -> Reply {
    file(request, ETAG, &build_content())
}

/// Truncates the first response at byte 4,000, and passes later requests to `handler`.
fn start_truncating_server(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
    Server::with_request_index(move |index, request| {
        if index == 0 { serve_file(request).truncate_at(4_000) } else { handler(request) }
    })
}

async fn a_50_mb_body_truncated_every_2_mb_is_resumed_without_redownloading<C: TestClient>() {
    let large_content = Bytes::from(generate_bytes(1, 999_983).repeat(50));
    let (served, (log, recorder)) = (large_content.clone(), Log::<Progress>::pair());
    let server = Server::new(move |request| file(request, ETAG, &served).truncate_at(2_000_000));
    let client = C::new(build_settings::<C>().on_progress(move |progress| recorder.push(progress)));
    assert!(read_body::<C>(client.get(server.url()).await).await == large_content);
    assert!(
        server.body_bytes_sent() <= large_content.len() / 100 * 105,
        "{} bytes sent",
        server.body_bytes_sent()
    );
    let (length, last) = (large_content.len() as u64, log.take().pop().unwrap());
    assert_eq!(
        (last.received, last.total, u64::from(last.resumes)),
        (length, Some(length), client.stats().resumes)
    );
}

async fn stalls_and_transient_failures_are_retried_with_the_hooks<C: TestClient>() {
    let server = Server::with_request_index(|index, request| match index {
        0 => serve_file(request).stall_at(4_000),
        // On a reused connection, the reset would be retried transparently.
        1 => status(503).header("connection", "close"),
        2 => reset(),
        _ => serve_file(request),
    });
    let (offsets, recorder) = Log::pair();
    let settings = build_settings::<C>()
        .attempt_timeout(SHORT_TIMEOUT)
        .on_retry(move |retrying| recorder.push(retrying.resumes_at()));
    let client =
        C::new(settings.transform_request(|request, _| async {
            Ok(set_header::<C>(request, "signature", 7))
        }));
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, build_content());
    let last = server.requests().remove(3);
    assert_eq!(
        ["range", "if-range", "signature"].map(|name| last.header(name).unwrap()),
        ["bytes=4000-", ETAG, "7"]
    );
    assert_eq!(offsets.take()[..2], [Some(4_000); 2]);
}

async fn a_mismatched_response_is_never_appended<C: TestClient>() {
    let mismatches: [fn(&Request) -> Reply; 10] = [
        |request| file(request, "\"v2\"", &generate_bytes(2, 10_000)),
        |request| serve_file(request).header("etag", "\"v2\""),
        |request| serve_file(request).header("etag", "W/\"v1\""),
        |_| ok(build_content()),
        |_| status(416),
        |request| serve_file(request).header("content-range", "bytes 3999-9999/10000"),
        |request| serve_file(request).header("content-range", "bytes 4000-9999/10001"),
        |request| {
            serve_file(request)
                .header("content-range", "bytes 5000-5999/10000")
                .body(build_content().slice(5_000..6_000))
        },
        |request| serve_file(request).body(build_content()),
        |request| serve_file(request).body(build_content()).chunked(),
    ];
    let client = C::new(build_settings::<C>());
    for (index, mismatch) in mismatches.into_iter().enumerate() {
        let server = start_truncating_server(mismatch);
        let (received, read_result) = read_until_error::<C>(client.get(server.url()).await).await;
        assert!(
            build_content().starts_with(&received) && received.len() <= 4_000,
            "mismatch {index}"
        );
        assert_eq!(
            ffetch_http::Error::<C::A>::find(&*read_result.unwrap_err()).unwrap().kind(),
            ErrorKind::Resume
        );
    }
}

async fn a_response_is_not_resumed_unless_its_identity_can_be_verified<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    let reply_with_etag = |tag| ok(build_content()).header("etag", tag);
    let date_only = ok(build_content()).header("last-modified", "Sun, 06 Nov 1994 08:49:37 GMT");
    for reply in [
        date_only,
        reply_with_etag("W/\"v1\""),
        reply_with_etag(ETAG).chunked(),
        status(404).body(build_content()).header("etag", ETAG),
    ] {
        let server = Server::script([reply.truncate_at(4_000)]);
        assert_eq!(read_error_kind::<C>(client.get(server.url()).await).await, ErrorKind::Network);
        assert_eq!(server.requests().len(), 1);
    }
    let server = start_truncating_server(serve_file);
    let post_with_key = build_post(server.url()).header("idempotency-key", "k");
    assert_eq!(read_error_kind::<C>(client.send(post_with_key).await).await, ErrorKind::Network);
}

fn start_truncating_gzip_server() -> (Bytes, Server) {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&build_content()).unwrap();
    let compressed = Bytes::from(encoder.finish().unwrap());
    let served = compressed.clone();
    let reply =
        move |request: &Request| file(request, ETAG, &served).header("content-encoding", "gzip");
    (
        compressed,
        Server::with_request_index(move |index, request| {
            if index == 0 { reply(request).truncate_at(4_000) } else { reply(request) }
        }),
    )
}

async fn a_body_that_the_client_decodes_is_not_resumed<C: TestClient>() {
    let ((_, server), client) = (start_truncating_gzip_server(), C::new(build_settings::<C>()));
    assert_eq!(read_error_kind::<C>(client.get(server.url()).await).await, ErrorKind::Network);
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, build_content());
}

async fn an_encoded_body_that_is_not_decoded_is_resumed<C: TestClient>() {
    let (compressed, server) = start_truncating_gzip_server();
    assert_eq!(
        read_body::<C>(C::new(build_settings::<C>()).get(server.url()).await).await,
        compressed
    );
}

async fn a_range_request_is_resumed_within_the_requested_range<C: TestClient>() {
    let server = Server::new(|request| serve_file(request).truncate_at(2_500));
    let result = C::new(build_settings::<C>())
        .send(build_request(Method::GET, server.url()).header("range", "bytes=1000-4999"))
        .await;
    assert_eq!(read_body::<C>(result).await, build_content().slice(1_000..5_000));
    assert_eq!(server.requests()[1].header_values("range"), ["bytes=3500-4999"]);
}

async fn after_a_redirect_only_the_same_url_is_resumed<C: TestClient>() {
    for (second, is_same_url) in [("a?signature=2", true), ("b", false)] {
        let storage_server = start_truncating_server(serve_file);
        let redirecting_server = Server::script(
            ["a?signature=1", second]
                .map(|path| status(302).header("location", storage_server.url() + path)),
        );
        let (received, read_result) = read_until_error::<C>(
            C::new(build_settings::<C>()).get(redirecting_server.url()).await,
        )
        .await;
        assert_eq!((received == build_content(), read_result.is_ok()), (is_same_url, is_same_url));
    }
}

async fn a_reader_that_pauses_is_not_timed_out<C: TestClient>() {
    let server = Server::script([ok("ab").paced(1, ms(50))]);
    let response = C::new(build_settings::<C>().attempt_timeout(SHORT_TIMEOUT))
        .get(server.url())
        .await
        .unwrap();
    let mut body = C::A::split(response).1;
    let mut received = body.chunk().await.unwrap().unwrap().to_vec();
    sleep(SHORT_TIMEOUT + ms(100)).await;
    while let Some(chunk) = body.chunk().await.unwrap() {
        received.extend(chunk);
    }
    assert_eq!(received, b"ab");
}

async fn the_retry_options_limit_resume_attempts<C: TestClient>() {
    for (settings, kind, expected_requests) in [
        (build_settings::<C>(), ErrorKind::RetryLimit, 4),
        (build_settings::<C>().retries(0), ErrorKind::Network, 1),
        (build_settings::<C>().resume(false), ErrorKind::Network, 1),
        (build_settings::<C>().budget(Budget::new(0.0, 1)), ErrorKind::Network, 2),
    ] {
        let server = start_truncating_server(|request| serve_file(request).truncate_at(0));
        assert_eq!(read_error_kind::<C>(C::new(settings).get(server.url()).await).await, kind);
        assert_eq!(server.requests().len(), expected_requests);
    }
}

async fn the_total_timeout_and_aborts_apply_to_a_resume<C: TestClient>() {
    let server = start_truncating_server(|_| hang());
    assert_eq!(
        read_error_kind::<C>(
            C::new(build_settings::<C>().total_timeout(SHORT_TIMEOUT)).get(server.url()).await
        )
        .await,
        ErrorKind::Timeout
    );

    let (server, client) = (start_truncating_server(|_| hang()), C::new(build_settings::<C>()));
    let received = read_error_kind::<C>(client.get(server.url()).await);
    let abort = async {
        wait_until(|| server.requests().len() == 2).await;
        client.abort_all();
    };
    assert_eq!(futures::join!(received, abort).0, ErrorKind::Aborted);
}

async fn a_failed_body_never_reports_a_clean_end<C: TestClient>() {
    let server = Server::script([ok(build_content()).truncate_at(10)]);
    let mut body = C::A::split(C::new(build_settings::<C>()).get(server.url()).await.unwrap()).1;
    while body.chunk().await.is_ok_and(|chunk| chunk.is_some()) {}
    assert!(body.chunk().await.is_err());
}

const LAST_MODIFIED: &str = "Sun, 06 Nov 1994 08:49:00 GMT";

/// Serves a file that has no ETag, with a `Date` of `time` on the day of its last modification.
fn serve_with_last_modified(request: &Request, time: &str) -> Reply {
    let reply = match request.header("range") {
        Some("bytes=4000-") if request.header("if-range") == Some(LAST_MODIFIED) => status(206)
            .header("content-range", "bytes 4000-9999/10000")
            .body(build_content().slice(4_000..)),
        _ => ok(build_content()).truncate_at(4_000),
    };
    reply
        .header("last-modified", LAST_MODIFIED)
        .header("date", format!("Sun, 06 Nov 1994 {time} GMT"))
}

async fn last_modified_is_a_validator_if_it_is_a_minute_old_and_unchanged<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    let server = Server::new(|request| serve_with_last_modified(request, "08:50:00"));
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, build_content());

    let unverifiable: [fn(&Request) -> Reply; 2] = [
        |request| serve_with_last_modified(request, "08:49:59"),
        |request| serve_with_last_modified(request, "08:50:00").header("etag", "W/\"v1\""),
    ];
    for reply in unverifiable {
        let server = Server::new(reply);
        assert_eq!(read_error_kind::<C>(client.get(server.url()).await).await, ErrorKind::Network);
        assert_eq!(server.requests().len(), 1);
    }
    let mismatches: [fn(Reply) -> Reply; 3] = [
        |reply| reply.header("last-modified", "Sun, 06 Nov 1994 08:49:01 GMT"),
        |reply| reply.header("content-range", "bytes 4000-9999/10001"),
        |_| ok(build_content()).header("last-modified", LAST_MODIFIED),
    ];
    for mismatch in mismatches {
        let server = Server::with_request_index(move |index, request| {
            let reply = serve_with_last_modified(request, "08:50:00");
            if index == 0 { reply } else { mismatch(reply) }
        });
        assert_eq!(read_error_kind::<C>(client.get(server.url()).await).await, ErrorKind::Resume);
    }
}

async fn already_delivered_bytes_are_skipped_in_a_response_with_the_same_etag<C: TestClient>() {
    let overlapping_range = status(206).header("content-range", "bytes 1000-9999/10000");
    let client = C::new(build_settings::<C>());
    for reply in [ok(build_content()), overlapping_range.body(build_content().slice(1_000..))] {
        let server = start_truncating_server(move |_| reply.clone().header("etag", ETAG));
        assert_eq!(read_body::<C>(client.get(server.url()).await).await, build_content());
    }
    let server = start_truncating_server(|_| ok(build_content()).header("etag", ETAG));
    let result = client
        .send(build_request(Method::GET, server.url()).header("range", "bytes=10-7999"))
        .await;
    assert_eq!(read_body::<C>(result).await, build_content().slice(10..8_000));

    let server =
        start_truncating_server(|_| ok(build_content()).header("etag", ETAG).truncate_at(3_000));
    assert_eq!(read_error_kind::<C>(client.get(server.url()).await).await, ErrorKind::RetryLimit);
}

async fn a_body_truncated_at_byte_0_is_retried_if_its_headers_are_unchanged<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    let reply_with_type = |kind| ok(build_content()).header("content-type", kind);
    for reply in [reply_with_type("a/b"), reply_with_type("a/b").chunked()] {
        let server = Server::script([reply.clone().truncate_at(0), reply]);
        assert_eq!(read_body::<C>(client.get(server.url()).await).await, build_content());
    }
    let server = Server::script([ok("").chunked().truncate_at(0), ok("").chunked()]);
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, "");
    for other in [
        reply_with_type("a/c"),
        reply_with_type("a/b").body("shorter"),
        reply_with_type("a/b").header("etag", ETAG),
    ] {
        let server = Server::script([reply_with_type("a/b").truncate_at(0), other]);
        let result = client.get(server.url()).await;
        // curl returns no headers before the first body byte, so it retries the whole call.
        if server.requests().len() == 2 {
            assert!(std::any::type_name::<C>().ends_with("WrappedSurf"));
            continue;
        }
        assert_eq!(read_error_kind::<C>(result).await, ErrorKind::Resume);
    }
}

async fn a_range_response_may_omit_content_encoding<C: TestClient>() {
    let server = Server::with_request_index(|index, request| match index {
        0 => serve_file(request).header("content-encoding", "compress").truncate_at(4_000),
        _ => serve_file(request),
    });
    assert_eq!(
        read_body::<C>(C::new(build_settings::<C>()).get(server.url()).await).await,
        build_content()
    );
}

/// Some transports end a truncated body with no error, and provide no size hint.
#[test]
fn responses_that_end_before_their_first_byte_exhaust_the_retries() {
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    let transport = ffetch_http::from_fn(move |_| {
        assert!(counter.fetch_add(1, Relaxed) < 20, "the client retries without limit");
        let body =
            Body::from_stream(futures::stream::empty::<Result<Bytes, std::io::Error>>(), None);
        let response = ffetch_http::http::Response::builder().header("content-length", 20_000);
        std::future::ready(response.body(body))
    });
    let client = build_settings::<crate::clients::FromFn>().wrap(transport);
    crate::matrix::run_on_tokio(async {
        let result = client.get("http://127.0.0.1/").send().await;
        assert_eq!(read_error_kind::<crate::clients::FromFn>(result).await, ErrorKind::RetryLimit);
    });
    assert_eq!(request_count.load(Relaxed), 4);
}

run_on!([BuiltSurf FromFn] [Tower] a_range_response_may_omit_content_encoding);
run_on!(all:
    last_modified_is_a_validator_if_it_is_a_minute_old_and_unchanged,
    already_delivered_bytes_are_skipped_in_a_response_with_the_same_etag,
    a_body_truncated_at_byte_0_is_retried_if_its_headers_are_unchanged,
    a_50_mb_body_truncated_every_2_mb_is_resumed_without_redownloading,
    stalls_and_transient_failures_are_retried_with_the_hooks,
    a_mismatched_response_is_never_appended,
    a_response_is_not_resumed_unless_its_identity_can_be_verified,
    a_range_request_is_resumed_within_the_requested_range,
    a_reader_that_pauses_is_not_timed_out,
    the_retry_options_limit_resume_attempts,
    the_total_timeout_and_aborts_apply_to_a_resume,
    a_failed_body_never_reports_a_clean_end,
);
run_on!(redirecting: after_a_redirect_only_the_same_url_is_resumed);
run_on!([BuiltReqwest WrappedReqwest WrappedSurf Middleware] [] a_body_that_the_client_decodes_is_not_resumed);
run_on!([BuiltSurf FromFn] [Tower] an_encoded_body_that_is_not_decoded_is_resumed);
