//! The cached token, and the rules for when it is refreshed.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ffetch_retry::internal::SharedClock;
use ffetch_retry::internal::platform::Instant;
use ffetch_retry::{Backoff, Jitter};

use super::refresh::{IssuedToken, LogInFn, Refresh, RefreshResult};
use crate::types::error::{Error, ErrorKind};
use crate::types::sync::lock_unpoisoned;

/// The delay after consecutive refreshes that failed, or whose tokens the server rejected.
const REFRESH_BACKOFF: Backoff =
    Backoff::exponential(Duration::from_secs(1), 2.0).jitter(Jitter::Equal);
/// A token is refreshed at most this long before it expires.
const MAX_REFRESH_MARGIN: Duration = Duration::from_secs(30);

thread_local! {
    /// The address of the `Auth` whose refresh this thread is polling, or 0.
    static POLLED_AUTH: Cell<usize> = const { Cell::new(0) };
}

/// Restores the previous value of `POLLED_AUTH` on drop.
struct PolledAuthGuard(usize);

impl Drop for PolledAuthGuard {
    fn drop(&mut self) {
        POLLED_AUTH.set(self.0);
    }
}

pub(crate) struct Auth {
    log_in: LogInFn,
    refresh_timeout: Duration,
    clock: SharedClock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cached: Option<CachedToken>,
    refresh: Option<Refresh>,
    /// The number of refreshes started, which is also the generation of the latest.
    refresh_count: u64,
    /// The generation of the latest token that was cached.
    cached_generation: u64,
    /// Refreshes up to this generation started before the latest `invalidate_token`.
    invalidated_generation: u64,
    /// Consecutive refreshes that failed, with the last error.
    failures: Option<BackoffState<Arc<Error>>>,
    /// Consecutive new tokens that got a 401, with the generation of the last.
    rejections: Option<BackoffState<u64>>,
}

struct CachedToken {
    token: IssuedToken,
    refresh_at: Option<Instant>,
    expires_at: Option<Instant>,
}

impl CachedToken {
    /// The lifetime counts from `requested_at`, because the time of issue is unknown.
    fn new(token: IssuedToken, requested_at: Instant) -> Self {
        let subtract_margin =
            |lifetime: Duration| lifetime - (lifetime / 10).min(MAX_REFRESH_MARGIN);
        let to_instant = |offset| requested_at.checked_add(offset);
        Self {
            refresh_at: token.lifetime.map(subtract_margin).and_then(to_instant),
            expires_at: token.lifetime.and_then(to_instant),
            token,
        }
    }
}

struct BackoffState<T> {
    count: u32,
    retry_at: Instant,
    last: T,
}

impl<T> BackoffState<T> {
    /// Returns the state after one more failure. `elapsed` of its delay has already passed.
    fn advance(previous: Option<&Self>, last: T, now: Instant, elapsed: Duration) -> Self {
        let count = previous.map_or(1, |previous| previous.count.saturating_add(1));
        Self {
            count,
            retry_at: now + REFRESH_BACKOFF.delay(count, None).saturating_sub(elapsed),
            last,
        }
    }

    fn is_active(&self, now: Instant) -> bool {
        now < self.retry_at
    }
}

impl State {
    fn unexpired_token(&self, now: Instant) -> Option<&CachedToken> {
        self.cached.as_ref().filter(|cached| cached.expires_at.is_none_or(|time| now < time))
    }

    /// Returns the unexpired token, unless a refresh is both due and allowed by the backoff.
    fn usable_token(&self, clock: &SharedClock) -> Option<IssuedToken> {
        let cached = self.cached.as_ref()?;
        let is_usable = cached.refresh_at.is_none_or(|refresh_at| {
            let now = clock.now();
            now < refresh_at || self.active_failures(now).and(self.unexpired_token(now)).is_some()
        });
        is_usable.then(|| cached.token.clone())
    }

    fn active_failures(&self, now: Instant) -> Option<&BackoffState<Arc<Error>>> {
        self.failures.as_ref().filter(|failures| failures.is_active(now))
    }

    fn record_result(&mut self, refresh: &Refresh, result: &RefreshResult, now: Instant) {
        match result {
            _ if refresh.generation <= self.invalidated_generation => {}
            Ok(token) => {
                self.cached = Some(CachedToken::new(token.clone(), refresh.started_at));
                self.cached_generation = refresh.generation;
                self.failures = None;
            }
            Err(error) => {
                let elapsed = refresh.suspended_for.unwrap_or_default();
                let previous = self.failures.as_ref();
                self.failures =
                    Some(BackoffState::advance(previous, Arc::clone(error), now, elapsed));
            }
        }
    }
}

/// Counts a call as a waiter of the refresh of `generation`, until it is dropped.
struct Waiter<'a> {
    auth: &'a Auth,
    generation: u64,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(refresh) = &mut self.auth.lock_state().refresh
            && refresh.generation == self.generation
        {
            refresh.remove_waiter(self.auth.clock.now());
        }
    }
}

impl Auth {
    pub(crate) fn new(log_in: LogInFn, refresh_timeout: Duration, clock: SharedClock) -> Self {
        Self { log_in, refresh_timeout, clock, state: Mutex::default() }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        lock_unpoisoned(&self.state)
    }

