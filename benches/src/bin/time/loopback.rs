//! Benchmarks complete calls over loopback, relative to the raw client.

use ffetch_benches::executor::Executor;
use ffetch_benches::leak;
use ffetch_benches::stacks::{build_reqwest_retry, read_body};
use ffetch_benches::table::{Ratio::RelativeToBare, Row, print_heading};
use ffetch_reqwest::{Bytes, reqwest, reqwest_middleware};
use ffetch_surf::surf;
use ffetch_testbed::{Server, file};
use futures::AsyncBufReadExt;

/// Serves `length` zero bytes with an ETag, so that responses are resumable. Returns the URL.
fn start_server(length: usize) -> &'static str {
    let content = Bytes::from(vec![0; length]);
    leak(
        leak(Server::new(move |request| file(request, "\"v1\"", &content)).without_request_log())
            .url(),
    )
}

async fn read_surf_body<E: std::fmt::Debug>(
    response: impl Future<Output = Result<surf::Response, E>>,
) {
    let mut response = response.await.expect("the request failed");
    while let length @ 1.. = response.fill_buf().await.expect("failed to read the body").len() {
        response.consume_unpin(length);
    }
}

pub fn print_table(tokio: Executor) {
    print_heading("Over loopback, as a ratio to the raw client");
    let (raw, ffetch_client) = (
        leak(reqwest::Client::new()),
        leak(ffetch_reqwest::Client::new().expect("failed to build the client")),
    );
    let peer = leak(
        reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
            .with(build_reqwest_retry())
            .build(),
    );
    let (raw_surf, ffetch_surf_client) = (
        leak(surf::Client::new()),
        leak(ffetch_surf::Client::new().expect("failed to build the client")),
    );
    let wrapped_surf = leak(ffetch_surf::Client::builder().wrap(surf::Client::new()));

    // A throughput target of at least 0.95 corresponds to a time ratio of at most 1.05.
    for (size, length) in
        [("empty", 0), ("100 B", 100), ("1 MB", 1_000_000), ("1 GB", 1_000_000_000)]
    {
        let url = start_server(length);
        Row::new(
            format!("reqwest GET, {size} (tokio)"),
            RelativeToBare,
            tokio.repeat(move || read_body(raw.get(url).send())),
            tokio.repeat(move || read_body(ffetch_client.get(url).send())),
        )
        .add_peer("reqwest-retry", tokio.repeat(move || read_body(peer.get(url).send())))
        .target_ratio(1.05)
        .print();
        let executor = Executor::AsyncStd(1);
        for (kind, client) in [("built", ffetch_surf_client), ("wrapped", wrapped_surf)] {
            let name = format!("surf GET, {size}, {kind} ({})", executor.name());
            Row::new(
                name,
                RelativeToBare,
                executor.repeat(move || read_surf_body(raw_surf.get(url).send())),
                executor.repeat(move || read_surf_body(client.get(url).send())),
            )
            .target_ratio(1.05)
            .print();
        }
    }

    let (url, executor) = (start_server(100), Executor::AsyncStd(1));
    let (raw_compat, ffetch_compat) = (
        leak(reqwest::Client::new()),
        leak(ffetch_reqwest::Client::new().expect("failed to build the client")),
    );
    let bare = executor.repeat(move || {
        async_compat::Compat::new(async move { read_body(raw_compat.get(url).send()).await })
    });
    Row::new(
        "reqwest GET, 100 B (async-std)",
        RelativeToBare,
        bare,
        executor.repeat(move || read_body(ffetch_compat.get(url).send())),
    )
    .target_ratio(1.05)
    .print();
    // A separate client, because its connections belong to a runtime that is idle during the other
    // rows.
    let tokio_surf = leak(ffetch_surf::Client::new().expect("failed to build the client"));
    let bare = tokio.repeat(move || read_surf_body(raw_surf.get(url).send()));
    Row::new(
        "surf GET, 100 B, built (tokio)",
        RelativeToBare,
        bare,
        tokio.repeat(move || read_surf_body(tokio_surf.get(url).send())),
    )
    .target_ratio(1.05)
    .print();

    for (size, length) in [("100 B", 100), ("100 MB", 100_000_000)] {
        let download_url = start_server(length);
        let bare = tokio.repeat(move || async move {
            raw.get(download_url)
                .send()
                .await
                .expect("the request failed")
                .bytes()
                .await
                .expect("failed to read the body")
        });
        let ffetch = tokio.repeat(move || async move {
            ffetch_client.get(download_url).recv_bytes().await.expect("failed to read the body")
        });
        Row::new(format!("reqwest GET, {size}, buffered (tokio)"), RelativeToBare, bare, ffetch)
            .print();

        let body = leak(Bytes::from(vec![0; length]));
        let bare = tokio.repeat(move || read_body(raw.post(url).body(body.clone()).send()));
        Row::new(
            format!("reqwest POST, {size} (tokio)"),
            RelativeToBare,
            bare,
            tokio.repeat(move || read_body(ffetch_client.post(url).body(body.clone()).send())),
        )
        .print();
        let bare = executor.repeat(move || {
            read_surf_body(
                raw_surf
                    .post(url)
                    .body(surf::Body::from_reader(
                        futures::io::Cursor::new(body.clone()),
                        Some(length),
                    ))
                    .send(),
            )
        });
        Row::new(
            format!("surf POST, {size}, built (async-std)"),
            RelativeToBare,
            bare,
            executor.repeat(move || {
                read_surf_body(ffetch_surf_client.post(url).body(body.clone()).send())
            }),
        )
        .print();
    }
}
