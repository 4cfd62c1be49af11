//! The client for `server.mjs`. `.ci/browser` starts that server, and runs the tests on each
//! platform.

use std::time::Duration;

use ffetch_reqwest::Client;
use ffetch_retry::{Clock, ThreadClock};
use serde::Deserialize;
#[cfg(not(target_arch = "wasm32"))]
pub use tokio::test as cross_platform_test;
#[cfg(target_arch = "wasm32")]
pub use wasm_bindgen_test::wasm_bindgen_test as cross_platform_test;

pub const SERVER_URL: &str = env!("FFETCH_TEST_SERVER");

/// A URL that responds with a sequence of scripted steps.
pub struct Script {
    pub url: String,
    id: u64,
}

#[derive(Debug, Deserialize)]
pub struct RecordedRequest {
    pub method: String,
    pub authorization: Option<String>,
    pub body: String,
    pub closed: bool,
}

impl Script {
    /// All platforms share one server, so IDs collide if a platform's random generator is not
    /// seeded.
    pub fn new(steps: &str) -> Self {
        let id = fastrand::u64(..);
        Self { url: format!("{SERVER_URL}/run/{id}/{steps}"), id }
    }

    pub async fn fetch_requests(&self) -> Vec<RecordedRequest> {
        let request = Client::new().unwrap().get(format!("{SERVER_URL}/requests/{}", self.id));
        request.recv_json().await.unwrap().body
    }

    /// Waits until `condition` holds for the requests received so far.
    pub async fn wait_until(&self, condition: impl Fn(&[RecordedRequest]) -> bool) {
        for _ in 0..500 {
            if condition(&self.fetch_requests().await) {
                return;
            }
            sleep(ms(20)).await;
        }
        panic!("timed out; the server received {:?}", self.fetch_requests().await);
    }
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn sleep(duration: Duration) {
    ThreadClock.sleep_until(ThreadClock.now() + duration).await;
}
