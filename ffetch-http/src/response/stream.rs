//! The streamed body. It is part of its call: timeouts and aborts still apply, it holds the call's
//! concurrency permit, and it is resumed after a failure.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use ffetch_retry::internal::{AttemptPermit, Health, IdleTracker};
use futures_util::future::BoxFuture;
use http_body::{Frame, SizeHint};

use super::reader::{FrameResult, Reader, get_expected_length, has_body};
use super::representation::{Representation, needs_length_probe};
use super::resume::{Interruption, Resumed, Resumer};
use crate::adapter::traits::{Adapter, Transport};
use crate::attempt::admission::Admission;
use crate::context::call::CallContext;
use crate::context::guard::CallGuard;
use crate::context::trace::Span;
use crate::types::body::{Body, BoxError};
use crate::types::error::{Error, ErrorKind};

/// A body up to this length often arrives with its headers.
const SMALL_BODY_LENGTH: u64 = 16 * 1024;

/// Returns `response` with a body that is either in memory or a `StreamedBody`. A `StreamedBody`
/// owns `admission`, and the returned `Weak` points to that. Otherwise the `Weak` is empty.
#[inline]
pub(crate) fn stream_body<A: Adapter>(
    guard: &CallGuard<A>,
    admission: Admission,
    response: A::Response,
    transport: impl Transport<A>,
) -> (A::Response, Weak<Admission>) {
    let call = &guard.call;
    if !has_body(call, &response) {
        return (response, Weak::new());
    }
    let expected_length = get_expected_length(call, &response);
    let is_small = A::length(&response).is_some_and(|length| length <= SMALL_BODY_LENGTH);
    let (response, is_complete) = match is_small && call.settings().hooks.on_progress.is_empty() {
        true => buffer_if_ready::<A>(response),
        false => (response, false),
    };
    match is_complete {
        true => (response, Weak::new()),
        false => wrap_body(guard, admission, response, expected_length, transport.detach()),
    }
}

/// Buffers the body and returns `true` if all of it has arrived. It can then neither fail nor stall.
fn buffer_if_ready<A: Adapter>(response: A::Response) -> (A::Response, bool) {
    let (head, body) = A::split(response);
    let body = body.settled();
    let is_complete = body.as_bytes().is_some();
    (A::join(head, body), is_complete)
}

#[inline(never)]
fn wrap_body<A: Adapter>(
    guard: &CallGuard<A>,
    admission: Admission,
    response: A::Response,
    expected_length: Option<u64>,
    adapter: Option<A>,
) -> (A::Response, Weak<Admission>) {
    let (call, settings) = (&guard.call, guard.call.settings());
    let resumer = Representation::from_response(call, &response)
        .map(|representation| Resumer::new(representation, call.status.attempt_count()));
    let must_verify_length = expected_length.is_none()
        && resumer.is_ok()
        && adapter.is_some()
        && needs_length_probe(call, &response);
    let (head, body) = A::split(response);
    let buffered_length = body.as_bytes().map(|bytes| bytes.len() as u64);
    let is_complete = buffered_length.is_some()
        && expected_length.is_none_or(|length| Some(length) == buffered_length);
    if expected_length == Some(0) || is_complete && settings.hooks.on_progress.is_empty() {
        return (A::join(head, body), Weak::new());
    }
    let idle_tracker = admission.with_permit(|permit| permit.hold_for_body());
    let admission = Arc::new(admission);
    let weak_admission = Arc::downgrade(&admission);
    let streamed_body = StreamedBody {
        call: Arc::clone(call),
        resources: Some((admission, guard.clone_for_body(Arc::clone(&idle_tracker)))),
        idle_tracker,
        adapter,
        reader: Reader::new(call, body, expected_length),
        state: State::Reading(resumer.map(Box::new)),
        must_verify_length,
        segment_end: None,
        span: Span::current(),
    };
    (A::join(head, Body::wrap(streamed_body)), weak_admission)
}

struct StreamedBody<A: Adapter> {
    call: Arc<CallContext<A>>,
    /// Declared before `resources`, because a running resume shares the admission.
    state: State<A>,
    /// Released at the last byte, because a reader that knows the length may never poll for the end.
    resources: Option<(Arc<Admission>, CallGuard<A>)>,
    idle_tracker: Arc<IdleTracker>,
    adapter: Option<A>,
    reader: Reader,
    /// The first response is close-delimited, and no range request has verified its length yet.
    must_verify_length: bool,
    /// The byte count at which the current response is expected to end, if it is a range.
    segment_end: Option<u64>,
    span: Span,
}

type ResumeFuture<A> = BoxFuture<'static, Result<(Option<Resumed>, Box<Resumer>), Error<A>>>;

