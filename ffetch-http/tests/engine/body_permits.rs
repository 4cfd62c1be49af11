//! A response body holds the permit of its call until it ends or has not been polled for 1 s.

use ffetch_http::{Error, ErrorKind};
use futures::future::join_all;
use futures::{FutureExt, join};

use crate::*;

/// Returns one client for each kind of concurrency limit, set to 1. Each body has three bytes,
/// `chunk_delay` apart.
fn build_limited_mocks(chunk_delay: Duration) -> [Mock; 2] {
    [new_builder().max_concurrent(1), new_builder().max_concurrent_per_origin(1)].map(|builder| {
        Mock::with_clock(builder, move |_, _, clock| {
            (ms(0), build_slow_response(clock, chunk_delay, 3, 3))
        })
    })
}

#[test]
fn a_polled_body_holds_its_permit_and_stays_pending_until_its_last_byte() {
    for mock in build_limited_mocks(secs(10)) {
        let response = mock.run(mock.client.get(URL).send()).unwrap();
        let call = mock.client.pending().remove(0);
        let finished =
            call.finished().map(|result| (result.unwrap().as_u16(), mock.clock.elapsed()));
        let idle = mock.client.idle().map(|()| mock.clock.elapsed());
        let next = mock.client.get(URL).send().map(drop);
        let (_, finished, idle, ()) =
            mock.run(async { join!(read_body_length(response), finished, idle, next) });
        assert_eq!(
            (finished, idle, mock.arrival_times_ms()),
            ((200, secs(30)), secs(30), vec![0, 30_000])
        );
    }
}

#[test]
fn a_reader_that_pauses_for_less_than_a_second_retains_its_permit() {
    for mock in build_limited_mocks(ms(1)) {
        let mut body = mock.run(mock.client.get(URL).send()).unwrap().into_body();
        let reader = async {
            for _ in 0..3 {
                mock.clock.sleep(ms(999)).await;
                body.chunk().await.unwrap().unwrap();
            }
        };
        mock.run(async { join!(reader, mock.client.get(URL).send()) }).1.unwrap();
        assert_eq!(mock.arrival_times_ms(), [0, 3_000]);
    }
}

#[test]
fn a_dropped_body_releases_its_permit_immediately() {
    for mock in build_limited_mocks(secs(10)) {
        assert_eq!(
            (mock.get_status().unwrap(), mock.get_status().unwrap(), mock.arrival_times_ms()),
            (200, 200, vec![0, 0])
        );
        assert!(mock.client.pending().is_empty());
    }
}

#[test]
fn an_unread_body_releases_its_permit_after_a_second_and_remains_readable() {
    for mock in build_limited_mocks(secs(10)) {
        let unread = mock.run(mock.client.get(URL).send()).unwrap();
        mock.run(mock.client.idle());
        assert_eq!((mock.clock.elapsed(), mock.client.pending().len()), (secs(1), 0));
        let permit_holder = mock.run(mock.client.get(URL).send()).unwrap();
        let lengths =
            mock.run(async { join!(read_body_length(permit_holder), read_body_length(unread)) });
        assert_eq!((lengths.0.unwrap(), lengths.1.unwrap()), (3, 3));
        assert_eq!((mock.arrival_times_ms(), mock.clock.elapsed()), (vec![0, 1_000], secs(31)));
    }
}

#[test]
fn a_body_releases_its_permit_after_an_abandoned_read() {
    for mock in build_limited_mocks(secs(10)) {
        let mut body = mock.run(mock.client.get(URL).send()).unwrap().into_body();
        assert!(body.chunk().now_or_never().is_none());
        assert_eq!(mock.get_status().unwrap(), 200);
        // An abandoned read can extend the idle timeout by up to 1 s.
        assert!(
            (1_000..=2_000).contains(&mock.arrival_times_ms()[1]),
            "{:?}",
            mock.arrival_times_ms()
        );
        assert!(mock.client.pending().is_empty());
    }
}

#[test]
fn collecting_more_responses_than_permits_does_not_deadlock() {
    for mock in build_limited_mocks(ms(1)) {
        let responses = mock.run(join_all((0..4).map(|_| mock.client.get(URL).send())));
        assert_eq!(mock.arrival_times_ms(), [0, 1_000, 2_000, 3_000]);
        for response in responses {
            assert_eq!(mock.run(read_body_length(response.unwrap())).unwrap(), 3);
        }
    }
}

#[test]
fn abort_all_aborts_a_body_whether_or_not_it_holds_a_permit() {
    for (mock, idle_time) in build_limited_mocks(secs(10)).into_iter().zip([ms(0), secs(5)]) {
        let response = mock.run(mock.client.get(URL).send()).unwrap();
        let call = mock.client.pending().remove(0);
        mock.clock.advance(idle_time);
        mock.client.abort_all();
        assert_eq!(call.finished().now_or_never(), Some(Err(ErrorKind::Aborted)));
        let error = mock.run(read_body_length(response)).unwrap_err();
        assert_eq!(Error::<FnAdapter>::find(&*error).unwrap().kind(), ErrorKind::Aborted);
    }
}

#[test]
fn finished_returns_the_error_of_a_truncated_body() {
    let mock = Mock::with_clock(new_builder().resume(false), |_, _, clock| {
        (ms(0), build_slow_response(clock, secs(5), 1, 2))
    });
    let response = mock.run(mock.client.get(URL).send()).unwrap();
    let call = mock.client.pending().remove(0);
    assert_eq!(
        mock.run(async { join!(call.finished(), read_body_length(response)) }).0,
        Err(ErrorKind::Network)
    );
}

#[test]
fn a_body_that_released_its_permit_resumes_without_one() {
    let mock = Mock::with_clock(new_builder().max_concurrent(1), |index, _, clock| match index {
        0 => (ms(0), build_slow_response(clock, ms(1), 1, 2)),
        1 => (secs(20), build_response(200)),
        _ => (ms(0), build_last_byte_response(clock, ms(0))),
    });
    let response = mock.run(mock.client.get(URL).send()).unwrap();
    let reader = mock.clock.sleep(secs(2)).then(|()| read_body_length(response));
    assert_eq!(mock.run(async { join!(mock.client.get(URL).send(), reader) }).1.unwrap(), 2);
    assert_eq!(mock.arrival_times_ms(), [0, 1_000, 3_001]);
}
