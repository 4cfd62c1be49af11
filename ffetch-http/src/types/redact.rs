//! Removes secrets from URLs, and from errors that contain URLs.

use std::error::Error;
use std::fmt;

use url::{Position, Url};

use super::body::BoxError;
use super::fault::causes;

/// Returns `url` without its user, password, query and fragment. `url` need not be valid.
///
/// ```
/// use ffetch_http::redact_url;
///
/// assert_eq!(redact_url("https://ada:pw@example.com/a?key=1"), "https://example.com/a");
/// assert_eq!(redact_url("ada:pw@example.com/a?key=1"), "example.com/a");
/// assert_eq!(redact_url("https://ada:p?w@example.com/"), "https://…");
/// ```
pub fn redact_url(url: &str) -> String {
    if let Some(url) = Url::parse(url).ok().filter(Url::has_host) {
        return format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
    }
    let is_scheme = |end: &usize| url[..*end].bytes().all(|byte| byte.is_ascii_alphanumeric());
    let (scheme, rest) = url.split_at(url.find("://").filter(is_scheme).map_or(0, |end| end + 3));
    let (user, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    // With a `?` before the `@`, either part could be the secret one.
    let visible =
        if user.contains(['?', '#']) { "…" } else { rest.split(['?', '#']).next().unwrap_or("") };
    format!("{scheme}{}", visible.escape_debug())
}

/// Redacts each URL in `text`.
fn redact_text(text: &str) -> String {
    let mut redacted = String::new();
    for word in text.split_inclusive(|c: char| c.is_whitespace() || c == '"') {
        let url = word.trim_end_matches(|c: char| c.is_whitespace() || "\"):,".contains(c));
        match url.find("http://").into_iter().chain(url.find("https://")).min() {
            Some(start) if url.contains(['?', '@']) => {
                redacted.extend([&url[..start], &redact_url(&url[start..]), &word[url.len()..]]);
            }
            _ => redacted.push_str(word),
        }
    }
    redacted
}

/// Replaces `error` with its redacted messages if it or a cause would print a URL's secrets. Middleware
/// embeds complete URLs in errors that cannot be modified.
pub(crate) fn redact_error(error: BoxError) -> BoxError {
    let has_secret = |text: String| redact_text(&text) != text;
    if !causes(&*error).any(|cause| has_secret(format!("{cause} {cause:?}"))) {
        return error;
    }
    let messages: Vec<_> = causes(&*error).map(|cause| redact_text(&cause.to_string())).collect();
    let chain = messages
        .into_iter()
        .rfold(None, |cause, message| Some(Box::new(RedactedError { message, cause })));
    chain.expect("an error is its own first cause")
}

#[derive(Debug)]
struct RedactedError {
    message: String,
    cause: Option<Box<Self>>,
}

impl fmt::Display for RedactedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for RedactedError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
