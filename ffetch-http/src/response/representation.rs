//! The identity of the first response's body, against which later responses are checked.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};

use crate::adapter::traits::Adapter;
use crate::context::call::CallContext;
use crate::protocol::headers::content_length;
use crate::protocol::range::{
    ByteRange, RangeRequest, Segment, build_range_headers, is_complete_representation,
};
use crate::protocol::validator::{Validator, copy_value, get_encoding, strip_query};

/// The headers that a caller may have acted on before it read a byte.
const METADATA_HEADERS: [&str; 11] = [
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-range",
    "content-type",
    "etag",
    "last-modified",
    "repr-digest",
];

/// The purpose of a request that follows the first response.
#[derive(Clone, Copy)]
pub(super) enum FollowUp {
    /// The reader has no bytes, so any response with the same metadata can replace the first.
    Repeat,
    /// The missing bytes.
    Range(ByteRange),
    /// Any bytes after this many, at which a close-delimited body ended.
    Probe(u64),
}

/// The identity of a response's bytes, copied from its headers before the caller gets them.
pub(super) struct Representation {
    metadata_hash: u64,
    validator: Option<Validator>,
    has_checksum: bool,
    encoding: Option<HeaderValue>,
    final_url: Option<Box<str>>,
    /// The range of a 206.
    range: Option<ByteRange>,
}

impl Representation {
    /// Reads the identity of `response`. The error is the reason why its body cannot be resumed.
    pub(super) fn from_response<A: Adapter>(
        call: &CallContext<A>,
        response: &A::Response,
    ) -> Result<Self, &'static str> {
        if !call.settings().resume {
            return Err("not resumed: `resume` is off");
        }
        if !(A::method(&call.request) == Method::GET
            && call.transfer.is_idempotent()
            && call.body.is_some())
        {
            return Err("not resumed: only a GET that is safe to resend can be");
        }
        let (status, headers) = (A::status(response), A::response_headers(response));
        let range = match status {
            StatusCode::PARTIAL_CONTENT => Some(
                ByteRange::from_headers(&headers, None)
                    .ok_or("not resumed: it is not one known range")?,
            ),
            _ if is_complete_representation(status, &headers) => None,
            _ => return Err("not resumed: it is neither a range nor a complete representation"),
        };
        Ok(Self {
            metadata_hash: hash_metadata(status, &headers),
            validator: Validator::from_headers(&headers),
            has_checksum: call.settings().has_checksum,
            encoding: get_encoding(&headers).map(copy_value),
            final_url: A::final_url(response).map(|url| strip_query(url).into()),
            range,
        })
    }

    /// Plans the request for the rest of a body of `length` bytes, of which the reader has `received`.
    pub(super) fn plan_resume(
        &self,
        length: Option<u64>,
        received: u64,
    ) -> Result<FollowUp, &'static str> {
        match self.find_missing_range(length, received) {
            Err(_) if received == 0 => Ok(FollowUp::Repeat),
            missing => missing.map(FollowUp::Range),
        }
    }

    pub(super) fn find_missing_range(
        &self,
        length: Option<u64>,
        received: u64,
    ) -> Result<ByteRange, &'static str> {
        if self.validator.is_none() && !self.has_checksum {
            return Err("not resumed: it has no strong `ETag` or `Last-Modified`");
        }
        // A body that the client decodes has no known length, and its offsets are not the server's.
        let missing = length
            .and_then(|length| ByteRange::from_offset(received, length))
            .ok_or("not resumed: it is decoded in transit, or of unknown length")?;
        match self.range {
            None => Ok(missing),
            Some(range) if range.length() == missing.total => {
                Ok(ByteRange { first: range.first + received, ..range })
            }
            Some(_) => Err("not resumed: its length and its range disagree"),
        }
    }

    fn build_range_request(&self, missing: ByteRange, is_bounded: bool) -> RangeRequest<'_> {
        RangeRequest { validator: self.validator.as_ref(), missing, is_bounded }
    }

    /// Builds the headers of `follow_up`, given those of the caller's request.
    pub(super) fn build_headers(
        &self,
        follow_up: FollowUp,
        is_bounded: bool,
        request_headers: &HeaderMap,
    ) -> Vec<(HeaderName, HeaderValue)> {
        let mut headers = match follow_up {
            FollowUp::Repeat => return Vec::new(),
            FollowUp::Range(missing) => {
                self.build_range_request(missing, is_bounded).build_headers()
            }
            FollowUp::Probe(received) => {
                build_range_headers(received, None, self.validator.as_ref())
            }
        };
        if self.encoding.is_none() && !request_headers.contains_key(header::ACCEPT_ENCODING) {
            headers.push((header::ACCEPT_ENCODING, HeaderValue::from_static("identity")));
        }
        headers
    }

    fn check_final_url<A: Adapter>(&self, response: &A::Response) -> Result<(), &'static str> {
        let is_same = A::final_url(response).map(strip_query) == self.final_url.as_deref();
        if is_same { Ok(()) } else { Err("it now comes from another URL") }
    }

    /// Returns `true` if `response` can replace a first response of which no byte was read.
    pub(super) fn is_repeated_by<A: Adapter>(&self, response: &A::Response) -> bool {
        self.check_final_url::<A>(response).is_ok()
            && hash_metadata(A::status(response), &A::response_headers(response))
                == self.metadata_hash
    }

    /// Locates bytes of `missing` in `response`. The error says how the response differs.
    pub(super) fn locate_segment<A: Adapter>(
        &self,
        missing: ByteRange,
        is_bounded: bool,
        response: &A::Response,
    ) -> Result<Segment, &'static str> {
        self.check_final_url::<A>(response)?;
        let (status, headers) = (A::status(response), A::response_headers(response));
        let request = self.build_range_request(missing, is_bounded);
        let segment = request.locate_segment(status, &headers, get_framed_length(&headers))?;
        // RFC 9110 §15.3.7 lets a 206 omit what the client has from the first response.
        let is_omitted = status == StatusCode::PARTIAL_CONTENT
            && !headers.contains_key(header::CONTENT_ENCODING);
        if !is_omitted && get_encoding(&headers) != self.encoding.as_ref() {
            return Err("its encoding has changed");
        }
        Ok(segment)
    }

    /// Reads the response to a probe. Returns the complete length if it is more than `received`.
    pub(super) fn read_probe<A: Adapter>(
        &self,
        received: u64,
        response: &A::Response,
    ) -> Result<Option<u64>, &'static str> {
        self.check_final_url::<A>(response)?;
        let (status, headers) = (A::status(response), A::response_headers(response));
        let total = match status {
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(None),
            StatusCode::PARTIAL_CONTENT => {
                let range = ByteRange::from_headers(&headers, None);
                Some(range.ok_or("the body was truncated, and its length is unknown")?.total)
            }
            // With no length, the server does not serve ranges, and nothing can be verified.
            _ if is_complete_representation(status, &headers) => get_framed_length(&headers),
            _ => return Err("the server rejected the request that verifies the body's length"),
        };
        if self.validator.as_ref().is_some_and(|validator| !validator.matches(status, &headers)) {
            return Err("the validator has changed");
        }
        Ok(total.filter(|total| *total > received))
    }
}

