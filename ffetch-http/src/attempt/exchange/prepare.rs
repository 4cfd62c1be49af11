//! Prepares a request for sending: its endpoint, the hooks and its credentials.

use std::sync::Arc;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use url::Url;

use super::{Exchange, HeaderList, ReplayBody};

use crate::adapter::traits::{Adapter, Transport};
use crate::attempt::hooks::RatePermitAction;
use crate::auth::cache::Auth;
use crate::auth::refresh::IssuedToken;
use crate::context::call::CallContext;
use crate::protocol::semantics::{IDEMPOTENCY_KEY, get_idempotency_key, is_idempotent_method};
use crate::settings::hook_arguments::AttemptContext;
use crate::types::body::Body;
use crate::types::error::{Error, ErrorKind};

impl<'a, A: Adapter> Exchange<'_, 'a, A> {
    pub(super) fn needs_preparation(&self, headers: &HeaderList) -> bool {
        let call = self.attempt.call;
        self.has_request_hooks()
            || !headers.is_empty()
            || call.client.auth.is_some()
            || call.mirror().is_some()
            || call.source.is_relative && call.client.base_urls.changes_url(self.attempt.base_index)
            || self.get_base_credentials().is_some()
    }

    /// Returns the user and the password in the request's base URL, as a header value.
    fn get_base_credentials(&self) -> Option<&'a HeaderValue> {
        let call = self.attempt.call;
        call.client
            .base_urls
            .authorization(self.attempt.base_index)
            .filter(|_| call.source.is_relative)
    }

    fn has_request_hooks(&self) -> bool {
        let call = self.attempt.call;
        call.body_factory().is_some() || !call.settings().hooks.transform_request.is_empty()
    }

    /// The credentials are added last, so that they depend on the final URL, and no hook sees them.
    pub(super) async fn prepare(
        &mut self,
        transport: &impl Transport<A>,
        mut request: A::Request,
        mut body: Body,
        headers: &HeaderList,
    ) -> Result<(A::Request, Body), Error<A>> {
        let call = self.attempt.call;
        if let Some(url) = call.rebase_url(self.attempt.base_index) {
            request = rebuild_request(transport, &request, Some(url), |_| {})?;
        }
        for (name, value) in headers {
            A::set_header(&mut request, name.clone(), value.clone());
        }
        if self.has_request_hooks() {
            let hooks = run_request_hooks(call, self.attempt.is_hedge(), request, body);
            (request, body, self.replay_body) =
                self.attempt.run_hook(hooks, RatePermitAction::Keep).await?;
        }
        if call.mirror().is_some_and(|mirror| mirror.is_cross_origin) {
            request = rebuild_request(transport, &request, None, |headers| {
                call.client.allowlist.filter(headers)
            })?;
            self.has_crossed_origin = true;
        }
        if let Some(value) = call.mirror().and_then(|mirror| mirror.authorization.as_ref()) {
            A::set_header(&mut request, AUTHORIZATION, value.clone());
        }
        let takes_credentials = |request: &A::Request| {
            call.client.has_base_origin(request) && !A::headers(request).contains_key(AUTHORIZATION)
        };
        if let Some(value) = self.get_base_credentials().filter(|_| takes_credentials(&request)) {
            A::set_header(&mut request, AUTHORIZATION, value.clone());
        }
        if let Some(auth) =
            call.client.auth.as_ref().filter(|_| !call.skips_auth() && takes_credentials(&request))
        {
            let token = self.get_token(auth).await?;
            if !A::headers(&request).contains_key(&token.name) {
                A::set_header(&mut request, token.name.clone(), token.value.clone());
                self.token = Some(Box::new(token));
            }
        }
        self.modified_request = Some(Box::new(A::copy(&request)));
        Ok((request, body))
    }

    async fn get_token(&mut self, auth: &Auth) -> Result<IssuedToken, Error<A>> {
        if let Some(token) = auth.cached_token() {
            return Ok(token);
        }
        let token = self.attempt.run_hook(auth.acquire_token(), RatePermitAction::Renew).await?;
        // The token may have been replaced while the attempt reacquired its permits.
        Ok(auth.cached_token().unwrap_or(token))
    }
}

/// Runs the body factory and `transform_request`.
async fn run_request_hooks<A: Adapter>(
    call: &Arc<CallContext<A>>,
    is_hedge: bool,
    mut request: A::Request,
    mut body: Body,
) -> Result<(A::Request, Body, ReplayBody), Error<A>> {
    let settings = call.settings();
    if call.body_factory().is_some() {
        body = create_body(call, &mut request).await?;
    }
    if settings.hooks.transform_request.is_empty() {
        return Ok((request, body, ReplayBody::Factory));
    }
    A::set_body(&mut request, body);
    let context = AttemptContext {
        attempt: call.status.attempt_count(),
        is_hedge,
        call: Arc::clone(call) as _,
    };
    for hook in settings.hooks.transform_request.iter() {
        request = (hook(request, context.clone()).await).map_err(|cause| {
            Error::new(ErrorKind::Hook, "transform_request failed").with_cause(cause)
        })?;
    }
    match get_idempotency_key(&A::headers(&call.request)) {
        // The key is what makes a resend safe, so no hook may change it.
        Some(key) => A::set_header(&mut request, IDEMPOTENCY_KEY, key.clone()),
        None if settings.idempotent.is_none() && !is_idempotent_method(&A::method(&request)) => {
            call.transfer.clear_idempotent();
        }
        None => {}
    }
    let body = A::take_body(&mut request);
    // Only the hook could recreate a stream that it returned.
    let replay_body = ReplayBody::from_bytes(body.as_bytes().cloned());
    Ok((request, body, replay_body))
}

/// Runs the body factory, and sets the `Content-Type` of its body on `request`.
pub(super) async fn create_body<A: Adapter>(
    call: &CallContext<A>,
    request: &mut A::Request,
) -> Result<Body, Error<A>> {
    let Some(factory) = call.body_factory() else { return Ok(Body::empty()) };
    let (body, content_type) = factory().await.map_err(|cause| {
        Error::new(ErrorKind::Hook, "the body factory failed").with_cause(cause)
    })?;
    // Each multipart form has its own boundary, so the type of an earlier body is replaced.
    if let Some(value) =
        content_type.filter(|_| !A::headers(&call.request).contains_key(CONTENT_TYPE))
    {
        A::set_header(request, CONTENT_TYPE, value);
    }
    Ok(body)
}

/// Returns a copy of `request`, with `url` if there is one, and with `edit_headers` applied.
fn rebuild_request<A: Adapter>(
    transport: &impl Transport<A>,
    request: &A::Request,
    url: Option<Url>,
    edit_headers: impl FnOnce(&mut HeaderMap),
) -> Result<A::Request, Error<A>> {
    let url = url.or_else(|| Url::parse(&A::url(request)).ok());
    let (adapter, url) =
        transport.direct().zip(url).ok_or_else(|| Error::invalid("the request has no URL"))?;
    let mut headers = A::headers(request).into_owned();
    edit_headers(&mut headers);
    let request = adapter.retarget(request, A::method(request), url, headers);
    request.map_err(|cause| Error::invalid("invalid request").with_cause(cause))
}
