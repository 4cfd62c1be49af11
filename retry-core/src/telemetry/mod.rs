//! Observability. One [`Event`](event::Event) feeds the counters, tracing and the callbacks.

pub(crate) mod callbacks;
pub(crate) mod event;
pub(crate) mod stats;
