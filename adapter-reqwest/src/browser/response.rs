//! The response type that the engine and its hooks use in a browser.

use std::fmt;

use ffetch_http::adapter::{HandOver, content_length};
use ffetch_http::internal::platform::{Sendable, sendable};
use ffetch_http::{Body, BoxError, Url};
use http::{HeaderMap, StatusCode};
use reqwest::Response;

/// The response that hooks receive in a browser.
///
/// It replaces `reqwest::Response`, which cannot be reconstructed after `recv_*` has read its body,
/// and has the same method names.
pub struct Fetched {
    pub(super) head: Head,
    content: Content,
}

/// A response without its body.
#[derive(Clone)]
pub struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) url: Url,
}

enum Content {
    Unread(Sendable<Response>),
    Taken(Body),
}

impl Fetched {
    pub(super) fn new(mut response: Response) -> Self {
        let head = Head {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            url: response.url().clone(),
        };
        Self { head, content: Content::Unread(sendable(response)) }
    }

    pub(super) fn split(self) -> (Head, Body) {
        let body = match self.content {
            Content::Unread(response) => Body::from_stream(response.take().bytes_stream(), None),
            Content::Taken(body) => body,
        };
        (self.head, body)
    }

    pub(super) fn join(head: Head, body: Body) -> Self {
        Self { head, content: Content::Taken(body) }
    }

    /// Returns the status code.
    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    /// Returns the headers that the browser exposes to scripts.
    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// Returns the exposed headers mutably.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.head.headers
    }

    /// Returns the final URL, after any redirects.
    pub fn url(&self) -> &Url {
        &self.head.url
    }

    /// Returns the `Content-Length`, which is the body's length before the browser decoded it.
    pub fn content_length(&self) -> Option<u64> {
        content_length(self.headers())
    }

    /// Returns the response, unless its status is 4xx or 5xx.
    ///
    /// # Errors
    ///
    /// Returns an error that names the status code if it is 4xx or 5xx.
    pub fn error_for_status(self) -> Result<Self, BoxError> {
        match self.status().as_u16() {
            400..600 => Err(format!("the server returned status {}", self.status()).into()),
            _ => Ok(self),
        }
    }
}

impl HandOver for Fetched {
    type Output = Response;

    fn hand_over(self) -> Result<Response, &'static str> {
        let Content::Unread(mut response) = self.content else {
            return Err("only `fetch` can create a response in a browser: use `recv_*` on a mock");
        };
        *response.headers_mut() = self.head.headers;
        Ok(response.take())
    }
}

/// Omits the headers and the URL, which can contain secrets.
impl fmt::Debug for Fetched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetched").field("status", &self.status()).finish_non_exhaustive()
    }
}
