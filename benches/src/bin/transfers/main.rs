//! Benchmarks failover and downloads against nginx on loopback. It requires nginx, curl, Linux and
//! 10 GB of disk space.

mod downloads;
mod failover;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("failed to build the runtime");
    if let [mode, url, path] = &std::env::args().skip(1).collect::<Vec<_>>()[..]
        && mode == downloads::CHILD_FLAG
    {
        return runtime.block_on(downloads::run_child(url, path));
    }
    runtime.block_on(failover::print_table());
    downloads::print_table();
}

fn compute_median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
