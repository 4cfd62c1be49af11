//! The state that one attempt owns.

use std::sync::Arc;

use ffetch_retry::internal::AttemptPermit;

use super::admission::Admission;
use crate::adapter::traits::Adapter;
use crate::context::call::CallContext;
use crate::context::transfer::SendStage;
use crate::settings::hook_arguments::Outcome;
use crate::types::error::Error;

/// An attempt or a hedge.
pub(crate) struct HttpAttempt<'a, A: Adapter> {
    pub(crate) call: &'a Arc<CallContext<A>>,
    pub(super) admission: &'a Admission,
    pub(super) permit: AttemptPermit,
    /// The number that hooks are shown.
    pub(super) number: u32,
    /// The index of its base URL, if the request is relative.
    pub(super) base_index: usize,
    /// The number of bytes that the reader has, if it requests the rest of a body.
    pub(super) resume_offset: Option<u64>,
}

impl<'a, A: Adapter> HttpAttempt<'a, A> {
    /// Returns the state of the latest primary attempt, in which to classify a failure that came after
    /// that attempt was dropped. It has no permit.
    pub(crate) fn recreate(
        call: &'a Arc<CallContext<A>>,
        admission: &'a Admission,
        number: u32,
        resume_offset: Option<u64>,
    ) -> Self {
        let (permit, base_index) = (AttemptPermit::default(), call.transfer.base_index());
        Self { call, admission, permit, number, base_index, resume_offset }
    }

    /// Counts an attempt that has been granted `permit`, and assigns its endpoint.
    pub(crate) fn start(
        call: &'a Arc<CallContext<A>>,
        admission: &'a Admission,
        number: u32,
        resume_offset: Option<u64>,
        permit: AttemptPermit,
    ) -> Self {
        let is_hedge = permit.is_hedge();
        let base_index =
            admission.commit_route(call, is_hedge).unwrap_or(call.transfer.base_index());
        if is_hedge {
            call.settings().hooks.on_hedge.iter().for_each(|hook| hook(&call.request));
        } else if call.status.attempt_count() > 0 {
            call.transfer.reset_attempt();
        }
        if !is_hedge {
            call.transfer.set_base_index(base_index);
        }
        call.status.count_attempt(is_hedge);
        Self { call, admission, permit, number, base_index, resume_offset }
    }

    pub(super) fn is_hedge(&self) -> bool {
        self.permit.is_hedge()
    }

    pub(super) fn set_stage(&self, stage: SendStage) {
        self.call.transfer.set_stage(self.is_hedge(), stage);
    }

    /// Returns the attempt's outcome, as hooks are shown it.
    pub(super) fn describe_outcome<'b>(
        &self,
        result: Result<&'b A::Response, &'b Error<A>>,
        body: Option<&'b [u8]>,
        is_transient: bool,
    ) -> Outcome<'b, A>
    where
        'a: 'b,
    {
        let (request, resumes_at) = (&self.call.request, self.resume_offset);
        Outcome { attempt: self.number, request, result, body, is_transient, resumes_at }
    }
}
