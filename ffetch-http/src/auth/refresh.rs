//! One run of the `log_in` function.
//!
//! ffetch spawns no task, so the calls that wait for a refresh poll it. With no waiter it is
//! suspended, not dropped: the issuer may already have rotated the refresh token.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use ffetch_retry::internal::platform::Instant;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::{HeaderName, HeaderValue};

use super::token::Token;
use crate::types::body::HookFuture;
use crate::types::error::{Error, ErrorKind};
use crate::types::redact::redact_error;

pub(crate) type LogInFn = Arc<dyn Fn() -> HookFuture<Token> + Send + Sync>;
pub(super) type RefreshResult = Result<IssuedToken, Arc<Error>>;

/// A validated token, as the header that carries it.
#[derive(Clone)]
pub(crate) struct IssuedToken {
    pub(crate) name: HeaderName,
    pub(crate) value: HeaderValue,
    pub(super) lifetime: Option<Duration>,
    /// The generation of the refresh that returned it.
    pub(super) generation: u64,
}

/// A refresh that has started, and whose result has not been recorded.
pub(super) struct Refresh {
    pub(super) future: Shared<BoxFuture<'static, RefreshResult>>,
    pub(super) generation: u64,
    pub(super) started_at: Instant,
    /// The total length of its past suspensions, or `None` if it was never resumed from one.
    pub(super) suspended_for: Option<Duration>,
    suspended_at: Option<Instant>,
    waiter_count: usize,
}

impl Refresh {
    /// `log_in` is called on the first poll of `future`, and so never under the caller's lock.
    pub(super) fn new(log_in: LogInFn, generation: u64, now: Instant) -> Self {
        Self {
            future: request_token(log_in, generation).boxed().shared(),
            generation,
            started_at: now,
            suspended_for: None,
            suspended_at: None,
            waiter_count: 0,
        }
    }

    pub(super) fn add_waiter(&mut self, now: Instant) {
        self.waiter_count += 1;
        if let Some(suspended_at) = self.suspended_at.take() {
            *self.suspended_for.get_or_insert_default() +=
                now.saturating_duration_since(suspended_at);
        }
    }

    pub(super) fn remove_waiter(&mut self, now: Instant) {
        self.waiter_count -= 1;
        if self.waiter_count == 0 {
            self.suspended_at = Some(now);
        }
    }

    /// Returns the time that counts toward its timeout. It cannot progress while it is suspended.
    pub(super) fn active_time(&self, now: Instant) -> Duration {
        let elapsed = now.saturating_duration_since(self.started_at);
        elapsed.saturating_sub(self.suspended_for.unwrap_or_default())
    }
}

async fn request_token(log_in: LogInFn, generation: u64) -> RefreshResult {
    let build_error = || Error::new(ErrorKind::Hook, "auth failed");
    // An uncaught panic would propagate to every waiter.
    let token = AssertUnwindSafe(async { log_in().await })
        .catch_unwind()
        .await
        .map_err(|_| build_error().with_cause("`log_in` panicked"))?
        .map_err(|cause| build_error().with_cause(redact_error(cause)))?;
    let (name, value) = token.header.map_err(|message| build_error().with_cause(message))?;
    Ok(IssuedToken { name, value, lifetime: token.lifetime, generation })
}
