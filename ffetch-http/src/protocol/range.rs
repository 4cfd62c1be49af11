//! The range-joining rule, which streamed bodies and file downloads share: how to request missing
//! bytes, and how to locate them in the response. See RFC 9110 §13.1.5, §14 and §15.3.7.

use std::fmt;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::validator::{Validator, get_unique_header};
use crate::types::body::{Body, BoxError};

/// The longest range without a `Content-Length` that is buffered until its end confirms its length.
const MAX_BUFFERED_RANGE: u64 = 4 * 1024 * 1024;

/// An inclusive range of a representation that has `total` bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ByteRange {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) total: u64,
}

impl ByteRange {
    /// Parses `Content-Range`. A complete length of `*` is read as `known_total`.
    pub(crate) fn from_headers(headers: &HeaderMap, known_total: Option<u64>) -> Option<Self> {
        let value = get_unique_header(headers, &header::CONTENT_RANGE)?.to_str().ok()?;
        let (unit, range) = value.trim().split_once([' ', '='])?;
        let (span, total) = range.split_once('/')?;
        let (first, last) = span.split_once('-')?;
        let parse = |text: &str| text.trim().parse().ok();
        let total = if total.trim() == "*" { known_total } else { parse(total) };
        let range = Self { first: parse(first)?, last: parse(last)?, total: total? };
        let is_valid = range.first <= range.last && range.last < range.total;
        (unit.eq_ignore_ascii_case("bytes") && is_valid).then_some(range)
    }

    /// Returns the range from `first` to the end, or `None` if it is empty.
    pub(crate) fn from_offset(first: u64, total: u64) -> Option<Self> {
        (first < total).then(|| Self { first, last: total - 1, total })
    }

    pub(crate) fn length(self) -> u64 {
        self.last - self.first + 1
    }
}

/// Returns `true` if the response's content is a complete representation of the resource.
pub(crate) fn is_complete_representation(status: StatusCode, headers: &HeaderMap) -> bool {
    // Some servers respond to a range request with 200 and only the range.
    matches!(status, StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION)
        && ByteRange::from_headers(headers, Some(u64::MAX))
            .is_none_or(|range| range.length() == range.total)
}

/// Builds `Range` and `If-Range`. The range is open-ended if `last` is `None`.
pub(crate) fn build_range_headers(
    first: u64,
    last: Option<u64>,
    validator: Option<&Validator>,
) -> Vec<(HeaderName, HeaderValue)> {
    let last = last.map(|last| last.to_string()).unwrap_or_default();
    let range = HeaderValue::try_from(format!("bytes={first}-{last}")).ok();
    let condition = validator.map(|validator| (header::IF_RANGE, validator.value().clone()));
    range.map(|range| (header::RANGE, range)).into_iter().chain(condition).collect()
}

/// A request for the bytes that are missing from a representation.
#[derive(Clone, Copy)]
pub(crate) struct RangeRequest<'a> {
    /// `None` only if a checksum will verify the joined bytes.
    pub(crate) validator: Option<&'a Validator>,
    pub(crate) missing: ByteRange,
    /// Requests no more than can be buffered: see [`Segment::exceeds_buffer`].
    pub(crate) is_bounded: bool,
}

