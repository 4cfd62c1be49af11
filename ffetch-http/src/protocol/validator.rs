//! The headers that identify a representation across responses: RFC 9110 §8.8.

use std::time::Duration;

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use url::{Position, Url};

/// A resource of this age cannot have changed twice within its date's second: RFC 9110 §8.8.2.2.
const MIN_STRONG_DATE_AGE: Duration = Duration::from_secs(60);

/// A strong validator: responses that share one have the same bytes.
#[derive(Clone, PartialEq)]
pub(crate) enum Validator {
    Etag(HeaderValue),
    LastModified(HeaderValue),
}

impl Validator {
    pub(crate) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        if headers.contains_key(header::ETAG) {
            // A weak tag means equivalent content, not equal bytes. Some servers omit the quotes.
            let etag = get_unique_header(headers, &header::ETAG)?;
            let is_strong = !matches!(etag.as_bytes(), [] | b"\"\"" | [b'W' | b'w', b'/', ..]);
            return is_strong.then(|| Self::Etag(copy_value(etag)));
        }
        let parse_date =
            |value: &HeaderValue| httpdate::parse_http_date(value.to_str().ok()?.trim()).ok();
        let modified = get_unique_header(headers, &header::LAST_MODIFIED)?;
        let sent_at = parse_date(get_unique_header(headers, &header::DATE)?)?;
        let age = sent_at.duration_since(parse_date(modified)?).ok()?;
        (age >= MIN_STRONG_DATE_AGE).then(|| Self::LastModified(copy_value(modified)))
    }

    pub(crate) fn value(&self) -> &HeaderValue {
        let (Self::Etag(value) | Self::LastModified(value)) = self;
        value
    }

    /// Returns `true` if the response to a request with this `If-Range` is of the same representation.
    pub(crate) fn matches(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        match self {
            Self::Etag(etag) => get_unique_header(headers, &header::ETAG) == Some(etag),
            // RFC 9110 §15.3.7: a 206 that satisfies `If-Range` repeats `ETag`, but need not repeat this.
            Self::LastModified(_) if !headers.contains_key(header::LAST_MODIFIED) => {
                status == StatusCode::PARTIAL_CONTENT && !headers.contains_key(header::ETAG)
            }
            Self::LastModified(date) => {
                get_unique_header(headers, &header::LAST_MODIFIED) == Some(date)
            }
        }
    }
}

pub(crate) fn get_encoding(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(header::CONTENT_ENCODING).filter(|coding| *coding != "identity")
}

/// Copies `value`, because a clone would keep the connection's whole read buffer alive.
pub(crate) fn copy_value(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
}

/// Returns the value of `name`, or `None` if it is repeated with different values.
pub(crate) fn get_unique_header<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Option<&'a HeaderValue> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|first| values.all(|other| other == *first))
}

/// Returns `url` without its query, which differs each time in a signed link.
pub(crate) fn strip_query(url: &Url) -> &str {
    &url[..Position::AfterPath]
}
