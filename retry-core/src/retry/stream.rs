//! Streams that reopen after a failure.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::{Stream, TryStream};
use pin_project_lite::pin_project;

use super::future::ClosureOperation;
use super::last_error::FallibleCall;
use super::plan::Plan;
use crate::executor::operation::{
    AttemptFactory, AttemptFailure, Closure, Operation, Sequential, WithPermit,
};
use crate::executor::retry_loop::LoopState;
use crate::executor::strategy::{Strategy, get_clock};
use crate::model::attempt::Attempt;
use crate::model::budget::Budget;
use crate::model::error::{RetryError, StopReason};
use crate::policy::attempt_permit::AttemptPermit;

/// How often a stream checks a circuit while another call's probe is in flight.
const PROBE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Yields the items of the stream that `open` returns, and reopens it when it fails.
///
/// A failure to open and an error from the stream are both failed attempts. An item resets the count
/// of attempts, the backoff and the total timeout, and so does a stream that stays open for
/// [`reset_after`](crate::Options::reset_after), 30 s by default. The timeouts, and a policy's limit, apply
/// only to opening: an open stream may be idle indefinitely. When the retries end, the last item is
/// the error.
///
/// A policy counts each opening as one call. A later failure of the stream is not reported to its
/// breaker. An open circuit ends this stream with `CircuitOpen`, unless retries are unlimited: then
/// it waits.
///
/// `open` is called only when the stream is polled. To resume from the consumer's position, use
/// [`retry_stream_from`].
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Backoff, Options, retry_stream};
/// use futures::{StreamExt, TryStreamExt, stream};
///
/// # futures::executor::block_on(async {
/// let subscribe = |_| async { Ok(stream::iter([Ok("news"), Err("connection lost")])) };
/// let feed = retry_stream(subscribe, Options::new().backoff(Backoff::constant(Duration::ZERO)));
/// assert_eq!(feed.take(9).try_collect::<Vec<_>>().await.unwrap(), ["news"; 9]);
/// # });
/// ```
pub fn retry_stream<F, Fut, S, E, P>(
    open: F,
    plan: P,
) -> RetryStream<ClosureOperation<F, Fut>, P::Strategy, S, E>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<S, E>>,
    S: TryStream<Error = E>,
    P: Plan<Strategy: Strategy<E>>,
{
    RetryStream::new(Sequential::new(Closure(open)), plan)
}

/// Creates a [`retry_stream`] with a cursor. `advance` updates `cursor` for each yielded item, and
/// `open` receives a clone of it to resume from.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Backoff, Options, retry_stream_from};
/// use futures::{StreamExt, TryStreamExt, stream};
///
/// # futures::executor::block_on(async {
/// let feed = retry_stream_from(
///     1,
///     |next, _| async move { Ok(stream::iter([Ok(next), Ok(next + 1), Err("connection lost")])) },
///     |next, item| *next = item + 1,
///     Options::new().backoff(Backoff::constant(Duration::ZERO)),
/// );
/// assert_eq!(feed.take(5).try_collect::<Vec<u32>>().await.unwrap(), [1, 2, 3, 4, 5]);
/// # });
/// ```
pub fn retry_stream_from<C, F, Fut, K, S, E, P>(
    cursor: C,
    open: F,
    advance: K,
    plan: P,
) -> RetryStream<CursorOperation<C, F, K, Fut>, P::Strategy, S, E>
where
    C: Clone,
    F: FnMut(C, Attempt) -> Fut,
    Fut: Future<Output = Result<S, E>>,
    K: FnMut(&mut C, &S::Ok),
    S: TryStream<Error = E>,
    P: Plan<Strategy: Strategy<E>>,
{
    RetryStream::new(Sequential::new(Cursor { cursor, open, advance }), plan)
}

type CursorOperation<C, F, K, Fut> = Sequential<Cursor<C, F, K>, WithPermit<Fut>>;

/// The arguments of `retry_stream_from`.
pub struct Cursor<C, F, K> {
    cursor: C,
    open: F,
    advance: K,
}

impl<C: Clone, F: FnMut(C, Attempt) -> Fut, K, Fut> AttemptFactory<WithPermit<Fut>>
    for Cursor<C, F, K>
{
    fn create(&mut self, attempt: Attempt, permit: AttemptPermit) -> Option<WithPermit<Fut>> {
        Some(WithPermit::new((self.open)(self.cursor.clone(), attempt), permit))
    }
}

/// An operation that observes each yielded item.
pub trait Advance<Item> {
    fn advance(self: Pin<&mut Self>, item: &Item);
}

impl<F, Fut, Item> Advance<Item> for ClosureOperation<F, Fut> {
    fn advance(self: Pin<&mut Self>, _: &Item) {}
}

impl<C, F, K: FnMut(&mut C, &Item), Fut, Item> Advance<Item> for CursorOperation<C, F, K, Fut> {
    fn advance(self: Pin<&mut Self>, item: &Item) {
        let Cursor { cursor, advance, .. } = self.factory_mut();
        advance(cursor, item);
    }
}

pin_project! {
    /// The stream of [`retry_stream`]. Its methods add hooks and cancellation.
    #[must_use = "a stream does nothing unless polled"]
    pub struct RetryStream<O, R, T: TryStream, E, V = Infallible> {
        #[pin]
        operation: O,
        strategy: R,
        state: State<T, E, V>,
        // As in `Retry`, the bounds are checked where this pointer is made.
        poll: PollFn<RetryStream<O, R, T, E, V>, Result<T::Ok, RetryError<E, V>>>,
    }
}

