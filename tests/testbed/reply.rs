//! Scripted responses and connection faults.

use std::io::{self, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use ffetch_http::Bytes;

use crate::Request;

/// The server's reaction to one request.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Reply {
    /// If `None`, only `body` is written, with no status line or headers.
    status: Option<u16>,
    headers: Vec<(String, String)>,
    body: Bytes,
    chunked: bool,
    delay: Duration,
    pacing: Option<(usize, Duration)>,
    stop_offset: Option<usize>,
    connection_action: ConnectionAction,
}

/// What happens to the connection after the reply is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ConnectionAction {
    #[default]
    Reuse,
    Close,
    Reset,
    /// Write nothing more, and wait for the client to close the connection.
    Stall,
}

/// A response with this `status` and an empty body.
pub fn status(status: u16) -> Reply {
    Reply { status: Some(status), ..Reply::default() }
}

/// A 200 response with this `body`.
pub fn ok(body: impl Into<Bytes>) -> Reply {
    status(200).body(body)
}

/// A TCP reset, sent after the whole request has been read.
pub fn reset() -> Reply {
    Reply { connection_action: ConnectionAction::Reset, ..Reply::default() }
}

/// No response. The connection stays open.
pub fn hang() -> Reply {
    Reply { connection_action: ConnectionAction::Stall, ..Reply::default() }
}

/// Writes `bytes` verbatim, then closes the connection.
pub fn raw(bytes: impl Into<Bytes>) -> Reply {
    Reply { body: bytes.into(), connection_action: ConnectionAction::Close, ..Reply::default() }
}

/// A static file server's response to `request`, honouring `Range` and `If-Range`.
pub fn file(request: &Request, etag: &str, content: &Bytes) -> Reply {
    let is_etag_current = request.header("if-range").is_none_or(|tag| tag == etag);
    let range = request.header("range").filter(|_| is_etag_current).and_then(|range| {
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        Some((
            first.parse::<usize>().ok()?,
            last.parse().unwrap_or(usize::MAX).min(content.len() - 1),
        ))
    });
    let reply = match range {
        None => ok(content.clone()),
        Some((first, last)) if first > last => status(416),
        Some((first, last)) => status(206)
            .header("content-range", format!("bytes {first}-{last}/{}", content.len()))
            .body(content.slice(first..=last)),
    };
    reply.header("etag", etag)
}

impl Reply {
    /// Sets a header, replacing any with the same `name`.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|header| header.0 != name);
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sends the body in chunked encoding, with no `Content-Length`.
    pub fn chunked(self) -> Self {
        Self { chunked: true, ..self }
    }

    /// Delays the response by `delay`.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Writes the body in chunks of `chunk_size` bytes, sleeping for `delay` before each one.
    pub fn paced(self, chunk_size: usize, delay: Duration) -> Self {
        Self { pacing: Some((chunk_size, delay)), ..self }
    }

    /// Closes the connection after `offset` bytes of the body.
    pub fn truncate_at(self, offset: usize) -> Self {
        Self { stop_offset: Some(offset), connection_action: ConnectionAction::Close, ..self }
    }

    /// Stops writing after `offset` bytes of the body, and keeps the connection open.
    pub fn stall_at(self, offset: usize) -> Self {
        Self { stop_offset: Some(offset), connection_action: ConnectionAction::Stall, ..self }
    }

    /// Writes the response to `request`. Calls `record_sent` with each chunk's length before
    /// writing it.
    pub(crate) fn write(
        &self,
        request: &Request,
        mut socket: &TcpStream,
        record_sent: impl Fn(usize),
    ) -> io::Result<ConnectionAction> {
        sleep(self.delay);
        let mut buffer = self.format_head().into_bytes();
        let full_body = if request.method == "HEAD" { &[] } else { &self.body[..] };
        let body = &full_body[..self.stop_offset.unwrap_or(usize::MAX).min(full_body.len())];
        for chunk in body.chunks(self.pacing.map_or(1 << 20, |pacing| pacing.0)) {
            record_sent(chunk.len());
            if self.chunked {
                write!(buffer, "{:x}\r\n", chunk.len())?;
            }
            // A small body shares one write with the headers. A large one is not copied.
            if self.pacing.is_none() && chunk.len() < 4096 {
                buffer.extend(chunk);
            } else {
                socket.write_all(&std::mem::take(&mut buffer))?;
                sleep(self.pacing.map_or(Duration::ZERO, |pacing| pacing.1));
                socket.write_all(chunk)?;
            }
            if self.chunked {
                buffer.extend(b"\r\n");
            }
        }
        if self.chunked && self.stop_offset.is_none() {
            buffer.extend(b"0\r\n\r\n");
        }
        socket.write_all(&buffer)?;
        let applies_action =
            self.chunked || self.stop_offset.is_none_or(|stop| stop < full_body.len());
        Ok(if applies_action { self.connection_action } else { ConnectionAction::Reuse })
    }

    fn format_head(&self) -> String {
        let Some(status) = self.status else { return String::new() };
        let framing = match self.chunked {
            true => "transfer-encoding: chunked".into(),
            false => format!("content-length: {}", self.body.len()),
        };
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("HTTP/1.1 {status} Scripted\r\n{framing}\r\n{headers}\r\n")
    }
}
