//! Concurrency limits and rate limits, which share one wait queue.

pub(crate) mod concurrency;
pub(crate) mod rate;
pub(crate) mod wait_queue;
