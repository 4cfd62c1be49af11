//! loom tests of `CancelToken` and its waiters.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use loom::{model, thread};

use super::{CancelToken, Cancelled};

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Polls with a new waker. The returned flag is set if the future was ready, or once it is woken.
fn poll_once(future: &mut Cancelled) -> Arc<WakeFlag> {
    let woken = Arc::new(WakeFlag::default());
    let waker = Waker::from(Arc::clone(&woken));
    if Pin::new(future).poll(&mut Context::from_waker(&waker)).is_ready() {
        waker.wake();
    }
    woken
}

fn spawn_cancel(token: &CancelToken) -> thread::JoinHandle<()> {
    let token = token.clone();
    thread::spawn(move || token.cancel())
}

#[test]
fn cancel_wakes_the_latest_waker() {
    model(|| {
        let token = CancelToken::new();
        let (mut future, cancel) = (token.cancelled(), spawn_cancel(&token));
        poll_once(&mut future);
        let latest = poll_once(&mut future);
        cancel.join().unwrap();
        assert!(latest.0.load(Ordering::Relaxed));
    });
}

#[test]
fn cancel_wakes_a_waiter_that_registers_concurrently() {
    model(|| {
        let token = CancelToken::new();
        let mut future = token.cancelled();
        let waiter = thread::spawn(move || (poll_once(&mut future), future));
        token.cancel();
        let (woken, _future) = waiter.join().unwrap();
        assert!(woken.0.load(Ordering::Relaxed));
    });
}

#[test]
fn dropping_a_waiter_does_not_deregister_another() {
    model(|| {
        let token = CancelToken::new();
        let (mut dropped, mut retained) = (token.cancelled(), token.cancelled());
        poll_once(&mut dropped);
        let (drop_thread, cancel) = (thread::spawn(move || drop(dropped)), spawn_cancel(&token));
        let woken = poll_once(&mut retained);
        drop_thread.join().unwrap();
        cancel.join().unwrap();
        assert!(woken.0.load(Ordering::Relaxed));
    });
}

#[test]
fn child_created_during_cancel_is_cancelled() {
    model(|| {
        let token = CancelToken::new();
        let cancel = spawn_cancel(&token);
        let mut future = token.child().cancelled();
        let woken = poll_once(&mut future);
        cancel.join().unwrap();
        assert!(future.token.is_cancelled() && woken.0.load(Ordering::Relaxed));
    });
}
