//! Follows the redirects that an HTTP client returns, and guards against one that follows its own.

use bytes::Bytes;
use url::Url;

use super::{Exchange, ReplayBody};

use crate::adapter::traits::{Adapter, Transport};
use crate::protocol::allowlist::is_removed_on_redirect;
use crate::protocol::redirect::{MAX_REDIRECTS, Redirect};
use crate::types::error::Error;
use crate::types::fault::{Fault, SendError};

impl<A: Adapter> Exchange<'_, '_, A> {
    /// Returns `true` if a redirect has changed the caller's write into a read of its result.
    pub(super) fn is_redirected_write(&self) -> bool {
        self.redirect_count > 0
            && A::method(self.request()) != A::method(&self.attempt.call.request)
    }

    fn get_redirect_limit(&self, transport: &impl Transport<A>) -> usize {
        let adapter_limit = transport.direct().and_then(A::redirect_limit);
        let limits = self.attempt.call.settings().max_redirects.into_iter().chain(adapter_limit);
        limits.min().unwrap_or(MAX_REDIRECTS)
    }

    pub(super) fn get_remaining_redirects(&self, transport: &impl Transport<A>) -> usize {
        self.get_redirect_limit(transport).saturating_sub(self.redirect_count)
    }

    /// Replaces the request with the one that `response` redirects to. Returns `false` if `response` is final.
    pub(super) fn follow_redirect(
        &mut self,
        transport: &impl Transport<A>,
        response: &mut A::Response,
    ) -> Result<bool, SendError> {
        let Some(adapter) = transport.direct().filter(|adapter| adapter.leaves_redirects()) else {
            return Ok(false);
        };
        let status = A::status(response);
        let is_enabled = self.get_redirect_limit(transport) > 0;
        if !(status.is_redirection() && is_enabled) && self.redirect_count == 0
            || A::redirected(response)
        {
            return Ok(false);
        }
        let Ok(url) = Url::parse(&A::url(self.request())) else { return Ok(false) };
        let (method, headers) = (A::method(self.request()), A::response_headers(response));
        let redirect = Redirect::from_response(
            &method,
            &url,
            status,
            &headers,
            self.get_remaining_redirects(transport),
        )?;
        drop(headers);
        // A one-shot body cannot be sent again, so the caller gets that redirect.
        let Some(redirect) = redirect.filter(|redirect| {
            !(redirect.keeps_body && matches!(self.replay_body, ReplayBody::Unavailable))
        }) else {
            if self.redirect_count > 0 {
                A::mark_redirected(response, url);
            }
            return Ok(false);
        };
        let call = self.attempt.call;
        let headers = redirect
            .filter_headers(A::headers(self.request()).into_owned(), &call.client.allowlist);
        if !redirect.keeps_body {
            self.replay_body = ReplayBody::Bytes(Bytes::new());
        }
        self.redirect_count += 1;
        self.has_crossed_origin |= redirect.is_cross_origin;
        call.transfer.set_redirect_url(redirect.url.clone());
        let request = adapter.retarget(self.request(), redirect.method, redirect.url, headers);
        self.modified_request =
            Some(Box::new(request.map_err(|cause| SendError::new(Fault::Permanent, cause))?));
        Ok(true)
    }

    /// Rejects the settings that cannot be honoured if `transport` follows redirects by itself.
    pub(super) fn reject_uncontrolled_redirects(
        &self,
        transport: &impl Transport<A>,
    ) -> Result<(), Error<A>> {
        const REMEDY: &str = "use a client from `build()`, turn off a wrapped reqwest client's \
            redirects (and give it to the middleware's `over`), or declare a tower service direct \
            with `classify(Fault::of_direct)`";
        let (call, client) = (self.attempt.call, &self.attempt.call.client);
        if !transport.is_redirect_possible() {
            return Ok(());
        }
        if call.settings().max_redirects.is_some() {
            return Err(Error::invalid(format_args!(
                "`max_redirects` cannot limit a client that follows redirects by itself: {REMEDY}"
            )));
        }
        let secret_defaults = client.default_headers.iter().filter(|(name, value)| {
            value.is_sensitive() && A::headers(self.request()).get(*name) == Some(*value)
        });
        let exposed_name = (secret_defaults.map(|(name, _)| name))
            .chain(self.token.as_ref().map(|token| &token.name))
            .find(|name| !is_removed_on_redirect(name) && !client.allowlist.allows(name, true));
        exposed_name.map_or(Ok(()), |name| {
            Err(Error::invalid(format_args!(
                "this client could forward the credential in `{name}` to another origin at a \
                 redirect: {REMEDY}; to accept the risk, call `forward_header(\"{name}\")`"
            )))
        })
    }
}
