//! Downloads to files.

use std::fs;
use std::path::PathBuf;

use ffetch_http::{Backoff, BoxError, Budget, CancelToken, Client, Progress, Token};
use futures::future::{Either, join_all, select};

use crate::prelude::*;

const ETAG: &str = "\"v1\"";
const TEXT: &str = "The quick brown fox jumps over the lazy dog";
const SHA256: &str = "d7a8fbb307d7809469ca9abcb0082e4f8d5651e46d3cdb762d02d0bf37c9e592";

fn serve_file(request: &Request) -> Reply {
    file(request, ETAG, &Bytes::from(TEXT))
}

/// Truncates its first response after ten bytes, and responds with 404 from then on.
fn start_failing_server() -> Server {
    Server::with_request_index(|index, request| {
        if index == 0 { serve_file(request).truncate_at(10) } else { status(404) }
    })
}

/// Stalls after ten bytes of its first response.
fn start_stalling_server() -> Server {
    Server::with_request_index(|index, request| {
        if index == 0 { serve_file(request).stall_at(10) } else { serve_file(request) }
    })
}

fn list_ranges(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.header_values("range").concat()).collect()
}

struct OutputDirectory(tempfile::TempDir);

impl OutputDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with_old_file() -> Self {
        let directory = Self::new();
        fs::write(directory.file_path(), "old").unwrap();
        directory
    }

    fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file_path(&self) -> PathBuf {
        self.join("file")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.join(name)).unwrap_or_default()
    }

    fn count_entries(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }

    #[track_caller]
    fn assert_only_file_contains(&self, text: &str) {
        assert_eq!((self.read("file").as_str(), self.count_entries()), (text, 1));
    }

    async fn wait_for_ten_bytes(&self) {
        wait_until(|| self.read("file.ffetch-part") == TEXT[..10]).await;
    }

    /// Cancels a download from [`start_stalling_server`] after ten bytes, leaving a partial file.
    async fn interrupt_download<A: Adapter>(&self, client: &Client<A>, url: &str) {
        let token = CancelToken::new();
        let download = client.get(url).cancel_token(&token).download(self.file_path());
        let cancel = async {
            self.wait_for_ten_bytes().await;
            token.cancel();
        };
        let result = futures::join!(download.into_future(), cancel).0;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Aborted);
    }
}

async fn a_checksum_is_case_insensitive_and_a_mismatch_keeps_the_old_file<C: StandaloneClient>() {
    let (client, server) = (C::client(build_settings::<C>()), Server::new(serve_file));
    let directory = OutputDirectory::with_old_file();
    let download = |hex: &str| client.get(server.url()).download(directory.file_path()).sha256(hex);
    for malformed in ["", &SHA256[1..], &"g".repeat(64)] {
        assert!(download(malformed).await.unwrap_err().to_string().contains("sha256"));
    }
    let error = download(&"0".repeat(64)).await.unwrap_err();
    assert_eq!((error.kind(), server.requests().len()), (ErrorKind::Checksum, 4));
    assert!(error.to_string().contains(SHA256), "{error}");
    directory.assert_only_file_contains("old");

    let saved = download(&format!(" {}\n", SHA256.to_uppercase())).await.unwrap();
    assert_eq!((saved.length, saved.continued_from, saved.mirror), (43, 0, None));
    directory.assert_only_file_contains(TEXT);
}

async fn an_unwritable_path_is_reported_before_any_request_is_sent<C: StandaloneClient>() {
    let (client, server, directory) =
        (C::client(build_settings::<C>()), Server::new(serve_file), OutputDirectory::new());
    for (name, cause) in
        [("no/file", "parent directory"), ("", "directory"), ("new/", "names no file")]
    {
        let error = client.get(server.url()).download(directory.join(name)).await.unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::File);
        assert!(
            text.contains(directory.join(name).to_str().unwrap()) && text.contains(cause),
            "{text}"
        );
    }
    assert_eq!((server.connection_count(), directory.count_entries()), (0, 0));
}

async fn empty_and_chunked_bodies_and_long_names_are_saved<C: StandaloneClient>() {
    let (client, name) = (C::client(build_settings::<C>()), "n".repeat(255));
    for (reply, text) in [(ok(""), ""), (ok(TEXT).chunked(), TEXT)] {
        let (server, directory) = (Server::script([reply]), OutputDirectory::new());
        client.get(server.url()).download(directory.join(&name)).await.unwrap();
        assert_eq!((directory.read(&name).as_str(), directory.count_entries()), (text, 1));
    }
}

