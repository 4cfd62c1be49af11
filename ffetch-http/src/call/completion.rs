//! Reports the end of a call, to `on_complete` and to those who wait for it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::adapter::traits::Adapter;
use crate::context::call::CallContext;
use crate::context::guard::CallGuard;
use crate::context::reply::{Reply, ReplyResult};
use crate::settings::hook_arguments::Completion;
use crate::types::error::Error;

/// Runs `on_complete` exactly once, however the call ends, and while the call is still pending.
pub(super) struct CompletionGuard<A: Adapter> {
    pub(super) guard: CallGuard<A>,
    is_complete: bool,
}

impl<A: Adapter> CompletionGuard<A> {
    pub(super) fn new(guard: CallGuard<A>) -> Self {
        Self { guard, is_complete: false }
    }

    #[inline]
    pub(super) fn complete(&mut self, result: ReplyResult<A>) -> ReplyResult<A> {
        let call = &self.guard.call;
        self.is_complete = true;
        let mut result = result.map_err(|error| call.add_context(error));
        let summary = result.as_ref().map(Reply::status).map_err(Error::kind);
        if !call.settings().hooks.on_complete.is_empty() {
            result = run_on_complete(call, result.map(Reply::into_native)).map(Reply::Native);
        }
        call.status.set_result(summary);
        result
    }
}

impl<A: Adapter> Drop for CompletionGuard<A> {
    fn drop(&mut self) {
        if !self.is_complete {
            let result = Err(Error::aborted().with_note("the call was dropped"));
            // A hook's panic that escaped from this drop could abort the process.
            let _ = catch_unwind(AssertUnwindSafe(|| self.complete(result)));
        }
    }
}

fn run_on_complete<A: Adapter>(
    call: &CallContext<A>,
    result: Result<A::Response, Error<A>>,
) -> Result<A::Response, Error<A>> {
    let completion = Completion {
        request: Some(&call.request),
        result: result.as_ref(),
        attempts: call.status.attempt_count(),
        elapsed: call
            .status
            .started_at()
            .map(|started_at| call.clock().now() - started_at)
            .unwrap_or_default(),
    };
    call.settings().hooks.on_complete.iter().for_each(|hook| hook(&completion));
    result
}