type PollFn<S, Item> = fn(Pin<&mut S>, &mut Context<'_>) -> Poll<Option<Item>>;

struct State<T, E, V> {
    /// The retry loop that opens the next stream.
    call: LoopState<E, V>,
    stream: Option<Pin<Box<T>>>,
    /// `stream` has yielded an item.
    has_yielded: bool,
    reopen_on_end: bool,
    is_terminated: bool,
}

impl<O, R, T, E, V> RetryStream<O, R, T, E, V>
where
    O: Operation<T, E, V> + Advance<T::Ok>,
    R: Strategy<E>,
    T: TryStream<Error = E>,
{
    fn new(operation: O, plan: impl Plan<Strategy = R>) -> Self {
        let (options, strategy) = plan.into_parts();
        let state = State {
            call: LoopState::new(options, None),
            stream: None,
            has_yielded: false,
            reopen_on_end: false,
            is_terminated: false,
        };
        Self { operation, strategy, state, poll: Self::poll_next_item }
    }

    fn chain_strategy<N: Strategy<E>>(self, strategy: N) -> RetryStream<O, (R, N), T, E, V> {
        let (operation, state) = (self.operation, self.state);
        RetryStream {
            operation,
            strategy: (self.strategy, strategy),
            state,
            poll: RetryStream::poll_next_item,
        }
    }

    fn strategy_mut(&mut self) -> &mut R {
        &mut self.strategy
    }

    /// Treats the end of the inner stream as a failure, since many subscriptions end when their
    /// connection closes. By default it ends this stream.
    pub fn reopen_on_end(mut self) -> Self {
        self.state.reopen_on_end = true;
        self
    }

    super::chain::methods!(RetryStream);

    fn poll_next_item(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<<Self as Stream>::Item>> {
        let this = self.project();
        let (mut operation, strategy, state) = (this.operation, this.strategy, this.state);
        while !state.is_terminated {
            if let Some(stream) = &mut state.stream {
                let next = match strategy.poll_cancelled(cx, false) {
                    true => Poll::Pending,
                    false => stream.as_mut().try_poll_next(cx),
                };
                match next {
                    Poll::Ready(Some(Ok(item))) => {
                        state.has_yielded = true;
                        operation.advance(&item);
                        return Poll::Ready(Some(Ok(item)));
                    }
                    Poll::Ready(Some(Err(error))) => {
                        state.close_stream(AttemptFailure::Error(error), strategy)
                    }
                    Poll::Ready(None) if state.reopen_on_end => {
                        state.close_stream(AttemptFailure::StreamEnded, strategy)
                    }
                    Poll::Ready(None) => break,
                    // The loop below reports the cancellation.
                    Poll::Pending if strategy.poll_cancelled(cx, true) => {}
                    Poll::Pending => return Poll::Pending,
                }
            }
            match ready!(state.call.poll(operation.as_mut(), strategy, cx)) {
                Ok(stream) => {
                    state.call.timer.advance_to(get_clock(strategy).now());
                    state.stream = Some(Box::pin(stream));
                }
                Err(error) if state.try_wait_for_probe(&error, strategy) => {}
                Err(error) => {
                    (state.stream, state.is_terminated) = (None, true);
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        (state.stream, state.is_terminated) = (None, true);
        Poll::Ready(None)
    }
}

impl<T, E, V> State<T, E, V> {
    /// If `error` is an open circuit and the retries are unlimited, starts a delay until the next probe.
    fn try_wait_for_probe(
        &mut self,
        error: &RetryError<E, V>,
        strategy: &impl Strategy<E>,
    ) -> bool {
        let delay = error.retry_in().filter(|time| !time.is_zero()).unwrap_or(PROBE_POLL_INTERVAL);
        error.reason() == StopReason::CircuitOpen
            && self.call.options.get_retries().is_none()
            && self.call.start_delay(delay, get_clock(strategy).now())
    }

    /// Drops the stream that has failed. If it had been healthy, the retries and the timeout restart.
    fn close_stream(&mut self, failure: AttemptFailure<E, V>, strategy: &impl Strategy<E>) {
        self.stream = None;
        let (now, options) = (get_clock(strategy).now(), self.call.options);
        let open_time = self.call.timer.offset_of(now);
        if std::mem::take(&mut self.has_yielded) || open_time >= options.stream_reset_after() {
            self.call = LoopState::new(options, None);
            strategy.budgets().for_each(Budget::earn);
        } else {
            self.call.timer.skip_to(now);
        }
        self.call.record_stream_failure(failure);
    }
}

impl<O, R, T: TryStream, E, V> Stream for RetryStream<O, R, T, E, V> {
    type Item = Result<T::Ok, RetryError<E, V>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        (self.poll)(self, cx)
    }
}

impl<O, R, T: TryStream, E, V> FallibleCall for RetryStream<O, R, T, E, V> {
    type OperationError = E;
}

impl<O, R, T: TryStream, E, V> fmt::Debug for RetryStream<O, R, T, E, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryStream")
            .field("options", &self.state.call.options)
            .finish_non_exhaustive()
    }
}
