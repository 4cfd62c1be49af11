//! A server with limited capacity, where rejecting a request also consumes capacity.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ffetch_http::http::Response;
use ffetch_http::{Body, BoxError, FnAdapter, from_fn};
use ffetch_retry::ManualClock;

/// The number of requests served per second when none are rejected.
pub const CAPACITY: u32 = 3_000;
/// The cost of a rejection, as a fraction of the cost of a served request.
const REJECTION_COST: f64 = 0.4;

/// From this time, the server accepts requests but does not respond.
pub const HANG_TIME: Duration = Duration::from_secs(10);
/// At this time, the server drops all pending requests and starts refusing connections.
const CRASH_TIME: Duration = Duration::from_secs(12);
pub const RECOVERY_TIME: Duration = Duration::from_secs(25);

pub const TICKS_PER_SECOND: u32 = 10;
pub const TICK: Duration = Duration::from_millis(1_000 / TICKS_PER_SECOND as u64);

#[derive(Clone)]
pub struct Server {
    clock: ManualClock,
    /// The number of requests received and served in each tick.
    ticks: Arc<Mutex<Vec<(u32, u32)>>>,
}

impl Server {
    pub fn new(clock: ManualClock) -> Self {
        Self { clock, ticks: Arc::default() }
    }

    pub fn adapter(&self) -> FnAdapter {
        let server = self.clone();
        from_fn(move |_| server.clone().handle_request())
    }

    async fn handle_request(self) -> Result<Response<Body>, BoxError> {
        let now = self.clock.elapsed();
        let is_down = (HANG_TIME..RECOVERY_TIME).contains(&now);
        let is_admitted = self.try_admit(now, is_down);
        if is_down {
            self.clock.sleep(CRASH_TIME.saturating_sub(now)).await;
            return Err("connection failed".into());
        }
        self.clock.sleep(Duration::from_millis(if is_admitted { 20 } else { 2 })).await;
        Ok(Response::builder().status(if is_admitted { 200 } else { 503 }).body(Body::empty())?)
    }

    fn try_admit(&self, now: Duration, is_down: bool) -> bool {
        let mut ticks = self.ticks.lock().expect("the `ticks` mutex should not be poisoned");
        let index = now.div_duration_f64(TICK) as usize;
        ticks.resize(index + 1, (0, 0));
        let rejected_count = index.checked_sub(1).map_or(0, |last| ticks[last].0 - ticks[last].1);
        let available_capacity =
            f64::from(CAPACITY / TICKS_PER_SECOND) - REJECTION_COST * f64::from(rejected_count);
        let (request_count, served_count) = &mut ticks[index];
        let is_admitted = !is_down && f64::from(*served_count) < available_capacity;
        *request_count += 1;
        *served_count += u32::from(is_admitted);
        is_admitted
    }

    pub fn get_tick_counts(&self, tick_count: usize) -> (Vec<u32>, Vec<u32>) {
        self.ticks
            .lock()
            .expect("the `ticks` mutex should not be poisoned")
            .iter()
            .copied()
            .take(tick_count)
            .unzip()
    }
}
