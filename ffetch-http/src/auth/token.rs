//! The return value of an `auth` function.

use std::fmt;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};

use crate::protocol::headers::{describe_invalid_value, parse_header_name};

/// A credential with an optional lifetime. A `String` or a `&str` is a bearer token.
///
/// ```
/// # use std::time::Duration;
/// # use ffetch_http::Token;
/// let bearer = Token::bearer("s3cret").expires_in(Duration::from_secs(3600));
/// let custom = Token::header("x-session", "s3cret");
/// assert!(!format!("{bearer:?} {custom:?}").contains("s3cret"));
/// ```
///
/// [`auth`](crate::ClientBuilder::auth) sends it, and the manual says [when it is refreshed](manual/sdks/index.html#tokens).
#[derive(Clone)]
#[must_use]
pub struct Token {
    /// The error message never contains the header's value.
    pub(super) header: Result<(HeaderName, HeaderValue), String>,
    pub(super) lifetime: Option<Duration>,
}

impl Token {
    /// Creates a token that is sent as `Authorization: Bearer token`. Whitespace around `token`, such as
    /// a trailing newline, is trimmed.
    pub fn bearer(token: impl AsRef<str>) -> Self {
        Self::header(AUTHORIZATION, format!("Bearer {}", token.as_ref().trim()))
    }

    /// Creates a token that is sent in the header `name`. On a client that follows redirects by itself,
    /// and so could forward it to another origin, the call is `Invalid` unless `forward_header` names
    /// it.
    pub fn header(name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let header = parse_header_name(name.as_ref()).and_then(|name| {
            let mut value = HeaderValue::try_from(value.as_ref().trim())
                .map_err(|_| describe_invalid_value(&name))?;
            value.set_sensitive(true);
            Ok((name, value))
        });
        Self { header, lifetime: None }
    }

    /// Sets the lifetime. The token is refreshed a tenth of `lifetime` before it expires, or 30 s if that is less.
    /// By default it has no lifetime, and is used until it gets a 401.
    pub fn expires_in(self, lifetime: impl Into<Option<Duration>>) -> Self {
        Self { lifetime: lifetime.into(), ..self }
    }
}

impl From<String> for Token {
    fn from(token: String) -> Self {
        Self::bearer(token)
    }
}

impl From<&str> for Token {
    fn from(token: &str) -> Self {
        Self::bearer(token)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("lifetime", &self.lifetime).finish_non_exhaustive()
    }
}
