//! A fixed rate limit, set with `Rate::per_second`.

use ffetch_http::Rate;
use ffetch_testbed::{Algorithm, Batch, BatchResult, Feedback, Limiter};

fn run_batch(server_rate: f64, client_rate: f64) -> BatchResult {
    let batch = Batch::new(Limiter::new(
        Algorithm::TokenBucket(server_rate),
        server_rate,
        Feedback::Bare429,
    ));
    batch.run_with(|settings| settings.rate_limit(Rate::per_second(client_rate)))
}

#[test]
fn a_fixed_rate_is_reached_and_never_exceeded() {
    let result = run_batch(40.0, 20.0);
    assert_eq!((result.failed_calls, result.requests.len()), (0, 600));
    assert!(result.requests.windows(21).all(|window| window[20].0 - window[0].0 > 0.99));
    assert!(result.elapsed_seconds < 30.2, "{}", result.elapsed_seconds);
}

#[test]
fn a_fixed_rate_above_the_server_limit_is_reduced() {
    let result = run_batch(10.0, 40.0);
    assert_eq!(result.failed_calls, 0);
    assert!(result.rejections_per_call() < 0.15, "{}", result.rejections_per_call());
    assert!(result.elapsed_seconds < 59.0 * 1.08, "{}", result.elapsed_seconds);
}