async fn an_aborted_download_is_resumed_and_reports_total_progress<C: StandaloneClient>() {
    let (client, server, directory) = (
        C::client(build_settings::<C>()),
        start_stalling_server(),
        OutputDirectory::with_old_file(),
    );
    let url = build_secret_url(&server);
    directory.interrupt_download(&client, &url).await;
    let state = directory.read("file.ffetch-state");
    assert!(!["pw9", "k3y", "127.0"].iter().any(|secret| state.contains(secret)), "{state}");
    assert_eq!(directory.read("file"), "old");

    let (log, recorder) = Log::<Progress>::pair();
    let request = client.get(&url).on_progress(move |progress| recorder.push(progress));
    assert_eq!(
        request.download(directory.file_path()).sha256(SHA256).await.unwrap().continued_from,
        10
    );
    let last = log.take().pop().unwrap();
    assert_eq!((last.received, last.total), (43, Some(43)));
    assert_eq!(list_ranges(&server), ["", "bytes=10-"]);
    assert_eq!(server.requests()[1].header_values("if-range"), [ETAG]);
    directory.assert_only_file_contains(TEXT);
}

async fn a_dropped_download_leaves_partial_files_only_if_it_is_resumable<C: StandaloneClient>() {
    let client = C::client(build_settings::<C>().max_concurrent(1));
    let without_validator = Server::script([ok(TEXT).stall_at(10), ok(TEXT)]);
    for (server, expected_file_count, expected_offset) in
        [(start_stalling_server(), 2, 10), (without_validator, 0, 0)]
    {
        let directory = OutputDirectory::new();
        let download = || client.get(server.url()).download(directory.file_path()).into_future();
        let is_interrupted = matches!(
            select(download(), Box::pin(directory.wait_for_ten_bytes())).await,
            Either::Right(_)
        );
        assert!(is_interrupted);
        let is_closed = || expected_file_count == 0 || directory.join("file.ffetch-state").exists();
        wait_until(|| is_closed() && directory.count_entries() == expected_file_count).await;
        assert_eq!(download().await.unwrap().continued_from, expected_offset);
        directory.assert_only_file_contains(TEXT);
    }
}

async fn an_abort_or_the_total_timeout_does_not_fall_back_to_a_mirror<C: StandaloneClient>() {
    let (client, mirror, directory) =
        (C::client(build_settings::<C>()), Server::new(serve_file), OutputDirectory::new());
    let (server, hanging_server) = (start_stalling_server(), Server::script([hang()]));
    let download = client.get(server.url()).download(directory.file_path()).mirror(mirror.url());
    let abort = async {
        directory.wait_for_ten_bytes().await;
        client.abort_all();
    };
    let result = futures::join!(download.into_future(), abort).0;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Aborted);
    let download =
        client.get(hanging_server.url()).total_timeout(ms(50)).download(directory.file_path());
    assert!(download.mirror(mirror.url()).await.unwrap_err().is_total_timeout());
    assert_eq!((mirror.connection_count(), directory.file_path().exists()), (0, false));
}

/// Format version 1. The hashes are of `http://127.0.0.1/fox?key=1` and `http://127.0.0.1/fox`.
const FORMAT_1_STATE: &str = r#"{"version":1,"length":43,"source":{"url_sha256":"9a65cb8df3473ea7b73e5111befb1c19f227553f116cb29cf014c8803a67dfbc","place_sha256":"4884d86c0aae6bb711c39cefdc9420a81da89dca4d293cbb042f41e45fc3a42f","etag":"\"v1\""}}"#;

async fn only_a_valid_state_file_with_a_known_version_and_the_same_url_is_resumed<
    C: StandaloneClient,
