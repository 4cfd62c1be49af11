//! The mock server and its request log.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use ffetch_retry::internal::SharedClock;
use ffetch_retry::internal::platform::{MaybeSend, MaybeSync};
use futures_util::{StreamExt, stream};
use http::{Request, Response};

use super::reply::{BodyEnd, Reply, ReplyKind, status};
use crate::integration::from_fn::{FnAdapter, from_fn};
use crate::types::body::{Body, BoxError};
use crate::types::fault::{Fault, SendError};
use crate::types::sync::lock_unpoisoned;

type Handler = dyn Fn(&Request<Bytes>) -> Reply + Send + Sync;

/// An in-memory server, for [`ClientBuilder::mock`](crate::ClientBuilder::mock). Clones share their
/// replies and their request log.
#[derive(Clone)]
pub struct Mock {
    handler: Arc<Handler>,
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
    clock: SharedClock,
}

impl Mock {
    /// Creates a mock that replies to each request with the result of `handler`.
    pub fn new(
        handler: impl Fn(&Request<Bytes>) -> Reply + MaybeSend + MaybeSync + 'static,
    ) -> Self {
        Self {
            handler: ffetch_retry::shared!(handler(request)),
            requests: Arc::default(),
            clock: SharedClock::default(),
        }
    }

    /// Creates a mock that returns `replies` in order, and then repeats the last. With none, it returns 404.
    pub fn script(replies: impl IntoIterator<Item = Reply>) -> Self {
        let (replies, next): (Vec<_>, _) = (replies.into_iter().collect(), AtomicUsize::new(0));
        Self::new(move |_| {
            replies
                .get(next.fetch_add(1, Relaxed))
                .or(replies.last())
                .cloned()
                .unwrap_or_else(|| status(404))
        })
    }

    /// Returns the requests received so far, in order, with their bodies.
    pub fn requests(&self) -> Vec<Request<Bytes>> {
        lock_unpoisoned(&self.requests).clone()
    }

    pub(crate) fn with_clock(&self, clock: SharedClock) -> Self {
        Self { clock, ..self.clone() }
    }

    /// Handles one request. An adapter's mock calls this instead of its HTTP client.
    ///
    /// # Errors
    ///
    /// The reply is a refused or reset connection, or reading the request's body fails.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let (head, body) = request.into_parts();
        let body =
            body.read_to_end().await.map_err(|cause| SendError::new(Fault::MaybeSent, cause))?;
        let request = Request::from_parts(head, body);
        let reply = (self.handler)(&request);
        lock_unpoisoned(&self.requests).push(request);
        sleep(self.clock.clone(), reply.delay).await;
        let build_error = |fault, kind| Err(SendError::new(fault, io::Error::from(kind)));
        let mut response = Response::new(build_body(reply.chunks, reply.end, self.clock.clone()));
        *response.headers_mut() = reply.headers;
        *response.status_mut() = match reply.kind {
            ReplyKind::Status(status) => status,
            ReplyKind::Refuse => {
                return build_error(Fault::NotSent, io::ErrorKind::ConnectionRefused);
            }
            ReplyKind::Reset => {
                return build_error(Fault::MaybeSent, io::ErrorKind::ConnectionReset);
            }
            ReplyKind::Hang => pending().await,
        };
        Ok(response)
    }
}

async fn sleep(clock: SharedClock, duration: Duration) {
    if !duration.is_zero() {
        clock.timeout(Some(duration), pending::<()>()).await;
    }
}

fn build_body(chunks: Vec<(Duration, Bytes)>, end: BodyEnd, clock: SharedClock) -> Body {
    let length = (end == BodyEnd::Complete)
        .then(|| chunks.iter().map(|(_, chunk)| chunk.len() as u64).sum());
    let chunks = stream::iter(chunks).then(move |(pause, chunk)| {
        let paused = sleep(clock.clone(), pause);
        async move {
            paused.await;
            Ok::<_, BoxError>(chunk)
        }
    });
    let end = stream::poll_fn(move |_| match end {
        BodyEnd::Complete => Poll::Ready(None),
        BodyEnd::Reset => {
            Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::ConnectionReset).into())))
        }
        BodyEnd::Stall => Poll::Pending,
    });
    Body::from_stream(chunks.chain(end), length)
}

impl From<Mock> for FnAdapter {
    fn from(mock: Mock) -> Self {
        let send = move |request| {
            let mock = mock.clone();
            async move { mock.send(request).await }
        };
        from_fn(send).classify(Fault::of_direct)
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mock").finish_non_exhaustive()
    }
}
