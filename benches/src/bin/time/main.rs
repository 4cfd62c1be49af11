//! Timing benchmarks of ffetch and its peers, with interleaved runs.

mod cardinality;
mod closures;
mod layers;
mod loopback;
mod policies;
mod scale;

use ffetch_benches::executor::Executor;

fn main() {
    let (one_thread, two_threads) = (Executor::tokio(1), Executor::tokio(2));
    closures::print_table(one_thread);
    policies::print_table(one_thread, two_threads);
    layers::print_table(one_thread, two_threads);
    scale::print_table(one_thread);
    cardinality::print_table(one_thread, two_threads);
    loopback::print_table(one_thread);
}
