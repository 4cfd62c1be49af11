//! Reads a body under its call's timeouts, and counts its bytes, so that one of the wrong length is
//! never reported as complete.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use ffetch_retry::internal::DeadlineTimer;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use http_body::{Body as _, Frame};

use super::speed::SpeedMonitor;
use crate::adapter::traits::Adapter;
use crate::context::call::CallContext;
use crate::protocol::headers::content_length;
use crate::protocol::range::RangeOverrun;
use crate::protocol::semantics::may_have_body;
use crate::settings::hook_arguments::Progress;
use crate::settings::min_speed::MinSpeed;
use crate::types::body::{Body, BoxError};
use crate::types::error::{Error, ErrorKind};
use crate::types::fault::Fault;
use crate::types::platform::EXPOSES_CONTENT_ENCODING;

pub(super) fn has_body<A: Adapter>(call: &CallContext<A>, response: &A::Response) -> bool {
    A::length(response) != Some(0) && may_have_body(&A::method(&call.request), A::status(response))
}

/// Returns the body's length, from the client, the headers, or an earlier response of the same
/// representation.
pub(crate) fn get_expected_length<A: Adapter>(
    call: &CallContext<A>,
    response: &A::Response,
) -> Option<u64> {
    A::length(response).or_else(|| {
        let headers = A::response_headers(response);
        get_header_length(&headers).or_else(|| {
            call.transfer.get_declared_length()?.get_length_for(A::status(response), &headers)
        })
    })
}

/// Converts the error of a response body.
pub(crate) fn convert_body_error<A>(cause: BoxError) -> Error<A> {
    if cause.is::<MinSpeed>() {
        Error::new(ErrorKind::Timeout, cause.to_string()).with_fault(Fault::MaybeSent)
    } else if cause.is::<RangeOverrun>() {
        Error::new(ErrorKind::Resume, format!("cannot resume the download: {cause}"))
    } else {
        Error::body_interrupted(cause)
    }
}

/// Returns `None` for an encoded body, which the client may decode without updating the headers.
fn get_header_length(headers: &HeaderMap) -> Option<u64> {
    let is_identity = headers.get(CONTENT_ENCODING).is_none_or(|coding| coding == "identity");
    content_length(headers).filter(|_| {
        EXPOSES_CONTENT_ENCODING && is_identity && !headers.contains_key(TRANSFER_ENCODING)
    })
}

pub(super) type FrameResult<A> = Result<Option<Frame<Bytes>>, Error<A>>;

pub(super) struct Reader {
    pub(super) body: Body,
    pub(super) progress: Progress,
    pub(super) timer: DeadlineTimer,
    pub(super) speed_monitor: SpeedMonitor,
}

impl Reader {
    pub(super) fn new<A: Adapter>(
        call: &CallContext<A>,
        body: Body,
        expected_length: Option<u64>,
    ) -> Self {
        let total = expected_length.or_else(|| body.size_hint().exact());
        let speed_monitor = SpeedMonitor::new(call.settings());
        Self {
            body: speed_monitor.wrap_body(body),
            progress: Progress { received: 0, total, resumes: 0 },
            timer: call.create_timer(),
            speed_monitor,
        }
    }

    pub(super) fn poll_next<A: Adapter>(
        &mut self,
        call: &CallContext<A>,
        cx: &mut Context<'_>,
    ) -> Poll<FrameResult<A>> {
        let poll_frame = |cx: &mut Context<'_>| Pin::new(&mut self.body).poll_frame(cx);
        let next = ready!(call.poll_interruptible(
            &mut self.timer,
            call.settings().read_timeout(),
            cx,
            poll_frame
        ));
        let Progress { received, total, .. } = self.progress;
        Poll::Ready(match next {
            Ok(Some(Ok(frame))) => self.record_frame(call, frame).map(Some),
            // With every byte read, only the end-of-stream signal is missing.
            _ if self.is_complete() => Ok(None),
            Ok(Some(Err(cause))) => Err(convert_body_error(cause)),
            Ok(None) => total.map_or(Ok(None), |total| {
                Err(Error::body_interrupted(format!("it ended at byte {received} of {total}")))
            }),
            Err(reason) => Err(Error::from_stop_reason(reason, None)),
        })
    }

    pub(super) fn record_frame<A: Adapter>(
        &mut self,
        call: &CallContext<A>,
        frame: Frame<Bytes>,
    ) -> Result<Frame<Bytes>, Error<A>> {
        self.progress.received += frame.data_ref().map_or(0, Bytes::len) as u64;
        if self.is_overrun() {
            return Err(Error::body_interrupted("it is longer than its stated length"));
        }
        for hook in call.settings().hooks.on_progress.iter() {
            hook(self.progress);
        }
        Ok(frame)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.progress.total == Some(self.progress.received)
    }

    pub(super) fn is_overrun(&self) -> bool {
        self.progress.total.is_some_and(|total| self.progress.received > total)
    }
}