    /// Returns the token if it can be sent without a refresh.
    pub(crate) fn cached_token(&self) -> Option<IssuedToken> {
        self.lock_state().usable_token(&self.clock)
    }

    /// Returns a refreshed token, or an unexpired one if the refresh fails or is slow.
    /// Dropping the future does not cancel the refresh.
    pub(crate) async fn acquire_token<A>(&self) -> Result<IssuedToken, Error<A>> {
        let find_fallback = || {
            self.lock_state().unexpired_token(self.clock.now()).map(|cached| cached.token.clone())
        };
        let mut refreshed = pin!(self.wait_for_refresh());
        let result = match self.clock.timeout(self.fallback_delay(), refreshed.as_mut()).await {
            Some(result) => result,
            None => match find_fallback() {
                Some(token) => return Ok(token),
                None => refreshed.await,
            },
        };
        result.or_else(|error| find_fallback().ok_or_else(|| Error::copy_from(&error)))
    }

    /// Returns how long a call waits for a refresh before it sends the unexpired token. The other
    /// half of the token's remaining lifetime, and of the attempt timeout, is left for the request.
    fn fallback_delay(&self) -> Option<Duration> {
        let now = self.clock.now();
        let expires_at = self.lock_state().unexpired_token(now)?.expires_at?;
        Some((expires_at - now).min(self.refresh_timeout) / 2)
    }

    /// Joins the refresh in progress, or starts one if the backoff allows it.
    async fn wait_for_refresh(&self) -> RefreshResult {
        loop {
            let (mut future, generation, timeout, may_be_stale) = {
                let (mut state, now) = (self.lock_state(), self.clock.now());
                if let Some(token) = state.usable_token(&self.clock) {
                    return Ok(token);
                }
                // A timeout has already spaced the refreshes, and a retry needs a new one.
                if let Some(failures) = state.active_failures(now)
                    && failures.last.kind() != ErrorKind::Timeout
                {
                    let note = format!("the next refresh is in {:.1?}", failures.retry_at - now);
                    return Err(Arc::new(Error::copy_from(&failures.last).with_note(&note)));
                }
                let State { refresh, refresh_count, invalidated_generation, .. } = &mut *state;
                let refresh = refresh.get_or_insert_with(|| {
                    *refresh_count += 1;
                    Refresh::new(Arc::clone(&self.log_in), *refresh_count, now)
                });
                refresh.add_waiter(now);
                let timeout = self.refresh_timeout.saturating_sub(refresh.active_time(now));
                let may_be_stale = refresh.suspended_for.is_some()
                    || refresh.generation <= *invalidated_generation;
                (refresh.future.clone(), refresh.generation, timeout, may_be_stale)
            };
            let _waiter = Waiter { auth: self, generation };
            let future = poll_fn(|cx| {
                let _guard = PolledAuthGuard(POLLED_AUTH.replace(self.address()));
                Pin::new(&mut future).poll(cx)
            });
            let result = self.clock.timeout(Some(timeout), future).await.unwrap_or_else(|| {
                Err(Arc::new(Error::unsent_timeout().with_note("`auth` did not return")))
            });
            self.finish_refresh(generation, &result);
            // The result of a resumed or invalidated refresh can be out of date, so the cache decides.
            if !may_be_stale {
                return result;
            }
        }
    }

    /// Records `result`, unless another waiter has already finished the refresh of `generation`.
    fn finish_refresh(&self, generation: u64, result: &RefreshResult) {
        let mut state = self.lock_state();
        let refresh = state.refresh.take_if(|refresh| refresh.generation == generation);
        if let Some(refresh) = &refresh {
            state.record_result(refresh, result, self.clock.now());
        }
        // Dropping a refresh that timed out runs the user's code, which may call `invalidate_token`.
        drop(state);
    }

    /// Returns `true` if this thread is polling the `log_in` function. A call that it makes must not
    /// wait for the token.
    pub(crate) fn is_polling_refresh(&self) -> bool {
        POLLED_AUTH.get() == self.address()
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Discards the token and both backoffs. A refresh in progress completes, but is not cached.
    pub(crate) fn invalidate_token(&self) {
        let mut state = self.lock_state();
        state.invalidated_generation = state.refresh_count;
        (state.cached, state.failures, state.rejections) = (None, None, None);
    }

    /// Records a 401 for `token`, and returns `true` if a resend would get a different token.
    /// `is_first_token` is false if the call has already been resent after a 401.
    pub(crate) fn record_unauthorized(&self, token: &IssuedToken, is_first_token: bool) -> bool {
        let (mut state, now) = (self.lock_state(), self.clock.now());
        if token.generation != state.cached_generation
            || token.generation <= state.invalidated_generation
        {
            return true;
        }
        let rejections = state.rejections.as_ref();
        if !is_first_token {
            if rejections.is_none_or(|rejections| rejections.last != token.generation) {
                state.rejections =
                    Some(BackoffState::advance(rejections, token.generation, now, Duration::ZERO));
            }
            return false;
        }
        let may_refresh = !rejections.is_some_and(|rejections| rejections.is_active(now));
        if may_refresh {
            state.cached = None;
        }
        may_refresh
    }

    /// Records that a call which was resent after a 401 got another status.
    pub(crate) fn record_accepted(&self) {
        self.lock_state().rejections = None;
    }
}
