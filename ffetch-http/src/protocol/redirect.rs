//! Redirects: the rules of RFC 9110 §15.4.

use http::header::{self, HeaderMap, HeaderName};
use http::{Method, StatusCode};
use url::Url;

use super::allowlist::HeaderAllowlist;
use super::headers::is_http;
use crate::types::fault::{Fault, SendError};

/// The default of `max_redirects`.
pub const MAX_REDIRECTS: usize = 10;

const BODY_HEADERS: [HeaderName; 4] = [
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::TRANSFER_ENCODING,
];

/// The request that follows a redirect response.
pub(crate) struct Redirect {
    pub(crate) url: Url,
    pub(crate) method: Method,
    pub(crate) keeps_body: bool,
    pub(crate) is_cross_origin: bool,
}

impl Redirect {
    /// Returns the redirect in a response to `method` on `from`, or `None` if it has none.
    /// `remaining_count` is the number of redirects that may still be followed.
    pub(crate) fn from_response(
        method: &Method,
        from: &Url,
        status: StatusCode,
        headers: &HeaderMap,
        remaining_count: usize,
    ) -> Result<Option<Self>, SendError> {
        let keeps_body = match status.as_u16() {
            301 | 302 => method != Method::POST,
            303 => false,
            307 | 308 => true,
            _ => return Ok(None),
        };
        let location = headers.get(header::LOCATION).map(|value| str::from_utf8(value.as_bytes()));
        let Some(mut url) = location.and_then(|text| from.join(text.ok()?).ok()) else {
            return Ok(None);
        };
        if remaining_count == 0 {
            return Err(SendError::new(Fault::Permanent, "too many redirects"));
        }
        if !is_http(&url) {
            return Err(SendError::new(Fault::Permanent, "redirected to a URL that is not HTTP"));
        }
        // RFC 9110 §4.2.4 forbids sending these.
        let _ = (url.set_username(""), url.set_password(None));
        let method =
            if keeps_body || method == Method::HEAD { method.clone() } else { Method::GET };
        Ok(Some(Self { is_cross_origin: url.origin() != from.origin(), url, method, keeps_body }))
    }

    /// Returns those of the previous request's `headers` that the redirected request may carry.
    pub(crate) fn filter_headers(
        &self,
        mut headers: HeaderMap,
        allowlist: &HeaderAllowlist,
    ) -> HeaderMap {
        if self.is_cross_origin {
            allowlist.filter(&mut headers);
        }
        if !self.keeps_body {
            for name in BODY_HEADERS {
                headers.remove(name);
            }
        }
        headers
    }
}
