//! Applies a client's default headers, ids and timeout to a request, once per call.

use std::time::Duration;

use http::{HeaderName, HeaderValue};

use crate::adapter::traits::Adapter;
use crate::context::ClientContext;
use crate::protocol::semantics::{IDEMPOTENCY_KEY, get_idempotency_key, is_read_method};
use crate::settings::overrides::RequestOverrides;

pub(crate) fn apply_defaults<A: Adapter>(
    client: &ClientContext<A>,
    overrides: &mut Option<Box<RequestOverrides<A>>>,
    request: &mut A::Request,
) {
    if !client.default_headers.is_empty() {
        add_default_headers(client, request);
    }
    if let Some(name) = &client.context_id {
        add_header_if_absent::<A>(request, name, generate_id);
    }
    let needs_key = client.resolve_settings(overrides.as_deref()).idempotency_key
        && !is_read_method(&A::method(request));
    if needs_key && get_idempotency_key(&A::headers(request)).is_none() {
        A::set_header(request, IDEMPOTENCY_KEY, generate_id());
    }
    if let Some(timeout) = A::timeout(request) {
        apply_request_timeout(client, overrides, timeout);
    }
}

/// A client that has a base URL sends only allowlisted default headers to other origins.
fn add_default_headers<A: Adapter>(client: &ClientContext<A>, request: &mut A::Request) {
    let is_base_origin = !client.is_cross_origin(request);
    for (name, value) in &client.default_headers {
        if is_base_origin || client.allowlist.allows(name, value.is_sensitive()) {
            add_header_if_absent::<A>(request, name, || value.clone());
        }
    }
}

fn add_header_if_absent<A: Adapter>(
    request: &mut A::Request,
    name: &HeaderName,
    value: impl FnOnce() -> HeaderValue,
) {
    if !A::headers(request).contains_key(name) {
        A::set_header(request, name.clone(), value());
    }
}

/// Uses the system's RNG: a key collision between two processes would lose a write.
fn generate_id() -> HeaderValue {
    uuid::Uuid::new_v4().to_string().try_into().expect("a UUID is ASCII")
}

/// Raises the client's attempt timeout to `request_timeout`, unless the request has overridden it.
#[cold]
fn apply_request_timeout<A: Adapter>(
    client: &ClientContext<A>,
    overrides: &mut Option<Box<RequestOverrides<A>>>,
    request_timeout: Duration,
) {
    let client_timeout = client.settings.call.options.get_attempt_timeout();
    if client_timeout.is_some_and(|client_timeout| client_timeout < request_timeout) {
        let options = &mut client.override_settings(overrides).call.options;
        if options.get_attempt_timeout() == client_timeout {
            *options = options.attempt_timeout(Some(request_timeout));
        }
    }
}
