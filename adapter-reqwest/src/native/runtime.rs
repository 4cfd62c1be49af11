//! Enters async-compat's tokio runtime when there is no other, since reqwest panics without one.

use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use async_compat::Compat;
use bytes::Bytes;
use ffetch_http::{Body, BoxError};
use futures_util::FutureExt;
use http_body::{Frame, SizeHint};
use reqwest::Response;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::body::{join_response, split_response};

#[inline]
pub(crate) fn is_tokio() -> bool {
    Handle::try_current().is_ok()
}

/// Runs `operation` in a tokio context: the fallback runtime's, unless `is_tokio`.
#[inline]
pub(crate) fn enter<R>(is_tokio: bool, operation: impl FnOnce() -> R) -> R {
    let _context = (!is_tokio).then(|| get_fallback_handle().enter());
    operation()
}

/// Returns async-compat's runtime. Must be called outside tokio, or it would cache the current one.
fn get_fallback_handle() -> &'static Handle {
    static HANDLE: OnceLock<Handle> = OnceLock::new();
    HANDLE.get_or_init(|| {
        Compat::new(async { Handle::current() })
            .now_or_never()
            .expect("the future has no await point")
    })
}

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    enter(is_tokio(), || tokio::spawn(task))
}

/// Makes the body enter a tokio context on each poll, because `read_timeout` creates timers there.
pub(crate) fn bind_body_to_tokio(response: Response) -> Response {
    let (head, body) = split_response(response);
    join_response(head, Body::wrap(TokioBody(body)))
}

struct TokioBody(Body);

impl http_body::Body for TokioBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        enter(is_tokio(), || Pin::new(&mut self.0).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
