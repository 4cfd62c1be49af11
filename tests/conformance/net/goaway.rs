//! An HTTP/2 server that only sends GOAWAY. It writes raw frames to control the GOAWAY's fields.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Identity, Listener, Protocol, drain};

const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

/// Responds to each connection's first request (stream 1) with a GOAWAY that carries
/// `last_stream_id` and `error_code`, then closes the connection.
pub fn start_goaway_server(last_stream_id: u8, error_code: u8) -> Listener {
    let acceptor = Identity::trusted().acceptor(Protocol::Http2);
    Listener::start(move |_, socket| {
        let handshake = acceptor.accept(socket);
        async move {
            let mut tls = handshake.await?;
            tls.write_all(&encode_frame(SETTINGS, &[])).await?;
            let (mut preface, mut header) = ([0; 24], [0; 9]);
            tls.read_exact(&mut preface).await?;
            while header[3] != HEADERS {
                tls.read_exact(&mut header).await?;
                let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
                tls.read_exact(&mut vec![0; length as usize]).await?;
            }
            tls.write_all(&encode_frame(GOAWAY, &[0, 0, 0, last_stream_id, 0, 0, 0, error_code]))
                .await?;
            tls.shutdown().await?;
            // Closing with unread bytes would send a TCP reset, which can overtake the GOAWAY.
            drain(tls).await;
            Ok(())
        }
    })
}

/// Encodes a frame on stream 0.
fn encode_frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, 0, 0, 0, 0, 0], payload].concat()
}
