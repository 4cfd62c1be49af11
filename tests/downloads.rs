//! Heap usage during a download. This is a separate binary because it measures process memory.

#![cfg(feature = "surf")]

use std::alloc::System;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ffetch_http::adapter::Build;
use ffetch_http::{Bytes, Client};
use ffetch_testbed::{Server, file};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MB: usize = 1 << 20;

fn count_live_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

async fn assert_heap_is_bounded<A: Build>(server: &Server) {
    let (client, directory) = (Client::<A>::new().unwrap(), tempfile::tempdir().unwrap());
    let (baseline, peak) = (count_live_bytes(), Arc::new(AtomicUsize::new(0)));
    let peak_recorder = peak.clone();
    let request = client.get(server.url()).on_progress(move |_| {
        peak_recorder.fetch_max(count_live_bytes(), Relaxed);
    });
    let saved = request.download(directory.path().join("file")).await.unwrap();
    let (peak, length) = (peak.load(Relaxed), saved.length as usize);
    assert!(length == 200 * MB && peak > 0);
    assert!(peak < baseline + 16 * MB, "the heap grew from {baseline} to {peak}");
}

#[test]
fn heap_usage_does_not_grow_with_the_file_size() {
    let content = Bytes::from(vec![0; 200 * MB]);
    let server = Server::new(move |request| file(request, "\"1\"", &content).truncate_at(70 * MB));
    let check_both_adapters = || async {
        assert_heap_is_bounded::<ffetch_reqwest::Reqwest>(&server).await;
        assert_heap_is_bounded::<ffetch_surf::Surf>(&server).await;
    };
    tokio::runtime::Runtime::new().unwrap().block_on(check_both_adapters());
    async_std::task::block_on(check_both_adapters());
}