/// Returns `true` if a body of unknown length ends when its connection closes, and the server offers
/// the ranges that can verify its length.
pub(super) fn needs_length_probe<A: Adapter>(
    call: &CallContext<A>,
    response: &A::Response,
) -> bool {
    let headers = A::response_headers(response);
    // An HTTP/2 body, and one that the client decodes, lack both framing headers too. Most compressed
    // responses are like that, and must not cost a second request.
    let is_close_delimited = || {
        has_token(&headers, header::CONNECTION, "close")
            || A::headers(&call.request)
                .get(header::ACCEPT_ENCODING)
                .is_some_and(|codings| codings == "identity")
    };
    has_token(&headers, header::ACCEPT_RANGES, "bytes")
        && is_complete_representation(A::status(response), &headers)
        && !headers.contains_key(header::CONTENT_LENGTH)
        && !headers.contains_key(header::TRANSFER_ENCODING)
        && is_close_delimited()
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}

fn get_framed_length(headers: &HeaderMap) -> Option<u64> {
    content_length(headers).filter(|_| !headers.contains_key(header::TRANSFER_ENCODING))
}

fn hash_metadata(status: StatusCode, headers: &HeaderMap) -> u64 {
    let metadata = headers.iter().filter(|(name, _)| METADATA_HEADERS.contains(&name.as_str()));
    metadata.fold(status.as_u16().into(), |sum: u64, header| {
        let mut hasher = DefaultHasher::new();
        header.hash(&mut hasher);
        sum.wrapping_add(hasher.finish())
    })
}
