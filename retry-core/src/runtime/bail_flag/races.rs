//! loom tests of `BailFlag`. They bypass the pool, which would retain state between iterations.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use loom::{model, thread};

use super::BailFlag;
use crate::runtime::clock::{Clock, SharedClock, Sleep};

fn create_unpooled_flag() -> ManuallyDrop<BailFlag> {
    ManuallyDrop::new(BailFlag(Box::leak(Box::default())))
}

struct FixedClock(Instant);

impl Clock for FixedClock {
    fn now(&self) -> Instant {
        self.0
    }

    fn sleep_until(&self, _: Instant) -> Sleep {
        Box::pin(std::future::pending())
    }
}

#[test]
fn bail_from_any_handle_or_thread_sets_the_flag() {
    model(|| {
        let flag = create_unpooled_flag();
        let first = flag.start_generation(SharedClock::DEFAULT);
        let other = thread::spawn(move || first.bail());
        flag.current_handle().bail();
        assert!(flag.is_set());
        other.join().unwrap();
        assert!(flag.is_set());
    });
}

#[test]
fn stale_bail_does_not_affect_the_next_attempt() {
    model(|| {
        let flag = create_unpooled_flag();
        let old = flag.start_generation(SharedClock::DEFAULT);
        let late = thread::spawn(move || old.bail());
        let new = flag.start_generation(SharedClock::DEFAULT);
        late.join().unwrap();
        // Unlike the memory model, loom can order an exchange after a plain store that it did not
        // read, and so show the old generation. The new one must never be marked.
        assert_ne!(flag.0.state.load(super::Ordering::Acquire), new.state | super::BAILED);
        assert_ne!(new.state, old.state);
    });
}

#[test]
fn stale_handle_does_not_read_the_next_calls_clock() {
    model(|| {
        let (flag, first_time) =
            (create_unpooled_flag(), Instant::now() + Duration::from_secs(3600));
        let old = flag.start_generation(&SharedClock::new(FixedClock(first_time)));
        let reader = thread::spawn(move || old.now());
        flag.0.clear_clock();
        flag.start_generation(&SharedClock::new(FixedClock(first_time + Duration::from_secs(1))));
        assert!(reader.join().unwrap().is_none_or(|now| now == first_time));
        assert_eq!(old.now(), None);
    });
}
