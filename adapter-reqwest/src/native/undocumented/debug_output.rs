//! Reads the settings of a reqwest client or builder from its `Debug` output, since neither has getters.
//!
//! That output is undocumented. The canary test fails if it changes, and output that cannot be parsed
//! counts as the least safe configuration.

use std::fmt::Debug;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};

/// The redirect policy in reqwest's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RedirectPolicy {
    Default,
    /// Zero returns the redirect.
    Limited(usize),
    Custom,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ClientSettings {
    /// The name of each default header, and whether its value is marked sensitive.
    pub(crate) default_headers: Vec<(HeaderName, bool)>,
    pub(crate) redirect_policy: RedirectPolicy,
    pub(crate) has_connect_timeout: bool,
    pub(crate) has_decompression: bool,
}

impl ClientSettings {
    pub(crate) fn read(client_or_builder: &impl Debug) -> Self {
        Self::parse(&format!("{client_or_builder:?}")).unwrap_or_else(|| Self {
            default_headers: vec![(AUTHORIZATION, true), (COOKIE, true)],
            redirect_policy: RedirectPolicy::Custom,
            has_connect_timeout: false,
            has_decompression: true,
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let (before_headers, rest) = text.split_once("default_headers: {")?;
        let (default_headers, after_headers) = parse_headers(rest)?;
        let accepts = before_headers.split_once("accepts: Accepts")?.1;
        let accepts = accepts.strip_prefix(" {").and_then(|fields| fields.split('}').next());
        // A client prints the policy as a quoted string, and a builder does not.
        let policy = before_headers.rsplit_once("redirect_policy: ").map(|(_, policy)| policy);
        Some(Self {
            default_headers,
            redirect_policy: policy.map_or(RedirectPolicy::Default, parse_redirect_policy),
            has_connect_timeout: after_headers.contains("connect_timeout: "),
            has_decompression: accepts.is_some_and(|fields| fields.contains("true")),
        })
    }
}

fn parse_redirect_policy(text: &str) -> RedirectPolicy {
    let text = text.trim_start_matches('"');
    let limit = match text.strip_prefix("Policy(Limit(") {
        Some(rest) => rest.split(')').next().and_then(|limit| limit.parse().ok()),
        None => text.starts_with("Policy(None)").then_some(0),
    };
    limit.map_or(RedirectPolicy::Custom, RedirectPolicy::Limited)
}

/// Parses `"accept": "*/*", "x-name": Sensitive}`, and returns the text that follows too.
fn parse_headers(text: &str) -> Option<(Vec<(HeaderName, bool)>, &str)> {
    // A quote inside a value is escaped, so only a name is followed by an unescaped `": `.
    let (headers_text, _) = text.split_once("dns_overrides: {").unwrap_or((text, ""));
    let segments: Vec<_> = headers_text.split("\": ").collect();
    let headers = segments.array_windows().filter_map(|[before, after]| {
        let name = HeaderName::try_from(before.rsplit('"').next()?).ok()?;
        Some((name, after.starts_with("Sensitive")))
    });
    let headers: Vec<_> = headers.collect();
    // reqwest always has a default `Accept`.
    headers.iter().any(|(name, _)| name == "accept").then_some((headers, segments.last()?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::HeaderValue;
    use reqwest::redirect::Policy;

    use super::*;

    #[test]
    fn reqwest_debug_output_still_shows_each_setting() {
        let mut sensitive = HeaderValue::from_static("1");
        sensitive.set_sensitive(true);
        let misleading = HeaderValue::from_static("\"x-key\": } redirect_policy: Policy(None)");
        let headers = [("x-note", misleading), ("x-marked", sensitive)]
            .map(|(name, value)| (HeaderName::from_static(name), value));
        let expected_headers = [("accept", false), ("x-note", false), ("x-marked", true)]
            .map(|(name, is_sensitive)| (HeaderName::from_static(name), is_sensitive));
        for (policy, expected_policy) in [
            (Policy::default(), RedirectPolicy::Default),
            (Policy::none(), RedirectPolicy::Limited(0)),
            (Policy::limited(3), RedirectPolicy::Limited(3)),
            (Policy::custom(|attempt| attempt.stop()), RedirectPolicy::Custom),
        ] {
            let builder = reqwest::Client::builder()
                .default_headers(headers.clone().into_iter().collect())
                .redirect(policy)
                .no_decompression()
                .connect_timeout(Duration::from_secs(1))
                .resolve("auth.test", ([127, 0, 0, 1], 1).into());
            let mut expected = ClientSettings {
                default_headers: expected_headers.to_vec(),
                redirect_policy: expected_policy,
                has_connect_timeout: true,
                has_decompression: false,
            };
            assert_eq!(ClientSettings::read(&builder), expected);
            expected.has_connect_timeout = false;
            assert_eq!(ClientSettings::read(&builder.build().unwrap()), expected);
        }
        let defaults = ClientSettings::read(&reqwest::Client::builder());
        assert!(defaults.has_decompression || !cfg!(feature = "gzip"));
        assert!(!defaults.has_connect_timeout);
    }

    #[test]
    fn unknown_output_counts_as_a_custom_policy_with_credentials() {
        let settings = ClientSettings::read(&"Client { .. }");
        assert_eq!(settings.redirect_policy, RedirectPolicy::Custom);
        assert!(settings.default_headers.contains(&(AUTHORIZATION, true)));
    }
}
