//! Bodies that arrive in several ranges or without a length, whether streamed, buffered or saved.

use ffetch_http::{Budget, ClientBuilder, Progress};

use crate::prelude::*;

const ETAG: &str = "\"v1\"";

fn build_content() -> Bytes {
    generate_bytes(1, 10_000)
}

fn serve_file(request: &Request) -> Reply {
    file(request, ETAG, &build_content())
}

/// Returns the first byte position of the request's `Range`.
fn parse_range_start(request: &Request) -> Option<usize> {
    request.header("range")?.strip_prefix("bytes=")?.split('-').next()?.parse().ok()
}

/// A 206 with at most 2,000 bytes.
fn serve_short_range(first: usize, total: &str) -> Reply {
    let last = (first + 1_999).min(9_999);
    let reply = status(206).header("content-range", format!("bytes {first}-{last}/{total}"));
    reply.body(build_content().slice(first..=last))
}

/// A close-delimited 200 with the first `length` bytes.
fn serve_close_delimited(headers: &str, length: usize) -> Reply {
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n{headers}\r\n");
    raw([head.as_bytes(), &build_content()[..length]].concat())
}

/// Downloads `url`, and returns the file's content if there is one.
async fn download_bytes<C: StandaloneClient>(
    settings: ClientBuilder<C::A>,
    url: String,
) -> Option<Bytes> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    let result = C::client(settings).get(url).download(&path).await;
    assert_eq!(result.is_ok(), path.exists());
    std::fs::read(path).ok().map(Bytes::from)
}

/// Each form of 206 that RFC 9110 §15.3.7 allows.
const SHORT_RANGES: [fn(usize) -> Reply; 4] = [
    |first| serve_short_range(first, "10000"),
    |first| serve_short_range(first, "*"),
    |first| serve_short_range(first, "10000").chunked(),
    |first| serve_short_range(first - 500, "10000"),
];

fn start_short_range_server(serve_range: fn(usize) -> Reply) -> Server {
    Server::new(move |request| match parse_range_start(request) {
        Some(first) => serve_range(first).header("etag", ETAG),
        None => serve_file(request).truncate_at(1_000),
    })
}

async fn short_ranges_are_appended_to_a_stream_without_consuming_retries<C: TestClient>() {
    for serve_range in SHORT_RANGES {
        let server = start_short_range_server(serve_range);
        let client = C::new(build_settings::<C>().retries(1).budget(Budget::new(0.0, 1)));
        assert_eq!(read_body::<C>(client.get(server.url()).await).await, build_content());
    }
}

async fn short_ranges_are_appended_to_a_file_in_this_download_and_the_next<C: StandaloneClient>() {
    for serve_range in SHORT_RANGES {
        let server = start_short_range_server(serve_range);
        assert_eq!(
            download_bytes::<C>(build_settings::<C>().retries(1), server.url()).await,
            Some(build_content())
        );

        let (server, directory) =
            (start_short_range_server(serve_range), tempfile::tempdir().unwrap());
        let (path, (log, recorder)) = (directory.path().join("file"), Log::<Progress>::pair());
        let client = C::client(
            build_settings::<C>().retries(0).on_progress(move |progress| recorder.push(progress)),
        );
        client.get(server.url()).download(&path).await.unwrap_err();
        assert_eq!(client.get(server.url()).download(&path).await.unwrap().continued_from, 1_000);
        assert_eq!(std::fs::read(path).unwrap(), build_content());
        let progress = log.take();
        assert!(progress.iter().all(|progress| progress.total == Some(10_000)));
        assert_eq!(progress.last().unwrap().received, 10_000);
    }
}

async fn a_long_range_without_a_length_is_requested_in_bounded_parts<C: StandaloneClient>() {
    let content = generate_bytes(1, 5_000_000);
    let served = content.clone();
    let server = Server::new(move |request| match request.header("range") {
        Some(_) => file(request, ETAG, &served).chunked(),
        None => file(request, ETAG, &served).truncate_at(1_000),
    });
    let (client, directory) = (C::client(build_settings::<C>()), tempfile::tempdir().unwrap());
    assert!(read_body::<C>(client.get(server.url()).send().await).await == content);
    let path = directory.path().join("file");
    client.get(server.url()).retries(0).download(&path).await.unwrap_err();
    assert_eq!(client.get(server.url()).download(&path).await.unwrap().continued_from, 1_000);
    assert!(std::fs::read(path).unwrap() == content);
    let ranges: Vec<_> =
        server.requests().iter().map(|request| request.header_values("range").concat()).collect();
    assert_eq!(ranges, ["", "bytes=1000-", "bytes=1000-4195303", "bytes=4195304-"].repeat(2));
}

