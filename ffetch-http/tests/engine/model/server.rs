//! A server that injects random faults, and asserts the concurrency limits on each request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;

use crate::*;

pub const CONTENT: &[u8] = b"abcd";

/// The server's record of one call.
#[derive(Default)]
pub struct CallRecord {
    pub origin: usize,
    pub may_hedge: bool,
    /// The time from which the call is allowed to run without a permit.
    pub permit_release_time: Option<Duration>,
    /// The arrival time of the body, if a response hook received it before the caller.
    pub unread_since: Option<Duration>,
    /// The number of its requests and bodies that are in flight.
    pub in_flight_count: usize,
    pub arrival_count: usize,
    /// The number of its requests that arrived and were not rejected with 429.
    pub applied_count: usize,
}

pub struct ServerState {
    pub rng: fastrand::Rng,
    pub calls: Vec<CallRecord>,
    pub is_healthy: bool,
}

#[derive(Clone)]
pub struct Server {
    pub clock: ManualClock,
    pub max_concurrent: usize,
    pub max_per_origin: usize,
    pub state: Arc<Mutex<ServerState>>,
}

struct InFlightGuard(Server, usize);

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.lock_state().calls[self.1].in_flight_count -= 1;
    }
}

impl Server {
    pub fn lock_state(&self) -> MutexGuard<'_, ServerState> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn choose_random<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.lock_state().rng.usize(..choices.len())]
    }

    /// Returns the ID and URL of a new call.
    pub fn register_call(&self, origin: usize, may_hedge: bool) -> (usize, String) {
        let calls = &mut self.lock_state().calls;
        calls.push(CallRecord { origin, may_hedge, ..CallRecord::default() });
        (calls.len() - 1, format!("http://host{origin}/{}", calls.len() - 1))
    }

    pub fn record_permit_release(&self, id: usize, release_time: Duration) {
        let permit_release_time = &mut self.lock_state().calls[id].permit_release_time;
        *permit_release_time =
            Some(permit_release_time.map_or(release_time, |earlier| earlier.min(release_time)));
    }

    fn begin_request(&self, id: usize) -> InFlightGuard {
        let (now, mut state) = (self.clock.elapsed(), self.lock_state());
        let call = &mut state.calls[id];
        call.in_flight_count += 1;
        assert!(
            call.in_flight_count <= 1 + usize::from(call.may_hedge),
            "call {id} has too many concurrent attempts"
        );
        let mut permit_holders = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, call) in state.calls.iter().enumerate() {
            if call.in_flight_count > 0 && call.permit_release_time.is_none_or(|time| now < time) {
                permit_holders.entry(call.origin).or_default().insert(id);
            }
        }
        let counts = || permit_holders.values().map(BTreeSet::len);
        let is_within_limits = counts().sum::<usize>() <= self.max_concurrent
            && counts().all(|count| count <= self.max_per_origin);
        assert!(
            is_within_limits,
            "call {id} exceeded a concurrency limit at {now:?}: {permit_holders:?}"
        );
        InFlightGuard(self.clone(), id)
    }

    pub async fn handle_request(self, request: Request<Body>) -> io::Result<Response<Body>> {
        let id = request.uri().path()[1..].parse().unwrap();
        let guard = self.begin_request(id);
        if self.lock_state().is_healthy {
            self.clock.sleep(ms(10)).await;
            return Ok(build_response(200));
        }
        let Some(status_code) = self.choose_random(&[
            None,
            Some(0),
            Some(429),
            Some(503),
            Some(404),
            Some(200),
            Some(200),
            Some(200),
            Some(200),
            Some(200),
        ]) else {
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        self.lock_state().calls[id].arrival_count += 1;
        self.lock_state().calls[id].applied_count += usize::from(status_code != 429);
        self.clock.sleep(ms(self.choose_random(&[0, 10, 10, 150, 700, 6_000]))).await;
        match status_code {
            0 => Err(io::ErrorKind::ConnectionReset.into()),
            200 => Ok(self.build_file_response(&request, guard)),
            _ => Ok(build_response(status_code)),
        }
    }

    fn build_file_response(self, request: &Request<Body>, guard: InFlightGuard) -> Response<Body> {
        let range = request.headers().get("range").map(|range| range.to_str().unwrap());
        let start_offset = range
            .map_or(0, |range| range["bytes=".len()..].split('-').next().unwrap().parse().unwrap());
        let mut head = Response::builder()
            .header("etag", "\"v\"")
            .header("content-length", CONTENT.len() - start_offset);
        if range.is_some() {
            head = head.status(206).header("content-range", format!("bytes {start_offset}-3/4"));
        }
        let chunks =
            futures::stream::unfold((start_offset, Some(guard)), move |(offset, guard)| {
                let server = self.clone();
                async move {
                    let guard = guard?;
                    server
                        .clock
                        .sleep(ms(server.choose_random(&[1, 1, 1, 1, 300, 1_500, 6_000])))
                        .await;
                    if server.choose_random(&[true, false, false, false, false, false]) {
                        return Some((Err("connection reset"), (offset, None)));
                    }
                    Some((
                        Ok(&CONTENT[offset..=offset]),
                        (offset + 1, (offset + 1 < CONTENT.len()).then_some(guard)),
                    ))
                }
            });
        head.body(Body::from_stream(chunks, None)).unwrap()
    }
}
