//! Token refreshes against an issuer on a real socket.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use ffetch_http::{BoxError, ManualClock, Token};
use futures::future::{Either, select};

use crate::clients::FromFn;
use crate::prelude::*;

/// Returns a client for `api` that exchanges its refresh token at `issuer`. Each response body is
/// both the access token, which lasts an hour on `clock`, and the next refresh token.
fn build_oauth_client<C: TestClient>(api: &Server, issuer: &Server, clock: &ManualClock) -> C {
    let oauth = FromFn::client(build_settings::<FromFn>().base_url(issuer.url()));
    let refresh_token = Arc::new(Mutex::new(String::from("t0")));
    C::new(build_settings::<C>().base_url(api.url()).clock(clock.clone()).auth(move || {
        let (oauth, refresh_token) = (oauth.clone(), refresh_token.clone());
        async move {
            let request = oauth.post("token").body(refresh_token.lock().unwrap().clone());
            let token = request.recv_json::<String>().await?.body;
            refresh_token.lock().unwrap().clone_from(&token);
            Ok::<_, BoxError>(Token::bearer(token).expires_in(secs(3_600)))
        }
    }))
}

/// Starts an issuer that accepts each refresh token once.
fn start_rotating_issuer() -> Server {
    Server::with_request_index(|index, request| {
        match request.body == format!("t{index}").as_bytes() {
            true => ok(format!("\"t{}\"", index + 1)),
            false => status(400),
        }
    })
}

fn list_sent_tokens(api: &Server) -> Vec<String> {
    api.requests()
        .iter()
        .map(|request| request.header("authorization").unwrap().to_owned())
        .collect()
}

async fn a_rotated_token_is_kept_when_the_only_caller_is_dropped<C: TestClient>() {
    let (api, clock) = (Server::script([ok("")]), ManualClock::new());
    // The issuer replies only after the caller has been dropped.
    let (sender, receiver) = std::sync::mpsc::channel::<()>();
    let receiver = Mutex::new(receiver);
    let issuer = Server::with_request_index(move |index, _| {
        let _ = receiver.lock().unwrap().recv();
        if index == 0 { ok("\"t1\"") } else { status(400) }
    });
    let client = build_oauth_client::<C>(&api, &issuer, &clock);
    let arrived = pin!(wait_until(|| !issuer.requests().is_empty()));
    assert!(matches!(select(Box::pin(client.get(api.url())), arrived).await, Either::Right(_)));
    drop(sender);
    clock.advance(secs(600));
    assert_eq!(get_status::<C>(client.get(api.url()).await), 200);
    assert_eq!(list_sent_tokens(&api), ["Bearer t1"]);
    assert_eq!(issuer.requests().len(), 1);
}

async fn a_valid_token_is_used_when_its_early_refresh_fails<C: TestClient>() {
    let (api, clock) = (Server::script([ok("")]), ManualClock::new());
    let issuer = Server::script([ok("\"t1\""), status(400)]);
    let client = build_oauth_client::<C>(&api, &issuer, &clock);
    for delay in [0, 3_580, 0] {
        clock.advance(secs(delay));
        assert_eq!(get_status::<C>(client.get(api.url()).await), 200);
    }
    assert_eq!(list_sent_tokens(&api), ["Bearer t1"; 3]);
    assert_eq!(issuer.requests().len(), 2);
    clock.advance(secs(20));
    assert_eq!(unwrap_error::<C>(client.get(api.url()).await).kind(), ErrorKind::Hook);
}

async fn failed_refreshes_back_off_and_report_the_last_cause<C: TestClient>() {
    let (api, clock) = (Server::script([ok("")]), ManualClock::new());
    let issuer = Server::script([status(400), ok("\"t1\"")]);
    let client = build_oauth_client::<C>(&api, &issuer, &clock);
    for _ in 0..100 {
        let error = unwrap_error::<C>(client.get(api.url()).await);
        assert_eq!(error.kind(), ErrorKind::Hook);
        assert!(error.to_string().contains("400 Bad Request"), "{error}");
    }
    assert_eq!((issuer.requests().len(), api.requests().len()), (1, 0));
    clock.advance(secs(1));
    assert_eq!(get_status::<C>(client.get(api.url()).await), 200);
}

async fn invalidate_token_forces_one_refresh<C: TestClient>() {
    let (api, issuer) = (Server::script([ok("")]), start_rotating_issuer());
    let client = build_oauth_client::<C>(&api, &issuer, &ManualClock::new());
    for invalidates in [false, true, false] {
        if invalidates {
            client.invalidate_token();
        }
        assert_eq!(get_status::<C>(client.get(api.url()).await), 200);
    }
    assert_eq!(list_sent_tokens(&api), ["Bearer t1", "Bearer t2", "Bearer t2"]);
}

run_on!(all:
    a_rotated_token_is_kept_when_the_only_caller_is_dropped,
    a_valid_token_is_used_when_its_early_refresh_fails,
    failed_refreshes_back_off_and_report_the_last_cause,
    invalidate_token_forces_one_refresh,
);
