//! The benchmarked operations, and each library's idiomatic way to guard one with retries, an
//! attempt timeout, a total timeout and a cancel token.

use std::hint::black_box;
use std::task::Poll;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use ffetch_retry::{CancelToken, Options, RetryError, retry};
use futures::future::Either;
use tokio_util::sync::CancellationToken;

pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
pub const TOTAL_TIMEOUT: Duration = Duration::from_secs(120);
pub const GUARDED_OPTIONS: Options =
    Options::new().attempt_timeout(Some(ATTEMPT_TIMEOUT)).total_timeout(Some(TOTAL_TIMEOUT));

pub type OperationResult = Result<u64, OperationError>;

#[derive(Clone, Copy, Debug)]
pub struct OperationError;

impl std::fmt::Display for OperationError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("failed")
    }
}

impl std::error::Error for OperationError {}

/// Returns a success that the compiler cannot predict. Passing the whole result through `black_box`
/// would add a stall of a few nanoseconds that depends on how the result is copied, and so differs
/// between libraries.
#[inline(always)]
pub fn return_ok() -> OperationResult {
    if black_box(true) { Ok(1) } else { Err(OperationError) }
}

pub async fn return_ready() -> OperationResult {
    return_ok()
}

pub fn yield_once() -> impl Future<Output = OperationResult> {
    let mut polled = false;
    std::future::poll_fn(move |cx| {
        if std::mem::replace(&mut polled, true) {
            return Poll::Ready(return_ok());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

pub fn guard_with_ffetch<F: Future<Output = OperationResult>, O: Fn() -> F>(
    operation: O,
    token: &CancelToken,
) -> impl Future<Output = Result<u64, RetryError<OperationError>>> + use<F, O> {
    retry(move |_| operation(), *black_box(&GUARDED_OPTIONS)).cancel_token(token)
}

/// Adds the total timeout and the cancel token to a peer's call, with tokio's primitives.
pub async fn guard_with_tokio<F: Future>(
    call: impl FnOnce() -> F,
    token: &CancellationToken,
) -> Option<F::Output> {
    tokio::select! {
        biased;
        result = tokio::time::timeout(TOTAL_TIMEOUT, call()) => result.ok(),
        () = token.cancelled() => None,
    }
}

pub fn with_attempt_timeout(
    attempt: impl Future<Output = OperationResult>,
) -> impl Future<Output = OperationResult> {
    futures::FutureExt::map(tokio::time::timeout(ATTEMPT_TIMEOUT, attempt), |result| {
        result.unwrap_or(Err(OperationError))
    })
}

pub fn guard_with_backon<F: Future<Output = OperationResult>>(
    operation: impl Fn() -> F,
    token: &CancellationToken,
) -> impl Future<Output = Option<OperationResult>> {
    guard_with_tokio(
        || (move || with_attempt_timeout(operation())).retry(ExponentialBuilder::default()),
        token,
    )
}

/// Guards a call with backon on a runtime other than tokio. `$timeout` is that runtime's timeout
/// function.
#[macro_export]
macro_rules! guard_with_backon_on {
    ($timeout:path, $operation:expr, $token:expr) => {
        async move {
            use backon::Retryable;
            use $crate::closures::{ATTEMPT_TIMEOUT, OperationError, TOTAL_TIMEOUT};

            let attempt = || async {
                $timeout(ATTEMPT_TIMEOUT, $operation()).await.unwrap_or(Err(OperationError))
            };
            let call = attempt
                .retry(backon::ExponentialBuilder::default())
                .sleep(futures_timer::Delay::new);
            $token.run_until_cancelled($timeout(TOTAL_TIMEOUT, call)).await
        }
    };
}

pub async fn with_thread_timeout<F: Future>(
    timeout: Duration,
    future: F,
) -> Result<F::Output, OperationError> {
    match futures::future::select(std::pin::pin!(future), futures_timer::Delay::new(timeout)).await
    {
        Either::Left((output, _)) => Ok(output),
        Either::Right(_) => Err(OperationError),
    }
}

/// A tower retry policy with three retries and no delay.
#[derive(Clone)]
pub struct ThreeRetries(pub u32);

impl<Request: Clone, Response, Error> tower::retry::Policy<Request, Response, Error>
    for ThreeRetries
{
    type Future = std::future::Ready<()>;

    fn retry(
        &mut self,
        _: &mut Request,
        result: &mut Result<Response, Error>,
    ) -> Option<Self::Future> {
        self.0 += 1;
        (result.is_err() && self.0 <= 3).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}
