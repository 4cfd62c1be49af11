//! The only send path: it prepares an attempt's request, sends it, and handles transparent retries,
//! redirects and a 401.

mod prepare;
mod redirects;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};

use super::hooks::RatePermitAction;
use super::state::HttpAttempt;
use crate::adapter::delivery::Delivery;
use crate::adapter::traits::{Adapter, Transport};
use crate::auth::refresh::IssuedToken;
use crate::context::trace::{trace_attempt, trace_outcome};
use crate::context::transfer::SendStage;
use crate::protocol::classify::DeliveryState;
use crate::protocol::semantics::is_read_method;
use crate::types::body::Body;
use crate::types::error::Error;
use crate::types::fault::{SendError, TransparentRetry};

/// The limit on one attempt's transparent retries after a server reported that it did not process it.
const MAX_UNPROCESSED_RETRIES: u8 = 10;
/// The limit on one attempt's transparent retries after a reused connection closed. Each such retry
/// removes one stale connection from the pool.
const MAX_STALE_CONNECTION_RETRIES: u8 = 100;

/// The source of the body for a further send.
enum ReplayBody {
    Bytes(Bytes),
    Factory,
    Unavailable,
}

/// The state of one attempt across its sends.
struct Exchange<'e, 'a, A: Adapter> {
    attempt: &'e mut HttpAttempt<'a, A>,
    /// The request that is being sent, once it differs from the caller's.
    modified_request: Option<Box<A::Request>>,
    replay_body: ReplayBody,
    token: Option<Box<IssuedToken>>,
    /// The request is being resent with a new token, after a 401.
    is_reauthorized: bool,
    has_crossed_origin: bool,
    redirect_count: usize,
    unprocessed_count: u8,
    stale_connection_count: u8,
}

enum NextStep<A: Adapter> {
    Return(Result<A::Response, Error<A>>),
    /// Send the same request again, or that of a redirect.
    Resend,
    /// Send the caller's request again, with a new token.
    Reauthorize,
}

type HeaderList = [(HeaderName, HeaderValue)];

impl<A: Adapter> HttpAttempt<'_, A> {
    /// Sends the request, with `headers` in place of its own of the same names.
    pub(crate) async fn send(
        &mut self,
        transport: &impl Transport<A>,
        headers: &HeaderList,
    ) -> Result<A::Response, Error<A>> {
        let call = self.call;
        let mut exchange = Exchange::new(self);
        let (mut request, mut body) = call.take_or_copy_request();
        // The futures of rare steps are boxed, to keep this one small.
        if exchange.needs_preparation(headers) {
            (request, body) = Box::pin(exchange.prepare(transport, request, body, headers)).await?;
        }
        exchange.reject_uncontrolled_redirects(transport)?;
        let resend_count = call.status.attempt_count() - 1 + call.status.hedge_count();
        trace_attempt(resend_count, exchange.attempt.is_hedge(), exchange.attempt.resume_offset);
        let result = loop {
            exchange.attempt.set_stage(SendStage::Sent);
            let delivery = exchange.build_delivery(transport, &body);
            let result = transport.transmit(request, body, delivery).await;
            (request, body) = match exchange.decide_next_step(transport, result) {
                NextStep::Return(result) => break result,
                NextStep::Resend => Box::pin(exchange.replay_request()).await?,
                NextStep::Reauthorize => Box::pin(exchange.reauthorize(transport, headers)).await?,
            };
        };
        exchange.attempt.set_stage(SendStage::Responded);
        trace_outcome(&result);
        result
    }
}

impl<'e, 'a, A: Adapter> Exchange<'e, 'a, A> {
    fn new(attempt: &'e mut HttpAttempt<'a, A>) -> Self {
        Self {
            modified_request: None,
            replay_body: ReplayBody::from_bytes(attempt.call.body.clone()),
            token: None,
            is_reauthorized: false,
            has_crossed_origin: false,
            redirect_count: 0,
            unprocessed_count: 0,
            stale_connection_count: 0,
            attempt,
        }
    }

    fn request(&self) -> &A::Request {
        self.modified_request.as_deref().unwrap_or(&self.attempt.call.request)
    }

    fn build_delivery(&self, transport: &impl Transport<A>, body: &Body) -> Delivery {
        let call = self.attempt.call;
        Delivery {
            at_most_once: !call.transfer.is_idempotent(),
            tracks_progress: Delivery::needs_progress_tracking(body)
                && call.settings().call.options.get_attempt_timeout().is_some(),
            is_hedge: self.attempt.is_hedge(),
            is_before_redirect: self.redirect_count == 0,
            is_cross_origin: self.has_crossed_origin || call.client.is_cross_origin(self.request()),
            remaining_redirects: self.get_remaining_redirects(transport),
            call: Some(Arc::clone(call) as _),
        }
    }

