//! A forward proxy that connects to one fixed server, regardless of the request's target.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use super::{Listener, drain, read_head};
use crate::prelude::Log;

/// What the proxy does with a connection's first request.
#[derive(Clone, Copy, Debug)]
pub enum ProxyAction {
    Open,
    Reject(u16),
    Close,
    Stall,
}

pub struct Proxy {
    listener: Listener,
    heads: Log<String>,
}

impl Proxy {
    pub fn start(server: SocketAddr) -> Self {
        Self::start_with_fault(server, ProxyAction::Open, 0)
    }

    /// Applies `action` to the first `count` connections, and forwards the rest.
    pub fn start_with_fault(server: SocketAddr, action: ProxyAction, count: usize) -> Self {
        let (heads, log) = Log::pair();
        let listener = Listener::start(move |index, client| {
            serve_connection(
                client,
                server,
                if index < count { action } else { ProxyAction::Open },
                log.clone(),
            )
        });
        Self { listener, heads }
    }

    /// Returns the proxy's URL, with the user `ann` and the password `hunter2`.
    pub fn url(&self) -> String {
        format!("http://ann:hunter2@{}", self.listener.address())
    }

    /// Returns the head of each connection's first request since the previous call.
    pub fn take_request_heads(&self) -> Vec<String> {
        self.heads.take()
    }
}

async fn serve_connection(
    mut client: TcpStream,
    server: SocketAddr,
    action: ProxyAction,
    log: Log<String>,
) -> io::Result<()> {
    let head = read_head(&mut client).await?;
    log.push(head.clone());
    match action {
        ProxyAction::Open => {
            let mut server = TcpStream::connect(server).await?;
            server.set_nodelay(true)?;
            if head.starts_with("CONNECT ") {
                client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").await?;
            } else {
                server.write_all(head.as_bytes()).await?;
            }
            copy_bidirectional(&mut client, &mut server).await?;
        }
        ProxyAction::Reject(status) => {
            let response = format!("HTTP/1.1 {status} No\r\ncontent-length: 0\r\n\r\n");
            client.write_all(response.as_bytes()).await?;
        }
        ProxyAction::Close => {}
        ProxyAction::Stall => {
            drain(client).await;
        }
    }
    Ok(())
}
