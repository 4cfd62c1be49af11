//! A TCP relay in front of a server, which injects faults into new and established connections.

use std::io;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Listener, drain};

/// What the relay does with a new connection. Each fault follows the TLS ClientHello.
#[derive(Clone, Copy, Debug)]
pub enum HandshakeAction {
    Forward,
    /// The fatal TLS alert `internal_error`.
    Alert,
    Close,
    Reset,
    Stall,
}

pub struct Relay {
    listener: Listener,
    state: Arc<State>,
}

/// `blackholed_count` and `killed_count` select that many connections, starting from the oldest.
#[derive(Default)]
struct State {
    blackholed_count: AtomicUsize,
    killed_count: AtomicUsize,
    stale_write_count: AtomicUsize,
}

impl Relay {
    pub fn start(server: SocketAddr) -> Self {
        Self::start_with_fault(server, HandshakeAction::Forward, 0)
    }

    /// Applies `action` to the first `count` connections, and forwards the rest.
    pub fn start_with_fault(server: SocketAddr, action: HandshakeAction, count: usize) -> Self {
        let state = Arc::new(State::default());
        let shared = state.clone();
        let listener = Listener::start(move |index, client| {
            let state = shared.clone();
            async move {
                match action {
                    HandshakeAction::Forward => {
                        forward_traffic(index, client, server, &state).await
                    }
                    _ if index >= count => forward_traffic(index, client, server, &state).await,
                    _ => fail_handshake(client, action).await,
                }
            }
        });
        Self { listener, state }
    }

    /// Keeps the existing connections open, but discards all their traffic.
    pub fn blackhole_connections(&self) {
        self.state.blackholed_count.store(self.connection_count(), SeqCst);
    }

    /// Makes each existing connection close when the client next writes to it.
    pub fn kill_connections(&self) {
        self.state.killed_count.store(self.connection_count(), SeqCst);
    }

    /// Returns the number of killed connections that the client has written to.
    pub fn stale_write_count(&self) -> usize {
        self.state.stale_write_count.load(SeqCst)
    }
}

impl Deref for Relay {
    type Target = Listener;

    fn deref(&self) -> &Listener {
        &self.listener
    }
}

async fn fail_handshake(mut client: TcpStream, action: HandshakeAction) -> io::Result<()> {
    let mut record_header = [0; 5];
    client.read_exact(&mut record_header).await?;
    client
        .read_exact(&mut vec![0; u16::from_be_bytes([record_header[3], record_header[4]]).into()])
        .await?;
    match action {
        HandshakeAction::Forward | HandshakeAction::Close => Ok(()),
        HandshakeAction::Alert => client.write_all(&[21, 3, 3, 0, 2, 2, 80]).await,
        HandshakeAction::Reset => socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO)),
        HandshakeAction::Stall => {
            drain(client).await;
            Ok(())
        }
    }
}

async fn forward_traffic(
    index: usize,
    mut client: TcpStream,
    server: SocketAddr,
    state: &State,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    let (mut request_buffer, mut response_buffer) = (vec![0; 1 << 14], vec![0; 1 << 14]);
    loop {
        let (byte_count, from_client) = tokio::select! {
            byte_count = client.read(&mut request_buffer) => (byte_count?, true),
            byte_count = server.read(&mut response_buffer) => (byte_count?, false),
        };
        if index < state.blackholed_count.load(SeqCst) {
            drain(client).await;
            return Ok(());
        } else if byte_count == 0 {
            return Ok(());
        } else if !from_client {
            client.write_all(&response_buffer[..byte_count]).await?;
        } else if index < state.killed_count.load(SeqCst) {
            state.stale_write_count.fetch_add(1, SeqCst);
            return Ok(());
        } else {
            server.write_all(&request_buffer[..byte_count]).await?;
        }
    }
}
