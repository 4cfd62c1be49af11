//! The adapter that returns the operation's own error instead of a `RetryError`.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::model::causes::MessageChain;
use crate::model::error::{RetryError, Stopped};

/// Names the error type of a call's operation.
pub trait FallibleCall {
    type OperationError;
}

pin_project_lite::pin_project! {
    /// A call whose error is the operation's own: see [`Retry::or_last_error`](crate::Retry::or_last_error).
    #[derive(Debug)]
    #[must_use = "a retry does nothing unless it is awaited or run"]
    pub struct OrLastError<C: FallibleCall> {
        #[pin]
        pub(crate) call: C,
        // With `E: 'static` on the impls below, rustc cannot prove that a future which awaits this
        // one is `Send` if `E` is a boxed error. So the bound is checked where this pointer is made.
        pub(crate) capture: fn(&C::OperationError) -> MessageChain,
    }
}

impl<C, T, E, V> Future for OrLastError<C>
where
    C: FallibleCall<OperationError = E> + Future<Output = Result<T, RetryError<E, V>>>,
    E: From<Stopped>,
{
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T, E>> {
        let this = self.project();
        this.call.poll(cx).map_err(|error| error.into_error_with(*this.capture))
    }
}

impl<C, T, E, V> Stream for OrLastError<C>
where
    C: FallibleCall<OperationError = E> + Stream<Item = Result<T, RetryError<E, V>>>,
    E: From<Stopped>,
{
    type Item = Result<T, E>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T, E>>> {
        let this = self.project();
        this.call.poll_next(cx).map_err(|error| error.into_error_with(*this.capture))
    }
}
