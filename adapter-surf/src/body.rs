//! Converts between `surf::Body` and the engine's `Body`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use ffetch_http::{Body, BoxError};
use futures_util::{AsyncBufRead, AsyncRead, stream};
use http_body::Body as _;
use surf::http::Headers;
use surf::http::headers::CONTENT_TYPE;

/// Runs `change` on `message`, and removes any `Content-Type` that surf added to it.
pub(crate) fn preserve_content_type<M: AsMut<Headers>, R>(
    message: &mut M,
    change: impl FnOnce(&mut M) -> R,
) -> R {
    let had_no_type = message.as_mut().get(CONTENT_TYPE).is_none();
    let result = change(message);
    if had_no_type {
        message.as_mut().remove(CONTENT_TYPE);
    }
    result
}

pub(crate) fn to_stream(mut body: surf::Body, length: Option<u64>) -> Body {
    // The read size grows with the body. A large read bypasses the small buffer of surf's backend.
    let (mut buffer, mut next_size) = (BytesMut::new(), 1024);
    let chunks = stream::poll_fn(move |cx| {
        if buffer.is_empty() {
            // This reclaims the previous allocation if the consumer has dropped its chunks.
            buffer.resize(next_size, 0);
            next_size = (next_size * 4).min(64 * 1024);
        }
        let read = ready!(Pin::new(&mut body).poll_read(cx, &mut buffer))?;
        Poll::Ready((read > 0).then(|| Ok::<_, io::Error>(buffer.split_to(read).freeze())))
    });
    Body::from_stream(chunks, length)
}

/// Converts a request body. surf exposes only a reader, even for bytes in memory.
pub(crate) fn from_native(body: surf::Body) -> Body {
    match body.len() {
        Some(0) => Body::empty(),
        length => to_stream(body, length.map(|length| length as u64)).settled(),
    }
}

pub(crate) fn to_surf_body(body: Body, length: Option<u64>) -> surf::Body {
    surf::Body::from_reader(
        Reader { body, chunk: Bytes::new() },
        length.and_then(|length| length.try_into().ok()),
    )
}

pub(crate) fn set_request_body(request: &mut surf::Request, body: Body) {
    let length = body.size_hint().exact();
    preserve_content_type(request, |request| request.set_body(to_surf_body(body, length)));
}

/// Unlike futures' `IntoAsyncRead`, this does not report EOF on the read after an error.
struct Reader {
    body: Body,
    chunk: Bytes,
}

impl AsyncBufRead for Reader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.chunk.is_empty() {
            // Even an empty chunk would prevent the reuse of its allocation.
            this.chunk = Bytes::new();
            this.chunk =
                ready!(this.body.poll_chunk(cx)).map_err(into_io_error)?.unwrap_or_default();
        }
        Poll::Ready(Ok(&this.chunk))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        self.chunk.advance(amount);
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let amount = io::Read::read(&mut ready!(self.as_mut().poll_fill_buf(cx))?, buffer)?;
        self.consume(amount);
        Poll::Ready(Ok(amount))
    }
}

/// Converts `error`, preserving the kind of an `io::Error`, such as `TimedOut`.
fn into_io_error(error: BoxError) -> io::Error {
    error.downcast().map_or_else(io::Error::other, |io| *io)
}
