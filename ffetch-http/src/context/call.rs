//! One call's request and settings, which its attempts, its pending entry and its body share.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use ffetch_retry::internal::{DeadlineTimer, SharedClock};
use ffetch_retry::{CancelToken, StopReason};
use url::Url;

use super::ClientContext;
use super::status::CallStatus;
use super::transfer::{SendStage, TransferState};
use crate::adapter::delivery::CallHandle;
use crate::adapter::traits::{Adapter, Transport};
use crate::protocol::allowlist::HeaderAllowlist;
use crate::protocol::classify::RequestProperties;
use crate::protocol::origin::get_origin;
use crate::protocol::semantics::{get_idempotency_key, is_idempotent_method, is_read_method};
use crate::settings::overrides::{BodyFactory, Mirror, RequestOverrides, RequestSource};
use crate::settings::values::Settings;
use crate::types::body::Body;
use crate::types::error::Error;
use crate::types::fault::Fault;
use crate::types::platform::CAN_REBUILD_RESPONSE;
use crate::types::sync::lock_unpoisoned;

/// The request is immutable. What changes during the call is in `status` and `transfer`.
pub(crate) struct CallContext<A: Adapter> {
    pub(crate) client: Arc<ClientContext<A>>,
    pub(crate) overrides: Option<Box<RequestOverrides<A>>>,
    /// The request as the caller made it, without its body.
    pub(crate) request: A::Request,
    /// `None` for a one-shot stream, which only the first send gets.
    pub(crate) body: Option<Bytes>,
    pub(crate) source: RequestSource,
    pub(crate) is_buffered: bool,
    /// The caller's own request and body, until the first send. They may have state that cannot be
    /// copied. They are kept here because each nested future would reserve space for them.
    original: Mutex<Option<(A::Request, Option<Body>)>>,
    pub(crate) status: CallStatus,
    pub(crate) transfer: TransferState,
}

impl<A: Adapter> CallContext<A> {
    #[inline]
    pub(crate) fn new(
        client: Arc<ClientContext<A>>,
        overrides: Option<Box<RequestOverrides<A>>>,
        request: A::Request,
        body: Body,
        source: RequestSource,
    ) -> Arc<Self> {
        let settings = client.resolve_settings(overrides.as_deref());
        let is_idempotent = settings.idempotent.unwrap_or_else(|| {
            is_idempotent_method(&A::method(&request))
                || get_idempotency_key(&A::headers(&request)).is_some()
        });
        let (body, stream) = match body.into_bytes() {
            Ok(bytes) => (Some(bytes), None),
            Err(stream) => (None, Some(stream)),
        };
        Arc::new(Self {
            is_buffered: source.is_buffered || settings.buffered && CAN_REBUILD_RESPONSE,
            source,
            client,
            overrides,
            request: A::copy(&request),
            body,
            original: Mutex::new(Some((request, stream))),
            status: CallStatus::default(),
            transfer: TransferState::new(is_idempotent),
        })
    }

    pub(crate) fn settings(&self) -> &Settings<A> {
        self.client.resolve_settings(self.overrides.as_deref())
    }

    pub(crate) fn clock(&self) -> &SharedClock {
        &self.settings().call.clock
    }

    pub(crate) fn body_factory(&self) -> Option<&BodyFactory> {
        self.overrides.as_ref()?.body_factory.as_ref()
    }

    pub(crate) fn mirror(&self) -> Option<&Mirror> {
        self.overrides.as_ref()?.mirror.as_ref()
    }

    /// Returns `true` if the call is sent without the token of `auth`.
    pub(crate) fn skips_auth(&self) -> bool {
        self.status.is_token_refresh()
            || self.overrides.as_ref().is_some_and(|overrides| overrides.no_auth)
    }

    pub(crate) fn is_read(&self) -> bool {
        is_read_method(&A::method(&self.request))
    }

    pub(crate) fn get_properties(&self) -> RequestProperties {
        let is_resent_write = self.transfer.is_maybe_applied() && !self.is_read();
        RequestProperties {
            is_idempotent: self.transfer.is_idempotent(),
            is_replayable: self.body.is_some(),
            is_resent_write,
            has_idempotency_key: is_resent_write
                && get_idempotency_key(&A::headers(&self.request)).is_some(),
        }
    }

    /// Returns the caller's own request the first time, and a copy after that.
    #[inline]
    pub(crate) fn take_or_copy_request(&self) -> (A::Request, Body) {
        let original = lock_unpoisoned(&self.original).take();
        let (request, stream) = original.unwrap_or_else(|| (A::copy(&self.request), None));
        (request, self.body.clone().map(Body::from).or(stream).unwrap_or_default())
    }

    /// Returns `true` if the caller's own request is unsent, and `predicate` accepts it.
    pub(crate) fn is_original_request(&self, predicate: impl FnOnce(&A::Request) -> bool) -> bool {
        lock_unpoisoned(&self.original).as_ref().is_some_and(|(request, _)| predicate(request))
    }

    /// Returns the request's URL under the base URL at `index`, if that differs from its own.
    pub(crate) fn rebase_url(&self, index: usize) -> Option<Url> {
        let base_urls = &self.client.base_urls;
        let differs = self.source.is_relative && base_urls.changes_url(index);
        differs.then(|| base_urls.rebase(&A::url(&self.request), index))?
    }

