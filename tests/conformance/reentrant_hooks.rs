//! Hooks that call the client that runs them.

use std::sync::{Arc, OnceLock, Weak};

use ffetch_http::{BoxError, Breaker, CircuitState, ClientBuilder, ManualClock};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};

use crate::prelude::*;

/// Returns a client whose request hook calls `/login` through the same client before every other
/// call.
fn build_client_with_login_hook<C: TestClient>(
    settings: ClientBuilder<C::A>,
    server: &Server,
    spawns_task: bool,
) -> Arc<C> {
    let (client_cell, url) = (Arc::new(OnceLock::<Weak<C>>::new()), server.url() + "login");
    let handle = client_cell.clone();
    let log_in = move |request_url: &str| -> BoxFuture<'static, Result<(), BoxError>> {
        if request_url == url {
            return async { Ok(()) }.boxed();
        }
        let (client, url) = (handle.get().unwrap().upgrade().unwrap(), url.clone());
        let call = async move { Ok(client.get(url).await.map(drop)?) };
        match (spawns_task, tokio::runtime::Handle::try_current()) {
            (false, _) => call.boxed(),
            (true, Ok(tokio)) => tokio.spawn(call).map(Result::unwrap).boxed(),
            (true, Err(_)) => async_std::task::spawn(call).boxed(),
        }
    };
    let settings = settings.attempt_timeout(None);
    let client = Arc::new(C::new(settings.transform_request(move |request, _| {
        let login = log_in(&C::A::url(&request));
        login.map_ok(|()| request)
    })));
    client_cell.set(Arc::downgrade(&client)).unwrap();
    client
}

async fn nested_login_calls_do_not_deadlock_at_the_concurrency_limit<C: TestClient>() {
    for spawns_task in [false, true] {
        for settings in [
            build_settings::<C>().max_concurrent(4),
            build_settings::<C>().max_concurrent_per_origin(1),
        ] {
            let (server, clock) = (Server::script([ok("")]), ManualClock::new());
            let client = build_client_with_login_hook::<C>(
                settings.clock(clock.clone()),
                &server,
                spawns_task,
            );
            let calls = join_all((0..4).map(|_| client.get(server.url()).map(get_status::<C>)));
            // Only a login on another task needs the clock to advance.
            let statuses =
                if spawns_task { run_with_fast_clock(&clock, calls).await } else { calls.await };
            assert_eq!((statuses, server.requests().len()), (vec![200; 4], 8));
        }
    }
}

async fn a_login_closes_a_half_open_circuit<C: TestClient>() {
    for spawns_task in [false, true] {
        let (server, clock) = (Server::script([status(503), ok("")]), ManualClock::new());
        let settings = build_settings::<C>().retries(0).breaker(Breaker::consecutive(1, secs(30)));
        let client =
            build_client_with_login_hook::<C>(settings.clock(clock.clone()), &server, spawns_task);
        assert_eq!(
            unwrap_error::<C>(client.get(server.url()).await).kind(),
            ErrorKind::CircuitOpen
        );
        clock.advance(secs(30));
        assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
        assert_eq!(client.circuit_state(server.url()), CircuitState::Closed);
    }
}

async fn a_body_factory_and_a_response_hook_can_call_the_client<C: StandaloneClient>() {
    let server = Server::script([ok(generate_bytes(1, 40_000))]);
    let client = C::client(build_settings::<C>().max_concurrent(1).clock(ManualClock::new()));
    let (inner, url) = (client.clone(), server.url());
    let fetch = move || inner.get(&url).recv_bytes().map_ok(|received| received.body);
    let call = client.put(server.url()).body_with(fetch.clone());
    let call = call.transform_response(move |response| fetch().map_ok(|_| response).err_into());
    assert_eq!(read_body::<C>(call.await).await.len(), 40_000);
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(|request| request.body.len())),
        [0, 40_000, 0]
    );
}

run_on!(all: nested_login_calls_do_not_deadlock_at_the_concurrency_limit, a_login_closes_a_half_open_circuit);
run_on!(clients: a_body_factory_and_a_response_hook_can_call_the_client);
