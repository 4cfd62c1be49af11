//! A request that a download sends repeatedly, to its own URL or to a mirror.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ffetch_retry::internal::SharedClock;
use ffetch_retry::internal::platform::Instant;
use ffetch_retry::{Budget, Clock, Lease, RetryEvent, Sleep, StopReason, retry_with};
use futures_util::future::BoxFuture;
use http::header::{ACCEPT_ENCODING, RANGE};
use http::{HeaderName, HeaderValue, Method, StatusCode};

use crate::adapter::delivery::CallHandle;
use crate::adapter::traits::Adapter;
use crate::call::orchestrator::{prepare_call, run_call};
use crate::client::handle::Client;
use crate::client::request_builder::RequestBuilder;
use crate::client::request_draft::parse_absolute_url;
use crate::context::call::CallContext;
use crate::context::guard::CallGuard;
use crate::context::reply::Reply;
use crate::protocol::declared_length::DeclaredLength;
use crate::protocol::headers::take_credentials;
use crate::protocol::origin::get_origin;
use crate::protocol::range::ByteRange;
use crate::protocol::semantics::is_idempotent_method;
use crate::settings::hook_arguments::{Outcome, Progress, Retrying};
use crate::settings::overrides::{Mirror, RequestOverrides, RequestSource};
use crate::settings::values::Settings;
use crate::types::body::Body;
use crate::types::error::{Error, ErrorKind};
use crate::types::sync::lock_unpoisoned;

pub(crate) struct Template<A: Adapter> {
    client: Client<A>,
    request: A::Request,
    body: Bytes,
    overrides: RequestOverrides<A>,
    source: RequestSource,
}

/// The state that the calls of one download share: a deadline, cancellation, and the retries between them.
pub(crate) struct DownloadScope<A: Adapter> {
    /// Never sent. It has the deadline and the tokens, and represents the download while that waits.
    call: Arc<CallContext<A>>,
    /// Lists `call` in `pending()`, from the start of a wait until the next request.
    registration: Mutex<Option<CallGuard<A>>>,
    abort_count: u64,
}

/// The values that one request of a download adds to its template.
pub(crate) struct DownloadRequest {
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    /// The length of the whole file, if `headers` request a range of it.
    pub(crate) total: Option<u64>,
    pub(crate) declared_length: Option<DeclaredLength>,
    pub(crate) has_checksum: bool,
}

impl<A: Adapter> RequestBuilder<A> {
    /// Returns a template for the request, and one for each of `mirrors` if it is safe to resend.
    pub(crate) fn into_templates(self, mirrors: &[String]) -> Result<Vec<Template<A>>, Error<A>> {
        let (source, Self { mut client, draft, overrides }) = (self.get_source(false), self);
        let (mut request, body) = draft?.build_request(&client.adapter)?;
        let body = body
            .into_bytes()
            .map_err(|_| Error::invalid("a download's request cannot have a one-shot body"))?;
        if A::headers(&request).contains_key(RANGE) {
            return Err(Error::invalid("a download is of a whole file, and takes no `Range`"));
        }
        if A::method(&request) == Method::HEAD {
            return Err(Error::invalid("a download cannot use HEAD, whose response has no body"));
        }
        // Offsets in a body that is decoded are not the server's.
        if !A::headers(&request).contains_key(ACCEPT_ENCODING) {
            A::set_header(&mut request, ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            // Servers label a `.tar.gz` as encoded even then, and the file is the encoded bytes.
            client.adapter = (client.adapter.without_decompression())
                .map_err(|cause| Error::invalid("cannot build the client").with_cause(cause))?;
        }
        let primary = Template {
            client,
            request,
            body,
            overrides: overrides.map_or_else(RequestOverrides::default, |overrides| *overrides),
            source,
        };
        let mirrors: Vec<_> =
            mirrors.iter().map(|url| primary.create_mirror(url)).collect::<Result<_, _>>()?;
        let mirrors = mirrors.into_iter().filter(|mirror| mirror.is_safe_to_resend());
        Ok([primary].into_iter().chain(mirrors).collect())
    }
}

impl<A: Adapter> Template<A> {
    fn create_mirror(&self, text: &str) -> Result<Self, Error<A>> {
        let mut url = parse_absolute_url(text)?;
        let authorization = take_credentials(&mut url);
        let is_cross_origin = get_origin(url.as_str()) != get_origin(&self.url());
        let (method, headers) = (A::method(&self.request), A::headers(&self.request).into_owned());
        let request = self.client.adapter.retarget(&self.request, method, url, headers);
        Ok(Self {
            client: self.client.clone(),
            request: request.map_err(|cause| Error::invalid("invalid mirror").with_cause(cause))?,
            body: self.body.clone(),
            overrides: RequestOverrides {
                mirror: Some(Mirror { is_cross_origin, authorization }),
                ..self.overrides.clone()
            },
            source: RequestSource { is_relative: false, ..self.source },
        })
    }

