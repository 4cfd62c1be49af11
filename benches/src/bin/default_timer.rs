//! Benchmarks a call with timeouts and a cancel token on the default timer, which requires building
//! ffetch-retry without features.

use ffetch_benches::closures::{guard_with_ffetch, with_thread_timeout, yield_once};
use ffetch_benches::executor::Executor;
use ffetch_benches::table::{Ratio, Row, print_heading};
use ffetch_benches::{guard_with_backon_on, leak};

fn main() {
    print_heading("Closures with no runtime");
    let (executor, ffetch_token, peer_token) = (
        Executor::Futures,
        leak(ffetch_retry::CancelToken::new()),
        leak(tokio_util::sync::CancellationToken::new()),
    );
    let ffetch = executor.repeat(move || guard_with_ffetch(yield_once, ffetch_token));
    Row::new(
        format!("Guarded call ({})", executor.name()),
        Ratio::Overhead,
        executor.repeat(yield_once),
        ffetch,
    )
    .add_peer(
        "backon",
        executor.repeat(move || guard_with_backon_on!(with_thread_timeout, yield_once, peer_token)),
    )
    .target_ratio(0.4)
    .print();
}
