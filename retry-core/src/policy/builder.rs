//! The builder of a policy.

use std::convert::Infallible;
use std::fmt;

use super::handle::Policy;
use super::settings::{CallSettings, LimitSettings};
use crate::model::error::StopReason;
use crate::model::invalid_option::InvalidOption;
use crate::model::options::Options;
use crate::model::retry_event::RetryEvent;
use crate::runtime::platform::{MaybeSend, MaybeSync};
use crate::telemetry::callbacks::{Callbacks, OpenReason};

/// Builds a [`Policy`]. Each callback receives the call's key, which is `""` if it has none.
///
/// No callback is set by default, and two of one kind both run, in order. [`Policy`] has an example.
#[derive(Clone)]
#[must_use]
pub struct PolicyBuilder {
    pub(crate) call: CallSettings,
    pub(crate) limits: LimitSettings,
    callbacks: Callbacks,
}

impl Policy {
    /// Creates a builder with the default [`Options`], and no breaker, budget or limit.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }
}

impl PolicyBuilder {
    fn set_call(mut self, change: impl FnOnce(&mut CallSettings)) -> Self {
        change(&mut self.call);
        self
    }

    crate::call_setters!(backoff: "1 s", attempt_timeout: "Drops an attempt that runs this long. The default is `None`.");
    crate::limit_setters!("key", max_concurrent_per_key);

    /// Calls `hook` before each retry delay. A policy is not generic over the error type, so the
    /// event has no error. A call's own `on_retry` receives it.
    pub fn on_retry(
        mut self,
        hook: impl Fn(&str, &RetryEvent<'_, Infallible>) + MaybeSend + MaybeSync + 'static,
    ) -> Self {
        self.callbacks.on_retry.push(crate::shared!(hook(key, event)));
        self
    }

    /// Calls `hook` when a hedge starts.
    pub fn on_hedge(mut self, hook: impl Fn(&str) + MaybeSend + MaybeSync + 'static) -> Self {
        self.callbacks.on_hedge.push(crate::shared!(hook(key)));
        self
    }

    /// Calls `hook` when a call opens a circuit, and for each call that an open circuit rejects.
    pub fn on_circuit_open(
        mut self,
        hook: impl Fn(&str, OpenReason) + MaybeSend + MaybeSync + 'static,
    ) -> Self {
        self.callbacks.on_circuit_open.push(crate::shared!(hook(key, reason)));
        self
    }

    /// Calls `hook` when a probe closes a circuit.
    pub fn on_circuit_close(
        mut self,
        hook: impl Fn(&str) + MaybeSend + MaybeSync + 'static,
    ) -> Self {
        self.callbacks.on_circuit_close.push(crate::shared!(hook(key)));
        self
    }

    /// Calls `hook` once for each call, with its result. A dropped call is reported as `Cancelled`.
    pub fn on_complete(
        mut self,
        hook: impl Fn(&str, Result<(), StopReason>) + MaybeSend + MaybeSync + 'static,
    ) -> Self {
        self.callbacks.on_complete.push(crate::shared!(hook(key, result)));
        self
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidOption> {
        self.call.validate()?;
        self.limits.validate("max_concurrent_per_key")
    }

    /// Builds the policy.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first invalid option.
    pub fn build(self) -> Result<Policy, InvalidOption> {
        self.validate()?;
        Ok(Policy::from_parts(self.call, self.limits, self.callbacks))
    }
}

impl Default for PolicyBuilder {
    fn default() -> Self {
        Self {
            call: CallSettings::new(Options::new()),
            limits: LimitSettings::default(),
            callbacks: Callbacks::default(),
        }
    }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder")
            .field("options", &self.call.options)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