    fn settings(&self) -> &Settings<A> {
        self.client.engine.0.resolve_settings(Some(&self.overrides))
    }

    pub(crate) fn url(&self) -> String {
        A::url(&self.request).into()
    }

    pub(crate) fn can_request_ranges(&self) -> bool {
        A::method(&self.request) == Method::GET
            && self.is_safe_to_resend()
            && self.settings().resume
    }

    fn is_safe_to_resend(&self) -> bool {
        self.settings().idempotent.unwrap_or(is_idempotent_method(&A::method(&self.request)))
    }

    pub(crate) fn begin_scope(&self) -> DownloadScope<A> {
        let (context, started_at) = (&self.client.engine.0, self.settings().call.clock.now());
        let (overrides, request) = (Some(Box::new(self.overrides.clone())), A::copy(&self.request));
        let call =
            CallContext::new(Arc::clone(context), overrides, request, Body::empty(), self.source);
        call.status.set_started_at(started_at);
        for token in &self.overrides.tokens {
            Arc::clone(&call).attach_token(token);
        }
        DownloadScope {
            call,
            registration: Mutex::new(None),
            abort_count: context.abort_count.load(Relaxed),
        }
    }

    /// Makes a streamed call, and returns it with its response.
    pub(crate) async fn send(
        &self,
        scope: &DownloadScope<A>,
        download: DownloadRequest,
    ) -> Result<(A::Response, Arc<CallContext<A>>), Error<A>> {
        scope.check_abort()?;
        let (context, mut request) = (&self.client.engine.0, A::copy(&self.request));
        for (name, value) in download.headers {
            A::set_header(&mut request, name, value);
        }
        let mut overrides = Some(Box::new(self.overrides.clone()));
        let settings = context.override_settings(&mut overrides);
        settings.call.options = settings.call.options.total_timeout(scope.get_remaining_time());
        (settings.buffered, settings.has_checksum) = (false, download.has_checksum);
        let response_range = Arc::new(OnceLock::new());
        offset_progress(settings, Arc::clone(&response_range));
        let body = Body::from(self.body.clone());
        let call = prepare_call(Arc::clone(context), overrides, request, body, self.source);
        download
            .declared_length
            .into_iter()
            .for_each(|length| call.transfer.set_declared_length(length));
        scope.unregister_wait();
        let convert = |reply: Reply<A>, call: &Arc<_>| Ok((reply.into_native(), Arc::clone(call)));
        let (response, call) = run_call(Ok(call), self.client.adapter.clone(), convert).await?;
        if A::status(&response) == StatusCode::PARTIAL_CONTENT
            && let Some(range) =
                ByteRange::from_headers(&A::response_headers(&response), download.total)
        {
            response_range.get_or_init(|| range);
        }
        Ok((response, call))
    }

    /// Runs `transfer` on the core's retry loop, with this request's options, budget and hooks.
    /// `transfer` marks the errors that it cannot recover from as permanent.
    pub(crate) async fn retry<'a, S: Send>(
        &self,
        scope: &DownloadScope<A>,
        state: &'a mut S,
        transfer: impl Fn(Lease<'a, S>, ffetch_retry::Attempt) -> BoxFuture<'a, Result<(), Error<A>>>
        + Send,
    ) -> Result<(), Error<A>> {
        let Settings { call: settings, hooks, .. } = self.settings();
        // Each call applies the attempt timeout to its own headers and chunks.
        let options =
            settings.options.attempt_timeout(None).total_timeout(scope.get_remaining_time());
        let budget = settings.budget.clone().unwrap_or_else(|| Budget::new(0.0, u32::MAX));
        let attempt_number = &AtomicU32::new(0);
        let start_attempt = move |state, attempt: ffetch_retry::Attempt| {
            if attempt_number.swap(attempt.number(), Relaxed) > 0 {
                self.client.engine.0.policy.count_retry();
            }
            transfer(state, attempt)
        };
        let result = retry_with(state, start_attempt, options)
            .should_retry(|error| self.should_retry(attempt_number.load(Relaxed), error))
            .retry_delay(|event| {
                self.describe_retry(event)
                    .map_or(event.delay(), |retrying| hooks.run_retry_delay(&retrying))
            })
            .on_retry(|event| {
                if let Some(retrying) = self.describe_retry(event) {
                    scope.register_wait(retrying.error().map(Error::kind));
                    hooks.on_retry.iter().for_each(|hook| hook(&retrying));
                }
            })
            .budget(&budget)
            .clock(ClientClock(settings.clock.clone()))
            .cancel_on(scope.wait_for_abort())
            .await;
        result.map_err(|stop| match (stop.reason(), stop.into_last_error()) {
            (reason @ (StopReason::Cancelled | StopReason::TotalTimeout), last)
            | (reason, last @ None) => {
                scope.call.add_context(Error::from_stop_reason(reason, None).with_cause_of(last))
            }
            (StopReason::BudgetSpent, Some(error)) => {
                error.with_note("the retry budget is exhausted")
            }
            (_, Some(error)) => error,
        })
    }