>() {
    let (other_version, url) = (FORMAT_1_STATE.replace(":1,", ":3,"), "http://127.0.0.1/fox?key=1");
    let format_2 = |synced_length: u64| {
        FORMAT_1_STATE.replace(":1,", &format!(":2,\"synced_length\":{synced_length},"))
    };
    for (state, url, expected_offset) in [
        (FORMAT_1_STATE, url, 10),
        (FORMAT_1_STATE, "http://127.0.0.1/fox?key=2", 0),
        (&format_2(4), url, 4),
        (&format_2(20), url, 10),
        (&format_2(0), url, 0),
        (&FORMAT_1_STATE.replace(":1,", ":2,"), url, 0),
        (&"\0".repeat(FORMAT_1_STATE.len()), url, 0),
        (&other_version, url, 0),
        (&FORMAT_1_STATE.replace(":43,", ":44,"), url, 0),
        (&FORMAT_1_STATE.replace(":43,", ":0,"), url, 0),
        (&FORMAT_1_STATE.replace("v1", "v0"), url, 0),
        (&FORMAT_1_STATE[..60], url, 0),
        ("", url, 0),
    ] {
        // As a proxy, the server can serve a URL that has no port.
        let (server, directory) = (Server::new(serve_file), OutputDirectory::new());
        let client = C::client(build_settings::<C>().proxy(server.url()));
        fs::write(directory.join("file.ffetch-state"), state).unwrap();
        let partial_content = if expected_offset > 0 { &TEXT[..10] } else { "0123456789" };
        fs::write(directory.join("file.ffetch-part"), partial_content).unwrap();
        let saved = client.get(url).download(directory.file_path()).await.unwrap();
        assert_eq!(saved.continued_from, expected_offset, "{state} for {url}");
        directory.assert_only_file_contains(TEXT);
    }
}

async fn a_corrupt_partial_file_is_downloaded_again_after_a_checksum_mismatch<
    C: StandaloneClient,
>() {
    let (client, server, directory) =
        (C::client(build_settings::<C>()), start_stalling_server(), OutputDirectory::new());
    directory.interrupt_download(&client, &server.url()).await;
    fs::write(directory.join("file.ffetch-part"), "0123456789").unwrap();
    let saved =
        client.get(server.url()).download(directory.file_path()).sha256(SHA256).await.unwrap();
    assert_eq!(saved.continued_from, 0);
    assert_eq!(list_ranges(&server), ["", "bytes=10-", ""]);
    directory.assert_only_file_contains(TEXT);
}

async fn a_non_resumable_download_restarts_within_the_retry_limit<C: StandaloneClient>() {
    let (client, directory) =
        (C::client(build_settings::<C>().retries(2)), OutputDirectory::with_old_file());
    let server = Server::script([ok(TEXT).truncate_at(10)]);
    let error = client.get(server.url()).download(directory.file_path()).await.unwrap_err();
    assert_eq!((error.kind(), server.requests().len()), (ErrorKind::Network, 3));
    let server = Server::script([ok(TEXT).truncate_at(10)]);
    let post = client.post(server.url()).download(directory.file_path()).mirror(server.url());
    assert_eq!((post.await.is_err(), server.requests().len()), (true, 1));
    directory.assert_only_file_contains("old");

    let changing_server = Server::with_request_index(|index, request| match index {
        0 => file(request, "\"v0\"", &generate_bytes(1, 43)).truncate_at(10),
        _ => serve_file(request),
    });
    client.get(changing_server.url()).download(directory.file_path()).await.unwrap();
    directory.assert_only_file_contains(TEXT);
}

async fn any_failure_falls_back_to_a_mirror_which_receives_no_credentials<C: StandaloneClient>() {
    let (primary, directory) = (Server::script([status(404)]), OutputDirectory::new());
    let (closed, corrupt_mirror, valid_mirror) =
        (Port::closed(), Server::script([ok("wrong")]), Server::new(serve_file));
    let settings = build_settings::<C>().base_url(primary.url()).default_header("cookie", "s3cret");
    let settings = settings.auth(|| async { Ok::<_, BoxError>(Token::bearer("s3cret")) });
    let client = C::client(settings.transform_request(|request, _| async {
        Ok(crate::hooks::set_header::<C>(request, "x-api-key", 7))
    }));
    let download =
        client.get("a").download(directory.file_path()).sha256(SHA256).mirror(primary.url() + "b");
    let saved =
        download.mirror(closed.url()).mirror(corrupt_mirror.url()).mirror(valid_mirror.url()).await;
    assert_eq!(saved.unwrap().mirror, Some(3));
    directory.assert_only_file_contains(TEXT);
    let count_secrets = |server: &Server| -> Vec<_> {
        let names = ["authorization", "cookie", "x-api-key"];
        let count = |request: &Request| names.iter().flat_map(|name| request.header(name)).count();
        server.requests().iter().map(count).collect()
    };
    assert_eq!(
        [&primary, &corrupt_mirror, &valid_mirror].map(count_secrets),
        [vec![3, 3], vec![0; 4], vec![0]]
    );

    let download = client
        .get(build_secret_url(&primary))
        .download(directory.file_path())
        .mirror(build_secret_url(&primary));
    let error = download.await.unwrap_err();
    assert_eq!(error.status().unwrap(), 404);
    assert_redacted(&error);
}

