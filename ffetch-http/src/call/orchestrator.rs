//! The steps of a call, in order: prepare it, run its attempts, hand its body to the caller, and run
//! the response hooks.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ffetch_retry::internal::{AttemptPermit, execute};

use super::completion::CompletionGuard;
use super::defaults::apply_defaults;
use super::single_flight::{can_share_call, share_call};
use crate::adapter::delivery::CallHandle;
use crate::adapter::traits::{Adapter, Transport};
use crate::attempt::admission::Admission;
use crate::attempt::failure::Failure;
use crate::attempt::state::HttpAttempt;
use crate::attempt::strategy::{HttpStrategy, can_hedge};
use crate::auth::cache::Auth;
use crate::context::ClientContext;
use crate::context::call::CallContext;
use crate::context::guard::CallGuard;
use crate::context::reply::{Reply, ReplyResult};
use crate::context::trace::Span;
use crate::response::buffer::{buffer_and_verify_body, buffer_body, drain_body, inspect_body};
use crate::response::stream::stream_body;
use crate::settings::hook_arguments::Completion;
use crate::settings::overrides::{RequestOverrides, RequestSource};
use crate::settings::values::Settings;
use crate::types::body::{Body, BoxError};
use crate::types::error::{Error, ErrorKind};
use crate::types::platform::{CAN_REBUILD_RESPONSE, CallerResponse, hand_over};

/// A call that has yet to be polled.
pub(crate) type PreparedCall<A> = Result<Arc<CallContext<A>>, Box<BuildFailure<A>>>;

/// A request that could not be built. It is reported when its call is polled.
pub(crate) struct BuildFailure<A: Adapter> {
    pub(crate) settings: Settings<A>,
    pub(crate) error: Error<A>,
}

impl<A: Adapter> BuildFailure<A> {
    #[cold]
    fn report(self) -> Error<A> {
        let completion = Completion {
            request: None,
            result: Err(&self.error),
            attempts: 0,
            elapsed: Duration::ZERO,
        };
        self.settings.hooks.on_complete.iter().for_each(|hook| hook(&completion));
        self.error
    }
}

#[inline]
pub(crate) fn prepare_call<A: Adapter>(
    client: Arc<ClientContext<A>>,
    mut overrides: Option<Box<RequestOverrides<A>>>,
    mut request: A::Request,
    body: Body,
    source: RequestSource,
) -> Arc<CallContext<A>> {
    apply_defaults(&client, &mut overrides, &mut request);
    CallContext::new(client, overrides, request, body, source)
}

/// Makes the call, and returns its reply as `convert` converts it.
#[inline]
pub(crate) fn run_call<A: Adapter, T: Transport<A>, R>(
    call: PreparedCall<A>,
    transport: T,
    convert: impl FnOnce(Reply<A>, &Arc<CallContext<A>>) -> Result<R, Error<A>> + Send,
) -> impl Future<Output = Result<R, Error<A>>> + Send {
    let span = Span::for_call(call.as_deref().ok());
    span.clone().instrument(async move {
        let mut completion =
            CompletionGuard::new(CallGuard::register(call.map_err(|failure| failure.report())?));
        let (guard, call) = (&completion.guard, &completion.guard.call);
        let setup = begin_call(call);
        let admission = Admission::begin(call);
        let result = match setup {
            Ok(()) if can_share_call(call, &admission, &transport) => {
                run_shared_attempts(call, &admission, &transport).await
            }
            Ok(()) => run_attempts(call, &admission, &transport).await,
            Err(error) => Err(error),
        };
        let (mut result, body_admission) =
            move_admission_to_body(guard, admission, result, transport);
        if !call.settings().hooks.transform_response.is_empty() {
            result = Box::pin(transform_response(call, body_admission, result)).await;
        }
        let result = completion.complete(result);
        span.record_result(result.as_ref().map(Reply::status));
        result.and_then(|reply| convert(reply, &completion.guard.call))
    })
}

/// Converts `reply` to the HTTP client's own response type, for `send()`.
pub(crate) fn convert_to_native<A: Adapter>(
    reply: Reply<A>,
    _: &Arc<CallContext<A>>,
) -> Result<CallerResponse<A::Response>, Error<A>> {
    hand_over(reply.into_native()).map_err(Error::invalid)
}

/// Starts the call's clock, validates its settings, and runs the `before` hooks.
fn begin_call<A: Adapter>(call: &Arc<CallContext<A>>) -> Result<(), Error<A>> {
    let settings = call.settings();
    if settings.call.options.get_total_timeout().is_some() || !settings.hooks.on_complete.is_empty()
    {
        call.status.set_started_at(call.clock().now());
    }
    if let Some(invalid_option) = &call.client.invalid_option {
        return Err(Error::invalid(invalid_option));
    }
    if let Some(overrides) = &call.overrides {
        settings.call.validate().map_err(Error::invalid)?;
        overrides.tokens.iter().for_each(|token| Arc::clone(call).attach_token(token));
    }
    settings.hooks.before.iter().for_each(|hook| hook(&call.request));
    if call.client.auth.as_ref().is_some_and(Auth::is_polling_refresh) {
        call.status.mark_token_refresh();
    }
    Ok(())
}

