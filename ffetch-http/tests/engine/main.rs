//! Tests of the HTTP engine, on the manual clock and an in-memory transport.

mod auth;
mod base_url;
mod body;
mod body_permits;
mod breaker;
mod classify;
mod config;
mod cost;
mod dedupe;
mod failover;
mod hedge;
mod limit;
mod mocks;
mod model;
mod rate;
mod rate_limit_headers;
mod reentrancy;
mod tasks;
mod throttle;
mod timing;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ffetch_http::http::{Request, Response};
use ffetch_http::{
    Backoff, Body, BoxError, Client, ClientBuilder, FnAdapter, ManualClock, from_fn,
};
use futures::StreamExt;

use crate::tasks::Tasks;

const URL: &str = "http://mock/";

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Returns a default builder with a constant backoff of 1 s.
fn new_builder() -> ClientBuilder<FnAdapter> {
    Client::builder().backoff(Backoff::constant(secs(1)))
}

fn build_response(status_code: u16) -> Response<Body> {
    Response::builder().status(status_code).body(Body::empty()).unwrap()
}

type Headers = &'static [(&'static str, &'static str)];

fn build_response_with_headers(status_code: u16, headers: &[(&str, &str)]) -> Response<Body> {
    let head = Response::builder().status(status_code);
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
    head.body(Body::empty()).unwrap()
}

/// Returns a marker response that `Mock` converts to a `ConnectionReset` error.
fn build_connection_reset() -> Response<Body> {
    Response::builder().extension(io::ErrorKind::ConnectionReset).body(Body::empty()).unwrap()
}

/// Returns a 200 with `Content-Length: length`. Its body yields `byte_count` bytes, each after
/// `chunk_delay`.
fn build_slow_response(
    clock: &ManualClock,
    chunk_delay: Duration,
    byte_count: usize,
    length: usize,
) -> Response<Body> {
    let clock = clock.clone();
    let chunks = futures::stream::iter(0..byte_count)
        .then(move |_| clock.sleep(chunk_delay))
        .map(|()| Ok::<_, BoxError>("x"));
    let head = Response::builder().header("content-length", length).header("etag", "\"v\"");
    head.body(Body::from_stream(chunks, None)).unwrap()
}

/// Reads the body to its end, and returns its length.
async fn read_body_length(response: Response<Body>) -> Result<usize, BoxError> {
    let (mut body, mut length) = (response.into_body(), 0);
    while let Some(chunk) = body.chunk().await? {
        length += chunk.len();
    }
    Ok(length)
}

/// Returns a 206 with the last byte of a two-byte body, which arrives after `chunk_delay`.
fn build_last_byte_response(clock: &ManualClock, chunk_delay: Duration) -> Response<Body> {
    let mut response = build_slow_response(clock, chunk_delay, 1, 1);
    *response.status_mut() = 206.try_into().unwrap();
    response.headers_mut().insert("content-range", "bytes 1-1/2".try_into().unwrap());
    response
}

/// A client over a scripted transport. The script returns the latency and response of each request.
struct Mock {
    client: Client,
    clock: ManualClock,
    arrivals: Arc<Mutex<Vec<(Duration, String)>>>,
}

impl Mock {
    fn new(
        builder: ClientBuilder<FnAdapter>,
        script: impl Fn(usize, &Request<Body>) -> (Duration, Response<Body>) + Send + Sync + 'static,
    ) -> Self {
        Self::with_clock(builder, move |index, request, _| script(index, request))
    }

    /// Like `new`, but also passes the clock to `script`.
    fn with_clock<F>(builder: ClientBuilder<FnAdapter>, script: F) -> Self
    where
        F: Fn(usize, &Request<Body>, &ManualClock) -> (Duration, Response<Body>)
            + Send
            + Sync
            + 'static,
    {
        let (clock, arrivals) = (ManualClock::new(), Arc::new(Mutex::new(Vec::new())));
        let (server_clock, log) = (clock.clone(), arrivals.clone());
        let client = builder.clock(clock.clone()).wrap(from_fn(move |request| {
            let mut log = log.lock().unwrap();
            let (latency, response) = script(log.len(), &request, &server_clock);
            log.push((server_clock.elapsed(), request.uri().path().to_owned()));
            let sleep = server_clock.sleep(latency);
            async move {
                sleep.await;
                match response.extensions().get::<io::ErrorKind>() {
                    Some(kind) => Err(io::Error::from(*kind)),
                    None => Ok(response),
                }
            }
        }));
        Self { client, clock, arrivals }
    }

    /// Responds with each `(latency in ms, status)` of `steps` in order, and then repeats the last.
    fn script(builder: ClientBuilder<FnAdapter>, steps: &'static [(u64, u16)]) -> Self {
        Self::new(builder, |index, _| {
            let (latency, status_code) = steps[index.min(steps.len() - 1)];
            (ms(latency), build_response(status_code))
        })
    }

    fn get_status(&self) -> Result<u16, ffetch_http::Error> {
        self.clock.run(self.client.get(URL).send()).map(|response| response.status().as_u16())
    }

    /// Runs `test`, and panics if it deadlocks.
    fn run<T>(&self, test: impl Future<Output = T>) -> T {
        Tasks::run(&self.clock, |_| test)
    }

    /// Returns the arrival time of each request, in milliseconds.
    fn arrival_times_ms(&self) -> Vec<u128> {
        self.arrivals.lock().unwrap().iter().map(|(time, _)| time.as_millis()).collect()
    }
}

fn build_proptest_config(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