async fn a_range_may_omit_last_modified<C: TestClient>() {
    let server = Server::new(|request| match parse_range_start(request) {
        Some(first) => serve_short_range(first, "10000"),
        None => ok(build_content())
            .header("last-modified", "Sun, 06 Nov 1994 08:49:00 GMT")
            .header("date", "Sun, 06 Nov 1994 09:00:00 GMT")
            .truncate_at(1_000),
    });
    assert_eq!(
        read_body::<C>(C::new(build_settings::<C>()).get(server.url()).await).await,
        build_content()
    );
}

/// The first response declares 10,000 bytes and is truncated. Later responses have the same `etag`,
/// no `Content-Length`, and `length` bytes.
fn start_length_dropping_server(etag: &'static str, length: usize) -> Server {
    let first = ok(build_content()).header("etag", etag).truncate_at(1_000);
    Server::script([first, serve_close_delimited(&format!("etag: {etag}\r\n"), length)])
}

async fn a_body_without_a_length_is_checked_against_the_earlier_length<C: TestClient>() {
    for length in [3_000, 10_000] {
        let server = start_length_dropping_server(ETAG, length);
        let (received, read_result) =
            read_until_error::<C>(C::new(build_settings::<C>()).get(server.url()).await).await;
        assert_eq!(
            (received == build_content(), read_result.is_ok()),
            (length == 10_000, length == 10_000)
        );
        for etag in [ETAG, "W/\"v1\""] {
            let server = start_length_dropping_server(etag, length);
            let result = C::new(build_settings::<C>().buffered()).get(server.url()).await;
            assert_eq!(result.is_ok(), length == 10_000);
        }
    }
}

async fn a_file_without_a_length_is_checked_against_the_earlier_length<C: StandaloneClient>() {
    for (etag, length) in [(ETAG, 3_000), ("W/\"v1\"", 3_000), (ETAG, 10_000), ("W/\"v1\"", 10_000)]
    {
        let server = start_length_dropping_server(etag, length);
        assert_eq!(
            download_bytes::<C>(build_settings::<C>(), server.url()).await,
            (length == 10_000).then(build_content)
        );
    }
    // The length also comes from an earlier download's state file.
    let (server, directory) =
        (start_length_dropping_server(ETAG, 3_000), tempfile::tempdir().unwrap());
    let (client, path) =
        (C::client(build_settings::<C>().retries(0)), directory.path().join("file"));
    for _ in 0..3 {
        client.get(server.url()).download(&path).await.unwrap_err();
    }
    assert!(!path.exists());
}

/// Advertises range support. The first response is close-delimited, and has `length` bytes.
fn start_close_delimited_server(etag: &'static str, length: usize) -> Server {
    Server::with_request_index(move |index, request| match index {
        0 => serve_close_delimited(&format!("etag: {etag}\r\naccept-ranges: bytes\r\n"), length),
        _ => file(request, etag, &build_content()),
    })
}

async fn a_close_delimited_body_is_verified_by_a_range_request<C: TestClient>() {
    for length in [3_000, 10_000] {
        for settings in [build_settings::<C>(), build_settings::<C>().buffered()] {
            let server = start_close_delimited_server(ETAG, length);
            assert_eq!(
                read_body::<C>(C::new(settings).get(server.url()).await).await,
                build_content()
            );
            assert_eq!(parse_range_start(&server.requests()[1]), Some(length));
        }
    }
    let (client, server) =
        (C::new(build_settings::<C>()), start_close_delimited_server("W/\"v1\"", 3_000));
    assert_eq!(read_error_kind::<C>(client.get(server.url()).await).await, ErrorKind::Resume);

    let without_ranges = Server::script([serve_close_delimited("etag: \"v1\"\r\n", 10_000)]);
    assert_eq!(read_body::<C>(client.get(without_ranges.url()).await).await, build_content());
    assert_eq!(without_ranges.requests().len(), 1);
}

