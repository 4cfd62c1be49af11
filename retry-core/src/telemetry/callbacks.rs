//! The callbacks of a policy. The first argument of each is the call's key.

use std::convert::Infallible;
use std::sync::Arc;

use super::event::Event;
use crate::model::error::StopReason;
use crate::model::retry_event::RetryEvent;

type OnRetry = dyn Fn(&str, &RetryEvent<'_, Infallible>) + Send + Sync;
type OnKey = dyn Fn(&str) + Send + Sync;
type OnCircuitOpen = dyn Fn(&str, OpenReason) + Send + Sync;
type OnComplete = dyn Fn(&str, Result<(), StopReason>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Callbacks {
    pub(crate) on_retry: Vec<Arc<OnRetry>>,
    pub(crate) on_hedge: Vec<Arc<OnKey>>,
    pub(crate) on_circuit_open: Vec<Arc<OnCircuitOpen>>,
    pub(crate) on_circuit_close: Vec<Arc<OnKey>>,
    pub(crate) on_complete: Vec<Arc<OnComplete>>,
}

/// Why `on_circuit_open` is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenReason {
    /// This call's failure opened the circuit. The call still returns its own result.
    ThresholdReached,
    /// The open circuit rejected this call.
    AlreadyOpen,
}

impl OpenReason {
    /// Returns the reason for which `event` calls `on_circuit_open`, if it does.
    #[inline(always)]
    pub(crate) fn from_event(event: Event<'_>) -> Option<Self> {
        match event {
            Event::CircuitOpened => Some(Self::ThresholdReached),
            Event::Rejected(StopReason::CircuitOpen) => Some(Self::AlreadyOpen),
            _ => None,
        }
    }
}

impl Callbacks {
    #[inline(always)]
    pub(crate) fn invoke(&self, key: &str, event: Event<'_>) {
        match event {
            Event::RetryScheduled(retry) => self.on_retry.iter().for_each(|hook| hook(key, retry)),
            Event::HedgeStarted => self.on_hedge.iter().for_each(|hook| hook(key)),
            Event::CircuitClosed => self.on_circuit_close.iter().for_each(|hook| hook(key)),
            Event::CallFinished(result) => {
                self.on_complete.iter().for_each(|hook| hook(key, result))
            }
            _ => {}
        }
        if let Some(reason) = OpenReason::from_event(event) {
            self.on_circuit_open.iter().for_each(|hook| hook(key, reason));
        }
    }
}
