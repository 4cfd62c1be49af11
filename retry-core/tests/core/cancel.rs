//! Cancellation, and bailing from another thread.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use ffetch_retry::{Attempt, CancelToken, ManualClock, StopReason, retry};
use futures::executor::block_on;
use futures::future::join;

use crate::{hang_forever, ms, return_error, secs, with_constant_delay};

#[test]
fn cancellation_interrupts_the_backoff_immediately() {
    let (clock, token) = (ManualClock::new(), CancelToken::new());
    let call = retry(|_| return_error(), with_constant_delay(secs(30)))
        .cancel_token(&token)
        .clock(clock.clone());
    let (result, ()) = clock.run(join(call, async {
        clock.sleep(ms(10)).await;
        token.cancel();
    }));
    assert_eq!(result.unwrap_err().to_string(), "cancelled after 1 attempt: down");
    assert_eq!((clock.elapsed(), clock.sleepers()), (ms(10), 0));
}

#[test]
fn an_already_cancelled_call_starts_no_attempt() {
    let token = CancelToken::new();
    token.cancel();
    let by_token = block_on(
        retry(|_| return_error(), with_constant_delay(ms(0))).cancel_token(&token.child()),
    );
    let by_future =
        block_on(retry(|_| return_error(), with_constant_delay(ms(0))).cancel_on(async {}));
    for error in [by_token.unwrap_err(), by_future.unwrap_err()] {
        assert_eq!((error.reason(), error.attempts()), (StopReason::Cancelled, 0));
    }
}

#[test]
fn cancel_on_interrupts_an_in_flight_attempt() {
    let clock = ManualClock::new();
    let call =
        retry(|_| hang_forever(), with_constant_delay(ms(0))).cancel_on(clock.sleep(secs(3)));
    assert_eq!(clock.run(call).unwrap_err().reason(), StopReason::Cancelled);
    assert_eq!(clock.elapsed(), secs(3));
}

#[test]
fn cancellation_propagates_to_descendants_only() {
    let root = CancelToken::new();
    let (sibling, grandchild) = (root.child(), root.child().child());
    sibling.cancel();
    assert!(!root.is_cancelled() && !grandchild.is_cancelled());
    root.cancel();
    assert!(grandchild.is_cancelled());
}

#[test]
fn a_long_chain_of_tokens_is_cancelled_and_dropped_without_recursion() {
    let root = CancelToken::new();
    let leaf = (0..200_000).fold(root.clone(), |parent, _| parent.child());
    root.cancel();
    assert!(leaf.is_cancelled());
}

/// A lost wakeup makes this test hang.
#[test]
fn a_cancel_racing_with_the_first_poll_is_never_missed() {
    let tokens: Vec<_> = (0..5_000).map(|_| CancelToken::new()).collect();
    let barrier = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            for token in &tokens {
                barrier.wait();
                token.cancel();
            }
        });
        for token in &tokens {
            barrier.wait();
            let call =
                retry(|_| hang_forever(), with_constant_delay(ms(0))).cancel_token(&token.child());
            assert_eq!(block_on(call).unwrap_err().reason(), StopReason::Cancelled);
        }
    });
}

#[test]
fn a_bail_from_another_thread_applies_despite_concurrent_stale_bails() {
    let (stale_sender, stale_receiver) = mpsc::channel::<Attempt>();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let is_done = &is_done;
        scope.spawn(move || {
            let mut latest = None;
            while !is_done.load(SeqCst) {
                latest = stale_receiver.try_iter().last().or(latest);
                latest.inspect(|attempt| attempt.permanent(()));
            }
        });
        let mut previous = None;
        let outcomes: Vec<_> = (0..2_000)
            .map(|_| {
                let operation = |attempt: Attempt| {
                    previous.replace(attempt).inspect(|ended| stale_sender.send(*ended).unwrap());
                    if attempt.number() == 3 {
                        thread::spawn(move || attempt.permanent(())).join().unwrap();
                    }
                    return_error()
                };
                let error = block_on(retry(operation, with_constant_delay(ms(0)))).unwrap_err();
                (error.reason(), error.attempts())
            })
            .collect();
        is_done.store(true, SeqCst);
        assert!(outcomes.iter().all(|outcome| *outcome == (StopReason::Bailed, 3)));
    });
}
