//! Where a request goes: base URLs, endpoint selection, and the keys of partitions and rate limiters.

pub(crate) mod base_urls;
pub(crate) mod credential;
pub(crate) mod endpoints;
pub(crate) mod relative_url;
