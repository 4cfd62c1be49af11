//! Once a request may have been applied, no later attempt can reclassify the call as not sent.

use ffetch_http::Fault;

use crate::clients::TestRequest;
use crate::prelude::*;

fn build_put(url: String) -> TestRequest {
    build_request(Method::PUT, url).body("mine")
}

async fn a_refused_connection_on_retry_keeps_a_write_maybe_sent<C: StandaloneClient>() {
    let closed = Port::closed();
    for first_reply in [reset(), status(503), status(429)] {
        let server = Server::script([first_reply]);
        let (adapter, url) = (C::client(build_settings::<C>()).adapter().clone(), closed.url());
        let client = C::new(build_settings::<C>().transform_request(move |request, context| {
            let to_closed_port =
                adapter.request(Method::PUT, url.parse().unwrap(), Default::default());
            async move { if context.attempt() == 1 { Ok(request) } else { to_closed_port } }
        }));
        let error = unwrap_error::<C>(client.send(build_put(server.url())).await);
        assert_eq!((error.fault(), error.attempts()), (Some(Fault::MaybeSent), 4));
        assert_eq!(server.requests().len(), 1);
    }
}

async fn a_hook_timeout_on_retry_keeps_a_write_maybe_sent<C: TestClient>() {
    let (server, clock) = (Server::script([reset()]), ffetch_http::ManualClock::new());
    let settings = build_settings::<C>().retries(1).retry_delay(|_| ms(0)).clock(clock.clone());
    let client = C::new(settings.transform_request(move |request, context| {
        let clock = clock.clone();
        async move {
            if context.attempt() == 2 {
                clock.advance(secs(30));
                std::future::pending::<()>().await;
            }
            Ok(request)
        }
    }));
    let error = unwrap_error::<C>(client.send(build_put(server.url())).await);
    assert_eq!((error.kind(), error.fault()), (ErrorKind::Timeout, Some(Fault::MaybeSent)));
}

async fn a_412_after_a_maybe_applied_write_is_an_error<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    for (name, value) in [("if-none-match", "*"), ("if-match", "\"v\"")] {
        for ambiguous_reply in [reset(), status(504)] {
            let server = Server::script([ambiguous_reply, status(412)]);
            let error =
                unwrap_error::<C>(client.send(build_put(server.url()).header(name, value)).await);
            assert_eq!(
                (error.fault(), error.status().unwrap().as_u16()),
                (Some(Fault::MaybeSent), 412)
            );
            assert_eq!(server.requests().len(), 2);
        }
    }
}

async fn a_412_is_returned_if_no_earlier_attempt_can_have_caused_it<C: TestClient>() {
    let client = C::new(build_settings::<C>());
    for (method, first_reply) in
        [(Method::PUT, status(412)), (Method::PUT, status(429)), (Method::GET, reset())]
    {
        let server = Server::script([first_reply, status(412)]);
        assert_eq!(
            get_status::<C>(
                client.send(build_request(method, server.url()).header("if-match", "\"v\"")).await
            ),
            412
        );
    }
}

async fn a_409_is_retried_only_after_a_maybe_applied_write_with_an_idempotency_key<
    C: TestClient,
>() {
    let client = C::new(build_settings::<C>());
    for (first_reply, expected) in
        [(reset(), 201), (status(504), 201), (status(409), 409), (status(429), 409)]
    {
        let server = Server::script([first_reply, status(409), status(201)]);
        assert_eq!(
            get_status::<C>(
                client.send(build_post(server.url()).header("idempotency-key", "k")).await
            ),
            expected
        );
    }
    let server = Server::script([reset(), status(409), status(201)]);
    assert_eq!(get_status::<C>(client.send(build_put(server.url())).await), 409);
}

async fn after_a_redirect_no_rejection_makes_a_write_safe_to_resend<C: TestClient>() {
    let client = C::new(build_settings::<C>().should_retry(|_| true));
    for redirect in [303, 307] {
        for rejection in [401, 403, 408, 429] {
            let server =
                Server::script([status(redirect).header("location", "/next"), status(rejection)]);
            assert_eq!(get_status::<C>(client.send(build_post(server.url())).await), rejection);
            assert_eq!(server.requests().len(), 2);
        }
    }
}

run_on!(all:
    a_hook_timeout_on_retry_keeps_a_write_maybe_sent,
    a_412_after_a_maybe_applied_write_is_an_error,
    a_412_is_returned_if_no_earlier_attempt_can_have_caused_it,
    a_409_is_retried_only_after_a_maybe_applied_write_with_an_idempotency_key,
);
run_on!(redirecting: after_a_redirect_no_rejection_makes_a_write_safe_to_resend);
run_on!(clients: a_refused_connection_on_retry_keeps_a_write_maybe_sent);