/// Boxed, so that it does not enlarge the future of a call that is not shared.
fn run_shared_attempts<'a, A: Adapter>(
    call: &'a Arc<CallContext<A>>,
    admission: &'a Admission,
    transport: &'a impl Transport<A>,
) -> Pin<Box<impl Future<Output = ReplyResult<A>>>> {
    Box::pin(share_call(call, run_attempts(call, admission, transport)))
}

/// Runs the core's retry loop.
async fn run_attempts<A: Adapter, T: Transport<A>>(
    call: &Arc<CallContext<A>>,
    admission: &Admission,
    transport: &T,
) -> ReplyResult<A> {
    let mut strategy = HttpStrategy::new(call, admission, transport, None);
    // Pinned in the same expression, so that the loop's future is built in place.
    let stop = match pin!(execute(
        |number, permit| run_attempt(
            HttpAttempt::start(call, admission, number, None, permit),
            transport
        ),
        &mut strategy,
        call.settings().call.options,
        call.status.started_at(),
        call.settings().hedge_after.filter(|_| can_hedge(call)),
        None,
    ))
    .await
    {
        Ok(reply) => return Ok(reply),
        Err(stop) => stop,
    };
    match strategy.into_final_result(stop)? {
        // The body was left unread, in case the response was retried.
        response if call.is_buffered => Box::pin(buffer_body(call, transport, response)).await,
        response => Ok(Reply::Native(response)),
    }
}

/// Runs an attempt or a hedge: sends the request, classifies the response, and buffers its body if required.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would store its arguments twice")]
fn run_attempt<A: Adapter>(
    mut attempt: HttpAttempt<'_, A>,
    transport: &impl Transport<A>,
) -> impl Future<Output = (AttemptPermit, Result<Reply<A>, Box<Failure<A>>>)> {
    async move {
        let result = async {
            let call = attempt.call;
            let mut response = attempt
                .send(transport, &[])
                .await
                .map_err(|error| attempt.classify_error(error))?;
            let mut inspected_body = None;
            if call.settings().hooks.classifier.is_some() {
                (response, inspected_body) =
                    (Box::pin(inspect_body(&mut attempt, transport, response)).await)
                        .map_err(|error| attempt.classify_error(error))?;
            }
            let is_body_read = inspected_body.is_some() && A::status(&response).is_success();
            let response = match attempt.check_response(response, inspected_body) {
                Ok(response) => response,
                Err(failure) => return Err(Box::pin(drain_body(call, failure)).await),
            };
            if !call.is_buffered || is_body_read {
                return Ok(Reply::Native(response));
            }
            let reply = buffer_and_verify_body(&mut attempt, transport, response).await;
            reply.map_err(|error| attempt.classify_error(error))
        }
        .await;
        attempt.finish(result)
    }
}

/// Moves `admission` into the reply's body if that is streamed, and otherwise releases it.
#[inline]
fn move_admission_to_body<A: Adapter>(
    guard: &CallGuard<A>,
    admission: Admission,
    result: ReplyResult<A>,
    transport: impl Transport<A>,
) -> (ReplyResult<A>, Weak<Admission>) {
    match result {
        Ok(Reply::Native(response)) if !guard.call.is_buffered && CAN_REBUILD_RESPONSE => {
            let (response, admission) = stream_body(guard, admission, response, transport);
            (Ok(Reply::Native(response)), admission)
        }
        result => (result, Weak::new()),
    }
}

/// Runs the `transform_response` hooks, under the call's deadline and aborts. A call that a hook
/// makes can borrow the concurrency permits that the streamed body holds in `body_admission`.
async fn transform_response<A: Adapter>(
    call: &CallContext<A>,
    body_admission: Weak<Admission>,
    result: ReplyResult<A>,
) -> ReplyResult<A> {
    let mut response = result?.into_native();
    let mut hooks = pin!(async {
        for hook in call.settings().hooks.transform_response.iter() {
            response = hook(response).await?;
        }
        Ok::<_, BoxError>(response)
    });
    let scoped_hooks = poll_fn(|cx| {
        let Some((admission, tracker)) =
            body_admission.upgrade().zip(call.status.get_body_tracker())
        else {
            return hooks.as_mut().poll(cx);
        };
        let scope = admission.with_permit(|permit| permit.enter_scope());
        let poll = hooks.as_mut().poll(cx);
        admission.with_permit(|permit| {
            permit.track_idle(&tracker);
            scope.into_iter().for_each(|scope| permit.exit_scope(scope));
        });
        poll
    });
    let result = call
        .run_interruptible(None, scoped_hooks)
        .await
        .map_err(|reason| Error::from_stop_reason(reason, None))?;
    result
        .map(Reply::Native)
        .map_err(|cause| Error::new(ErrorKind::Hook, "transform_response failed").with_cause(cause))
}
