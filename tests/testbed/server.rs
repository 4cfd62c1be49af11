//! The TCP listener, its connections, and the log of received requests.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::reply::ConnectionAction;
use crate::{Reply, Request};

/// A reserved loopback port with no server behind it.
#[derive(Debug)]
pub struct Port {
    socket: Socket,
    /// The connections that fill its backlog.
    backlog: Vec<TcpStream>,
}

impl Port {
    /// Reserves a port that refuses connections.
    pub fn closed() -> Self {
        let socket =
            Socket::new(Domain::IPV4, Type::STREAM, None).expect("failed to create a socket");
        socket
            .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
            .expect("failed to bind a loopback port");
        Self { socket, backlog: Vec::new() }
    }

    /// Reserves a port whose backlog is full, so that it drops SYNs like an unreachable host.
    pub fn blackholed() -> Self {
        let mut port = Self::closed();
        port.socket.listen(0).expect("failed to listen");
        port.backlog
            .push(TcpStream::connect(port.address()).expect("the backlog holds one connection"));
        let connect_timeout = Duration::from_millis(50);
        while let Ok(connection) = TcpStream::connect_timeout(&port.address(), connect_timeout) {
            port.backlog.push(connection);
        }
        port
    }

    /// Returns the socket address.
    pub fn address(&self) -> SocketAddr {
        self.socket
            .local_addr()
            .ok()
            .and_then(|address| address.as_socket())
            .expect("the socket is bound")
    }

    /// Returns the root URL.
    pub fn url(&self) -> String {
        format!("http://{}/", self.address())
    }

    /// Starts a server on this port that responds to each request with `handler`'s reply.
    pub fn serve(self, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        self.socket.listen(4096).expect("failed to listen");
        let server = Server { address: self.address(), state: Arc::default() };
        let (listener, state, handler) =
            (TcpListener::from(self.socket), server.state.clone(), Arc::new(handler));
        thread::spawn(move || {
            for socket in listener.incoming().flatten().map(Arc::new) {
                let mut guard = lock(&state);
                if guard.stopped {
                    return;
                }
                guard.connection_count += 1;
                let id = guard.connection_count;
                guard.open_sockets.insert(id, socket.clone());
                let (state, handler) = (state.clone(), handler.clone());
                thread::spawn(move || {
                    let _disconnect_error = serve_connection(&socket, &state, &*handler);
                    lock(&state).open_sockets.remove(&id);
                });
            }
        });
        server
    }
}

/// A running server. Dropping it closes its connections.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    requests: Vec<Request>,
    is_log_disabled: bool,
    connection_count: usize,
    open_sockets: HashMap<usize, Arc<TcpStream>>,
    body_bytes_sent: usize,
    read_delay: Duration,
    stopped: bool,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("the mutex is not poisoned")
}

impl Server {
    /// Starts a server that responds to each request with `handler`'s reply.
    pub fn new(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Port::closed().serve(handler)
    }

    /// Like `new`, but `handler` also receives the zero-based index of the request.
    pub fn with_request_index(
        handler: impl Fn(usize, &Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let count = std::sync::atomic::AtomicUsize::new(0);
        Self::new(move |request| {
            handler(count.fetch_add(1, std::sync::atomic::Ordering::Relaxed), request)
        })
    }

    /// Starts a server that sends `replies` in order, then repeats the last one.
    pub fn script(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        Self::with_request_index(move |index, _| replies[index.min(replies.len() - 1)].clone())
    }

    /// Sleeps for `delay` after reading each 256 KiB of a request body.
    #[must_use]
    pub fn with_read_delay(self, delay: Duration) -> Self {
        lock(&self.state).read_delay = delay;
        self
    }

    /// Disables the request log, so that memory use stays constant.
    #[must_use]
    pub fn without_request_log(self) -> Self {
        lock(&self.state).is_log_disabled = true;
        self
    }

    /// Returns the socket address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the root URL.
    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// Returns the completely received requests.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.state).requests.clone()
    }

    /// Returns the number of connections accepted so far.
    pub fn connection_count(&self) -> usize {
        lock(&self.state).connection_count
    }

    /// Returns the number of open connections.
    pub fn open_connection_count(&self) -> usize {
        lock(&self.state).open_sockets.len()
    }

    /// Returns the number of response body bytes sent.
    pub fn body_bytes_sent(&self) -> usize {
        lock(&self.state).body_bytes_sent
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        state.stopped = true;
        state.open_sockets.values().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        drop(state);
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve_connection(
    socket: &TcpStream,
    state: &Mutex<State>,
    handler: &impl Fn(&Request) -> Reply,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let read_delay = lock(state).read_delay;
    if !read_delay.is_zero() {
        // Otherwise the kernel would buffer the whole body, and the client would see no
        // backpressure.
        SockRef::from(socket).set_recv_buffer_size(128 * 1024)?;
    }
    let mut input = BufReader::new(socket);
    loop {
        let request = Request::read(&mut input, socket, read_delay)?;
        if let Some(mut guard) = Some(lock(state)).filter(|guard| !guard.is_log_disabled) {
            guard.requests.push(request.clone());
        }
        match handler(&request)
            .write(&request, socket, |bytes| lock(state).body_bytes_sent += bytes)?
        {
            ConnectionAction::Reuse => {}
            ConnectionAction::Close => return Ok(()),
            ConnectionAction::Reset => {
                return SockRef::from(socket).set_linger(Some(Duration::ZERO));
            }
            ConnectionAction::Stall => return io::copy(&mut input, &mut io::sink()).map(drop),
        }
    }
}
