//! The future of a call.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::last_error::FallibleCall;
use super::plan::Plan;
use crate::executor::hedge::{Hedge, Hedged};
use crate::executor::operation::{
    AttemptFactory, AttemptFailure, Closure, Completed, Operation, Sequential, Until, WithPermit,
};
use crate::executor::retry_loop::LoopState;
use crate::executor::strategy::Strategy;
use crate::model::attempt::Attempt;
use crate::model::error::RetryError;
use crate::model::options::Options;
use crate::policy::attempt_permit::AttemptPermit;
use crate::runtime::platform::Instant;

/// Runs `operation` until it succeeds or `plan` stops the retries. `plan` is [`Options`] or a
/// [`Policy`](crate::Policy).
///
/// The closure is called once for each attempt. Nothing has to be `Send`, `'static` or `Clone`; the
/// future is `Send` when its parts are. Dropping it cancels the call, since nothing is spawned.
///
/// ```
/// use std::time::Duration;
/// use ffetch_retry::{Backoff, Options, retry};
///
/// const POLICY: Options = Options::new().backoff(Backoff::constant(Duration::from_millis(1)));
///
/// # futures::executor::block_on(async {
/// let call = retry(
///     |attempt| async move { if attempt.number() < 3 { Err("not yet") } else { Ok("done") } },
///     POLICY,
/// );
/// assert_eq!(call.await, Ok("done"));
/// # });
/// ```
///
/// # When it does not compile
///
/// "async closure does not implement `FnMut` because it captures state from its environment" means
/// that the closure owns something that its attempts borrow:
///
/// ```compile_fail
/// # use ffetch_retry::{Options, retry};
/// # async fn load(_: &str) -> std::io::Result<()> { Ok(()) }
/// let name = String::from("ada");
/// retry(async move |_| load(&name).await, Options::new());
/// ```
///
/// Keep the value outside the closure, and let the attempts borrow it. To spawn the call, move the
/// value into an enclosing `async move` block.
///
/// ```
/// # use ffetch_retry::{Options, retry};
/// # async fn load(_: &str) -> std::io::Result<()> { Ok(()) }
/// let name = String::from("ada");
/// let task = async move { retry(|_| load(&name), Options::new()).await };
/// # futures::executor::block_on(task).unwrap();
/// ```
///
/// "captured variable cannot escape `FnMut` closure body" means that attempts need something
/// through `&mut`. [`retry_with`](crate::retry_with) lends it to them.
///
/// ```compile_fail
/// # use ffetch_retry::{Options, retry};
/// # async fn append(_: &mut Vec<u8>) -> std::io::Result<()> { Ok(()) }
/// let mut buffer = Vec::new();
/// retry(|_| append(&mut buffer), Options::new());
/// ```
#[inline]
pub fn retry<F, Fut, T, E, P>(
    operation: F,
    plan: P,
) -> Retry<ClosureOperation<F, Fut>, P::Strategy, T, E>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<T, E>>,
    P: Plan<Strategy: Strategy<E>>,
{
    Retry::from_plan(Sequential::new(Closure(operation)), plan)
}

pub(super) type ClosureOperation<F, Fut> = Sequential<Closure<F>, WithPermit<Fut>>;

/// Runs the loop for a library whose attempts manage their own permits. `start_attempt` gets the
/// attempt's number and permit.
///
/// The total timeout counts from `started_at`, or else from the first poll. With `stream_error`, the
/// first attempt has already returned a stream, which then failed with that error.
#[inline]
pub fn execute<F, Fut, S, T, E>(
    start_attempt: F,
    strategy: S,
    options: Options,
    started_at: Option<Instant>,
    hedge_delay: Option<Duration>,
    stream_error: Option<E>,
) -> Retry<Hedged<PermitClosure<F>, Fut>, S, T, E>
where
    F: FnMut(u32, AttemptPermit) -> Fut,
    Fut: Future<Output = Completed<T, E>>,
    S: Strategy<E>,
{
    let mut state = LoopState::new(options, started_at);
    if let Some(error) = stream_error {
        state.record_stream_failure(AttemptFailure::Error(error));
    }
    Retry::new(
        Hedged::new(Sequential::new(PermitClosure(start_attempt)), hedge_delay),
        strategy,
        state,
    )
}

/// The closure that was passed to `execute`.
pub struct PermitClosure<F>(F);

impl<F: FnMut(u32, AttemptPermit) -> Fut, Fut> AttemptFactory<Fut> for PermitClosure<F> {
    fn create(&mut self, attempt: Attempt, permit: AttemptPermit) -> Option<Fut> {
        Some((self.0)(attempt.number, permit))
    }
}

