//! Detects a permit holder that is no longer polled, such as a response body that nobody reads.

use std::task::Waker;
use std::time::Duration;

use crate::limit::wait_queue::WakeList;
use crate::runtime::platform::Instant;
use crate::runtime::sync::{Mutex, lock_unpoisoned};

/// A holder that has not been polled for this long is idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The time at which a permit holder was last polled.
///
/// ffetch spawns no task, so the calls that wait for the permit check this themselves.
#[derive(Debug)]
pub struct IdleTracker(Mutex<LastPoll>);

#[derive(Debug)]
struct LastPoll {
    at: Instant,
    /// The task that polled, if the result was `Pending`.
    waker: Option<Waker>,
}

impl IdleTracker {
    /// Creates a tracker that was last polled at `now`.
    pub fn new(now: Instant) -> Self {
        Self(Mutex::new(LastPoll { at: now, waker: None }))
    }

    /// Records a poll. `waker` is that of the task, if the result was `Pending`.
    pub fn record_poll(&self, now: Instant, waker: Option<&Waker>) {
        let poll = LastPoll { at: now, waker: waker.cloned() };
        let _previous = std::mem::replace(&mut *lock_unpoisoned(&self.0), poll);
    }

    /// Returns the time until the holder is idle, or `None` if it already is.
    pub fn time_until_idle(&self, now: Instant) -> Option<Duration> {
        self.check_idle(now, &mut WakeList::default())
    }

    /// As `time_until_idle`. A task can abandon a pending read without notice, so one that appears to
    /// be waiting is woken, and has one more timeout in which to poll again.
    pub(super) fn check_idle(&self, now: Instant, wakers: &mut WakeList) -> Option<Duration> {
        let mut last_poll = lock_unpoisoned(&self.0);
        if now >= last_poll.at + IDLE_TIMEOUT {
            wakers.push(last_poll.waker.take()?);
            last_poll.at = now;
        }
        Some(last_poll.at + IDLE_TIMEOUT - now)
    }
}