async fn a_download_without_a_validator_is_resumed_only_with_a_checksum<C: StandaloneClient>() {
    let client = C::client(build_settings::<C>());
    for (checksum, range) in [(None, ""), (Some(SHA256), "bytes=10-")] {
        let weak_etag_server = Server::with_request_index(|index, request| {
            serve_file(request).header("etag", "W/\"v1\"").truncate_at(if index == 0 {
                10
            } else {
                43
            })
        });
        let (first, second) = (start_failing_server(), Server::new(serve_file));
        for (primary, last) in [(&first, &second), (&weak_etag_server, &weak_etag_server)] {
            let directory = OutputDirectory::new();
            let mut download =
                client.get(primary.url()).download(directory.file_path()).mirror(last.url());
            if let Some(checksum) = checksum {
                download = download.sha256(checksum);
            }
            download.await.unwrap();
            assert_eq!(list_ranges(last).last().unwrap(), range);
            directory.assert_only_file_contains(TEXT);
        }
    }
}

async fn downloads_share_one_permit_and_fail_over_between_endpoints<C: StandaloneClient>() {
    let (closed_port, directory) = (Port::closed(), OutputDirectory::new());
    let server = Server::new(|request| serve_file(request).truncate_at(10));
    let client = C::client(
        build_settings::<C>().endpoints([closed_port.url(), server.url()]).max_concurrent(1),
    );
    let names = ["a", "b", "c", "d"];
    let downloads = names.map(|name| client.get(name).download(directory.join(name)).into_future());
    for (saved, name) in join_all(downloads).await.into_iter().zip(names) {
        assert_eq!((saved.unwrap().length, directory.read(name).as_str()), (43, TEXT));
    }
    assert_eq!((directory.count_entries(), client.pending().len()), (4, 0));
}

#[cfg(target_os = "linux")]
async fn links_permissions_pipes_and_devices_are_respected<C: StandaloneClient>() {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    let (client, server, directory) = (
        C::client(build_settings::<C>()),
        start_stalling_server(),
        OutputDirectory::with_old_file(),
    );
    let mode = |name| fs::metadata(directory.join(name)).unwrap().permissions().mode() & 0o777;
    fs::set_permissions(directory.file_path(), fs::Permissions::from_mode(0o500)).unwrap();
    directory.interrupt_download(&client, &server.url()).await;
    assert_eq!(mode("file.ffetch-part") & 0o077, 0);
    for (link, target) in [("link", "file"), ("dangling", "new")] {
        symlink(target, directory.join(link)).unwrap();
        client.get(server.url()).download(directory.join(link)).await.unwrap();
        assert!(directory.join(link).is_symlink() && directory.read(target) == TEXT);
    }
    assert_eq!((mode("file"), directory.count_entries()), (0o500, 4));

    symlink("new", directory.join("file.ffetch-part")).unwrap();
    let error = client.get(server.url()).download(directory.file_path()).await.unwrap_err();
    assert!(error.to_string().contains("not a plain file"), "{error}");

    let pipe = directory.join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let without_validator = Server::script([ok(TEXT).truncate_at(10), ok(TEXT)]);
    for (source, text) in [(&server, TEXT), (&without_validator, &TEXT[..10])] {
        let reader_path = pipe.clone();
        let reader = std::thread::spawn(|| fs::read_to_string(reader_path).unwrap());
        let result = client.get(source.url()).download(&pipe).mirror(server.url()).await;
        assert_eq!((result.is_ok(), reader.join().unwrap().as_str()), (text == TEXT, text));
    }
    assert!(fs::metadata(pipe).unwrap().file_type().is_fifo());

    let error = client.get(server.url()).download("/dev/full").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::File);
    assert!(error.to_string().contains("/dev/full: No space left"), "{error}");
}

