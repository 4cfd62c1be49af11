//! The length that an earlier response stated for a representation.

use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::range::is_complete_representation;
use super::validator::{Validator, copy_value, get_encoding};

/// The length that an earlier response declared for a representation. It also applies to a later
/// response of that representation that declares none.
#[derive(Clone)]
pub(crate) struct DeclaredLength {
    /// The `ETag`, or else `Last-Modified`. It may be weak.
    tag: HeaderValue,
    encoding: Option<HeaderValue>,
    length: u64,
}

impl DeclaredLength {
    #[cfg(feature = "fs")]
    pub(crate) fn new(validator: &Validator, length: u64) -> Self {
        Self { tag: validator.value().clone(), encoding: None, length }
    }

    pub(crate) fn from_response(
        status: StatusCode,
        headers: &HeaderMap,
        length: u64,
    ) -> Option<Self> {
        let tag = get_tag(headers).filter(|_| is_complete_representation(status, headers))?;
        Some(Self { tag: copy_value(tag), encoding: get_encoding(headers).map(copy_value), length })
    }

    /// Returns the length if the response is of the same representation.
    pub(crate) fn get_length_for(&self, status: StatusCode, headers: &HeaderMap) -> Option<u64> {
        // A weak validator allows another length, but only chunked encoding can prove one.
        let may_differ = headers.contains_key(header::TRANSFER_ENCODING)
            && Validator::from_headers(headers).is_none();
        let is_same = get_tag(headers) == Some(&self.tag)
            && get_encoding(headers) == self.encoding.as_ref()
            && is_complete_representation(status, headers);
        (is_same && !may_differ).then_some(self.length)
    }
}

fn get_tag(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(header::ETAG).or_else(|| headers.get(header::LAST_MODIFIED))
}
