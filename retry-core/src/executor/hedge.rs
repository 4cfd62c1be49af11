//! Hedging: racing a slow attempt against a second one.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::operation::{
    AttemptFactory, AttemptFailure, Closure, Completed, Operation, Sequential, Until,
};
use crate::model::attempt::{Attempt, AttemptKind};
use crate::policy::attempt_permit::AttemptPermit;

pin_project! {
    /// An operation that can run an attempt and its hedge at once.
    pub struct Hedged<F, Fut> {
        #[pin]
        primary: Sequential<F, Fut>,
        // Boxed, because few attempts are hedged.
        hedge: Option<Pin<Box<Fut>>>,
        delay: Option<Duration>,
    }
}

impl<F, Fut> Hedged<F, Fut> {
    pub(crate) fn new(primary: Sequential<F, Fut>, delay: Option<Duration>) -> Self {
        Self { primary, hedge: None, delay }
    }
}

impl<F, Fut, T, E> Operation<T, E, Infallible> for Hedged<F, Fut>
where
    F: AttemptFactory<Fut>,
    Fut: Future<Output = Completed<T, E>>,
{
    const IS_BLOCKING: bool = false;

    fn start(self: Pin<&mut Self>, attempt: Attempt, permit: AttemptPermit) -> bool {
        let this = self.project();
        if !attempt.is_hedge() {
            return this.primary.start(attempt, permit);
        }
        *this.hedge = this.primary.factory_mut().create(attempt, permit).map(Box::pin);
        this.hedge.is_some()
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Completed<T, AttemptFailure<E, Infallible>>> {
        let this = self.project();
        if let completed @ Poll::Ready(_) = this.primary.poll(cx) {
            return completed;
        }
        let Some(hedge) = this.hedge else { return Poll::Pending };
        let (permit, result) = ready!(hedge.as_mut().poll(cx));
        *this.hedge = None;
        Poll::Ready((permit, result.map_err(AttemptFailure::Error)))
    }

    fn cancel(self: Pin<&mut Self>) {
        let this = self.project();
        this.primary.cancel();
        *this.hedge = None;
    }

    fn is_running(&self, kind: AttemptKind) -> bool {
        self.primary.is_running(kind) || kind == AttemptKind::Hedge && self.hedge.is_some()
    }

    fn hedge_delay(&self) -> Option<Duration> {
        self.delay
    }
}

/// An operation whose attempts can run concurrently.
#[diagnostic::on_unimplemented(
    message = "this call cannot be hedged",
    note = "`retry_with` lends its state to one attempt at a time, and a call has one `hedge_after`"
)]
pub trait Hedge {
    type Hedged;

    fn into_hedged(self, delay: Duration) -> Self::Hedged;
}

impl<F, Fut> Hedge for Sequential<Closure<F>, Fut> {
    type Hedged = Hedged<Closure<F>, Fut>;

    fn into_hedged(self, delay: Duration) -> Self::Hedged {
        Hedged::new(self, Some(delay))
    }
}

impl<O: Hedge, P> Hedge for Until<O, P> {
    type Hedged = Until<O::Hedged, P>;

    fn into_hedged(self, delay: Duration) -> Self::Hedged {
        Until { operation: self.operation.into_hedged(delay), is_ready: self.is_ready }
    }
}