    /// Returns the id that all attempts carry, escaped for printing.
    pub(crate) fn get_context_id(&self) -> Option<String> {
        let headers = A::headers(&self.request);
        Some(headers.get(self.client.context_id.as_ref()?)?.as_bytes().escape_ascii().to_string())
    }

    /// Returns the key within which a write makes reads stale: the origin, or `""` for any base URL.
    pub(crate) fn get_invalidation_key(&self) -> String {
        match self.client.has_base_origin(&self.request) {
            true => String::new(),
            false => A::with_origin(&self.request, |url| get_origin(url).into()),
        }
    }

    /// Returns a timer with the call's deadline, for a step outside the retry loop.
    pub(crate) fn create_timer(&self) -> DeadlineTimer {
        DeadlineTimer::new(
            self.settings().call.options.get_total_timeout(),
            self.status.started_at(),
        )
    }

    /// Calls `poll`, unless the call is aborted or past its deadline. Each wait may last `timeout`.
    pub(crate) fn poll_interruptible<T>(
        &self,
        timer: &mut DeadlineTimer,
        timeout: Option<Duration>,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, StopReason>> {
        if self.status.is_aborted() {
            return Poll::Ready(Err(StopReason::Cancelled));
        }
        match timer.poll_with_timeout(timeout, self.clock(), cx, poll) {
            Poll::Pending if self.status.poll_aborted(cx) => {
                Poll::Ready(Err(StopReason::Cancelled))
            }
            poll => poll.map_err(|expired| match expired.is_deadline {
                true => StopReason::TotalTimeout,
                false => StopReason::AttemptTimeout,
            }),
        }
    }

    /// As `poll_interruptible`, for a future.
    pub(crate) async fn run_interruptible<F: Future>(
        &self,
        timeout: Option<Duration>,
        future: F,
    ) -> Result<F::Output, StopReason> {
        let (mut timer, mut future) = (self.create_timer(), pin!(future));
        poll_fn(|cx| {
            self.poll_interruptible(&mut timer, timeout, cx, |cx| future.as_mut().poll(cx))
        })
        .await
    }

    /// Restarts the attempt timeout.
    pub(crate) fn restart_attempt_timeout(&self) {
        self.transfer.record_progress(self.clock().now(), false);
    }

    /// Suspends the attempt timeout until it is restarted, for a step that has its own limit.
    pub(crate) fn pause_attempt_timeout(&self) {
        self.transfer.record_progress(self.clock().now(), true);
    }

    /// Tells `transport` that the server of the latest send has sent nothing for `duration`.
    pub(crate) fn report_stall(&self, transport: &impl Transport<A>, duration: Option<Duration>) {
        let url = (self.transfer.get_redirect_url())
            .or_else(|| self.rebase_url(self.transfer.base_index()))
            .or_else(|| Url::parse(&A::url(&self.request)).ok());
        if let (Some(url), Some(duration)) = (url, duration) {
            transport.report_silence(&url, duration);
        }
    }

    /// Adds the request and the attempt count to `error`. Its fault is `NotSent` only if no send at all
    /// can have arrived.
    pub(crate) fn add_context(&self, mut error: Error<A>) -> Error<A> {
        if error.fault() == Some(Fault::NotSent) && self.transfer.has_arrived() {
            error = error.with_fault(Fault::MaybeSent);
        }
        let rebased_url = self.rebase_url(self.transfer.base_index());
        let url = rebased_url.map_or_else(|| A::url(&self.request), |url| String::from(url).into());
        error.with_request(
            &A::method(&self.request),
            &url,
            self.status.attempt_count(),
            self.get_context_id(),
        )
    }
}

impl<A: Adapter> CallHandle for CallContext<A> {
    fn record_upload_progress(&self) {
        self.transfer.record_upload_progress(self.clock().now());
    }

    fn set_connecting(&self, is_hedge: bool, is_connecting: bool) {
        self.transfer.set_stage(
            is_hedge,
            if is_connecting { SendStage::Connecting } else { SendStage::Sent },
        );
    }

    fn extend_attempt_timeout(&self, timeout_count: u32) {
        let timeout = self.settings().call.options.get_attempt_timeout().unwrap_or_default();
        match self.clock().now().checked_add(timeout.saturating_mul(timeout_count)) {
            Some(restart_at) => self.transfer.record_progress(restart_at, false),
            None => self.pause_attempt_timeout(),
        }
    }

    fn allowlist(&self) -> &HeaderAllowlist {
        &self.client.allowlist
    }

    /// The token aborts the call through a waker, so the call checks one flag however many tokens it has.
    fn attach_token(self: Arc<Self>, token: &CancelToken) {
        self.status.add_token(token, || {
            let waker = Waker::from(Arc::new(AbortOnWake(Arc::downgrade(&self))));
            let mut cancelled = token.cancelled();
            if Pin::new(&mut cancelled).poll(&mut Context::from_waker(&waker)).is_ready() {
                waker.wake();
            }
            cancelled
        });
    }
}

struct AbortOnWake<A: Adapter>(Weak<CallContext<A>>);

impl<A: Adapter> Wake for AbortOnWake<A> {
    fn wake(self: Arc<Self>) {
        if let Some(call) = self.0.upgrade() {
            call.status.abort();
        }
    }
}
