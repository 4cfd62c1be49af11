//! Retrying without an executor.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::future::Retry;
use super::last_error::{FallibleCall, OrLastError};
use super::plan::Plan;
use crate::executor::operation::{AttemptFactory, Operation, Sequential, Until, WithPermit};
use crate::executor::strategy::{Strategy, get_clock};
use crate::model::attempt::Attempt;
use crate::model::error::{RetryError, Stopped};
use crate::policy::attempt_permit::AttemptPermit;
use crate::runtime::clock::create_thread_waker;

/// Retries a blocking operation, like [`retry`](crate::retry). The thread sleeps between attempts.
///
/// A cancel token interrupts a delay immediately, and the total timeout prevents the next attempt.
/// A running attempt cannot be interrupted: pass [`Attempt::remaining`] to the blocking function.
///
/// ```
/// use ffetch_retry::{Options, retry_blocking};
///
/// let metadata = retry_blocking(|_| std::fs::metadata("."), Options::new()).run()?;
/// assert!(metadata.is_dir());
/// # Ok::<(), std::io::Error>(())
/// ```
#[inline]
pub fn retry_blocking<F, T, E, P>(
    operation: F,
    plan: P,
) -> BlockingRetry<BlockingOperation<F, T, E>, P::Strategy, T, E>
where
    F: FnMut(Attempt) -> Result<T, E>,
    P: Plan<Strategy: Strategy<E>>,
{
    BlockingRetry(Retry::from_plan(Sequential::new(Blocking(operation)), plan))
}

type BlockingOperation<F, T, E> = Sequential<Blocking<F>, WithPermit<Ready<Result<T, E>>>>;

/// The closure that was passed to `retry_blocking`.
#[derive(Debug)]
pub struct Blocking<F>(F);

impl<F: FnMut(Attempt) -> R, R> AttemptFactory<WithPermit<Ready<R>>> for Blocking<F> {
    const IS_BLOCKING: bool = true;

    #[inline]
    fn create(&mut self, attempt: Attempt, permit: AttemptPermit) -> Option<WithPermit<Ready<R>>> {
        Some(WithPermit::new(ready((self.0)(attempt)), permit))
    }
}

/// A blocking call that has yet to [`run`](Self::run). Its methods add hooks and cancellation.
#[derive(Debug)]
#[must_use = "a blocking retry does nothing until `.run()`"]
pub struct BlockingRetry<O, R, T, E, V = Infallible>(Retry<O, R, T, E, V>);

impl<O: Operation<T, E, V>, R: Strategy<E>, T, E, V> BlockingRetry<O, R, T, E, V> {
    /// Runs the call on this thread.
    ///
    /// # Errors
    ///
    /// Returns an error if the call stops without a result: see [`RetryError::reason`].
    #[inline]
    pub fn run(self) -> Result<T, RetryError<E, V>> {
        let mut retry = pin!(self.0);
        // A real waker allocates, so it is created only if the call has to wait.
        let mut waker = None;
        loop {
            let mut cx = Context::from_waker(waker.as_ref().unwrap_or(Waker::noop()));
            if let Poll::Ready(result) = retry.as_mut().poll_loop(&mut cx) {
                return result;
            }
            match (&waker, retry.state.timer.expires_at()) {
                (Some(_), Some(until)) => {
                    get_clock(&retry.strategy).for_blocking().park_until(until)
                }
                (Some(_), None) => std::thread::park(),
                (None, _) => waker = Some(create_thread_waker()),
            }
        }
    }

    #[inline]
    fn chain_strategy<N: Strategy<E>>(self, strategy: N) -> BlockingRetry<O, (R, N), T, E, V> {
        BlockingRetry(self.0.chain_strategy(strategy))
    }

    fn strategy_mut(&mut self) -> &mut R {
        self.0.strategy_mut()
    }

    super::chain::methods!(BlockingRetry);
}

impl<O, R, T, E, V> OrLastError<BlockingRetry<O, R, T, E, V>>
where
    O: Operation<T, E, V>,
    R: Strategy<E>,
    E: From<Stopped>,
{
    /// Runs the call on this thread.
    ///
    /// # Errors
    ///
    /// Returns the operation's own error: see [`RetryError::into_error`].
    pub fn run(self) -> Result<T, E> {
        self.call.run().map_err(|error| error.into_error_with(self.capture))
    }
}

impl<O: Operation<T, E, Infallible>, R: Strategy<E>, T, E> BlockingRetry<O, R, T, E> {
    /// Retries successes too, until `is_ready` accepts one. See [`Retry::until`].
    #[inline]
    pub fn until<P: FnMut(&T) -> bool>(
        self,
        is_ready: P,
    ) -> BlockingRetry<Until<O, P>, R, T, E, T> {
        BlockingRetry(self.0.until(is_ready))
    }
}

impl<O, R, T, E, V> FallibleCall for BlockingRetry<O, R, T, E, V> {
    type OperationError = E;
}
