//! A TCP listener that runs on a background runtime, independent of the test's runtime.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, JoinSet};

static BACKGROUND: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().enable_all().build().unwrap());

/// Dropping a listener closes its connections.
pub struct Listener {
    address: SocketAddr,
    connection_count: Arc<AtomicUsize>,
    accept_task: JoinHandle<()>,
}

impl Listener {
    /// Calls `serve` with each connection's zero-based index and socket.
    pub fn start<F>(serve: impl Fn(usize, TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, connection_count) =
            (listener.local_addr().unwrap(), Arc::<AtomicUsize>::default());
        let accepted_count = connection_count.clone();
        let accept_task = BACKGROUND.spawn(async move {
            let (listener, mut connection_tasks) =
                (TcpListener::from_std(listener).unwrap(), JoinSet::new());
            while let Ok((socket, _)) = listener.accept().await {
                let _already_reset = socket.set_nodelay(true);
                connection_tasks.spawn(serve(accepted_count.fetch_add(1, SeqCst), socket));
            }
        });
        Self { address, connection_count, accept_task }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}/", self.address)
    }

    /// Returns the number of connections accepted so far.
    pub fn connection_count(&self) -> usize {
        self.connection_count.load(SeqCst)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accept_task.abort();
    }
}

/// Reads the head of an HTTP/1 request, and nothing past it.
pub async fn read_head(socket: &mut TcpStream) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await?.into());
    }
    Ok(head)
}

/// Reads until EOF or an error, and returns the byte count.
pub async fn drain(mut input: impl AsyncRead + Unpin) -> usize {
    let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
    while let Ok(byte_count @ 1..) = input.read(&mut buffer).await {
        total += byte_count;
    }
    total
}
