//! The semantics of methods, statuses and idempotency keys.

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Returns the `Idempotency-Key`, unless it is blank.
pub(crate) fn get_idempotency_key(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(IDEMPOTENCY_KEY).filter(|key| !matches!(key.as_bytes().trim_ascii(), b"" | b"\"\""))
}

/// Returns `true` for the idempotent methods of RFC 9110 §9.2.2.
#[inline]
pub(crate) fn is_idempotent_method(method: &Method) -> bool {
    is_read_method(method) || matches!(*method, Method::TRACE | Method::PUT | Method::DELETE)
}

/// Returns `true` for the methods that are hedged by default, since a late duplicate has no effect.
#[inline]
pub(crate) fn is_read_method(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS)
}

#[inline]
pub(crate) fn is_transient_status(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..=599)
}

/// Returns `true` if `status` means that the server did not apply the request.
pub(crate) fn is_unapplied_status(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429)
}

#[inline]
pub(crate) fn may_have_body(method: &Method, status: StatusCode) -> bool {
    method != Method::HEAD && !matches!(status.as_u16(), 100..=199 | 204 | 304)
}
