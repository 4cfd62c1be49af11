//! Paces the start of an upload, so that an early response is not lost.
//!
//! A server that responds before the upload ends often closes immediately. hyper reads only after
//! tokio reports the socket as readable, so it can keep writing until the reset and fail with the
//! response unread. A pause between frames lets tokio poll the socket first.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use ffetch_http::{Body, BoxError};
use futures_util::task::AtomicWaker;
use http_body::{Frame, SizeHint};
use tokio::time::Sleep;

/// A server that has read this many bytes has accepted the request, so the pauses end.
const PACED_LENGTH: usize = 8 * 1024 * 1024;
/// The pause after the first frame. A nearby server responds to the headers within this time.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// The body length from which `FIRST_PAUSE` is negligible, and so applies.
const FIRST_PAUSE_MIN_LENGTH: u64 = 4 * 1024 * 1024;

pub(super) fn pace_body(body: Body) -> Body {
    Body::wrap(PacedBody { body, sent_length: 0, pause: Arc::default(), first_pause: None })
}

struct PacedBody {
    body: Body,
    sent_length: usize,
    pause: Arc<Pause>,
    first_pause: Option<Pin<Box<Sleep>>>,
}

/// hyper polls a body again immediately, so only a wake from the runtime may end a pause.
#[derive(Default)]
struct Pause {
    is_active: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Pause {
    fn wake(self: Arc<Self>) {
        self.is_active.store(false, Ordering::Release);
        self.task.wake();
    }
}

impl http_body::Body for PacedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(pause) = &mut self.first_pause {
            ready!(pause.as_mut().poll(cx));
            self.first_pause = None;
        }
        self.pause.task.register(cx.waker());
        if self.pause.is_active.load(Ordering::Acquire) {
            return Poll::Pending;
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)?);
        let size = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        if self.sent_length == 0 && self.body.size_hint().lower() >= FIRST_PAUSE_MIN_LENGTH {
            self.first_pause = Some(Box::pin(tokio::time::sleep(FIRST_PAUSE)));
        }
        self.sent_length = self.sent_length.saturating_add(size);
        if self.sent_length < PACED_LENGTH {
            self.pause.is_active.store(true, Ordering::Release);
            // tokio wakes a task that yields only after it has polled its sockets.
            let waker = Waker::from(Arc::clone(&self.pause));
            let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
