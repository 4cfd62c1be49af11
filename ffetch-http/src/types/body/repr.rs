//! The body type, which is bytes in memory or a stream.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use ffetch_retry::internal::platform::{MaybeSend, Sendable, sendable};
use futures_util::{TryStream, TryStreamExt, stream};
use http_body::{Body as _, Frame, SizeHint};

use super::wrappers::{BodyItem, BoxError, ConvertedBody, FrameStream};
use crate::types::sync::lock_unpoisoned;

trait DynBody: http_body::Body<Data = Bytes, Error = BoxError> + MaybeSend {}
impl<B: http_body::Body<Data = Bytes, Error = BoxError> + MaybeSend> DynBody for B {}

type BoxBody = Sendable<Pin<Box<dyn DynBody>>>;

/// A request or response body: bytes in memory, which can be resent, or a one-shot stream.
///
/// It implements [`http_body::Body`].
pub struct Body(Kind);

enum Kind {
    Memory(Bytes),
    /// The mutex only makes the body `Sync`, which HTTP clients require. Polling does not lock it.
    Stream(Mutex<BoxBody>),
}

impl Body {
    /// Creates an empty body.
    #[inline]
    pub const fn empty() -> Self {
        Self(Kind::Memory(Bytes::new()))
    }

    /// Creates a streamed body from any [`http_body::Body`].
    pub fn wrap<B>(body: B) -> Self
    where
        B: http_body::Body + MaybeSend + 'static,
        B::Error: Into<BoxError>,
    {
        let mut body = Some(body);
        if let Some(same_type) = (&mut body as &mut dyn Any).downcast_mut::<Option<Self>>() {
            return same_type.take().unwrap_or_default();
        }
        body.map_or_else(Self::empty, |body| {
            Self(Kind::Stream(Mutex::new(sendable(Box::pin(ConvertedBody { body })))))
        })
    }

    /// Creates a body that streams `chunks`. With a `length`, a request has `Content-Length` instead of
    /// chunked encoding.
    pub fn from_stream<S>(chunks: S, length: Option<u64>) -> Self
    where
        S: TryStream + MaybeSend + 'static,
        S::Ok: Into<Bytes>,
        S::Error: Into<BoxError>,
    {
        let frames = chunks.map_ok(|chunk| Frame::data(chunk.into())).map_err(Into::into);
        Self::wrap(FrameStream { frames, length })
    }

    /// Declares the `length` of a streamed body. `None` has no effect.
    #[must_use]
    pub fn with_length(mut self, length: Option<u64>) -> Self {
        if length.is_none() || self.as_bytes().is_some() {
            return self;
        }
        Self::wrap(FrameStream {
            frames: stream::poll_fn(move |cx| Pin::new(&mut self).poll_frame(cx)),
            length,
        })
    }

    /// Returns the bytes, if they are in memory.
    #[inline]
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Memory(bytes) => Some(bytes),
            Kind::Stream(_) => None,
        }
    }

    #[inline]
    pub(crate) fn into_bytes(self) -> Result<Bytes, Self> {
        match self.0 {
            Kind::Memory(bytes) => Ok(bytes),
            stream => Err(Self(stream)),
        }
    }

    /// Returns the next chunk, or `None` at the end of the body.
    ///
    /// # Errors
    ///
    /// Returns the error of the underlying stream.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, BoxError> {
        std::future::poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// Polls for the next [`chunk`](Self::chunk). Trailers and empty chunks are skipped.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BoxError>> {
        while let Some(frame) = std::task::ready!(Pin::new(&mut *self).poll_frame(cx)?) {
            if let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) {
                return Poll::Ready(Ok(Some(data)));
            }
        }
        Poll::Ready(Ok(None))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BodyItem>> {
        match &mut self.get_mut().0 {
            Kind::Memory(bytes) if bytes.is_empty() => Poll::Ready(None),
            Kind::Memory(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Kind::Stream(stream) => {
                stream.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_frame(cx)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Memory(bytes) => bytes.is_empty(),
            Kind::Stream(stream) => lock_unpoisoned(stream).is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Memory(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Stream(stream) => lock_unpoisoned(stream).size_hint(),
        }
    }
}

impl Default for Body {
    #[inline]
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("length", &self.size_hint().exact()).finish_non_exhaustive()
    }
}

macro_rules! impl_from_bytes {
    ($($type:ty),+) => {$(
        impl From<$type> for Body {
            fn from(bytes: $type) -> Self {
                Self(Kind::Memory(bytes.into()))
            }
        }
    )+};
}

impl_from_bytes!(Bytes, String, Vec<u8>, &'static str, &'static [u8]);
