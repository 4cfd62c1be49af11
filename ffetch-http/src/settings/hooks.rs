//! The hooks of a client or a request.

use std::sync::Arc;
use std::time::Duration;

use ffetch_retry::OpenReason;

use super::hook_arguments::{AttemptContext, Completion, Outcome, Progress, Retrying};
use crate::adapter::traits::Adapter;
use crate::protocol::classify::HookDecision;
use crate::types::body::HookFuture;

type Request<A> = <A as Adapter>::Request;
type Response<A> = <A as Adapter>::Response;
type Classifier<A> = dyn Fn(&Outcome<'_, A>) -> HookDecision + Send + Sync;
type OnRetrying<A, R = ()> = dyn Fn(&Retrying<'_, A>) -> R + Send + Sync;
type OnRequest<A> = dyn Fn(&Request<A>) + Send + Sync;
type TransformRequest<A> =
    dyn Fn(Request<A>, AttemptContext) -> HookFuture<Request<A>> + Send + Sync;
type TransformResponse<A> = dyn Fn(Response<A>) -> HookFuture<Response<A>> + Send + Sync;
type OnComplete<A> = dyn Fn(&Completion<'_, A>) + Send + Sync;
type OnCircuitOpen<A> = dyn Fn(&Request<A>, OpenReason) + Send + Sync;
type OnCircuitClose<A> = dyn Fn(&Request<A>, &Response<A>) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Hooks<A: Adapter> {
    /// `should_retry` or `classify`, whichever was set last.
    pub(crate) classifier: Option<Arc<Classifier<A>>>,
    pub(crate) retry_delay: Option<Arc<OnRetrying<A, Duration>>>,
    pub(crate) before: HookList<OnRequest<A>>,
    pub(crate) transform_request: HookList<TransformRequest<A>>,
    pub(crate) on_retry: HookList<OnRetrying<A>>,
    pub(crate) on_hedge: HookList<OnRequest<A>>,
    pub(crate) transform_response: HookList<TransformResponse<A>>,
    pub(crate) on_complete: HookList<OnComplete<A>>,
    pub(crate) on_progress: HookList<dyn Fn(Progress) + Send + Sync>,
    pub(crate) on_circuit_open: HookList<OnCircuitOpen<A>>,
    pub(crate) on_circuit_close: HookList<OnCircuitClose<A>>,
}

impl<A: Adapter> Hooks<A> {
    pub(super) const NONE: Self = Self {
        classifier: None,
        retry_delay: None,
        before: HookList::EMPTY,
        transform_request: HookList::EMPTY,
        on_retry: HookList::EMPTY,
        on_hedge: HookList::EMPTY,
        transform_response: HookList::EMPTY,
        on_complete: HookList::EMPTY,
        on_progress: HookList::EMPTY,
        on_circuit_open: HookList::EMPTY,
        on_circuit_close: HookList::EMPTY,
    };

    pub(crate) fn run_classifier(&self, outcome: &Outcome<'_, A>) -> HookDecision {
        self.classifier.as_ref().map_or(HookDecision::DEFAULT, |classifier| classifier(outcome))
    }

    /// Returns the result of `retry_delay`, or else the delay in `retrying`.
    pub(crate) fn run_retry_delay(&self, retrying: &Retrying<'_, A>) -> Duration {
        self.retry_delay.as_ref().map_or(retrying.delay, |hook| hook(retrying))
    }
}

/// The hooks of one kind, in the order in which they run.
pub(crate) struct HookList<F: ?Sized> {
    pub(super) hooks: Vec<Arc<F>>,
    /// A request set them, and not the client.
    pub(super) is_override: bool,
}

impl<F: ?Sized> HookList<F> {
    const EMPTY: Self = Self { hooks: Vec::new(), is_override: false };
}

impl<F: ?Sized> Clone for HookList<F> {
    fn clone(&self) -> Self {
        Self { hooks: self.hooks.clone(), is_override: self.is_override }
    }
}

impl<F: ?Sized> std::ops::Deref for HookList<F> {
    type Target = [Arc<F>];

    fn deref(&self) -> &[Arc<F>] {
        &self.hooks
    }
}
