//! Spans and events. This is a separate binary because tracing's subscriber is global.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ffetch_http::adapter::Build;
use ffetch_http::{Backoff, BoxError, Breaker, Client};
use ffetch_testbed::{Server, reset, status};
use tracing::field::{Field, Visit};
use tracing::span::{Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

async fn make_failing_calls<A: Build>() {
    let server = Server::script([reset(), status(503)]);
    let settings = Client::<A>::builder().retries(1).backoff(Backoff::constant(Duration::ZERO));
    let client =
        settings.breaker(Breaker::consecutive(1, Duration::from_secs(60))).build().unwrap();
    let url = format!("http://user:pw9@{}/path?key=k3y", server.address());
    assert!(client.get(&url).header("x-token", "t0ken").await.is_ok());
    assert!(client.get(&url).await.is_err());
}

async fn make_authenticated_call() {
    let server = Server::script([status(401), status(200)]);
    let settings = ffetch_reqwest::Client::builder().base_url(server.url()).context_id("x-id");
    let client = settings.auth(|| async { Ok::<_, BoxError>("t0ken") }).build().unwrap();
    assert_eq!(client.get("a").header("x-id", "call-7").await.unwrap().status(), 200);
}

/// The names of the fields recorded as `i64`. OpenTelemetry exports an unsigned number as a string.
#[derive(Clone, Default)]
struct IntegerFields(Arc<Mutex<BTreeSet<&'static str>>>);

impl Visit for IntegerFields {
    fn record_i64(&mut self, field: &Field, _: i64) {
        self.0.lock().unwrap().insert(field.name());
    }

    fn record_u64(&mut self, field: &Field, _: u64) {
        panic!("{field} is unsigned");
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: Subscriber> Layer<S> for IntegerFields {
    fn on_record(&self, _: &Id, values: &Record<'_>, _: Context<'_, S>) {
        values.record(&mut self.clone());
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() == "ffetch" {
            event.record(&mut self.clone());
        }
    }
}

#[tokio::test]
async fn a_call_emits_a_span_and_events_with_integer_fields_and_no_secrets() {
    let mut file = tempfile::tempfile().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::CLOSE);
    let (subscriber, integer_fields) = (subscriber.with_ansi(false), IntegerFields::default());
    subscriber.with_writer(file.try_clone().unwrap()).finish().with(integer_fields.clone()).init();
    make_failing_calls::<ffetch_reqwest::Reqwest>().await;
    make_failing_calls::<ffetch_surf::Surf>().await;
    make_authenticated_call().await;

    for field in ["server.port", "http.response.status_code", "http.request.resend_count"] {
        assert!(integer_fields.0.lock().unwrap().contains(field), "{field}");
    }
    let mut log = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    for expected in [
        "ffetch: attempt http.request.resend_count=1",
        "ffetch: attempt failed error.type=Network",
        "ffetch: retrying attempt=1 delay=0ns",
        "ffetch: giving up attempts=2 reason=retries exhausted",
        "ffetch: circuit changed circuit.state=\"open\"",
        "http.response.status_code=503 error.type=\"503\"",
        "error.type=\"CircuitOpen\"",
    ] {
        let lines: Vec<_> = log.lines().filter(|line| line.contains(expected)).collect();
        assert_eq!(lines.len(), 2, "{expected} in:\n{log}");
        let is_in_span = |line: &&str| {
            line.contains("http.request.method=GET")
                && line.contains("server.address=\"127.0.0.1\"")
        };
        assert!(lines.iter().all(is_in_span), "{lines:?}");
    }
    assert!(log.contains("context_id=\"call-7\""), "{log}");
    assert!(!["pw9", "k3y", "t0ken"].iter().any(|secret| log.contains(secret)), "{log}");
}
