//! URL and header helpers that the engine and the adapters share.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

/// Returns `true` if the scheme is `http` or `https`.
pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Joins the values of a repeated header into one equivalent value: RFC 9110 §5.3, RFC 6265 §5.4.
pub fn join_values<'a>(name: &str, values: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    values.collect::<Vec<_>>().join(if name == "cookie" { b"; ".as_slice() } else { b", " })
}

/// Returns the `Content-Length`, unless it is missing, invalid, or repeated with different values.
pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    let mut values = headers.get_all(CONTENT_LENGTH).into_iter();
    let value = values.next().filter(|first| values.all(|other| other == *first))?;
    value.to_str().ok()?.trim().parse().ok()
}

pub(crate) fn parse_header_name(name: &str) -> Result<HeaderName, String> {
    HeaderName::try_from(name).map_err(|_| {
        // Text after a separator may be a secret value, passed in `name` by mistake.
        let printable_name = name.trim().split([':', ' ', '=']).next().unwrap_or("");
        format!("invalid header name `{}`", printable_name.escape_debug())
    })
}

pub(crate) fn describe_invalid_value(name: &HeaderName) -> String {
    format!("invalid value for the header `{name}`: it has a control character")
}

pub(crate) fn encode_basic_auth(credentials: &[u8]) -> HeaderValue {
    let text = format!("Basic {}", BASE64_STANDARD.encode(credentials));
    let mut value = HeaderValue::try_from(text).expect("Base64 is ASCII");
    value.set_sensitive(true);
    value
}

/// Moves the user and the password out of `url` into an `Authorization` value, so that no error can
/// print them.
pub(crate) fn take_credentials(url: &mut Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let credentials = format!("{}:{}", url.username(), url.password().unwrap_or(""));
    let _ = (url.set_username(""), url.set_password(None));
    Some(encode_basic_auth(&percent_decode_str(&credentials).collect::<Vec<_>>()))
}
