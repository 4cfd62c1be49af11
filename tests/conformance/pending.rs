//! Listing, aborting and waiting for calls.

use ffetch_http::{Backoff, StatusCode};
use futures::future::{FutureExt, select};
use futures::join;

use crate::prelude::*;

async fn a_pending_call_is_listed_and_can_be_aborted<C: TestClient>() {
    let (server, client) = (Server::script([status(503), hang()]), C::new(build_settings::<C>()));
    let url = server.url() + "?key=abc";
    let inspect = async {
        wait_until(|| server.requests().len() == 2).await;
        let [call] = &client.pending()[..] else { panic!("expected exactly one pending call") };
        assert_eq!(
            (call.method(), call.url(), call.attempt()),
            (Method::GET, url.as_str().into(), 2)
        );
        assert_eq!(call.headers()["x-job"], "secret");
        assert!(!["abc", "secret"].iter().any(|secret| format!("{call:?}").contains(secret)));
        call.abort();
        assert!(call.is_aborted());
        call.finished().await
    };
    let (result, outcome) =
        join!(client.send(build_request(Method::GET, &url).header("x-job", "secret")), inspect);
    assert_eq!(
        (unwrap_error::<C>(result).kind(), outcome),
        (ErrorKind::Aborted, Err(ErrorKind::Aborted))
    );
    assert!(client.pending().is_empty());
}

async fn finished_and_idle_wait_for_the_call_but_not_for_an_unread_body<C: TestClient>() {
    let (server, client) =
        (Server::script([ok("long").stall_at(1).after(ms(50))]), C::new(build_settings::<C>()));
    let wait = async {
        let call = client.pending().remove(0);
        assert!(client.idle().now_or_never().is_none());
        client.idle().await;
        call.finished().await
    };
    let (result, outcome) = join!(client.get(server.url()), wait);
    assert_eq!((outcome, get_status::<C>(result)), (Ok(StatusCode::OK), 200));
}

async fn abort_all_ends_attempts_backoffs_and_bodies_but_not_later_calls<C: TestClient>() {
    let server = Server::new(|request| match request.target.as_str() {
        "/attempt" => hang(),
        "/wait" => status(503),
        "/body" => ok("long").stall_at(1),
        _ => ok(""),
    });
    let client =
        C::new(build_settings::<C>().backoff(Backoff::constant(secs(600))).attempt_timeout(None));
    let streaming = client.get(server.url() + "body").await;
    let abort = wait_until(|| server.requests().len() == 3)
        .then(|()| sleep(ms(30)))
        .map(|()| client.abort_all());
    let (attempt, wait, body, ()) = join!(
        client.get(server.url() + "attempt"),
        client.get(server.url() + "wait"),
        read_error_kind::<C>(streaming),
        abort
    );
    assert_eq!(
        [unwrap_error::<C>(attempt).kind(), unwrap_error::<C>(wait).kind(), body],
        [ErrorKind::Aborted; 3]
    );
    assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
}

async fn a_dropped_call_leaves_nothing_pending<C: TestClient>() {
    let (server, (outcomes, recorder)) = (Server::script([hang(), ok("")]), Log::pair());
    let client = C::new(build_settings::<C>().on_complete(move |completion| {
        recorder.push(completion.result().err().map(|error| error.kind()))
    }));
    drop(
        select(
            client.get(server.url()).boxed(),
            wait_until(|| server.requests().len() == 1).boxed(),
        )
        .await,
    );
    assert!(client.pending().is_empty());
    assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
    assert_eq!(outcomes.take(), [Some(ErrorKind::Aborted), None]);
}

async fn a_dropped_call_or_body_closes_its_socket<C: TestClient>() {
    let (server, client) =
        (Server::script([hang(), ok("long").stall_at(1)]), C::new(build_settings::<C>()));
    drop(
        select(
            client.get(server.url()).boxed(),
            wait_until(|| server.requests().len() == 1).boxed(),
        )
        .await,
    );
    assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
    wait_until(|| server.open_connection_count() == 0).await;
}

run_on!(all:
    a_pending_call_is_listed_and_can_be_aborted,
    finished_and_idle_wait_for_the_call_but_not_for_an_unread_body,
    abort_all_ends_attempts_backoffs_and_bodies_but_not_later_calls,
    a_dropped_call_leaves_nothing_pending,
);
run_on!(all_except_wrapped_surf: a_dropped_call_or_body_closes_its_socket);
