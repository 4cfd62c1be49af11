//! The base URLs of a client, whose origins may receive its credentials.

use std::collections::BTreeSet;

use http::HeaderValue;
use url::{Url, form_urlencoded};

use crate::protocol::headers::{is_http, take_credentials};
use crate::protocol::origin::get_origin;
use crate::types::redact::redact_url;

/// Each retry scans all endpoints.
const MAX_ENDPOINTS: usize = 1_000;

#[derive(Clone, Default)]
pub(crate) struct BaseUrls {
    list: Vec<BaseUrl>,
    origins: BTreeSet<String>,
}

#[derive(Clone)]
struct BaseUrl {
    /// Without credentials or a query. Its path ends in a slash.
    url: Url,
    query: Option<String>,
    /// Built from the user and the password in the URL.
    authorization: Option<HeaderValue>,
    partition_key: String,
}

impl BaseUrls {
    /// Parses `urls`. The error describes the first invalid one.
    pub(crate) fn parse(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, String> {
        let mut bases: Vec<_> =
            urls.into_iter().map(|text| parse_base_url(text.as_ref())).collect::<Result<_, _>>()?;
        if !(1..=MAX_ENDPOINTS).contains(&bases.len()) {
            return Err(format!("it takes from 1 to {MAX_ENDPOINTS} URLs"));
        }
        let origins: Vec<_> = bases.iter().map(|base| base.partition_key.clone()).collect();
        for base in &mut bases {
            // Endpoints that share an origin still need separate partitions.
            if origins.iter().filter(|origin| **origin == base.partition_key).count() > 1 {
                base.partition_key = base.url.to_string();
            }
        }
        Ok(Self { list: bases, origins: origins.into_iter().collect() })
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|base| base.url.path())
    }

    pub(crate) fn first(&self) -> Option<&Url> {
        self.list.first().map(|base| &base.url)
    }

    pub(crate) fn list_partition_keys(&self) -> Vec<String> {
        self.list.iter().map(|base| base.partition_key.clone()).collect()
    }

    /// Returns the partition key of the longest base URL that is a prefix of `url`.
    pub(crate) fn find_partition_key(&self, url: &str) -> Option<&str> {
        let is_prefix = |base: &&BaseUrl| {
            url.starts_with(base.url.as_str()) || base.url.as_str().strip_suffix('/') == Some(url)
        };
        self.list
            .iter()
            .filter(is_prefix)
            .max_by_key(|base| base.url.as_str().len())
            .map(|base| &*base.partition_key)
    }

    pub(crate) fn authorization(&self, index: usize) -> Option<&HeaderValue> {
        self.list.get(index)?.authorization.as_ref()
    }

    /// Returns `true` if `url` has the origin of any base URL.
    pub(crate) fn has_origin_of(&self, url: &str) -> bool {
        self.origins.contains(&*get_origin(url))
    }

    /// Returns `true` if a URL that was resolved against the first base differs under base `index`.
    pub(crate) fn changes_url(&self, index: usize) -> bool {
        index > 0 || self.list.first().is_some_and(|base| base.query.is_some())
    }

    /// Moves `url` from the first base to base `index`, and adds the query of that base. As with
    /// default headers, a parameter that `url` already has takes precedence.
    pub(crate) fn rebase(&self, url: &str, index: usize) -> Option<Url> {
        let (rest, base) = (url.strip_prefix(self.first()?.as_str())?, self.list.get(index)?);
        let mut url = Url::parse(&[base.url.as_str(), rest].concat()).ok()?;
        if let Some(base_query) = &base.query {
            let is_overridden = |pair: &str| {
                form_urlencoded::parse(pair.as_bytes())
                    .any(|(name, _)| url.query_pairs().any(|(own_name, _)| own_name == name))
            };
            let pairs = base_query.split('&').filter(|pair| !is_overridden(pair));
            let pairs: Vec<_> = pairs.chain(url.query()).filter(|pair| !pair.is_empty()).collect();
            url.set_query(Some(&pairs.join("&")));
        }
        Some(url)
    }
}

fn parse_base_url(text: &str) -> Result<BaseUrl, String> {
    let build_error =
        |problem: &dyn std::fmt::Display| format!("invalid URL `{}`: {problem}", redact_url(text));
    let mut url = Url::parse(text).map_err(|error| build_error(&error))?;
    if !is_http(&url) {
        return Err(build_error(&"it must start with http:// or https://"));
    }
    if url.fragment().is_some() {
        return Err(build_error(&"a base URL cannot have a fragment"));
    }
    let query = url.query().filter(|query| !query.is_empty()).map(str::to_owned);
    url.set_query(None);
    // Otherwise a relative URL would replace the last segment.
    if !url.path().ends_with('/') {
        url.set_path(&format!("{}/", url.path()));
    }
    let authorization = take_credentials(&mut url);
    Ok(BaseUrl { partition_key: get_origin(url.as_str()).into(), url, query, authorization })
}
