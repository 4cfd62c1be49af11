//! A call's final response, before it is converted for the caller.

use bytes::Bytes;
use http::StatusCode;

use crate::adapter::traits::Adapter;
use crate::types::error::Error;

pub(crate) type ReplyResult<A> = Result<Reply<A>, Error<A>>;

pub(crate) enum Reply<A: Adapter> {
    Native(A::Response),
    /// Kept in parts, which is what `recv_*` returns. Boxed, because a reply is moved several times.
    Buffered(Box<BufferedResponse<A>>),
}

impl<A: Adapter> Reply<A> {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Native(response) => A::status(response),
            Self::Buffered(buffered) => buffered.status,
        }
    }

    #[inline]
    pub(crate) fn into_native(self) -> A::Response {
        match self {
            Self::Native(response) => response,
            Self::Buffered(buffered) => A::join(buffered.head, buffered.body.into()),
        }
    }

    /// Splits a native response into parts, if its body is in memory.
    pub(crate) fn into_buffered_if_ready(self) -> Self {
        let Self::Native(response) = self else { return self };
        let status = A::status(&response);
        let (head, body) = A::split(response);
        match body.settled().into_bytes() {
            Ok(body) => Self::Buffered(Box::new(BufferedResponse { status, head, body })),
            Err(body) => Self::Native(A::join(head, body)),
        }
    }
}

/// A response whose whole body is in memory.
pub(crate) struct BufferedResponse<A: Adapter> {
    pub(crate) status: StatusCode,
    pub(crate) head: A::Head,
    pub(crate) body: Bytes,
}

impl<A: Adapter> BufferedResponse<A> {
    pub(crate) fn try_clone(&self) -> Option<Box<Self>> {
        let head = A::copy_head(&self.head)?;
        Some(Box::new(Self { status: self.status, head, body: self.body.clone() }))
    }
}
