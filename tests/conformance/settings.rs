//! Settings do not override unrelated settings.

use ffetch_http::{Backoff, ManualClock, Options};

use crate::prelude::*;

async fn options_keep_the_default_timeout<C: TestClient>() {
    let (server, clock) = (Server::script([hang()]), ManualClock::new());
    let client =
        C::new(build_settings::<C>().options(Options::new().retries(0)).clock(clock.clone()));
    let wait = async {
        wait_until(|| server.requests().len() == 1).await;
        clock.advance(secs(30));
    };
    let error = unwrap_error::<C>(futures::join!(client.get(server.url()), wait).0);
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Timeout, 1));
}

async fn a_retry_delay_hook_that_returns_the_default_keeps_max_retry_after<C: TestClient>() {
    let server = Server::script([status(503).header("retry-after", 3_600), ok("")]);
    let client = C::new(build_settings::<C>().retry_delay(|retrying| retrying.delay()));
    assert_eq!(get_status::<C>(client.get(server.url()).await), 503);
}

async fn a_hedged_call_honours_retry_after_from_either_attempt<C: TestClient>() {
    let throttled = || status(429).header("retry-after", 60);
    for replies in [[throttled(), reset()], [reset(), throttled()]] {
        let (clock, (delays, recorder)) = (ManualClock::new(), Log::pair());
        let (server_clock, barrier) = (clock.clone(), std::sync::Barrier::new(2));
        let server = Server::with_request_index(move |index, _| {
            server_clock.advance(secs(1));
            barrier.wait();
            replies[index].clone()
        });
        let settings = build_settings::<C>()
            .backoff(Backoff::constant(ms(0)))
            .hedge_after(secs(1))
            .clock(clock);
        let client = C::new(settings.on_retry(move |retrying| recorder.push(retrying.delay())));
        let mut delay = None;
        let waiting = wait_until(|| {
            delay = delays.take().pop();
            delay.is_some()
        });
        drop(futures::future::select(Box::pin(client.get(server.url())), Box::pin(waiting)).await);
        assert!(delay >= Some(secs(60)), "{delay:?}");
    }
}

run_on!(all:
    options_keep_the_default_timeout,
    a_retry_delay_hook_that_returns_the_default_keeps_max_retry_after,
    a_hedged_call_honours_retry_after_from_either_attempt,
);
