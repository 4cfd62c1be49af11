//! Buffers, drains or inspects a body within its attempt.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Either;

use super::reader::{Reader, get_expected_length, has_body};
use super::representation::{FollowUp, Representation, needs_length_probe};
use crate::adapter::traits::{Adapter, Transport};
use crate::attempt::failure::Failure;
use crate::attempt::state::HttpAttempt;
use crate::context::call::CallContext;
use crate::context::reply::{BufferedResponse, Reply};
use crate::protocol::declared_length::DeclaredLength;
use crate::types::body::{Body, ChunkBuffer, PeekedBody};
use crate::types::error::{Error, ErrorKind};
use crate::types::platform::CAN_REBUILD_RESPONSE;

const MAX_PEEK_LENGTH: u64 = 64 * 1024;
/// Covers a body that is delayed until its headers are acknowledged: a delayed ACK takes 40 ms.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
/// The timeout for a body that a hook inspects, which may need a few round trips.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A body that is always ready yields to other tasks after this many chunks.
const CHUNKS_PER_POLL: u32 = 32;

/// Reads the complete body. The read timeout applies to each chunk, instead of the attempt timeout.
pub(crate) fn buffer_body<'a, A: Adapter, T: Transport<A>>(
    call: &'a CallContext<A>,
    transport: &'a T,
    response: A::Response,
) -> impl Future<Output = Result<Reply<A>, Error<A>>> + Send + use<'a, A, T> {
    let status = A::status(&response);
    let expected_length =
        if has_body(call, &response) { get_expected_length(call, &response) } else { Some(0) };
    let (head, body) = A::split(response);
    let mut collector = BodyCollector {
        reader: Reader::new(call, body, expected_length),
        chunks: ChunkBuffer::default(),
        has_waited: false,
    };
    let mut buffered = Some(Box::new(BufferedResponse { status, head, body: Bytes::new() }));
    poll_fn(move |cx| {
        let result = ready!(collector.poll(call, cx));
        collector.reader.timer.release();
        if collector.has_waited {
            call.restart_attempt_timeout();
        }
        if result.as_ref().is_err_and(Error::is_stall) {
            call.report_stall(transport, call.settings().read_timeout());
        }
        let mut buffered = buffered.take().expect("a future is not polled after its end");
        match result {
            Ok(body) => buffered.body = body,
            Err(error) => {
                let headers = A::into_headers(buffered.head);
                if let Some(declared) = expected_length
                    .and_then(|length| DeclaredLength::from_response(status, &headers, length))
                {
                    call.transfer.set_declared_length(declared);
                }
                return Poll::Ready(Err(error.with_status(status)));
            }
        }
        Poll::Ready(Ok(Reply::Buffered(buffered)))
    })
}

/// As [`buffer_body`], and then verifies the length of a close-delimited body with a range request.
pub(crate) fn buffer_and_verify_body<'a, 'call: 'a, A: Adapter, T: Transport<A>>(
    attempt: &'a mut HttpAttempt<'call, A>,
    transport: &'a T,
    response: A::Response,
) -> impl Future<Output = Result<Reply<A>, Error<A>>> + Send + use<'a, 'call, A, T> {
    let call = attempt.call;
    let needs_probe =
        get_expected_length(call, &response).is_none() && needs_length_probe(call, &response);
    let Some(Ok(representation)) =
        needs_probe.then(|| Representation::from_response(call, &response))
    else {
        return Either::Left(buffer_body(call, transport, response));
    };
    Either::Right(Box::pin(async move {
        let reply = buffer_body(call, transport, response).await?;
        let Reply::Buffered(buffered) = &reply else { return Ok(reply) };
        let received = buffered.body.len() as u64;
        let headers = representation.build_headers(
            FollowUp::Probe(received),
            false,
            &A::headers(&call.request),
        );
        let probe = attempt.send(transport, &headers).await?;
        // Both failures are transient: the next attempt fetches the body from its start.
        match representation.read_probe::<A>(received, &probe) {
            Ok(None) => Ok(reply),
            Ok(Some(total)) => {
                Err(Error::body_interrupted(format!("it ended at byte {received} of {total}")))
            }
            Err(reason) => Err(Error::body_interrupted(format!(
                "its length is unverified: {reason} ({})",
                A::status(&probe)
            ))),
        }
    }))
}

