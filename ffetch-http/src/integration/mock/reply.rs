//! The scripted replies of a mock.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, StatusCode};

/// One response or failure of a [`Mock`](super::Mock). An invalid status or header causes a panic.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    pub(super) kind: ReplyKind,
    pub(super) headers: HeaderMap,
    pub(super) delay: Duration,
    /// The chunks of the body, each with the delay before it.
    pub(super) chunks: Vec<(Duration, Bytes)>,
    pub(super) end: BodyEnd,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ReplyKind {
    Status(StatusCode),
    Refuse,
    Reset,
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BodyEnd {
    Complete,
    Reset,
    Stall,
}

fn build_reply(kind: ReplyKind) -> Reply {
    Reply {
        kind,
        headers: HeaderMap::new(),
        delay: Duration::ZERO,
        chunks: Vec::new(),
        end: BodyEnd::Complete,
    }
}

/// Creates a response with `status` and no body.
pub fn status(status: u16) -> Reply {
    build_reply(ReplyKind::Status(status.try_into().expect("`status` must be from 100 to 999")))
}

/// Creates a 200 response with `body`.
pub fn ok(body: impl Into<Bytes>) -> Reply {
    status(200).body(body)
}

/// Creates a 200 response with `value` as JSON.
pub fn json(value: &(impl serde::Serialize + ?Sized)) -> Reply {
    status(200).json(value)
}

/// Refuses the connection, so that the request is provably not sent.
pub fn refuse() -> Reply {
    build_reply(ReplyKind::Refuse)
}

/// Resets the connection after the request has arrived.
pub fn reset() -> Reply {
    build_reply(ReplyKind::Reset)
}

/// Never responds.
pub fn hang() -> Reply {
    build_reply(ReplyKind::Hang)
}

impl Reply {
    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<str>, value: impl Display) -> Self {
        let name: HeaderName = name.as_ref().parse().expect("invalid header name");
        self.headers.append(name, value.to_string().try_into().expect("invalid header value"));
        self
    }

    /// Sets the body. The default is an empty one.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { chunks: vec![(Duration::ZERO, body.into())], ..self }
    }

    /// Sets the body to `value` as JSON.
    pub fn json(self, value: &(impl serde::Serialize + ?Sized)) -> Self {
        let body = serde_json::to_vec(value).expect("`value` cannot be serialized as JSON");
        self.header(CONTENT_TYPE, "application/json").body(body)
    }

    /// Delays the reply by `delay`. By default it is immediate.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Appends `chunk` to the body, after a delay of `pause`.
    pub fn chunk(mut self, pause: Duration, chunk: impl Into<Bytes>) -> Self {
        self.chunks.push((pause, chunk.into()));
        self
    }

    /// Resets the connection after the last chunk, instead of ending the body.
    pub fn then_cut(self) -> Self {
        Self { end: BodyEnd::Reset, ..self }
    }

    /// Stalls after the last chunk, instead of ending the body.
    pub fn then_stall(self) -> Self {
        Self { end: BodyEnd::Stall, ..self }
    }
}
