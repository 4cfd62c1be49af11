//! Sends one request, through a client or the inner part of a middleware stack.

use std::future::poll_fn;
use std::pin::pin;

use ffetch_http::Body;
use ffetch_http::adapter::{Delivery, Fault, SendError, is_http, is_removed_on_redirect};
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue};
use reqwest::{Request, Response};

use super::body::set_request_body;
use super::client::{ClientKind, ClientState};
use super::undocumented::debug_output::RedirectPolicy;
use super::undocumented::poll_scope::PollScope;
use super::undocumented::redirect_detector::RedirectDetector;
use super::{fault, runtime, upload};
use crate::downstream::Downstream;

/// A response extension: the response followed, or may have followed, a redirect.
#[derive(Clone)]
pub(super) struct Redirected;

impl Downstream for reqwest::Client {
    const HAS_NO_MIDDLEWARE: bool = true;

    type Error = reqwest::Error;

    fn execute(&self, request: Request) -> impl Future<Output = reqwest::Result<Response>> + Send {
        self.execute(request)
    }

    fn to_send_error(error: reqwest::Error, is_reused: bool) -> SendError {
        fault::to_send_error(error, is_reused)
    }
}

/// Validates `request`, awaits any pool eviction for its origin, and sends it. `state` describes the
/// client at the bottom of `downstream`, if that is known.
///
/// On the fast path no future stores `request`, which would be copied with each move of that future.
#[inline]
pub(super) fn send<D: Downstream>(
    downstream: &D,
    state: Option<&ClientState>,
    request: Request,
    body: Body,
    delivery: Delivery,
) -> impl Future<Output = Result<Response, SendError>> {
    let eviction = state.and_then(|state| state.pool_eviction()?.find_task(request.url()));
    let validation_error = match state.map(|state| &state.kind) {
        _ if !is_http(request.url()) => Some("the URL scheme must be `http` or `https`"),
        Some(ClientKind::CustomRedirectPolicy) if D::HAS_NO_MIDDLEWARE => Some(
            "`from_builder` cannot apply a custom redirect policy: use `max_redirects`, or wrap the \
             built `reqwest::Client`",
        ),
        _ => None,
    };
    if validation_error.is_none() && eviction.is_none() {
        return execute_request(downstream, state, request, body, delivery).left_future();
    }
    let slow_path = async move {
        if let Some(message) = validation_error {
            return Err(SendError::new(Fault::Invalid, message));
        }
        if let Some(eviction) = eviction {
            delivery.connecting(true);
            eviction.await;
            delivery.connecting(false);
        }
        execute_request(downstream, state, request, body, delivery).await
    };
    Box::pin(slow_path).right_future()
}

/// Returns how many redirects reqwest should follow on a client that ffetch constructed.
/// `ffetch-http` follows the rest.
///
/// ffetch can only override a default header of reqwest's with an empty value, whereas reqwest
/// removes the standard credentials at a cross-origin redirect. So reqwest follows redirects if it
/// has such a default credential, and no other header must be withheld from another origin.
fn get_redirect_limit(state: &ClientState, headers: &HeaderMap, delivery: &Delivery) -> usize {
    let defaults =
        || state.settings.default_headers.iter().map(|(name, is_sensitive)| (name, *is_sensitive));
    let explicit = headers.iter().map(|(name, value)| (name, value.is_sensitive()));
    let is_safe_on_redirect = |(name, is_sensitive)| {
        is_removed_on_redirect(name) || delivery.is_allowlisted(name, is_sensitive)
    };
    let has_credential = defaults().any(|(name, _)| is_removed_on_redirect(name));
    if has_credential && defaults().chain(explicit).all(is_safe_on_redirect) {
        delivery.remaining_redirects()
    } else {
        0
    }
}

fn execute_request<D: Downstream>(
    downstream: &D,
    state: Option<&ClientState>,
    mut request: Request,
    mut body: Body,
    mut delivery: Delivery,
) -> impl Future<Output = Result<Response, SendError>> {
    let is_built_by_ffetch = state.is_some_and(ClientState::is_built_by_ffetch);
    // The connector and the redirect policy are ffetch's, and no middleware sends other requests
    // through them.
    let has_exclusive_callbacks = is_built_by_ffetch && D::HAS_NO_MIDDLEWARE;
    let redirect_limit = state
        .filter(|_| has_exclusive_callbacks)
        .map(|state| get_redirect_limit(state, request.headers(), &delivery));
    for (name, is_sensitive) in state.iter().flat_map(|state| &state.settings.default_headers) {
        // reqwest adds a default header unless the request has one of that name.
        if !delivery.may_carry(name, *is_sensitive) {
            request.headers_mut().entry(name).or_insert(HeaderValue::from_static(""));
        }
    }
    // reqwest cannot follow a redirect with a streamed body, and resending the request could apply a
    // write twice. So an in-memory body is not streamed to a client that follows redirects.
    let follows_redirects = !has_exclusive_callbacks
        && state.is_none_or(|state| state.settings.redirect_policy != RedirectPolicy::Limited(0));
    if let Some(bytes) = body.as_bytes().filter(|_| delivery.is_watched() && follows_redirects) {
        delivery.extend_timeout_for_upload(bytes.len());
        delivery = delivery.unwatched();
    }
    if delivery.is_watched() {
        body = upload::pace_body(delivery.watch(body));
    }
    let detector = (!is_built_by_ffetch && delivery.at_most_once())
        .then(|| Box::new(RedirectDetector::attach(&mut request, &mut body, D::HAS_NO_MIDDLEWARE)));
    set_request_body(&mut request, body);

    let (is_tokio, has_timeout) = (runtime::is_tokio(), request.timeout().is_some());
    let future = runtime::enter(is_tokio, || downstream.execute(request));
    async move {
        let mut future = pin!(future);
        let (mut is_redirected, mut has_new_connection, mut was_unsent) = (false, false, false);
        let result = poll_fn(|cx| {
            let poll = || runtime::enter(is_tokio, || future.as_mut().poll(cx));
            let (result, scope) = PollScope { redirect_limit, ..PollScope::default() }.run(poll);
            is_redirected |= scope.is_redirected
                || result.is_pending()
                    && detector.as_deref().is_some_and(RedirectDetector::is_tag_dropped);
            has_new_connection |= scope.has_new_connection;
            // hyper checks its pool before it polls the connector, and stops polling that once it has
            // a connection. So a connector that is pending in this poll proves that nothing was sent.
            let is_unsent = has_exclusive_callbacks
                && scope.is_connecting
                && result.is_pending()
                && !is_redirected;
            if std::mem::replace(&mut was_unsent, is_unsent) != is_unsent {
                delivery.connecting(is_unsent);
            }
            result.map_err(|error| {
                D::to_send_error(error, has_exclusive_callbacks && !has_new_connection)
            })
        })
        .await;

        is_redirected = is_redirected
            || detector.is_some_and(|detector| detector.may_have_changed_url(result.as_ref().ok()));
        let mut response = match result {
            Ok(response) if is_tokio => response,
            Ok(response) => runtime::bind_body_to_tokio(response),
            Err(mut error) => {
                if has_timeout && fault::is_request_timeout(&error) {
                    error = error.timed_out();
                }
                return Err(if is_redirected { error.after_redirect() } else { error });
            }
        };
        if is_redirected {
            response.extensions_mut().insert(Redirected);
        }
        Ok(response)
    }
}
