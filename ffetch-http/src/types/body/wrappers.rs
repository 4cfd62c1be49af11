//! Wrappers that convert foreign bodies and frame streams to one body interface.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use futures_util::Stream;
use http_body::{Frame, SizeHint};

/// A type-erased error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) type BodyItem = Result<Frame<Bytes>, BoxError>;

pin_project_lite::pin_project! {
    /// Converts the data of `body` to `Bytes`, and boxes its error.
    pub(super) struct ConvertedBody<B> {
        #[pin]
        pub(super) body: B,
    }
}

impl<B: http_body::Body<Error: Into<BoxError>>> http_body::Body for ConvertedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BodyItem>> {
        let into_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        self.project()
            .body
            .poll_frame(cx)
            .map_ok(|frame| frame.map_data(into_bytes))
            .map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pin_project_lite::pin_project! {
    /// A stream of frames that fails if its data does not total `length` bytes.
    pub(super) struct FrameStream<S> {
        #[pin]
        pub(super) frames: S,
        pub(super) length: Option<u64>,
    }
}

impl<S: Stream<Item = BodyItem>> http_body::Body for FrameStream<S> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BodyItem>> {
        let this = self.project();
        let frame = std::task::ready!(this.frames.poll_next(cx)?);
        if let Some(remaining) = this.length {
            let size = frame.as_ref().map(|frame| frame.data_ref().map_or(0, Bytes::len) as u64);
            match size {
                Some(size) if size <= *remaining => *remaining -= size,
                None if *remaining == 0 => {}
                _ => return Poll::Ready(Some(Err("the body is not of its stated length".into()))),
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
