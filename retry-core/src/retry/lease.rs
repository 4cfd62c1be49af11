//! Retries of an operation that borrows state mutably.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::future::Retry;
use super::plan::Plan;
use crate::executor::operation::{AttemptFactory, Sequential, WithPermit};
use crate::executor::strategy::Strategy;
use crate::model::attempt::Attempt;
use crate::policy::attempt_permit::AttemptPermit;
use crate::runtime::sync::{Mutex, lock_unpoisoned};

/// Retries an operation that needs `state` through `&mut`. See [`retry`](crate::retry).
///
/// Each attempt gets a [`Lease`], which dereferences to the state and is returned when the attempt
/// ends or is dropped. The future is `Send` if the state and the attempts are.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Backoff, Options, retry_with};
///
/// # futures::executor::block_on(async {
/// let mut log = Vec::new();
/// let call = retry_with(
///     &mut log,
///     async |mut log, attempt| {
///         log.push(attempt.number());
///         if log.len() < 3 { Err("busy") } else { Ok(()) }
///     },
///     Options::new().backoff(Backoff::constant(Duration::ZERO)),
/// );
/// call.await.unwrap();
/// assert_eq!(log, [1, 2, 3]);
/// # });
/// ```
#[inline]
pub fn retry_with<'a, S, F, Fut, T, E, P>(
    state: &'a mut S,
    operation: F,
    plan: P,
) -> Retry<LeasedOperation<'a, S, F, Fut>, P::Strategy, T, E>
where
    S: ?Sized,
    F: FnMut(Lease<'a, S>, Attempt) -> Fut,
    Fut: Future<Output = Result<T, E>>,
    P: Plan<Strategy: Strategy<E>>,
{
    let lender = Lender { state: Some(state), returned_state: Arc::default(), operation };
    Retry::from_plan(Sequential::new(lender), plan)
}

type LeasedOperation<'a, S, F, Fut> = Sequential<Lender<'a, S, F>, WithPermit<Fut>>;
type ReturnedState<'a, S> = Arc<Mutex<Option<&'a mut S>>>;

/// The state and the closure that were passed to `retry_with`.
pub struct Lender<'a, S: ?Sized, F> {
    /// Holds the state until the first attempt, which therefore needs no lock.
    state: Option<&'a mut S>,
    returned_state: ReturnedState<'a, S>,
    operation: F,
}

impl<'a, S: ?Sized, F: FnMut(Lease<'a, S>, Attempt) -> Fut, Fut> AttemptFactory<WithPermit<Fut>>
    for Lender<'a, S, F>
{
    #[inline]
    fn create(&mut self, attempt: Attempt, permit: AttemptPermit) -> Option<WithPermit<Fut>> {
        let take_returned = || lock_unpoisoned(&self.returned_state).take();
        let state = Some(self.state.take().or_else(take_returned)?);
        let lease = Lease { state, returned_state: Arc::clone(&self.returned_state) };
        Some(WithPermit::new((self.operation)(lease, attempt), permit))
    }
}

/// One attempt's access to the state of [`retry_with`].
///
/// If it outlives its attempt, the call stops with [`LeaseKept`](crate::StopReason::LeaseKept).
pub struct Lease<'a, S: ?Sized> {
    state: Option<&'a mut S>,
    returned_state: ReturnedState<'a, S>,
}

const STATE_INVARIANT: &str = "a lease holds its state until it is dropped";

impl<S: ?Sized> Deref for Lease<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.state.as_deref().expect(STATE_INVARIANT)
    }
}

impl<S: ?Sized> DerefMut for Lease<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        self.state.as_deref_mut().expect(STATE_INVARIANT)
    }
}

impl<S: ?Sized> Drop for Lease<'_, S> {
    fn drop(&mut self) {
        *lock_unpoisoned(&self.returned_state) = self.state.take();
    }
}

impl<S: ?Sized + fmt::Debug> fmt::Debug for Lease<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        S::fmt(self, f)
    }
}