pin_project! {
    /// A call that has yet to be awaited. Its methods add hooks and cancellation.
    #[must_use = "a retry does nothing unless awaited"]
    pub struct Retry<O, R, T, E, V = Infallible> {
        #[pin]
        operation: O,
        pub(crate) strategy: R,
        pub(crate) state: LoopState<E, V>,
        // With bounds on `impl Future`, the compiler could not prove a `join!` of calls `Send`. They
        // are checked where this pointer is made instead.
        poll: PollFn<Retry<O, R, T, E, V>, Result<T, RetryError<E, V>>>,
    }
}

type PollFn<S, Output> = fn(Pin<&mut S>, &mut Context<'_>) -> Poll<Output>;

impl<O: Operation<T, E, V>, R: Strategy<E>, T, E, V> Retry<O, R, T, E, V> {
    #[inline]
    pub(crate) fn from_plan(operation: O, plan: impl Plan<Strategy = R>) -> Self {
        let (options, strategy) = plan.into_parts();
        Self::new(operation, strategy, LoopState::new(options, None))
    }

    #[inline]
    fn new(operation: O, strategy: R, state: LoopState<E, V>) -> Self {
        Self { operation, strategy, state, poll: Self::poll_loop }
    }

    #[inline]
    pub(crate) fn poll_loop(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, RetryError<E, V>>> {
        let this = self.project();
        this.state.poll(this.operation, this.strategy, cx)
    }

    pub(crate) fn strategy_mut(&mut self) -> &mut R {
        &mut self.strategy
    }

    /// Starts a hedged attempt when an attempt has run for `delay`, and returns the first success.
    /// The other attempt is dropped. Use it only for idempotent operations. By default there is
    /// none.
    ///
    /// A hedge does not count toward `retries`, and restarts the attempt timeout. It is withdrawn
    /// from the budget, and requires a closed circuit.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use ffetch_retry::{Options, retry};
    ///
    /// # futures::executor::block_on(async {
    /// let read = retry(
    ///     |attempt| async move {
    ///         if attempt.is_hedge() { Ok::<_, ()>("the hedge") } else { std::future::pending().await }
    ///     },
    ///     Options::new(),
    /// );
    /// assert_eq!(read.hedge_after(Duration::from_millis(20)).await, Ok("the hedge"));
    /// # });
    /// ```
    ///
    /// [`retry_with`](crate::retry_with) lends its state to one attempt at a time, so it has no hedge:
    ///
    /// ```compile_fail,E0277
    /// # use ffetch_retry::{Options, retry_with};
    /// let mut state = 0;
    /// retry_with(&mut state, async |_, _| Ok::<_, ()>(()), Options::new())
    ///     .hedge_after(std::time::Duration::ZERO);
    /// ```
    pub fn hedge_after(self, delay: Duration) -> Retry<O::Hedged, R, T, E, V>
    where
        O: Hedge<Hedged: Operation<T, E, V>>,
    {
        Retry::new(self.operation.into_hedged(delay), self.strategy, self.state)
    }

    #[inline]
    pub(crate) fn chain_strategy<N: Strategy<E>>(self, strategy: N) -> Retry<O, (R, N), T, E, V> {
        Retry::new(self.operation, (self.strategy, strategy), self.state)
    }

    /// Cancels the call when `signal` completes, with any output. By default nothing cancels it.
    pub fn cancel_on<S: Future>(
        self,
        signal: S,
    ) -> Retry<O, (R, super::chain::CancelOn<S>), T, E, V> {
        self.chain_strategy(super::chain::CancelOn(Box::pin(signal)))
    }

    super::chain::methods!(Retry);
}

impl<O: Operation<T, E, Infallible>, R: Strategy<E>, T, E> Retry<O, R, T, E> {
    /// Retries successes too, until `is_ready` accepts one. If it never does, the error has the
    /// [`last_value`](RetryError::last_value). By default any success ends the call.
    #[inline]
    pub fn until<P: FnMut(&T) -> bool>(self, is_ready: P) -> Retry<Until<O, P>, R, T, E, T> {
        Retry::new(
            Until { operation: self.operation, is_ready },
            self.strategy,
            LoopState::new(self.state.options, None),
        )
    }
}

impl<O, R, T, E, V> Future for Retry<O, R, T, E, V> {
    type Output = Result<T, RetryError<E, V>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        (self.poll)(self, cx)
    }
}

impl<O, R, T, E, V> FallibleCall for Retry<O, R, T, E, V> {
    type OperationError = E;
}

impl<O, R, T, E, V> fmt::Debug for Retry<O, R, T, E, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry").finish_non_exhaustive()
    }
}
