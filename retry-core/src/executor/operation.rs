//! The user's closure and its running attempt, as the retry loop sees them.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::model::attempt::{Attempt, AttemptKind};
use crate::policy::attempt_permit::AttemptPermit;

/// How an attempt can end without a result.
#[derive(Debug)]
pub enum AttemptFailure<E, V> {
    Error(E),
    /// It returned a value that `until` rejected.
    NotReady(V),
    /// It was dropped at its timeout, or at the call's deadline.
    TimedOut,
    /// The stream that it returned has ended.
    StreamEnded,
}

/// The result of an attempt, with its permit.
pub type Completed<T, E> = (AttemptPermit, Result<T, E>);

/// Something that can be attempted repeatedly.
pub trait Operation<T, E, V> {
    /// As [`AttemptFactory::IS_BLOCKING`].
    const IS_BLOCKING: bool;

    /// Starts an attempt or its hedge. Returns `false` as [`AttemptFactory::create`] returns `None`.
    fn start(self: Pin<&mut Self>, attempt: Attempt, permit: AttemptPermit) -> bool;

    /// Polls the running attempt and its hedge, and drops one that completes.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>)
    -> Poll<Completed<T, AttemptFailure<E, V>>>;

    /// Drops the running attempt and its hedge.
    fn cancel(self: Pin<&mut Self>);

    fn is_running(&self, kind: AttemptKind) -> bool;

    /// Returns how long an attempt may make no progress before it is hedged.
    fn hedge_delay(&self) -> Option<Duration> {
        None
    }
}

/// Creates the future of each attempt, which owns the attempt's permit.
pub trait AttemptFactory<Fut> {
    /// An attempt runs to completion inside `create`, and the thread parks to wait.
    const IS_BLOCKING: bool = false;

    /// Returns `None` if the previous attempt has not returned the state that `retry_with` lent it.
    fn create(&mut self, attempt: Attempt, permit: AttemptPermit) -> Option<Fut>;
}

/// The closure that was passed to `retry`.
#[derive(Debug)]
pub struct Closure<F>(pub(crate) F);

impl<F: FnMut(Attempt) -> Fut, Fut> AttemptFactory<WithPermit<Fut>> for Closure<F> {
    fn create(&mut self, attempt: Attempt, permit: AttemptPermit) -> Option<WithPermit<Fut>> {
        Some(WithPermit::new((self.0)(attempt), permit))
    }
}

pin_project! {
    /// Holds an attempt's permit for a future that does not know of it.
    pub struct WithPermit<Fut> {
        #[pin]
        future: Fut,
        permit: AttemptPermit,
    }
}

impl<Fut> WithPermit<Fut> {
    pub(crate) fn new(future: Fut, permit: AttemptPermit) -> Self {
        Self { future, permit }
    }
}

impl<Fut: Future> Future for WithPermit<Fut> {
    type Output = (AttemptPermit, Fut::Output);

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.future.poll(cx).map(|output| (std::mem::take(this.permit), output))
    }
}

pin_project! {
    /// An operation that runs one attempt at a time.
    pub struct Sequential<F, Fut> {
        factory: F,
        #[pin]
        running: Option<Fut>,
    }
}

impl<F, Fut> Sequential<F, Fut> {
    pub(crate) fn new(factory: F) -> Self {
        Self { factory, running: None }
    }

    pub(crate) fn factory_mut(self: Pin<&mut Self>) -> &mut F {
        self.project().factory
    }
}

impl<F, Fut, T, E> Operation<T, E, Infallible> for Sequential<F, Fut>
where
    F: AttemptFactory<Fut>,
    Fut: Future<Output = Completed<T, E>>,
{
    const IS_BLOCKING: bool = F::IS_BLOCKING;

    #[inline]
    fn start(self: Pin<&mut Self>, attempt: Attempt, permit: AttemptPermit) -> bool {
        let mut this = self.project();
        this.running.set(this.factory.create(attempt, permit));
        this.running.is_some()
    }

    #[inline]
    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Completed<T, AttemptFailure<E, Infallible>>> {
        let mut running = self.project().running;
        let Some(future) = running.as_mut().as_pin_mut() else { return Poll::Pending };
        let (permit, result) = ready!(future.poll(cx));
        running.set(None);
        Poll::Ready((permit, result.map_err(AttemptFailure::Error)))
    }

    fn cancel(self: Pin<&mut Self>) {
        self.project().running.set(None);
    }

    fn is_running(&self, kind: AttemptKind) -> bool {
        kind == AttemptKind::Primary && self.running.is_some()
    }
}

pin_project! {
    /// An operation that succeeds only with a value that `is_ready` accepts.
    pub struct Until<O, P> {
        #[pin]
        pub(crate) operation: O,
        pub(crate) is_ready: P,
    }
}

impl<O, P, T, E> Operation<T, E, T> for Until<O, P>
where
    O: Operation<T, E, Infallible>,
    P: FnMut(&T) -> bool,
{
    const IS_BLOCKING: bool = O::IS_BLOCKING;

    fn start(self: Pin<&mut Self>, attempt: Attempt, permit: AttemptPermit) -> bool {
        self.project().operation.start(attempt, permit)
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Completed<T, AttemptFailure<E, T>>> {
        let this = self.project();
        let (permit, result) = ready!(this.operation.poll(cx));
        let result = match result {
            Ok(value) if (this.is_ready)(&value) => Ok(value),
            Ok(value) => Err(AttemptFailure::NotReady(value)),
            Err(AttemptFailure::Error(error)) => Err(AttemptFailure::Error(error)),
            Err(AttemptFailure::TimedOut) => Err(AttemptFailure::TimedOut),
            Err(AttemptFailure::StreamEnded) => Err(AttemptFailure::StreamEnded),
        };
        Poll::Ready((permit, result))
    }

    fn cancel(self: Pin<&mut Self>) {
        self.project().operation.cancel();
    }

    fn is_running(&self, kind: AttemptKind) -> bool {
        self.operation.is_running(kind)
    }

    fn hedge_delay(&self) -> Option<Duration> {
        self.operation.hedge_delay()
    }
}
