//! Decides which request headers may be sent to another origin.

use http::header::{AUTHORIZATION, COOKIE, HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderName};

use super::semantics::IDEMPOTENCY_KEY;

/// Headers that describe the request and identify nobody. This is an allowlist because no list of
/// credential names can be complete.
const CROSS_ORIGIN_HEADERS: &[&str] = &[
    // Content negotiation.
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    // Ranges and conditions.
    "range",
    "if-range",
    "if-match",
    "if-none-match",
    "if-modified-since",
    "if-unmodified-since",
    // Content description.
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-range",
    "content-type",
    "repr-digest",
    "transfer-encoding",
    // The client program, and W3C trace context.
    "user-agent",
    "traceparent",
    "tracestate",
];

const SECRET_WORDS: [&str; 10] = [
    "key",
    "token",
    "secret",
    "auth",
    "cookie",
    "session",
    "signature",
    "password",
    "credential",
    "jwt",
];

/// Returns `true` if a header is marked `sensitive`, or its name contains key, token, secret, auth,
/// cookie, session, signature, password, credential or jwt. `Idempotency-Key` is not a secret.
pub fn is_secret(name: &HeaderName, sensitive: bool) -> bool {
    name != IDEMPOTENCY_KEY
        && (sensitive || SECRET_WORDS.iter().any(|word| name.as_str().contains(word)))
}

/// Returns `true` for the credentials that HTTP clients remove at a redirect to another origin.
pub fn is_removed_on_redirect(name: &HeaderName) -> bool {
    [AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION].contains(name)
}

/// The built-in cross-origin headers, plus the context id and the names given to `forward_header`.
#[derive(Clone, Default)]
pub(crate) struct HeaderAllowlist {
    extra_names: Vec<HeaderName>,
}

impl HeaderAllowlist {
    pub(crate) fn add(&mut self, name: HeaderName) {
        self.extra_names.push(name);
    }

    pub(crate) fn allows(&self, name: &HeaderName, is_sensitive: bool) -> bool {
        let is_built_in = !is_sensitive && CROSS_ORIGIN_HEADERS.contains(&name.as_str());
        is_built_in || name == IDEMPOTENCY_KEY || name != HOST && self.extra_names.contains(name)
    }

    /// Removes every header that may not go to another origin.
    pub(crate) fn filter(&self, headers: &mut HeaderMap) {
        let denied_names: Vec<_> = (headers.iter())
            .filter(|(name, value)| !self.allows(name, value.is_sensitive()))
            .map(|(name, _)| name.clone())
            .collect();
        for name in denied_names {
            headers.remove(name);
        }
    }
}