async fn only_a_status_that_carries_the_resource_is_saved<C: StandaloneClient>() {
    let (client, directory) = (C::client(build_settings::<C>()), OutputDirectory::with_old_file());
    let range = |code| status(code).header("content-range", "bytes 0-2/43").body("The");
    for reply in [status(204), status(205), status(202).body("queued"), range(206), range(200)] {
        let server = Server::script([reply]);
        let error = client.get(server.url()).download(directory.file_path()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Status);
        directory.assert_only_file_contains("old");
    }
    let server = Server::script([status(203).body(TEXT)]);
    let head = client.head(server.url()).download(directory.file_path()).await;
    assert_eq!(head.unwrap_err().kind(), ErrorKind::Invalid);
    client.get(server.url()).download(directory.file_path()).await.unwrap();
    directory.assert_only_file_contains(TEXT);
}

async fn bytes_after_the_synced_length_are_discarded<C: StandaloneClient>() {
    let (client, server) = (C::client(build_settings::<C>()), start_stalling_server());
    let (directory, after_power_loss) = (OutputDirectory::new(), OutputDirectory::new());
    // The copy is made while the download runs, so its state file is from a periodic sync.
    let copy_files = Box::pin(async {
        wait_until(|| directory.read("file.ffetch-state").contains("\"synced_length\":10,")).await;
        fs::write(after_power_loss.join("file.ffetch-state"), directory.read("file.ffetch-state"))
            .unwrap();
        fs::write(
            after_power_loss.join("file.ffetch-part"),
            directory.read("file.ffetch-part") + "\0\0\0\0",
        )
        .unwrap();
    });
    let download = client.get(server.url()).download(directory.file_path()).into_future();
    assert!(matches!(select(download, copy_files).await, Either::Right(_)));
    let saved = client.get(server.url()).download(after_power_loss.file_path()).await.unwrap();
    assert_eq!(saved.continued_from, 10);
    after_power_loss.assert_only_file_contains(TEXT);
}

async fn a_restart_and_a_wrong_checksum_are_ordinary_retries<C: StandaloneClient>() {
    for bad_reply in [ok(TEXT).chunked().truncate_at(10), ok("corrupt")] {
        let (directory, (log, recorder)) = (OutputDirectory::new(), Log::pair());
        let server = Server::script([bad_reply.clone(), bad_reply.clone(), ok(TEXT)]);
        let settings = build_settings::<C>()
            .backoff(Backoff::constant(ms(7)).jitter(ffetch_http::Jitter::None));
        let client = C::client(
            settings.on_retry(move |retry| recorder.push((retry.attempt(), retry.delay()))),
        );
        client.get(server.url()).download(directory.file_path()).sha256(SHA256).await.unwrap();
        assert_eq!((log.take(), client.stats().retries), (vec![(1, ms(7)), (2, ms(7))], 2));
        directory.assert_only_file_contains(TEXT);

        for (settings, request_count) in [
            (build_settings::<C>().retries(0), 1),
            (build_settings::<C>().budget(Budget::new(0.0, 1)), 2),
            (build_settings::<C>().should_retry(|_| false), 1),
        ] {
            let server = Server::script([bad_reply.clone()]);
            C::client(settings)
                .get(server.url())
                .download(directory.file_path())
                .sha256(SHA256)
                .await
                .unwrap_err();
            assert_eq!(server.requests().len(), request_count);
        }
    }
}

async fn a_download_is_pending_and_abortable_during_its_backoff<C: StandaloneClient>() {
    for abort_method in 0..3 {
        let (server, directory) =
            (Server::script([ok(TEXT).truncate_at(10)]), OutputDirectory::new());
        let (token, (log, recorder)) = (CancelToken::new(), Log::pair());
        let settings = build_settings::<C>().retries(50).retry_delay(|_| secs(3_600));
        let client = C::client(settings.on_retry(move |_| recorder.push(())));
        let download =
            client.get(server.url()).cancel_token(&token).download(directory.file_path());
        let abort = async {
            wait_until(|| !log.take().is_empty()).await;
            assert_eq!(client.pending().len(), 1);
            match abort_method {
                0 => token.cancel(),
                1 => client.abort_all(),
                _ => client.pending()[0].abort(),
            }
        };
        let error = futures::join!(download.into_future(), abort).0.unwrap_err();
        assert_eq!((error.kind(), server.requests().len()), (ErrorKind::Aborted, 1));
        assert_eq!((client.pending().len(), directory.count_entries()), (0, 0));
    }
}

