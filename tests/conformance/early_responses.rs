//! Responses that arrive before the request body has been sent completely.

use std::future::pending;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::clients::BuiltClient;
use crate::net::Protocol::Http2;
use crate::net::{Listener, Origin, ServerAction, drain, read_head};
use crate::prelude::*;

const LARGE_BODY_SIZE: usize = 32 << 20;

/// What the server does with the rest of the request body.
#[derive(Clone, Copy, Debug)]
enum UnreadBodyAction {
    Read,
    Ignore,
    /// Closes with unread bytes, which resets the connection.
    Close,
}

/// Responds with `status` as soon as it has read a request's head.
fn start_rejecting_server(status: u16, action: UnreadBodyAction) -> Listener {
    Listener::start(move |_, mut socket| async move {
        read_head(&mut socket).await?;
        let response =
            format!("HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 2\r\n\r\nno");
        socket.write_all(response.as_bytes()).await?;
        match action {
            UnreadBodyAction::Read => _ = drain(socket).await,
            UnreadBodyAction::Ignore => pending().await,
            UnreadBodyAction::Close => {}
        }
        Ok(())
    })
}

/// Sends `round_count` pairs of requests without retries, and returns the number of rejections that
/// were lost to a connection reset.
async fn count_lost_rejections<C: BuiltClient>(
    action: UnreadBodyAction,
    round_count: usize,
) -> usize {
    let (client, body) = (
        C::with_test_certificate(build_settings::<C>().retries(0)),
        Bytes::from(vec![7; LARGE_BODY_SIZE]),
    );
    let mut lost_count = 0;
    for status in [413, 429].repeat(round_count) {
        let server = start_rejecting_server(status, action);
        match client.post(server.url("http")).body(body.clone()).await {
            Err(error) if error.kind() == ErrorKind::Network => lost_count += 1,
            result => assert_eq!(get_status::<C>(result), status, "{action:?}"),
        }
        assert_eq!(server.connection_count(), 1);
    }
    lost_count
}

async fn an_early_rejection_is_returned_whether_or_not_the_server_reads_the_body<C: BuiltClient>() {
    assert_eq!(count_lost_rejections::<C>(UnreadBodyAction::Read, 1).await, 0);
    assert_eq!(count_lost_rejections::<C>(UnreadBodyAction::Ignore, 1).await, 0);
}

/// If the reset arrives just before a write, the write fails and hyper drops the unread response.
/// ffetch can only narrow that race: without its pauses between writes, nearly all 200 are lost.
async fn an_early_rejection_is_usually_received_before_the_connection_reset<C: BuiltClient>() {
    let lost_count = count_lost_rejections::<C>(UnreadBodyAction::Close, 100).await;
    assert!(lost_count <= 30, "{lost_count} of 200 responses were lost to a reset");
}

async fn an_early_rejection_is_returned_over_http2<C: BuiltClient>() {
    let server = Origin::start(Http2, |index| ServerAction::Reject([413, 429][index % 2]));
    let (client, body) = (
        C::with_test_certificate(build_settings::<C>().retries(0)),
        Bytes::from(vec![7; LARGE_BODY_SIZE]),
    );
    for status in [413, 429] {
        assert_eq!(get_status::<C>(client.post(server.url()).body(body.clone()).await), status);
    }
    assert_eq!(server.request_count(), 2);
}

async fn a_post_whose_expectation_fails_is_sent_once<C: BuiltClient>() {
    let server = start_rejecting_server(417, UnreadBodyAction::Read);
    let post = C::with_test_certificate(build_settings::<C>())
        .post(server.url("http"))
        .header("expect", "100-continue");
    let response = post.body(vec![7; 2 << 20]).recv_text().await.unwrap();
    assert_eq!(
        (response.status.as_u16(), &*response.body, server.connection_count()),
        (417, "no", 1)
    );
}

async fn an_upload_completes_though_its_early_202_is_dropped<C: BuiltClient>() {
    let client = C::with_test_certificate(build_settings::<C>());
    for framing in ["content-length: 0\r\n\r\n", "content-length: 6\r\n\r\nqueued"] {
        let (received_lengths, log) = Log::pair();
        let server = Listener::start(move |_, mut socket| {
            let log = log.clone();
            async move {
                read_head(&mut socket).await?;
                socket.write_all(format!("HTTP/1.1 202 Accepted\r\n{framing}").as_bytes()).await?;
                log.push(drain(socket.take(LARGE_BODY_SIZE as u64)).await);
                Ok(())
            }
        });
        assert_eq!(
            get_status::<C>(client.post(server.url("http")).body(vec![7; LARGE_BODY_SIZE]).await),
            202
        );
        let mut lengths = Vec::new();
        wait_until(|| {
            lengths.extend(received_lengths.take());
            !lengths.is_empty()
        })
        .await;
        assert_eq!(lengths, [LARGE_BODY_SIZE], "{framing:?}");
    }
}

run_on!(tls: an_early_rejection_is_returned_over_http2);
run_on!(built:
    an_early_rejection_is_returned_whether_or_not_the_server_reads_the_body,
    an_early_rejection_is_usually_received_before_the_connection_reset,
    a_post_whose_expectation_fails_is_sent_once,
    an_upload_completes_though_its_early_202_is_dropped,
);
