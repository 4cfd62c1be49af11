//! Buffers all or part of a streamed body.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body as _, Frame};

use super::repr::Body;
use super::wrappers::{BodyItem, BoxError, FrameStream};

/// The maximum length that [`Body::settled`] buffers.
const MAX_SETTLED_LENGTH: u64 = 256 * 1024 * 1024;

impl Body {
    pub(crate) async fn read_to_end(mut self) -> Result<Bytes, BoxError> {
        let mut buffer = ChunkBuffer::default();
        while let Some(chunk) = self.chunk().await? {
            buffer.push(chunk, 0);
        }
        Ok(buffer.finish())
    }

    /// Buffers a stream that has a known length of at most 256 MiB and is ready without waiting. Any
    /// other body keeps streaming, with the same content.
    #[must_use]
    pub fn settled(self) -> Self {
        if self.as_bytes().is_some() {
            return self;
        }
        let mut peek = PeekedBody::new(self, MAX_SETTLED_LENGTH);
        match peek.length {
            Some(length @ ..=MAX_SETTLED_LENGTH) => peek.limit = length,
            _ => return peek.body,
        }
        let _ = peek.poll(&mut Context::from_waker(Waker::noop()));
        peek.into_body()
    }
}

/// A body whose prefix is buffered, so that it can be inspected without being consumed.
pub(crate) struct PeekedBody {
    body: Body,
    length: Option<u64>,
    limit: u64,
    buffer: ChunkBuffer,
    /// The item that ended the data before `limit`: trailers, an error, or `None` for end of stream.
    terminator: Option<Option<BodyItem>>,
}

impl PeekedBody {
    /// Buffering stops after the chunk that exceeds `limit`.
    pub(crate) fn new(body: Body, limit: u64) -> Self {
        Self {
            length: body.size_hint().exact(),
            body,
            limit,
            buffer: ChunkBuffer::default(),
            terminator: None,
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.terminator.is_none() && self.buffer.len() <= self.limit {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => {
                    let expected_length = self.length.unwrap_or(0).min(self.limit);
                    self.buffer.push(frame.into_data().unwrap_or_default(), expected_length);
                }
                other => self.terminator = Some(other),
            }
        }
        Poll::Ready(())
    }

    /// Returns the buffered bytes, truncated to `limit`.
    pub(crate) fn get_prefix(&mut self) -> Bytes {
        let buffer = std::mem::take(&mut self.buffer).finish();
        self.buffer.push(buffer.clone(), 0);
        buffer.slice(..buffer.len().min(self.limit as usize))
    }

    /// Returns the complete body, which is in memory if it was fully buffered.
    pub(crate) fn into_body(self) -> Body {
        let Self { mut body, length, buffer, terminator, .. } = self;
        match terminator {
            Some(None) if length.is_none_or(|length| length == buffer.len()) => {
                return buffer.finish().into();
            }
            Some(None) => body = Body::empty(),
            None if buffer.len() == 0 => return body,
            _ => {}
        }
        let buffered = [Ok(Frame::data(buffer.finish()))].into_iter().chain(terminator.flatten());
        let rest = stream::poll_fn(move |cx| Pin::new(&mut body).poll_frame(cx));
        Body::wrap(FrameStream { frames: stream::iter(buffered).chain(rest), length })
    }
}

/// Concatenates chunks. A single chunk is not copied.
#[derive(Default)]
pub(crate) struct ChunkBuffer {
    first_chunk: Bytes,
    joined: Vec<u8>,
}

impl ChunkBuffer {
    fn len(&self) -> u64 {
        (self.first_chunk.len() + self.joined.len()) as u64
    }

    pub(crate) fn push(&mut self, chunk: Bytes, expected_length: u64) {
        if self.len() == 0 {
            self.first_chunk = chunk;
            return;
        }
        if self.joined.is_empty() {
            // `expected_length` comes from the server, so a failed reservation is not an error.
            let _ = self.joined.try_reserve_exact(expected_length as usize);
            self.joined.extend_from_slice(&std::mem::take(&mut self.first_chunk));
        }
        self.joined.extend_from_slice(&chunk);
    }

    pub(crate) fn finish(self) -> Bytes {
        if self.joined.is_empty() { self.first_chunk } else { self.joined.into() }
    }
}
