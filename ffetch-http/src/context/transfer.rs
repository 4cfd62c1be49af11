//! What is known of a call's sends. It outlives each attempt, because a timeout drops the attempt
//! before it is classified, and because an adapter reports progress from the connection's task.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use ffetch_retry::internal::AttemptProgress;
use ffetch_retry::internal::platform::Instant;
use url::Url;

use crate::protocol::classify::DeliveryState;
use crate::protocol::declared_length::DeclaredLength;
use crate::types::sync::lock_unpoisoned;

/// How far a running attempt has progressed, in order of precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SendStage {
    /// It is not running, or is in a hook.
    Idle,
    Connecting,
    /// It has received headers or an error. A body may follow.
    Responded,
    /// It has been sent, and has no response yet.
    Sent,
}

#[derive(Default)]
pub(crate) struct TransferState {
    is_idempotent: AtomicBool,
    /// The `SendStage` of the primary attempt, and that of its hedge.
    stages: [AtomicU8; 2],
    /// The maximum `DeliveryState` of the sends that have ended.
    delivery: AtomicU8,
    /// The base URL of the latest primary attempt, or of the hedge that won.
    base_index: AtomicUsize,
    details: Mutex<Details>,
}

#[derive(Default)]
struct Details {
    progress: AttemptProgress,
    /// The target of the running attempt's latest redirect.
    redirect_url: Option<Box<Url>>,
    /// The length of a body that an earlier attempt failed to read.
    declared_length: Option<Box<DeclaredLength>>,
}

impl TransferState {
    pub(super) fn new(is_idempotent: bool) -> Self {
        Self { is_idempotent: is_idempotent.into(), ..Self::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Details> {
        lock_unpoisoned(&self.details)
    }

    /// Returns `true` if the request may be applied twice without harm.
    pub(crate) fn is_idempotent(&self) -> bool {
        self.is_idempotent.load(Relaxed)
    }

    /// Records that `transform_request` has changed the method to one that is not idempotent.
    pub(crate) fn clear_idempotent(&self) {
        self.is_idempotent.store(false, Relaxed);
    }

    pub(crate) fn set_stage(&self, is_hedge: bool, stage: SendStage) {
        self.stages[usize::from(is_hedge)].store(stage as u8, Relaxed);
    }

    pub(crate) fn reset_stages(&self) {
        self.stages.iter().for_each(|stage| stage.store(SendStage::Idle as u8, Relaxed));
    }

    /// Returns the maximum of the stages of the attempt and its hedge.
    pub(crate) fn stage(&self) -> SendStage {
        let index = self.stages[0].load(Relaxed).max(self.stages[1].load(Relaxed));
        [SendStage::Idle, SendStage::Connecting, SendStage::Responded, SendStage::Sent]
            [usize::from(index)]
    }

    /// Only the call's own task records a delivery, so no atomic read-modify-write is needed.
    pub(crate) fn record_delivery(&self, delivery: DeliveryState) {
        self.delivery.store(self.delivery.load(Relaxed).max(delivery as u8), Relaxed);
    }

    /// Returns `true` if a server may have received a send that has ended.
    pub(crate) fn has_arrived(&self) -> bool {
        self.delivery.load(Relaxed) != DeliveryState::NotSent as u8
    }

    /// Returns `true` if a server may have applied a send, whether that has ended or is in flight.
    pub(crate) fn is_maybe_applied(&self) -> bool {
        self.delivery.load(Relaxed) == DeliveryState::MaybeApplied as u8
            || self.stage() == SendStage::Sent
    }

    pub(crate) fn base_index(&self) -> usize {
        self.base_index.load(Relaxed)
    }

    pub(crate) fn set_base_index(&self, index: usize) {
        self.base_index.store(index, Relaxed);
    }

    /// Discards the progress and the redirect of the previous attempt.
    pub(crate) fn reset_attempt(&self) {
        let mut details = self.lock();
        (details.progress, details.redirect_url) = (AttemptProgress::default(), None);
    }

    pub(crate) fn get_progress(&self) -> AttemptProgress {
        self.lock().progress
    }

    pub(super) fn record_progress(&self, now: Instant, is_timeout_paused: bool) {
        let progress = &mut self.lock().progress;
        (progress.last_progress_at, progress.is_timeout_paused) = (Some(now), is_timeout_paused);
    }

    pub(super) fn record_upload_progress(&self, now: Instant) {
        self.lock().progress.last_progress_at = Some(now);
    }

    /// Records that the attempt is sent at `now`, after waiting for a hook or a permit.
    pub(crate) fn record_delayed_send(&self, now: Instant) {
        self.lock().progress.sent_at = Some(now);
    }

    pub(super) fn get_redirect_url(&self) -> Option<Url> {
        self.lock().redirect_url.as_deref().cloned()
    }

    pub(crate) fn set_redirect_url(&self, url: Url) {
        self.lock().redirect_url = Some(Box::new(url));
    }

    pub(crate) fn get_declared_length(&self) -> Option<DeclaredLength> {
        self.lock().declared_length.as_deref().cloned()
    }

    pub(crate) fn set_declared_length(&self, length: DeclaredLength) {
        self.lock().declared_length = Some(Box::new(length));
    }
}
