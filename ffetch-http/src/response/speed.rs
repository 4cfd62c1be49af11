//! `min_speed`: each `bytes_per_second × window` bytes must arrive within one `window` of waiting.
//! Time in which the caller does not read is not counted.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use ffetch_retry::internal::platform::Instant;
use ffetch_retry::internal::{DeadlineTimer, SharedClock};
use http_body::{Frame, SizeHint};

use crate::adapter::traits::Adapter;
use crate::settings::min_speed::MinSpeed;
use crate::settings::values::Settings;
use crate::types::body::{Body, BoxError};
use crate::types::sync::lock_unpoisoned;

#[derive(Default)]
struct Measurement {
    byte_count: u64,
    wait_time: Duration,
    has_completed_window: bool,
}

/// Measures the responses that make up one body. Clones share the measurement.
#[derive(Clone)]
pub(super) struct SpeedMonitor(Option<Arc<Meter>>);

struct Meter {
    min_speed: MinSpeed,
    clock: SharedClock,
    measurement: Mutex<Measurement>,
}

impl SpeedMonitor {
    pub(super) fn new<A: Adapter>(settings: &Settings<A>) -> Self {
        Self(settings.min_speed.map(|min_speed| {
            let clock = settings.call.clock.clone();
            Arc::new(Meter { min_speed, clock, measurement: Mutex::default() })
        }))
    }

    /// Returns a body that fails with [`MinSpeed`] if `body` is too slow.
    pub(super) fn wrap_body(&self, body: Body) -> Body {
        let Some(meter) = self.0.clone() else { return body };
        Body::wrap(MeteredBody {
            body,
            meter,
            timer: DeadlineTimer::new(None, None),
            waiting_since: None,
        })
    }

    /// Starts a new measurement after a failure. Returns `true` if the bytes of the previous one
    /// were fast enough to reset the retry count.
    pub(super) fn restart(&self) -> bool {
        self.0.as_ref().is_none_or(|meter| {
            let previous = std::mem::take(&mut *lock_unpoisoned(&meter.measurement));
            previous.has_completed_window
                || meter.min_speed.is_met(previous.byte_count, previous.wait_time)
        })
    }
}

struct MeteredBody {
    body: Body,
    meter: Arc<Meter>,
    timer: DeadlineTimer,
    waiting_since: Option<Instant>,
}

impl http_body::Body for MeteredBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, meter, timer, waiting_since } = self.get_mut();
        let Meter { min_speed, clock, measurement } = &**meter;
        let next = Pin::new(body).poll_frame(cx);
        let mut measurement = lock_unpoisoned(measurement);
        let now = clock.now();
        measurement.wait_time += waiting_since.take().map_or(Duration::ZERO, |since| now - since);
        if let Poll::Ready(Some(Ok(frame))) = &next {
            measurement.byte_count += frame.data_ref().map_or(0, Bytes::len) as u64;
            if min_speed.is_met(measurement.byte_count, min_speed.window) {
                *measurement = Measurement { has_completed_window: true, ..Measurement::default() };
            }
        }
        let remaining_time = min_speed.window.saturating_sub(measurement.wait_time);
        drop(measurement);
        if next.is_pending() {
            *waiting_since = Some(now);
        }
        let is_expired = remaining_time.is_zero() && next.is_pending();
        match timer.poll_with_timeout(Some(remaining_time), clock, cx, |_| next) {
            Poll::Ready(Ok(frame)) => Poll::Ready(frame),
            Poll::Pending if !is_expired => Poll::Pending,
            _ => Poll::Ready(Some(Err((*min_speed).into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
