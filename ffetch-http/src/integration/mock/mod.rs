//! An in-memory server, for testing code that uses a client. It needs the `test-util` feature.
//!
//! ```
//! # use ffetch_http::{Client, ManualClock, mock::{self, Mock}};
//! # use std::time::Duration;
//! let clock = ManualClock::new();
//! let server = Mock::script([mock::status(503).header("retry-after", 60), mock::ok("done")]);
//! let client: Client = Client::builder().clock(clock.clone()).mock(&server);
//!
//! let received = clock.run(client.get("https://api.example.com/").recv_text())?;
//! assert_eq!((received.body.as_str(), server.requests().len()), ("done", 2));
//! assert!(clock.elapsed() >= Duration::from_secs(60));
//! # Ok::<(), ffetch_http::Error>(())
//! ```
//!
//! It uses the client's clock, so tokio's paused time works too. The manual has
//! [more on testing](../manual/sdks/index.html#testing).

mod reply;
mod server;

pub use reply::{Reply, hang, json, ok, refuse, reset, status};
pub use server::Mock;

/// A request that a [`Mock`] received.
pub type Request = http::Request<bytes::Bytes>;
