//! The chunks that arrive while earlier ones are being written.

use std::task::{Context, Poll};

use bytes::Bytes;

use crate::types::body::{Body, BoxError};

/// The maximum number of bytes read ahead of the disk.
const MAX_READ_AHEAD: usize = 2 * 1024 * 1024;

#[derive(Default)]
pub(super) struct ReadAhead {
    pub(super) chunks: Vec<Bytes>,
    size: usize,
    pub(super) end: Option<Result<(), BoxError>>,
}

impl ReadAhead {
    /// Reads the chunks that have arrived. Returns `true` if there is a chunk, or the body has ended.
    pub(super) fn fill(&mut self, body: &mut Body, cx: &mut Context<'_>) -> bool {
        self.size = if self.chunks.is_empty() { 0 } else { self.size };
        while self.end.is_none() && self.size < MAX_READ_AHEAD {
            match body.poll_chunk(cx) {
                Poll::Ready(Ok(Some(chunk))) => {
                    self.size += chunk.len();
                    self.chunks.push(chunk);
                }
                Poll::Ready(end) => self.end = Some(end.map(drop)),
                Poll::Pending => break,
            }
        }
        self.end.is_some() || !self.chunks.is_empty()
    }
}