enum State<A: Adapter> {
    /// Holds the resumer, or the reason why the body cannot be resumed.
    Reading(Result<Box<Resumer>, &'static str>),
    Resuming(ResumeFuture<A>),
    Ended,
    Failed,
}

/// No field is structurally pinned.
impl<A: Adapter> Unpin for StreamedBody<A> {}

impl<A: Adapter> StreamedBody<A> {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<FrameResult<A>> {
        loop {
            match &mut self.state {
                State::Ended => return Poll::Ready(Ok(None)),
                // Returning `None` after an error would look like a complete body.
                State::Failed => {
                    return Poll::Ready(Err(Error::body_interrupted(
                        "the body was polled after it returned an error",
                    )));
                }
                State::Reading(_) => {
                    let next = ready!(self.reader.poll_next(&self.call, cx));
                    let progress = self.reader.progress;
                    let interruption = match next {
                        Err(cause) if cause.fault().is_none() || self.reader.is_overrun() => {
                            return Poll::Ready(Err(cause));
                        }
                        Err(_) if self.segment_end == Some(progress.received) => {
                            Interruption::SegmentEnded
                        }
                        Err(cause) => Interruption::Failed(cause),
                        Ok(None) if self.must_verify_length && progress.total.is_none() => {
                            Interruption::Closed
                        }
                        other => return Poll::Ready(other),
                    };
                    self.state = State::Resuming(self.begin_resume(interruption)?);
                }
                State::Resuming(resuming) => {
                    let (resumed, resumer) = ready!(resuming.as_mut().poll(cx))?;
                    let Some(Resumed { first_chunk, body, segment_end, total }) = resumed else {
                        return Poll::Ready(Ok(None));
                    };
                    (self.state, self.segment_end) = (State::Reading(Ok(resumer)), segment_end);
                    (self.reader.body, self.reader.timer) = (body, self.call.create_timer());
                    self.reader.progress.total = total;
                    self.reader.progress.resumes += 1;
                    return Poll::Ready(
                        self.reader.record_frame(&self.call, Frame::data(first_chunk)).map(Some),
                    );
                }
            }
        }
    }

    fn begin_resume(&mut self, interruption: Interruption<A>) -> Result<ResumeFuture<A>, Error<A>> {
        self.reader.body = Body::empty();
        if let (Some(adapter), Interruption::Failed(cause)) = (&self.adapter, &interruption)
            && cause.is_stall()
        {
            self.call.report_stall(adapter, self.call.settings().read_timeout());
        }
        let (mut resumer, adapter) =
            match (std::mem::replace(&mut self.state, State::Failed), &self.adapter) {
                (State::Reading(Ok(resumer)), Some(adapter)) => (resumer, adapter.clone()),
                (State::Reading(Err(reason)), _) => return Err(interruption.into_error(reason)),
                _ => {
                    return Err(
                        interruption.into_error("not resumed: the middleware was given no client")
                    );
                }
            };
        let Some(admission) = self.resources.as_ref().map(|(admission, _)| Arc::clone(admission))
        else {
            return Err(interruption.into_error("not resumed: the call has already finished"));
        };
        let (call, progress) = (Arc::clone(&self.call), self.reader.progress);
        let speed_monitor = self.reader.speed_monitor.clone();
        let resuming = async move {
            let resumed = resumer
                .resume(&call, &admission, &adapter, &speed_monitor, progress, interruption)
                .await?;
            Ok((resumed, resumer))
        };
        Ok(Box::pin(self.span.clone().instrument(resuming)))
    }

    /// Ends the call, and records a breaker failure if `error` is a transport or resume error.
    fn finish_call(&mut self, error: Option<&Error<A>>) {
        self.reader.timer.release();
        let resources = self.resources.take();
        if let (Some((admission, _)), Some(error)) = (&resources, error) {
            self.call.status.set_result(Err(error.kind()));
            if error.fault().is_some() || error.kind() == ErrorKind::Resume {
                admission.with_permit(|permit| {
                    permit.complete(&mut AttemptPermit::default(), Health::Down)
                });
            }
        }
    }
}

impl<A: Adapter> http_body::Body for StreamedBody<A> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let next = this.poll_next(cx);
        let waker = next.is_pending().then(|| cx.waker());
        this.idle_tracker.record_poll(this.call.client.policy.clock().now(), waker);
        let next = ready!(next);
        if !matches!(next, Ok(Some(_))) {
            this.state = if next.is_ok() { State::Ended } else { State::Failed };
            this.reader.body = Body::empty();
        }
        if !matches!(next, Ok(Some(_))) || this.reader.is_complete() {
            this.finish_call(next.as_ref().err());
        }
        Poll::Ready(
            next.map_err(|error| this.call.add_context(error).into_body_error()).transpose(),
        )
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    fn size_hint(&self) -> SizeHint {
        let progress = self.reader.progress;
        let remaining = progress.total.map(|total| total.saturating_sub(progress.received));
        remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
