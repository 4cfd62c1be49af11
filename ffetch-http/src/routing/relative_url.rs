//! Resolves relative URLs so that no text in one can leave the base URL's origin or path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

/// Everything but the unreserved characters of RFC 3986 §2.3.
const SEGMENT_ENCODE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Returns `true` if `text` starts with `scheme://`. A colon alone, as in `projects:import`, is
/// part of a path.
pub(crate) fn is_absolute(text: &str) -> bool {
    let is_scheme_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    let text = trim_controls(text);
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.trim_start_matches(is_scheme_char).starts_with("://")
}

/// Resolves `text` under `base`, whose path ends in a slash and which has no query.
///
/// A leading slash is accepted if the path is under one of `base_paths`, which is then replaced by
/// the path of `base`. The error says what to write instead.
pub(crate) fn resolve_relative<'a>(
    base: &Url,
    mut base_paths: impl Iterator<Item = &'a str>,
    text: &str,
) -> Result<Url, String> {
    // The URL parser ignores these characters, so they could hide a dot segment or a `//`.
    let text = trim_controls(text).replace(['\t', '\n', '\r'], "");
    let path = text.split(['?', '#']).next().unwrap_or_default();
    if path.split(['/', '\\']).any(is_dot_segment) {
        return Err("a relative URL cannot have a `.` or `..` segment; add an id with \
                    `segment(id)`, or write an absolute URL"
            .into());
    }
    let join = |prefix: &str, rest: &str| {
        Url::parse(&[prefix, rest].concat()).map_err(|error| error.to_string())
    };
    match text.as_bytes() {
        [b'/' | b'\\', b'/' | b'\\', ..] => Err("a relative URL cannot start with `//`; write an \
                                                 absolute URL to reach another host"
            .into()),
        [b'/' | b'\\', ..] => {
            // Parsed first, so that it is compared in the encoding that the base paths have.
            let rooted = join(&base[..url::Position::BeforePath], &text)?;
            let rooted = &rooted[url::Position::BeforePath..];
            match base_paths.find_map(|base_path| rooted.strip_prefix(base_path)) {
                Some(rest) => join(base.as_str(), rest),
                None => Err(format!(
                    "its leading `/` leaves the base path `{}`; remove the slash, or write an \
                     absolute URL",
                    base.path()
                )),
            }
        }
        _ => join(base.as_str(), &text),
    }
}

/// Appends `text` to the path of `url` as one percent-encoded segment.
pub(crate) fn append_segment(url: &mut Url, text: &str) -> Result<(), String> {
    if matches!(text, "" | "." | "..") {
        return Err(format!("invalid path segment `{text}`: it cannot be empty, `.` or `..`"));
    }
    let parent = url.path().strip_suffix('/').unwrap_or(url.path());
    url.set_path(&format!("{parent}/{}", utf8_percent_encode(text, SEGMENT_ENCODE_SET)));
    Ok(())
}

fn trim_controls(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

/// Servlet containers drop a `;parameter` before they normalize, so `..;x` counts too.
fn is_dot_segment(segment: &str) -> bool {
    let name = segment.split(';').next().unwrap_or_default();
    matches!(&*std::borrow::Cow::from(percent_decode_str(name)), b"." | b"..")
}