    fn should_retry(&self, attempt_number: u32, error: &Error<A>) -> bool {
        let Settings { call, hooks, .. } = self.settings();
        self.is_safe_to_resend()
            && (error.kind() != ErrorKind::Timeout || call.options.get_retry_on_timeout())
            && hooks
                .run_classifier(&self.describe_outcome(attempt_number, error))
                .is_retry_worthwhile(true)
    }

    fn describe_outcome<'a>(&'a self, attempt: u32, error: &'a Error<A>) -> Outcome<'a, A> {
        Outcome {
            attempt,
            request: &self.request,
            result: Err(error),
            body: None,
            is_transient: true,
            resumes_at: None,
        }
    }

    fn describe_retry<'a>(&'a self, event: &RetryEvent<'a, Error<A>>) -> Option<Retrying<'a, A>> {
        let outcome = self.describe_outcome(event.attempt(), event.error()?);
        Some(Retrying { outcome, delay: event.delay() })
    }
}

/// Makes `on_progress` count the whole file, once `response_range` is set.
fn offset_progress<A: Adapter>(
    settings: &mut Settings<A>,
    response_range: Arc<OnceLock<ByteRange>>,
) {
    let hooks = settings.hooks.on_progress.clone();
    if hooks.is_empty() {
        return;
    }
    let chain = settings.hook_list_mut(|hooks| &mut hooks.on_progress);
    chain.clear();
    chain.push(Arc::new(move |mut progress: Progress| {
        if let Some(range) = response_range.get() {
            progress.received = progress.received.saturating_add(range.first);
            progress.total = Some(range.total);
        }
        hooks.iter().for_each(|hook| hook(progress));
    }));
}

impl<A: Adapter> DownloadScope<A> {
    fn get_remaining_time(&self) -> Option<Duration> {
        self.call.create_timer().time_left_at(self.call.clock().now())
    }

    /// The count shows an `abort_all` that ran while no call of the download was pending.
    fn is_aborted(&self) -> bool {
        self.call.status.is_aborted()
            || self.call.client.abort_count.load(Relaxed) != self.abort_count
    }

    pub(crate) fn check_abort(&self) -> Result<(), Error<A>> {
        if self.is_aborted() { Err(Error::aborted()) } else { Ok(()) }
    }

    fn wait_for_abort(&self) -> impl Future<Output = ()> + Send {
        poll_fn(|cx| match self.call.status.poll_aborted(cx) || self.is_aborted() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }

    /// Lists the download in `pending()` until its next request, so that `idle` waits for it and
    /// `abort_all` wakes it. `failure` is the error that it waits to retry.
    pub(crate) fn register_wait(&self, failure: Option<ErrorKind>) {
        self.call.status.set_result(failure.map_or(Ok(StatusCode::OK), Err));
        let mut registration = lock_unpoisoned(&self.registration);
        registration.get_or_insert_with(|| CallGuard::register(Arc::clone(&self.call)));
    }

    pub(crate) fn unregister_wait(&self) {
        let registration = lock_unpoisoned(&self.registration).take();
        drop(registration);
    }
}

/// A client's clock, in the form that `Retry::clock` takes.
struct ClientClock(SharedClock);

impl Clock for ClientClock {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        let clock = self.0.clone();
        Box::pin(async move {
            let duration = deadline.saturating_duration_since(clock.now());
            if !duration.is_zero() {
                clock.timeout(Some(duration), std::future::pending::<()>()).await;
            }
        })
    }
}
