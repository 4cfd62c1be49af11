//! A response that is not 2xx, as an error.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;

/// A buffered response whose status is not 2xx. It prints only the status, since a server may echo a
/// secret in its headers or its body.
#[derive(Clone)]
pub struct StatusError(Box<(StatusCode, HeaderMap, Bytes)>);

impl StatusError {
    pub(crate) fn new(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        Self(Box::new((status, headers, body)))
    }

    /// Returns the response's status.
    pub fn status(&self) -> StatusCode {
        self.0.0
    }

    /// Returns the response's headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.1
    }

    /// Returns the response's body.
    pub fn body(&self) -> &Bytes {
        &self.0.2
    }

    /// Parses the body as JSON, such as an API's error object. Returns `None` if it is not a `T`.
    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        parse_json(self.body()).ok()
    }
}

/// Parses `body`. An empty one, such as a 204's, parses as `null`.
pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    // RFC 8259 §8.1 lets a parser skip the byte order mark that some servers send.
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body) {
        [] => serde_json::from_str("null").or_else(|_| serde_json::from_str("")),
        body => serde_json::from_slice(body),
    }
}

impl fmt::Display for StatusError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status().fmt(f)
    }
}

impl fmt::Debug for StatusError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatusError").field("status", &self.status()).finish_non_exhaustive()
    }
}

impl std::error::Error for StatusError {}
