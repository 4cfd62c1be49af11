//! The per-send context that an adapter receives.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use ffetch_retry::CancelToken;
use http::HeaderName;
use http_body::{Frame, SizeHint};

use crate::protocol::allowlist::HeaderAllowlist;
use crate::types::body::{Body, BoxError};

/// A smaller body fits in the client's and the socket's buffers, so its progress is meaningless.
const MIN_TRACKED_LENGTH: usize = 512 * 1024;
const MAX_FRAME_LENGTH: usize = 64 * 1024;
/// An upload whose progress cannot be observed gets one extra attempt timeout per this many bytes.
const BYTES_PER_TIMEOUT: usize = 1024 * 1024;

/// A call's context, with the adapter type erased.
pub(crate) trait CallHandle: Send + Sync {
    /// Restarts the attempt timeout.
    fn record_upload_progress(&self);
    /// Lets `token` abort the call.
    fn attach_token(self: Arc<Self>, token: &CancelToken);
    /// Records whether the primary or the hedged send is still waiting for a connection.
    fn set_connecting(&self, is_hedge: bool, is_connecting: bool);
    /// Restarts the attempt timeout, and adds `timeout_count` times its length.
    fn extend_attempt_timeout(&self, timeout_count: u32);
    fn allowlist(&self) -> &HeaderAllowlist;
}

/// The constraints and progress callbacks of one send.
#[derive(Clone, Default)]
pub struct Delivery {
    pub(crate) at_most_once: bool,
    pub(crate) tracks_progress: bool,
    pub(crate) is_hedge: bool,
    /// After a redirect, a server has received the request whatever happens to this send.
    pub(crate) is_before_redirect: bool,
    /// The request goes to an origin that the client's default headers are not for.
    pub(crate) is_cross_origin: bool,
    pub(crate) remaining_redirects: usize,
    pub(crate) call: Option<Arc<dyn CallHandle>>,
}

impl Delivery {
    /// Returns `true` if the request is a write that must not arrive twice. The adapter must then
    /// prevent its client from resending it, and detect redirects.
    pub fn at_most_once(&self) -> bool {
        self.at_most_once
    }

    /// Returns `true` if [`watch`](Self::watch) converts the body to a stream.
    pub fn is_watched(&self) -> bool {
        self.tracks_progress
    }

    /// Reports whether the request is still waiting for a connection. If the attempt times out in that
    /// state, nothing was sent, and a write is resent. Pass `true` only if that is certain, and pass
    /// `false` before any byte can be sent.
    pub fn connecting(&self, connecting: bool) {
        if let Some(call) = self.call.as_ref().filter(|_| self.is_before_redirect) {
            call.set_connecting(self.is_hedge, connecting);
        }
    }

    /// Returns `true` if the client may add a default header of its own. On a request to another
    /// origin, the header must be [allowlisted](Self::is_allowlisted).
    pub fn may_carry(&self, name: &HeaderName, sensitive: bool) -> bool {
        !self.is_cross_origin || self.is_allowlisted(name, sensitive)
    }

    /// Returns `true` if a header may be sent to any origin.
    pub fn is_allowlisted(&self, name: &HeaderName, sensitive: bool) -> bool {
        self.call.as_ref().is_some_and(|call| call.allowlist().allows(name, sensitive))
    }

    /// Returns the number of redirects that the call may still follow.
    pub fn remaining_redirects(&self) -> usize {
        self.remaining_redirects
    }

    /// Returns a copy that has only the header rules, for a client that is reached through middleware.
    #[must_use]
    pub fn to_header_rules(&self) -> Self {
        Self { is_cross_origin: self.is_cross_origin, call: self.call.clone(), ..Self::default() }
    }

    /// Returns a copy whose [`watch`](Self::watch) returns the body unchanged.
    #[must_use]
    pub fn unwatched(self) -> Self {
        Self { tracks_progress: false, ..self }
    }

    /// Extends the attempt timeout for an [`unwatched`](Self::unwatched) upload of `byte_count` bytes,
    /// by its own length for each started MiB.
    pub fn extend_timeout_for_upload(&self, byte_count: usize) {
        if let Some(call) = &self.call {
            let timeout_count = byte_count.div_ceil(BYTES_PER_TIMEOUT);
            call.extend_attempt_timeout(timeout_count.try_into().unwrap_or(u32::MAX));
        }
    }

    /// Returns the body to pass to the client. Reading a large or streamed one restarts the attempt timeout.
    pub fn watch(&self, body: Body) -> Body {
        match self.call.as_ref().filter(|_| self.tracks_progress) {
            Some(call) => {
                Body::wrap(TrackedUpload { body, remainder: Bytes::new(), call: Arc::clone(call) })
            }
            None => body,
        }
    }

    pub(crate) fn needs_progress_tracking(body: &Body) -> bool {
        body.as_bytes().is_none_or(|bytes| bytes.len() >= MIN_TRACKED_LENGTH)
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("at_most_once", &self.at_most_once).finish_non_exhaustive()
    }
}

struct TrackedUpload {
    body: Body,
    /// The rest of the current frame. A large frame is split, so that its progress can be observed.
    remainder: Bytes,
    call: Arc<dyn CallHandle>,
}

impl http_body::Body for TrackedUpload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.remainder.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) => self.remainder = data,
                other => return Poll::Ready(other.and_then(Result::err).map(Ok)),
            }
        }
        self.call.record_upload_progress();
        let length = self.remainder.len().min(MAX_FRAME_LENGTH);
        Poll::Ready(Some(Ok(Frame::data(self.remainder.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.remainder.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.body.size_hint().exact();
        length.map_or_else(SizeHint::new, |length| {
            SizeHint::with_exact(length + self.remainder.len() as u64)
        })
    }
}