async fn a_second_download_waits_for_the_first_within_its_timeout<C: StandaloneClient>() {
    let (client, server) =
        (C::client(build_settings::<C>().read_timeout(None)), start_stalling_server());
    let (directory, token) = (OutputDirectory::new(), CancelToken::new());
    let first = client.get(server.url()).cancel_token(&token).download(directory.file_path());
    let others = async {
        directory.wait_for_ten_bytes().await;
        let expired =
            client.get(server.url()).total_timeout(SHORT_TIMEOUT).download(directory.file_path());
        let error = expired.await.unwrap_err();
        assert!(
            error.is_total_timeout() && error.to_string().contains("another download"),
            "{error}"
        );

        let other_client = C::client(build_settings::<C>());
        for is_aborted in [true, false] {
            let second = other_client.get(server.url()).download(directory.file_path());
            let end_wait = async {
                wait_until(|| other_client.pending().len() == 1).await;
                assert_eq!(server.requests().len(), 1);
                if is_aborted { other_client.abort_all() } else { token.cancel() }
            };
            let result = futures::join!(second.into_future(), end_wait).0;
            let expected = if is_aborted { Err(ErrorKind::Aborted) } else { Ok(10) };
            assert_eq!(
                result.map(|saved| saved.continued_from).map_err(|error| error.kind()),
                expected
            );
        }
    };
    futures::join!(first.into_future(), others).0.unwrap_err();
    directory.assert_only_file_contains(TEXT);
}

async fn concurrent_downloads_to_one_path_all_succeed<C: StandaloneClient>() {
    let (client, directory) = (C::client(build_settings::<C>()), OutputDirectory::new());
    let contents = ["a", "b", "c"].map(|letter| letter.repeat(40));
    let servers = contents.clone().map(|content| Server::script([ok(content).paced(5, ms(100))]));
    let downloads = servers
        .iter()
        .map(|server| client.get(server.url()).download(directory.file_path()).into_future());
    assert!(join_all(downloads).await.into_iter().all(|saved| saved.unwrap().length == 40));
    assert!(contents.contains(&directory.read("file")) && directory.count_entries() == 1);
}

async fn with_a_checksum_and_no_validator_progress_resets_the_retry_count<C: StandaloneClient>() {
    let (client, directory) = (C::client(build_settings::<C>().retries(1)), OutputDirectory::new());
    let server =
        Server::new(|request| serve_file(request).header("etag", "W/\"v1\"").truncate_at(10));
    client.get(server.url()).download(directory.file_path()).sha256(SHA256).await.unwrap();
    directory.assert_only_file_contains(TEXT);
}

run_on!(clients:
    only_a_status_that_carries_the_resource_is_saved,
    bytes_after_the_synced_length_are_discarded,
    a_restart_and_a_wrong_checksum_are_ordinary_retries,
    a_download_is_pending_and_abortable_during_its_backoff,
    a_second_download_waits_for_the_first_within_its_timeout,
    concurrent_downloads_to_one_path_all_succeed,
    with_a_checksum_and_no_validator_progress_resets_the_retry_count,
);
run_on!(built:
    a_checksum_is_case_insensitive_and_a_mismatch_keeps_the_old_file,
    an_unwritable_path_is_reported_before_any_request_is_sent,
    empty_and_chunked_bodies_and_long_names_are_saved,
    an_aborted_download_is_resumed_and_reports_total_progress,
    a_dropped_download_leaves_partial_files_only_if_it_is_resumable,
    an_abort_or_the_total_timeout_does_not_fall_back_to_a_mirror,
    only_a_valid_state_file_with_a_known_version_and_the_same_url_is_resumed,
    a_corrupt_partial_file_is_downloaded_again_after_a_checksum_mismatch,
    a_non_resumable_download_restarts_within_the_retry_limit,
    any_failure_falls_back_to_a_mirror_which_receives_no_credentials,
    a_download_without_a_validator_is_resumed_only_with_a_checksum,
    downloads_share_one_permit_and_fail_over_between_endpoints,
);
#[cfg(target_os = "linux")]
run_on!(built: links_permissions_pipes_and_devices_are_respected);