struct BodyCollector {
    reader: Reader,
    chunks: ChunkBuffer,
    has_waited: bool,
}

impl BodyCollector {
    fn poll<A: Adapter>(
        &mut self,
        call: &CallContext<A>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error<A>>> {
        let (limit, received_before) = (call.settings().max_buffer, self.reader.progress.received);
        let total = self.reader.progress.total;
        let mut chunk_budget = 0..CHUNKS_PER_POLL;
        loop {
            if total.unwrap_or(self.reader.progress.received) > limit {
                let message =
                    format!("the body is larger than `max_buffer`, which is {limit} bytes");
                return Poll::Ready(Err(Error::new(ErrorKind::TooLarge, message)));
            }
            if total == Some(0) {
                return Poll::Ready(Ok(Bytes::new()));
            }
            if chunk_budget.next().is_none() {
                cx.waker().wake_by_ref();
                break;
            }
            match self.reader.poll_next(call, cx)? {
                Poll::Ready(Some(frame)) => {
                    self.chunks.push(frame.into_data().unwrap_or_default(), total.unwrap_or(0))
                }
                Poll::Ready(None) => {
                    return Poll::Ready(Ok(std::mem::take(&mut self.chunks).finish()));
                }
                Poll::Pending => break,
            }
        }
        if !std::mem::replace(&mut self.has_waited, true)
            || self.reader.progress.received > received_before
        {
            call.pause_attempt_timeout();
        }
        Poll::Pending
    }
}

/// Buffers the short body of a response that may be discarded, so that its connection can be reused. If
/// the call is not retried, the caller still receives the complete body.
pub(crate) async fn drain_body<A: Adapter>(
    call: &CallContext<A>,
    mut failure: Box<Failure<A>>,
) -> Box<Failure<A>> {
    let is_short = |response| {
        get_expected_length(call, response).is_none_or(|length| length <= MAX_PEEK_LENGTH)
    };
    failure.result = match failure.result {
        Ok(response)
            if failure.classification.retry
                && can_extract_body(call)
                && failure.body.is_none()
                && has_body(call, &response)
                && is_short(&response) =>
        {
            let (head, body) = A::split(response);
            Ok(A::join(head, peek_body(call, body, DRAIN_TIMEOUT).await.into_body()))
        }
        other => other,
    };
    failure
}

/// Reads the bytes that a classifier inspects: the complete body of a buffered 2xx response, or the
/// prefix of any other status's. The returned response keeps its complete body.
pub(crate) async fn inspect_body<A: Adapter>(
    attempt: &mut HttpAttempt<'_, A>,
    transport: &impl Transport<A>,
    response: A::Response,
) -> Result<(A::Response, Option<Bytes>), Error<A>> {
    let call = attempt.call;
    if A::status(&response).is_success() {
        let reply = if call.is_buffered {
            buffer_and_verify_body(attempt, transport, response).await?
        } else {
            Reply::Native(response)
        };
        let inspected_body =
            if let Reply::Buffered(buffered) = &reply { Some(buffered.body.clone()) } else { None };
        return Ok((reply.into_native(), inspected_body));
    }
    if !has_body(call, &response) {
        return Ok((response, Some(Bytes::new())));
    }
    if !can_extract_body(call) {
        return Ok((response, None));
    }
    let (head, body) = A::split(response);
    let timeout =
        call.settings().read_timeout().map_or(INSPECT_TIMEOUT, |limit| limit.min(INSPECT_TIMEOUT));
    let mut peeked = peek_body(call, body, timeout).await;
    let inspected_body = peeked.get_prefix();
    Ok((A::join(head, peeked.into_body()), Some(inspected_body)))
}

/// Returns `true` if the caller can still receive a response whose body has been extracted.
fn can_extract_body<A: Adapter>(call: &CallContext<A>) -> bool {
    call.is_buffered || CAN_REBUILD_RESPONSE
}

/// Buffers a prefix of `body` for at most `timeout`, during which the attempt timeout is paused.
async fn peek_body<A: Adapter>(call: &CallContext<A>, body: Body, timeout: Duration) -> PeekedBody {
    let mut peeked = PeekedBody::new(body, MAX_PEEK_LENGTH);
    call.pause_attempt_timeout();
    call.settings().call.clock.timeout(Some(timeout), poll_fn(|cx| peeked.poll(cx))).await;
    call.restart_attempt_timeout();
    peeked
}
