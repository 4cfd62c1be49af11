//! A scripted HTTPS server, on hyper.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ffetch_http::BoxError;
use ffetch_http::http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_rustls::server::TlsStream;

use super::{Identity, Listener};
use crate::prelude::{Body, Bytes, Log};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Http1,
    Http2,
}

/// What the server does with a request.
#[derive(Clone, Copy)]
pub enum ServerAction {
    Echo,
    EchoAfter(Duration),
    /// Responds, then sends GOAWAY. HTTP/2 only.
    EchoThenGoaway,
    /// Resets the stream with this code. The request is processed first, unless the code is
    /// `REFUSED_STREAM`.
    Reset(h2::Reason),
    /// Responds with this status before reading the request body.
    Reject(u16),
    /// Responds with 303.
    SeeOther,
    /// Never responds.
    Hang,
    /// Sends the response headers, and never the body.
    StallBody,
    /// Processes the request, then closes the connection without a response.
    Disconnect,
}

pub struct Origin {
    listener: Listener,
    script: Arc<Script>,
}

struct Script {
    select_action: fn(usize) -> ServerAction,
    request_count: AtomicUsize,
    processed_bodies: Log<Bytes>,
}

/// Signals with which a request handler closes its connection.
#[derive(Default)]
struct ShutdownSignals {
    graceful: Notify,
    abrupt: Notify,
}

impl Origin {
    /// `select_action` receives the zero-based index of each request.
    pub fn start(protocol: Protocol, select_action: fn(usize) -> ServerAction) -> Self {
        Self::start_with_identity(Identity::trusted(), protocol, select_action)
    }

    pub fn start_with_identity(
        identity: &Identity,
        protocol: Protocol,
        select_action: fn(usize) -> ServerAction,
    ) -> Self {
        let script = Arc::new(Script {
            select_action,
            request_count: AtomicUsize::new(0),
            processed_bodies: Log::pair().0,
        });
        let (acceptor, shared) = (identity.acceptor(protocol), script.clone());
        let listener = Listener::start(move |_, socket| {
            let (handshake, script) = (acceptor.accept(socket), shared.clone());
            async move {
                serve_connection(handshake.await?, protocol, script).await.map_err(io::Error::other)
            }
        });
        Self { listener, script }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    pub fn url(&self) -> String {
        self.listener.url("https")
    }

    pub fn connection_count(&self) -> usize {
        self.listener.connection_count()
    }

    /// Returns the number of requests started, including refused streams.
    pub fn request_count(&self) -> usize {
        self.script.request_count.load(SeqCst)
    }

    /// Returns the bodies of the requests processed since the previous call.
    pub fn take_processed_bodies(&self) -> Vec<Bytes> {
        self.script.processed_bodies.take()
    }
}

async fn serve_connection(
    tls: TlsStream<TcpStream>,
    protocol: Protocol,
    script: Arc<Script>,
) -> hyper::Result<()> {
    let (io, shutdown) = (TokioIo::new(tls), Arc::new(ShutdownSignals::default()));
    let service = hyper::service::service_fn(|request| {
        handle_request(request, script.clone(), shutdown.clone())
    });
    let serving = async {
        if let Protocol::Http1 = protocol {
            return http1::Builder::new().serve_connection(io, service).await;
        }
        let mut connection =
            pin!(http2::Builder::new(TokioExecutor::new()).serve_connection(io, service));
        tokio::select! {
            result = connection.as_mut() => return result,
            () = shutdown.graceful.notified() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    };
    tokio::select! {
        result = serving => result,
        () = shutdown.abrupt.notified() => Ok(()),
    }
}

async fn handle_request(
    request: Request<Incoming>,
    script: Arc<Script>,
    shutdown: Arc<ShutdownSignals>,
) -> Result<Response<Body>, h2::Error> {
    let (action, head) =
        ((script.select_action)(script.request_count.fetch_add(1, SeqCst)), Response::builder());
    match action {
        ServerAction::Reset(reason @ h2::Reason::REFUSED_STREAM) => return Err(reason.into()),
        ServerAction::Reject(status) => {
            return Ok(head.status(status).body(Body::empty()).unwrap());
        }
        _ => {}
    }
    let body = request.collect().await.map_err(|_| h2::Reason::CANCEL)?.to_bytes();
    script.processed_bodies.push(body.clone());
    match action {
        ServerAction::Echo | ServerAction::Reject(_) => {}
        ServerAction::EchoAfter(delay) => tokio::time::sleep(delay).await,
        ServerAction::EchoThenGoaway => shutdown.graceful.notify_one(),
        ServerAction::Reset(reason) => return Err(reason.into()),
        ServerAction::SeeOther => {
            return Ok(head.status(303).header("location", "/other").body(Body::empty()).unwrap());
        }
        ServerAction::Hang => pending().await,
        ServerAction::StallBody => {
            let stalled_stream = futures::stream::pending::<Result<Bytes, BoxError>>();
            return Ok(Response::new(Body::from_stream(stalled_stream, None)));
        }
        ServerAction::Disconnect => {
            shutdown.abrupt.notify_one();
            pending().await
        }
    }
    Ok(Response::new(body.into()))
}