async fn a_close_delimited_file_is_verified_by_a_range_request<C: StandaloneClient>() {
    for (etag, length) in [(ETAG, 3_000), ("W/\"v1\"", 3_000), (ETAG, 10_000)] {
        let server = start_close_delimited_server(etag, length);
        assert_eq!(
            download_bytes::<C>(build_settings::<C>(), server.url()).await,
            Some(build_content())
        );
        assert_eq!(parse_range_start(&server.requests()[1]), Some(length));
    }
}

/// Sends 50 bytes per second at most, in its first `slow_count` responses.
fn start_slow_server(etag: &'static str, slow_count: usize) -> Server {
    Server::with_request_index(move |index, request| {
        let reply = file(request, etag, &build_content());
        if index < slow_count { reply.paced(1, ms(20)) } else { reply }
    })
}

fn build_min_speed_settings<C: TestClient>() -> ClientBuilder<C::A> {
    build_settings::<C>().retries(2).min_speed(1_000, SHORT_TIMEOUT)
}

async fn a_body_below_min_speed_is_retried_and_its_bytes_do_not_reset_the_count<C: TestClient>() {
    let check_body = async |settings: ClientBuilder<C::A>, slow_count| {
        let server = start_slow_server(ETAG, slow_count);
        let kind = match C::new(settings).get(server.url()).await {
            Err(error) => Some(error.kind()),
            response if slow_count == 1 => {
                return assert_eq!(read_body::<C>(response).await, build_content());
            }
            response => Some(read_error_kind::<C>(response).await),
        };
        assert_eq!((slow_count, kind, server.requests().len()), (3, Some(ErrorKind::Timeout), 3));
    };
    futures::join!(
        check_body(build_min_speed_settings::<C>(), 1),
        check_body(build_min_speed_settings::<C>(), 3),
        check_body(build_min_speed_settings::<C>().buffered(), 1),
        check_body(build_min_speed_settings::<C>().buffered(), 3),
    );
}

async fn a_file_below_min_speed_is_retried_and_its_bytes_do_not_reset_the_count<
    C: StandaloneClient,
>() {
    let cases = [(ETAG, 1), (ETAG, 3), ("W/\"v1\"", 1), ("W/\"v1\"", 3)];
    let downloads = cases.map(async |(etag, slow_count)| {
        let server = start_slow_server(etag, slow_count);
        assert_eq!(
            download_bytes::<C>(build_min_speed_settings::<C>(), server.url()).await,
            (slow_count == 1).then(build_content)
        );
    });
    futures::future::join_all(downloads).await;
}

async fn min_speed_does_not_count_the_time_between_reads<C: TestClient>() {
    let server = Server::script([ok("abc").paced(1, ms(20))]);
    let client = C::new(build_min_speed_settings::<C>().retries(0));
    let (mut body, mut received) =
        (C::A::split(client.get(server.url()).await.unwrap()).1, Vec::new());
    while let Some(chunk) = body.chunk().await.unwrap() {
        received.extend(chunk);
        sleep(SHORT_TIMEOUT).await;
    }
    assert_eq!(received, b"abc");
}

#[test]
fn min_speed_is_a_configuration_key() {
    use crate::clients::FromFn;

    let config =
        serde_json::from_str(r#"{"min_speed": {"bytes_per_second": "1 KiB", "window": "100ms"}}"#);
    let client = FromFn::client(build_settings::<FromFn>().retries(0).config(&config.unwrap()));
    let server = start_slow_server(ETAG, 1);
    crate::matrix::run_on_tokio(async {
        let error = client.get(server.url()).recv_bytes().await.unwrap_err();
        assert!(error.to_string().contains("`min_speed`, 1024 bytes per second"), "{error}");
    });
}

run_on!(all:
    short_ranges_are_appended_to_a_stream_without_consuming_retries,
    a_range_may_omit_last_modified,
    a_body_without_a_length_is_checked_against_the_earlier_length,
    a_close_delimited_body_is_verified_by_a_range_request,
    a_body_below_min_speed_is_retried_and_its_bytes_do_not_reset_the_count,
    min_speed_does_not_count_the_time_between_reads,
);
run_on!(clients:
    short_ranges_are_appended_to_a_file_in_this_download_and_the_next,
    a_long_range_without_a_length_is_requested_in_bounded_parts,
    a_file_without_a_length_is_checked_against_the_earlier_length,
    a_close_delimited_file_is_verified_by_a_range_request,
    a_file_below_min_speed_is_retried_and_its_bytes_do_not_reset_the_count,
);
