//! HTTP's rules, as pure functions that depend on no client or call.

pub(crate) mod allowlist;
pub(crate) mod classify;
pub(crate) mod declared_length;
pub(crate) mod headers;
pub(crate) mod origin;
pub(crate) mod range;
pub(crate) mod rate_limit_headers;
pub(crate) mod redirect;
pub(crate) mod semantics;
pub(crate) mod validator;