    #[inline]
    fn decide_next_step(
        &mut self,
        transport: &impl Transport<A>,
        result: Result<A::Response, SendError>,
    ) -> NextStep<A> {
        let error = match result {
            Ok(mut response) => match self.follow_redirect(transport, &mut response) {
                Ok(true) => return NextStep::Resend,
                Ok(false) if self.record_token_outcome(&response) => return NextStep::Reauthorize,
                Ok(false) => return NextStep::Return(Ok(response)),
                Err(error) => error,
            },
            Err(error) if self.try_transparent_retry(&error) => return NextStep::Resend,
            Err(error) if self.redirect_count > 0 => error.after_redirect(),
            Err(error) => error,
        };
        NextStep::Return(Err(Error::from_send_error(error, "the request failed")))
    }

    /// Tells `auth` whether the server accepted its token. Returns `true` if the request should be resent
    /// with another. A 401 shows that the request was not applied: RFC 9110 §15.5.2.
    fn record_token_outcome(&self, response: &A::Response) -> bool {
        let call = self.attempt.call;
        let (Some(token), Some(auth)) = (&self.token, &call.client.auth) else { return false };
        let is_other_origin = A::final_url(response)
            .is_some_and(|url| !call.client.base_urls.has_origin_of(url.as_str()));
        if self.has_crossed_origin || is_other_origin {
            return false;
        }
        if A::status(response) != StatusCode::UNAUTHORIZED {
            if self.is_reauthorized {
                auth.record_accepted();
            }
            return false;
        }
        let delivery = if A::redirected(response) {
            DeliveryState::MaybeApplied
        } else {
            DeliveryState::NotApplied
        };
        let should_resend = auth.record_unauthorized(token, !self.is_reauthorized)
            && !self.is_reauthorized
            && call.get_properties().is_safe_to_resend(delivery);
        if should_resend {
            call.transfer.record_delivery(delivery);
        }
        should_resend
    }

    /// Returns `true` if the request is resent immediately, without counting as a retry.
    fn try_transparent_retry(&mut self, error: &SendError) -> bool {
        let transfer = &self.attempt.call.transfer;
        let is_safe_to_repeat = is_read_method(&A::method(self.request()))
            && (transfer.is_idempotent() || self.is_redirected_write());
        let (count, limit) = match error.transparent_retry {
            _ if matches!(self.replay_body, ReplayBody::Unavailable) => return false,
            TransparentRetry::Unprocessed => (&mut self.unprocessed_count, MAX_UNPROCESSED_RETRIES),
            TransparentRetry::StaleConnection if is_safe_to_repeat => {
                (&mut self.stale_connection_count, MAX_STALE_CONNECTION_RETRIES)
            }
            _ => return false,
        };
        transfer.record_delivery(error.fault.into());
        *count += 1;
        *count <= limit
    }

    /// Returns the request and the body for a further send.
    async fn replay_request(&mut self) -> Result<(A::Request, Body), Error<A>> {
        let (call, mut request) = (self.attempt.call, A::copy(self.request()));
        let body = match &self.replay_body {
            ReplayBody::Bytes(bytes) => bytes.clone().into(),
            _ => {
                self.attempt
                    .run_hook(prepare::create_body(call, &mut request), RatePermitAction::Keep)
                    .await?
            }
        };
        Ok((request, body))
    }

    /// Restarts the exchange from the caller's request, with a new token.
    async fn reauthorize(
        &mut self,
        transport: &impl Transport<A>,
        headers: &HeaderList,
    ) -> Result<(A::Request, Body), Error<A>> {
        let call = self.attempt.call;
        self.attempt.set_stage(SendStage::Idle);
        self.replay_body = ReplayBody::from_bytes(call.body.clone());
        (self.token, self.is_reauthorized, self.redirect_count) = (None, true, 0);
        let (request, body) = call.take_or_copy_request();
        let prepared = self.prepare(transport, request, body, headers).await?;
        self.reject_uncontrolled_redirects(transport).map(|()| prepared)
    }
}

impl ReplayBody {
    fn from_bytes(bytes: Option<Bytes>) -> Self {
        bytes.map_or(Self::Unavailable, Self::Bytes)
    }
}
