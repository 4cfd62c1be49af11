//! Integration tests of `ffetch-retry`, in one binary so that they link once.

mod accounting;
mod backoff;
mod blocking;
mod breaker;
mod callbacks;
mod cancel;
mod compiles;
mod config;
mod cost;
mod durations;
mod error_sources;
mod hedge;
mod limit;
mod model;
mod nesting;
mod options;
mod rate;
mod retry_loop;
mod runtimes;
mod stream;
mod verdict;

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ffetch_retry::{Backoff, ManualClock, Options, Policy, PolicyBuilder, RetryError, StopReason};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn with_constant_delay(delay: Duration) -> Options {
    Options::new().backoff(Backoff::constant(delay))
}

async fn return_error() -> Result<(), &'static str> {
    Err("down")
}

async fn hang_forever() -> Result<(), &'static str> {
    std::future::pending().await
}

async fn return_ok() -> Result<(), &'static str> {
    Ok(())
}

/// Returns a builder for a policy on `clock`, with no retries and a constant backoff of 1 s.
fn configure_policy(clock: &ManualClock) -> PolicyBuilder {
    Policy::builder().options(with_constant_delay(secs(1)).retries(0)).clock(clock.clone())
}

/// Polls `call` once, and asserts that it is pending.
#[track_caller]
fn start_call<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    call
}

#[track_caller]
fn get_stop_reason<T, E, V>(result: Result<T, RetryError<E, V>>) -> StopReason {
    result.err().expect("expected an error, but the call succeeded").reason()
}
