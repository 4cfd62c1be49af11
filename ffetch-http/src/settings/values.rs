//! The values of the settings, and their defaults.

use std::sync::Arc;
use std::time::Duration;

use ffetch_retry::internal::CallSettings;
use ffetch_retry::{Backoff, Options};

use super::hooks::{HookList, Hooks};
use super::min_speed::MinSpeed;
use crate::adapter::traits::Adapter;

const DEFAULT_OPTIONS: Options = Options::new()
    .backoff(Backoff::exponential(Duration::from_millis(200), 2.0))
    .attempt_timeout(Some(Duration::from_secs(30)));

#[derive(Clone)]
pub(crate) struct Settings<A: Adapter> {
    pub(crate) call: CallSettings,
    pub(crate) idempotent: Option<bool>,
    pub(crate) idempotency_key: bool,
    /// `None` uses the attempt timeout.
    pub(crate) read_timeout: Option<Option<Duration>>,
    pub(crate) buffered: bool,
    pub(crate) max_buffer: u64,
    pub(crate) resume: bool,
    pub(crate) min_speed: Option<MinSpeed>,
    /// A file download verifies the bytes, so the body can be resumed without a validator.
    pub(crate) has_checksum: bool,
    pub(crate) hedge_after: Option<Duration>,
    pub(crate) hedge_write: bool,
    pub(crate) max_redirects: Option<usize>,
    pub(crate) hooks: Arc<Hooks<A>>,
    /// These are a request's copy of the client's settings.
    is_override: bool,
}

impl<A: Adapter> Default for Settings<A> {
    fn default() -> Self {
        Self {
            call: CallSettings::new(DEFAULT_OPTIONS),
            idempotent: None,
            idempotency_key: false,
            read_timeout: None,
            buffered: false,
            max_buffer: 256 * 1024 * 1024,
            resume: true,
            min_speed: None,
            has_checksum: false,
            hedge_after: None,
            hedge_write: false,
            max_redirects: None,
            hooks: Arc::new(Hooks::NONE),
            is_override: false,
        }
    }
}

impl<A: Adapter> Settings<A> {
    pub(crate) fn clone_for_request(&self) -> Self {
        Self { is_override: true, ..self.clone() }
    }

    pub(crate) fn hooks_mut(&mut self) -> &mut Hooks<A> {
        Arc::make_mut(&mut self.hooks)
    }

    /// Returns the hooks of one kind that this builder has set. A request's hooks replace the client's.
    pub(crate) fn hook_list_mut<F: ?Sized>(
        &mut self,
        select: fn(&mut Hooks<A>) -> &mut HookList<F>,
    ) -> &mut Vec<Arc<F>> {
        let (is_override, list) = (self.is_override, select(self.hooks_mut()));
        if std::mem::replace(&mut list.is_override, is_override) != is_override {
            list.hooks.clear();
        }
        &mut list.hooks
    }

    pub(crate) fn has_default_backoff(&self) -> bool {
        self.call.options.get_backoff() == DEFAULT_OPTIONS.get_backoff()
    }

    /// Returns the timeout for each chunk of a response body.
    pub(crate) fn read_timeout(&self) -> Option<Duration> {
        self.read_timeout.unwrap_or(self.call.options.get_attempt_timeout())
    }
}
