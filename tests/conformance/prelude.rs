//! Helpers and re-exports that every test module imports.

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use async_std::task::sleep;
use ffetch_http::adapter::causes;
pub use ffetch_http::{Adapter, Body, Bytes, ErrorKind, Method};
use ffetch_http::{Backoff, BoxError, ClientBuilder, Error, ManualClock};
pub use ffetch_testbed::*;
use futures::future::{Either, select};

pub use crate::clients::{CallResult, StandaloneClient, TestClient, build_post, build_request};

/// An attempt timeout that is long enough for a healthy response, even on a loaded machine.
pub const SHORT_TIMEOUT: Duration = ms(700);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Returns the default settings with a constant 1 ms backoff.
pub fn build_settings<C: TestClient>() -> ClientBuilder<C::A> {
    ClientBuilder::default().backoff(Backoff::constant(ms(1)))
}

pub fn get_status<C: TestClient>(result: CallResult<C>) -> u16 {
    C::A::status(&result.unwrap()).as_u16()
}

pub fn unwrap_error<C: TestClient>(result: CallResult<C>) -> Error<C::A> {
    result.map(|response| C::A::status(&response)).unwrap_err()
}

/// Returns the body bytes that were read, and the error that ended the read, if any.
pub async fn read_until_error<C: TestClient>(
    result: CallResult<C>,
) -> (Vec<u8>, Result<(), BoxError>) {
    let (mut body, mut bytes) = (C::A::split(result.unwrap()).1, Vec::new());
    loop {
        match body.chunk().await {
            Ok(Some(chunk)) => bytes.extend(chunk),
            read_result => return (bytes, read_result.map(drop)),
        }
    }
}

pub async fn read_body<C: TestClient>(result: CallResult<C>) -> Bytes {
    let (bytes, read_result) = read_until_error::<C>(result).await;
    read_result.unwrap();
    bytes.into()
}

/// Reads the body, which must fail, and returns the error's kind.
pub async fn read_error_kind<C: TestClient>(result: CallResult<C>) -> ErrorKind {
    let error = read_until_error::<C>(result).await.1.unwrap_err();
    Error::<C::A>::find(&*error).unwrap().kind()
}

/// Formats `error` and each of its sources with both `Display` and `Debug`.
pub fn format_error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).map(|cause| format!("{cause} {cause:?} {cause:#?}\n")).collect()
}

/// Returns a URL of `server` with secrets in its password and query, for [`assert_redacted`].
pub fn build_secret_url(server: &Server) -> String {
    format!("http://user:pw9@{}/path?key=k3y", server.address())
}

#[track_caller]
pub fn assert_redacted(error: &(dyn std::error::Error + 'static)) {
    let text = format_error_chain(error);
    assert!(!text.contains("pw9") && !text.contains("k3y"), "{text}");
}

/// Returns `length` pseudorandom bytes, so that a slice at the wrong offset never matches.
pub fn generate_bytes(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub fn build_one_shot_body(bytes: Bytes) -> Body {
    Body::from_stream(futures::stream::iter([Ok::<_, BoxError>(bytes)]), None)
}

pub async fn wait_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(ms(2)).await;
    }
}

/// Runs `test` while advancing `clock` by 500 ms for every 2 ms of real time.
pub async fn run_with_fast_clock<T>(clock: &ManualClock, test: impl Future<Output = T>) -> T {
    let mut test = std::pin::pin!(test);
    loop {
        match select(test.as_mut(), Box::pin(sleep(ms(2)))).await {
            Either::Left((output, _)) => return output,
            Either::Right(_) => clock.advance(ms(500)),
        }
    }
}

/// A shared list in which hooks record their events.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    /// Returns two handles to one log: one to read, and one to move into a hook.
    pub fn pair() -> (Self, Self) {
        let log = Self(Arc::default());
        (log.clone(), log)
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
