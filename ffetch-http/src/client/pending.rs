//! A handle to an in-flight call.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};

use crate::adapter::traits::Adapter;
use crate::context::call::CallContext;
use crate::context::status::CallPhase;
use crate::types::error::ErrorKind;
use crate::types::redact::redact_url;

/// A call that was in flight when [`pending`](crate::Engine::pending) was called.
#[derive(Clone)]
pub struct Pending<A: Adapter>(pub(crate) Arc<CallContext<A>>);

impl<A: Adapter> Pending<A> {
    /// Returns the request's method.
    pub fn method(&self) -> Method {
        A::method(&self.0.request)
    }

    /// Returns the request's full URL. Pass it through [`redact_url`] before logging it.
    pub fn url(&self) -> Cow<'_, str> {
        A::url(&self.0.request)
    }

    /// Returns the request's headers, before `transform_request`.
    pub fn headers(&self) -> Cow<'_, HeaderMap> {
        A::headers(&self.0.request)
    }

    /// Returns the number of the latest attempt, from 1, or 0 while the call is queued.
    pub fn attempt(&self) -> u32 {
        self.0.status.attempt_count()
    }

    /// Returns the number of hedges that the call has sent.
    pub fn hedges(&self) -> u32 {
        self.0.status.hedge_count()
    }

    /// Ends the call with `Aborted`, or its body if that is still streaming.
    pub fn abort(&self) {
        self.0.status.abort();
    }

    /// Returns `true` if the call was aborted, by any means.
    pub fn is_aborted(&self) -> bool {
        self.0.status.is_aborted()
    }

    /// Waits for the call and its body to end, and returns its status. A body that has not been read or
    /// awaited for a second counts as ended.
    ///
    /// # Errors
    ///
    /// The call failed, with an error of this kind.
    pub async fn finished(&self) -> Result<StatusCode, ErrorKind> {
        loop {
            let changed = self.0.status.listen();
            let timeout = match self.get_phase() {
                CallPhase::Ended(result) => return result,
                CallPhase::Streaming(time_until_idle) => Some(time_until_idle),
                CallPhase::Running => None,
            };
            self.0.client.policy.clock().timeout(timeout, changed).await;
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.get_phase(), CallPhase::Ended(_))
    }

    fn get_phase(&self) -> CallPhase {
        self.0.status.get_phase(self.0.client.policy.clock())
    }
}

impl<A: Adapter> fmt::Debug for Pending<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending")
            .field("method", &self.method())
            .field("url", &redact_url(&self.url()))
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
