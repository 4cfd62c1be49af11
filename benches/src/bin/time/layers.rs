//! Benchmarks the overhead of the HTTP layer over an in-memory transport.

use std::time::Duration;

use ffetch_benches::closures::{ATTEMPT_TIMEOUT, ThreeRetries};
use ffetch_benches::executor::Executor;
use ffetch_benches::leak;
use ffetch_benches::stacks::{MockTransport, build_reqwest_retry, read_body};
use ffetch_benches::table::{Ratio::Overhead, Row, print_heading};
use ffetch_http::{Body, BoxError, Breaker, Budget, Rate, RetryLayer, http};
use ffetch_reqwest::{Client, ClientBuilder, RetryMiddleware};
use tower::{ServiceBuilder, ServiceExt};

/// ffetch and the peer run in the same middleware stack, so its cost is equal for both.
fn build_middleware_row(
    name: &str,
    executor: Executor,
    transport: MockTransport,
    builder: ClientBuilder,
) -> Row {
    let transport = leak(transport);
    let (ffetch_stack, peer) = (
        transport.build_client(RetryMiddleware::new(builder)),
        transport.build_client(build_reqwest_retry()),
    );
    let bare = executor.repeat(move || {
        read_body(
            async move { Ok::<_, ()>(transport.handle_request(transport.build_request()).await) },
        )
    });
    let ffetch =
        executor.repeat(move || read_body(ffetch_stack.execute(transport.build_request())));
    Row::new(format!("{name} ({})", executor.name()), Overhead, bare, ffetch).add_peer(
        "reqwest-retry",
        executor.repeat(move || read_body(peer.execute(transport.build_request()))),
    )
}

pub fn print_table(one_thread: Executor, two_threads: Executor) {
    print_heading("The middleware and the tower layer, over an in-memory transport");
    let (new_transport, new_builder) = (|| MockTransport::new(3, 0, 1_000), Client::builder);
    let breaker = Breaker::consecutive(5, Duration::from_secs(30));
    for executor in [one_thread, two_threads] {
        build_middleware_row("GET of 1 kB", executor, new_transport(), new_builder()).print();
        let guarded =
            new_builder().breaker(breaker).budget(Budget::new(0.1, 10)).max_concurrent(64);
        build_middleware_row(
            "With a breaker, a budget and a limit",
            executor,
            new_transport(),
            guarded,
        )
        .print();
        build_middleware_row(
            "With an adaptive rate",
            executor,
            new_transport(),
            new_builder().rate_limit(Rate::adaptive()),
        )
        .print();
    }
    print_tower_row(one_thread);
}

fn print_tower_row(executor: Executor) {
    async fn handle_request<B>(_: http::Request<B>) -> Result<http::Response<Body>, BoxError> {
        Ok(http::Response::new(Body::empty()))
    }
    let template = leak(
        http::Request::get("http://127.0.0.1/v1/items/42")
            .header("x-a", "1")
            .body(String::new())
            .expect("invalid request"),
    );
    let ffetch_stack =
        leak(ServiceBuilder::new().layer(RetryLayer::default()).service_fn(handle_request::<Body>));
    let peer_stack = leak(
        ServiceBuilder::new()
            .retry(ThreeRetries(0))
            .timeout(ATTEMPT_TIMEOUT)
            .service_fn(handle_request::<String>),
    );
    Row::new(
        format!("As a tower layer ({})", executor.name()),
        Overhead,
        executor.repeat(move || handle_request(template.clone())),
        executor.repeat(move || ffetch_stack.clone().oneshot(template.clone())),
    )
    .add_peer("tower", executor.repeat(move || peer_stack.clone().oneshot(template.clone())))
    .print();
}
