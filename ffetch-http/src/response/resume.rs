//! Requests the rest of a streamed body, on the core's retry loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use ffetch_retry::internal::execute;
use http::StatusCode;

use super::buffer::drain_body;
use super::reader::convert_body_error;
use super::representation::{FollowUp, Representation};
use super::speed::SpeedMonitor;
use crate::adapter::traits::Adapter;
use crate::attempt::admission::Admission;
use crate::attempt::failure::Failure;
use crate::attempt::state::HttpAttempt;
use crate::attempt::strategy::HttpStrategy;
use crate::context::call::CallContext;
use crate::settings::hook_arguments::Progress;
use crate::types::body::Body;
use crate::types::error::{Error, ErrorKind};

/// Why a response ended before its body was known to be complete.
pub(super) enum Interruption<A> {
    Failed(Error<A>),
    /// A 206 delivered all of its range, which was less than the remaining bytes.
    SegmentEnded,
    /// A close-delimited body ended, and may be truncated.
    Closed,
}

impl<A> Interruption<A> {
    /// Builds the error of a body that cannot be resumed for `reason`.
    pub(super) fn into_error(self, reason: &str) -> Error<A> {
        match self {
            Self::Failed(cause) => cause.mark_not_resumed(reason),
            _ => Error::body_interrupted("it is incomplete").mark_not_resumed(reason),
        }
    }
}

/// A response that continues the body.
pub(super) struct Resumed {
    pub(super) first_chunk: Bytes,
    pub(super) body: Body,
    /// The reader's byte count at the end of this response, if it is a range.
    pub(super) segment_end: Option<u64>,
    pub(super) total: Option<u64>,
}

/// The state that one body keeps between resumes.
pub(super) struct Resumer {
    representation: Representation,
    /// The server sends ranges without a `Content-Length`, so each must fit the buffer.
    is_bounded: AtomicBool,
    /// The call's attempt count when the retry count was last reset.
    attempts_at_reset: u32,
}

impl Resumer {
    pub(super) fn new(representation: Representation, attempt_count: u32) -> Self {
        Self {
            representation,
            is_bounded: AtomicBool::new(false),
            attempts_at_reset: attempt_count,
        }
    }

    /// Returns the next response, or `None` if the body is complete.
    ///
    /// A failure counts as the first attempt, so that delays, hooks and the budget apply to it. The
    /// loop ends at the first new byte, and so progress resets the retry count.
    pub(super) async fn resume<A: Adapter>(
        &mut self,
        call: &Arc<CallContext<A>>,
        admission: &Admission,
        adapter: &A,
        speed_monitor: &SpeedMonitor,
        progress: Progress,
        interruption: Interruption<A>,
    ) -> Result<Option<Resumed>, Error<A>> {
        let follow_up = match interruption {
            Interruption::Closed => FollowUp::Probe(progress.received),
            _ => match self.representation.plan_resume(progress.total, progress.received) {
                Ok(follow_up) => follow_up,
                Err(reason) => return Err(interruption.into_error(reason)),
            },
        };
        let mut options = call.settings().call.options;
        if !matches!(interruption, Interruption::Failed(_)) {
            // The next request is not a retry.
            self.attempts_at_reset = self.attempts_at_reset.saturating_add(1);
        } else if speed_monitor.restart() {
            self.attempts_at_reset = call.status.attempt_count();
        } else if let Some(retries) = options.get_retries() {
            let used_retries = call.status.attempt_count().saturating_sub(self.attempts_at_reset);
            options = options.retries(retries.saturating_sub(used_retries));
        }
        let (resumer, offset) = (&*self, Some(progress.received));
        let start_attempt = |number, permit| {
            let mut attempt = HttpAttempt::start(call, admission, number, offset, permit);
            async move {
                let result = resumer
                    .request_next(&mut attempt, adapter, speed_monitor, follow_up, progress)
                    .await;
                attempt.finish(result)
            }
        };
        let failure = match interruption {
            Interruption::Failed(cause) => {
                Some(HttpAttempt::recreate(call, admission, 1, offset).classify_error(cause))
            }
            _ => None,
        };
        let mut strategy = HttpStrategy::new(call, admission, adapter, offset);
        let result =
            execute(start_attempt, &mut strategy, options, call.status.started_at(), None, failure)
                .await;
        result.map_err(|stop| match strategy.into_final_result(stop) {
            Ok(response) => {
                build_resume_error(A::status(&response), "the server rejected every request")
            }
            Err(error) => error,
        })
    }

    /// Makes one attempt, which ends at the first new byte.
    async fn request_next<A: Adapter>(
        &self,
        attempt: &mut HttpAttempt<'_, A>,
        adapter: &A,
        speed_monitor: &SpeedMonitor,
        mut follow_up: FollowUp,
        Progress { received, mut total, .. }: Progress,
    ) -> Result<Option<Resumed>, Box<Failure<A>>> {
        let (call, representation) = (attempt.call, &self.representation);
        let (response, segment) = loop {
            let is_bounded = self.is_bounded.load(Relaxed);
            let headers =
                representation.build_headers(follow_up, is_bounded, &A::headers(&call.request));
            let response = attempt
                .send(adapter, &headers)
                .await
                .map_err(|error| attempt.classify_error(error))?;
            let response = match attempt.check_response(response, None) {
                Ok(response) => response,
                Err(failure) => return Err(drain_body(call, failure).await),
            };
            let status = A::status(&response);
            let reject = |reason| Failure::fatal(build_resume_error(status, reason));
            let missing = match follow_up {
                FollowUp::Probe(_) => {
                    total = representation.read_probe::<A>(received, &response).map_err(reject)?;
                    if total.is_none() {
                        return Ok(None);
                    }
                    let missing = representation.find_missing_range(total, received);
                    missing.map_err(|_| reject("the body was truncated, and has no validator"))?
                }
                _ if received == 0 && representation.is_repeated_by::<A>(&response) => {
                    break (response, None);
                }
                FollowUp::Repeat => return Err(reject("its headers have changed")),
                FollowUp::Range(missing) => missing,
            };
            let segment = representation
                .locate_segment::<A>(missing, is_bounded, &response)
                .map_err(reject)?;
            if !segment.exceeds_buffer() {
                break (response, Some(segment));
            }
            // This happens at most once: `locate_segment` rejects a bounded range that is too long.
            self.is_bounded.store(true, Relaxed);
            follow_up = FollowUp::Range(missing);
        };
        call.restart_attempt_timeout();
        let mut body = speed_monitor.wrap_body(A::split(response).1);
        let opened = match segment {
            Some(segment) => segment.open(body, || call.restart_attempt_timeout()).await,
            None => match body.chunk().await {
                Ok(Some(chunk)) => Ok((chunk, body)),
                Ok(None) if total.is_none() => Ok((Bytes::new(), Body::empty())),
                Ok(None) => Err("it ended before its first byte".into()),
                Err(cause) => Err(cause),
            },
        };
        let (first_chunk, body) = opened.map_err(|cause| {
            speed_monitor.restart();
            attempt.classify_error(convert_body_error(cause))
        })?;
        let segment_end = segment.map(|segment| received + segment.length);
        Ok(Some(Resumed { first_chunk, body, segment_end, total }))
    }
}

/// Builds the error of a response that cannot be joined to the earlier bytes.
pub(crate) fn build_resume_error<A>(status: StatusCode, reason: &str) -> Error<A> {
    Error::new(ErrorKind::Resume, format!("cannot resume the download: {reason} ({status})"))
        .with_status(status)
}