impl RangeRequest<'_> {
    pub(crate) fn build_headers(self) -> Vec<(HeaderName, HeaderValue)> {
        let ByteRange { first, mut last, total } = self.missing;
        if self.is_bounded {
            last = last.min(first.saturating_add(MAX_BUFFERED_RANGE - 1));
        }
        build_range_headers(first, (last + 1 < total).then_some(last), self.validator)
    }

    /// Locates missing bytes in a response whose body is framed as `body_length` bytes. The response
    /// must contain the first missing byte, and may start before it or end before the last.
    pub(crate) fn locate_segment(
        self,
        status: StatusCode,
        headers: &HeaderMap,
        body_length: Option<u64>,
    ) -> Result<Segment, &'static str> {
        let (missing, is_partial) = (self.missing, status == StatusCode::PARTIAL_CONTENT);
        if !is_partial && !is_complete_representation(status, headers) {
            return Err("the response is neither a range nor the complete representation");
        }
        if self.validator.is_some_and(|validator| !validator.matches(status, headers)) {
            return Err("the validator has changed");
        }
        let sent = match (is_partial, self.validator) {
            (true, _) => ByteRange::from_headers(headers, Some(missing.total)),
            // A server that ignores a date in `If-Range` may not keep that date accurate.
            (false, Some(Validator::LastModified(_))) => {
                return Err("the server does not serve ranges");
            }
            (false, _) => ByteRange::from_offset(0, body_length.unwrap_or(missing.total)),
        };
        let sent = sent
            .filter(|sent| sent.total == missing.total)
            .filter(|sent| (sent.first..=sent.last).contains(&missing.first))
            .ok_or("the server sent another range")?;
        if body_length.is_some_and(|length| length != sent.length()) {
            return Err("`Content-Length` does not match `Content-Range`");
        }
        let segment = Segment {
            offset: missing.first - sent.first,
            length: sent.last.min(missing.last) - missing.first + 1,
            body_length: sent.length(),
            needs_buffering: is_partial && body_length.is_none(),
        };
        if self.is_bounded && segment.exceeds_buffer() {
            return Err("the range has no `Content-Length`, and is longer than requested");
        }
        Ok(segment)
    }
}

/// The position of missing bytes within a response body.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    offset: u64,
    pub(crate) length: u64,
    body_length: u64,
    /// The body has no `Content-Length`, so only its end shows that it is the range it claims to be.
    needs_buffering: bool,
}

impl Segment {
    /// Returns `true` if the range must be requested again with [`RangeRequest::is_bounded`].
    pub(crate) fn exceeds_buffer(self) -> bool {
        self.needs_buffering && self.body_length > MAX_BUFFERED_RANGE
    }

    /// Reads up to the segment's first chunk, and returns it with a body of the remaining bytes.
    /// Calls `on_chunk` for each chunk that is buffered or skipped.
    pub(crate) async fn open(
        self,
        mut body: Body,
        mut on_chunk: impl FnMut(),
    ) -> Result<(Bytes, Body), BoxError> {
        const TRUNCATED: &str = "the body is shorter than its range";
        if self.needs_buffering {
            let mut buffer = Vec::new();
            while let Some(chunk) = body.chunk().await? {
                if (buffer.len() + chunk.len()) as u64 > self.body_length {
                    return Err(RangeOverrun.into());
                }
                buffer.extend_from_slice(&chunk);
                on_chunk();
            }
            if (buffer.len() as u64) < self.body_length {
                return Err(TRUNCATED.into());
            }
            body = buffer.into();
        }
        let mut skip_length = self.offset;
        let mut first_chunk = loop {
            let chunk = body.chunk().await?.ok_or(TRUNCATED)?;
            match skip_length.checked_sub(chunk.len() as u64) {
                Some(remaining) => skip_length = remaining,
                None => break chunk.slice(skip_length as usize..),
            }
            on_chunk();
        };
        if self.offset + self.length == self.body_length {
            return Ok((first_chunk, body));
        }
        let mut remaining = self.length;
        let mut truncate_chunk = move |chunk: &mut Bytes| {
            chunk.truncate(remaining.try_into().unwrap_or(usize::MAX));
            remaining -= chunk.len() as u64;
            remaining == 0
        };
        let mut is_done = truncate_chunk(&mut first_chunk);
        let chunks = stream::poll_fn(move |cx| {
            let mut next = if is_done { None } else { ready!(body.poll_chunk(cx))? };
            is_done = next.as_mut().is_none_or(&mut truncate_chunk);
            Poll::Ready(next.map(Ok::<_, BoxError>))
        });
        Ok((first_chunk, Body::from_stream(chunks, None)))
    }
}

/// The error of a body that has more bytes than its `Content-Range` states.
#[derive(Debug)]
pub(crate) struct RangeOverrun;

impl fmt::Display for RangeOverrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the body is longer than its `Content-Range`")
    }
}

impl std::error::Error for RangeOverrun {}
