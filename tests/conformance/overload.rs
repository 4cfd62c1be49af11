//! The retry budget, the concurrency limit and hedging, over real sockets.

use ffetch_http::{Breaker, Budget};
use futures::future::join_all;
use futures::join;

use crate::prelude::*;

async fn the_budget_limits_retries_to_a_failing_server<C: TestClient>() {
    let (server, client) =
        (Server::script([status(503)]), C::new(build_settings::<C>().budget(Budget::new(0.2, 5))));
    for _ in 0..100 {
        assert_eq!(get_status::<C>(client.get(server.url()).await), 503);
    }
    assert!((120..=125).contains(&server.requests().len()), "{}", server.requests().len());
}

async fn queued_calls_run_in_fifo_order_and_a_full_queue_rejects<C: TestClient>() {
    let (server, client) = (
        Server::script([ok("").after(ms(200)), ok("")]),
        C::new(build_settings::<C>().max_concurrent(1).max_queued(9)),
    );
    let mut results =
        join_all((0..11).map(|index| client.get(format!("{}{index}", server.url())))).await;
    assert_eq!(unwrap_error::<C>(results.pop().unwrap()).kind(), ErrorKind::QueueFull);
    let targets: String = server.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(targets, "/0/1/2/3/4/5/6/7/8/9");
}

async fn a_hedged_attempt_completes_a_stalled_get<C: TestClient>() {
    let (server, (hedges, recorder)) = (Server::script([hang(), ok("second")]), Log::pair());
    let client = C::new(
        build_settings::<C>().retries(0).hedge_after(ms(300)).on_hedge(move |_| recorder.push(())),
    );
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, "second");
    assert_eq!((hedges.take().len(), client.stats().hedges, client.stats().retries), (1, 1, 0));
}

async fn a_write_is_not_hedged<C: TestClient>() {
    let (server, client) =
        (Server::script([ok("").after(ms(100))]), C::new(build_settings::<C>().hedge_after(ms(1))));
    client.send(build_post(server.url()).header("idempotency-key", "k")).await.unwrap();
    client.send(build_request(Method::PUT, server.url())).await.unwrap();
    assert_eq!(server.requests().len(), 2);
}

async fn budget_concurrency_limit_hedging_and_breaker_work_together<C: TestClient>() {
    let (failing_server, slow_server) =
        (Server::script([status(503)]), Server::script([hang(), ok("hedged")]));
    let settings = build_settings::<C>()
        .budget(Budget::new(0.0, 2))
        .max_concurrent(1)
        .hedge_after(SHORT_TIMEOUT);
    let client = C::new(settings.breaker(Breaker::consecutive(1, secs(600))));
    let (hedged, retried, rejected) = join!(
        client.get(slow_server.url()),
        client.get(failing_server.url()),
        client.get(failing_server.url())
    );
    assert_eq!((get_status::<C>(hedged), get_status::<C>(retried)), (200, 503));
    assert_eq!(unwrap_error::<C>(rejected).kind(), ErrorKind::CircuitOpen);
    assert_eq!((slow_server.requests().len(), failing_server.requests().len()), (2, 2));
}

run_on!(all:
    the_budget_limits_retries_to_a_failing_server,
    queued_calls_run_in_fifo_order_and_a_full_queue_rejects,
    a_hedged_attempt_completes_a_stalled_get,
    a_write_is_not_hedged,
    budget_concurrency_limit_hedging_and_breaker_work_together,
);
