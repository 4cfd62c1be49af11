//! Resuming against a server that randomly truncates, stalls, replaces the file and returns wrong
//! ranges.

use std::sync::Mutex;

use fastrand::Rng;
use futures::StreamExt;

use crate::prelude::*;

/// The first two versions have the same length, so that only the ETag distinguishes them.
fn build_versions() -> [Bytes; 3] {
    [generate_bytes(1, 30_000), generate_bytes(2, 30_000), generate_bytes(3, 20_000)]
}

fn start_faulty_server(seed: u64) -> Server {
    let (versions, state) = (build_versions(), Mutex::new((Rng::with_seed(seed), 0)));
    Server::with_request_index(move |index, request| {
        let (rng, version) = &mut *state.lock().unwrap();
        if rng.u8(..12) == 0 {
            *version = rng.usize(..3);
        }
        let (etag, content) = (format!("\"{version}\""), &versions[*version]);
        let serve_with_header = |name: &str, value: String| {
            let mut request = request.clone();
            request
                .headers
                .iter_mut()
                .filter(|header| header.0 == name)
                .for_each(|header| header.1 = value.clone());
            file(&request, &etag, content)
        };
        let correct = file(request, &etag, content);
        let reply = match if index == 0 { u8::MAX } else { rng.u8(..24) } {
            0 => serve_with_header("range", format!("bytes={}-", rng.usize(..31_000))),
            1 => serve_with_header("range", format!("bytes=0-{}", rng.usize(..31_000))),
            2 => serve_with_header("range", "none".into()),
            3 | 4 => serve_with_header("if-range", etag.clone()),
            5 if request.header("range").is_some() => correct.body(content.clone()).chunked(),
            6 => return status(503),
            7 => return reset(),
            _ => correct,
        };
        match rng.u8(..12) {
            0 => reply.stall_at(rng.usize(..20_000)),
            1..9 => reply.truncate_at(rng.usize(..20_000)),
            _ => reply,
        }
    })
}

async fn a_download_is_one_version_or_an_error<C: TestClient>() {
    let (client, versions) =
        (C::new(build_settings::<C>().attempt_timeout(ms(300))), build_versions());
    let download = async |seed| {
        let server = start_faulty_server(seed);
        let result = client.get(server.url()).await;
        // On a loaded machine the first attempt can time out, so that a plain retry gets a faulty
        // response.
        if !result.as_ref().is_ok_and(|response| C::A::status(response) == 200) {
            return false;
        }
        let (received, read_result) = read_until_error::<C>(result).await;
        let matches_version = |version: &Bytes| {
            if read_result.is_ok() { *version == received } else { version.starts_with(&received) }
        };
        assert!(
            versions.iter().any(matches_version),
            "seed {seed} returned {} bytes that match no single version",
            received.len()
        );
        read_result.is_ok() && server.requests().len() > 1
    };
    let resumed_count = futures::stream::iter(0..200)
        .map(download)
        .buffered(10)
        .filter(|is_resumed| std::future::ready(*is_resumed))
        .count()
        .await;
    assert!(
        (30..170).contains(&resumed_count),
        "{resumed_count} of 200 were resumed, so either success or failure is barely covered"
    );
}

run_on!(all: a_download_is_one_version_or_an_error);
