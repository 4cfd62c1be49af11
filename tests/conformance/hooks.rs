//! Hooks, and the callbacks that replace the default retry rules.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use ffetch_http::http::{HeaderName, HeaderValue};
use ffetch_http::{Breaker, CancelToken, Engine, Fault};
use futures::FutureExt;

use crate::prelude::*;

pub fn set_header<C: TestClient>(
    mut request: <C::A as Adapter>::Request,
    name: &'static str,
    value: impl Into<HeaderValue>,
) -> <C::A as Adapter>::Request {
    C::A::set_header(&mut request, HeaderName::from_static(name), value.into());
    request
}

async fn hooks_run_in_order_once_per_call_or_attempt<C: TestClient>() {
    let server = Server::script([status(503), ok("")]);
    let (log, before_log) = Log::pair();
    let (request_log, retry_log, response_log, complete_log) =
        (before_log.clone(), before_log.clone(), before_log.clone(), before_log.clone());
    let settings = build_settings::<C>()
        .before(move |request| before_log.push(format!("before {}", C::A::method(request))))
        .transform_request(move |request, context| {
            request_log.push(format!("request {}", context.attempt()));
            async { Ok(request) }
        })
        .on_retry(move |retrying| retry_log.push(retrying.to_string()))
        .transform_response(move |response| {
            response_log.push(format!("response {}", C::A::status(&response)));
            async { Ok(response) }
        })
        .on_complete(move |completion| {
            complete_log.push(format!(
                "complete {} {}",
                completion.attempts(),
                completion.result().is_ok()
            ))
        });
    C::new(settings).get(server.url()).await.unwrap();
    let retry = "attempt 1: 503 Service Unavailable; retrying in 1.0ms";
    assert_eq!(
        log.take(),
        ["before GET", "request 1", retry, "request 2", "response 200 OK", "complete 2 true"]
    );
}

async fn each_attempt_is_signed_separately_with_access_to_its_body<C: TestClient>() {
    let server = Server::script([status(503), status(503), ok("")]);
    let client =
        C::new(build_settings::<C>().transform_request(|mut request, context| async move {
            assert!(!C::A::headers(&request).contains_key("signature"));
            let body = C::A::take_body(&mut request);
            let signature = body.as_bytes().unwrap().len() as u32 * 100 + context.attempt();
            C::A::set_body(&mut request, body);
            Ok(set_header::<C>(request, "signature", signature))
        }));
    client.send(build_request(Method::PUT, server.url()).body("hello")).await.unwrap();
    let requests = server.requests();
    assert_eq!(
        requests.iter().map(|request| request.header_values("signature")).collect::<Vec<_>>(),
        [["501"], ["502"], ["503"]]
    );
    assert!(
        requests
            .iter()
            .all(|request| request.body == b"hello" && request.header("content-type").is_none())
    );
}

async fn only_the_callers_idempotency_key_enables_retries_and_hooks_cannot_change_it<
    C: TestClient,
>() {
    let replace_key = |request, context: ffetch_http::AttemptContext| async move {
        Ok(set_header::<C>(request, "idempotency-key", context.attempt()))
    };
    let (server, client) = (
        Server::script([status(502)]),
        C::new(build_settings::<C>().retries(1).transform_request(replace_key)),
    );
    client.send(build_post(server.url())).await.unwrap();
    client.send(build_post(server.url()).header("idempotency-key", "mine")).await.unwrap();
    let requests = server.requests();
    assert_eq!(
        requests
            .iter()
            .flat_map(|request| request.header_values("idempotency-key"))
            .collect::<Vec<_>>(),
        ["1", "mine", "mine"]
    );
}

async fn should_retry_replaces_the_default_rule_but_not_the_idempotency_check<C: TestClient>() {
    let client = C::new(
        build_settings::<C>()
            .retries(2)
            .should_retry(|outcome| outcome.status().is_some_and(|status| status == 202)),
    );
    for (reply, expected_gets) in [(status(202), 3), (status(503), 1), (reset(), 1)] {
        let server = Server::script([reply]);
        let _ = client.get(server.url()).await;
        assert_eq!(server.requests().len(), expected_gets);
        let _ = client.send(build_post(server.url())).await;
        assert_eq!(server.requests().len(), expected_gets + 1);
    }
}

async fn a_hooks_error_ends_the_call<C: TestClient>() {
    let server = Server::script([ok("")]);
    let before =
        C::new(build_settings::<C>().transform_request(|_, _| async { Err("no token".into()) }));
    let after =
        C::new(build_settings::<C>().transform_response(|_| async { Err("no token".into()) }));
    for client in [before, after] {
        let error = unwrap_error::<C>(client.get(server.url()).await);
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Hook, 1));
        assert!(error.to_string().ends_with("no token"));
    }
    assert_eq!(server.requests().len(), 1);
}

async fn a_cancel_token_attached_by_a_hook_aborts_the_call<C: TestClient>() {
    let (server, token) = (Server::script([hang()]), CancelToken::new());
    let hook_token = token.clone();
    let client = C::new(build_settings::<C>().transform_request(move |request, context| {
        context.cancel_token(&hook_token);
        async { Ok(request) }
    }));
    let cancel = wait_until(|| server.requests().len() == 1).map(|()| token.cancel());
    assert_eq!(
        unwrap_error::<C>(futures::join!(client.get(server.url()), cancel).0).kind(),
        ErrorKind::Aborted
    );
    assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Aborted);
    assert_eq!(server.requests().len(), 1);
}

async fn a_hook_may_call_the_client<C: TestClient>() {
    let (server, engine) =
        (Server::script([status(503)]), Arc::new(OnceLock::<Engine<C::A>>::new()));
    let hook_engine = engine.clone();
    let client = C::new(
        build_settings::<C>().on_retry(move |_| hook_engine.get().unwrap().pending()[0].abort()),
    );
    engine.set(client.clone()).unwrap();
    assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Aborted);
}

async fn a_hook_that_panics_leaves_the_client_working<C: TestClient>() {
    let (server, (outcomes, recorder)) = (Server::script([status(503), ok("")]), Log::pair());
    let settings = build_settings::<C>()
        .max_concurrent(1)
        .on_retry(|_| std::panic::resume_unwind(Box::new(())));
    let client =
        C::new(settings.on_complete(move |completion| recorder.push(completion.result().is_ok())));
    assert!(AssertUnwindSafe(client.get(server.url())).catch_unwind().await.is_err());
    assert!(client.pending().is_empty());
    assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
    assert_eq!(outcomes.take(), [false, true]);
}

async fn repeated_hooks_run_in_order_and_the_last_decision_callback_wins<C: TestClient>() {
    let (server, (log, entries)) = (Server::script([status(404), ok("")]), Log::pair());
    let mut settings = build_settings::<C>();
    for (number, header) in [(1, "x-first"), (2, "x-second")] {
        let [before_log, request_log, retry_log, response_log, complete_log] =
            [(); 5].map(|()| entries.clone());
        settings = settings
            .before(move |_| before_log.push(("before", number)))
            .transform_request(move |request, _| {
                request_log.push(("request", number));
                async move { Ok(set_header::<C>(request, header, number)) }
            })
            .should_retry(move |outcome| number == 2 && outcome.attempt() == 1)
            .retry_delay(move |_| if number == 2 { ms(1) } else { secs(3_600) })
            .on_retry(move |_| retry_log.push(("retry", number)))
            .transform_response(move |response| {
                response_log.push(("response", number));
                async { Ok(response) }
            })
            .on_complete(move |_| complete_log.push(("complete", number)));
    }
    assert_eq!(get_status::<C>(C::new(settings).get(server.url()).await), 200);
    let kinds = ["before", "request", "retry", "request", "response", "complete"];
    assert_eq!(log.take(), kinds.map(|kind| [(kind, 1), (kind, 2)]).concat());
    let retried_request = &server.requests()[1];
    assert_eq!(
        (retried_request.header("x-first"), retried_request.header("x-second")),
        (Some("1"), Some("2"))
    );
}

async fn a_timeout_in_a_hook_is_classified_as_not_sent_and_does_not_open_the_circuit<
    C: TestClient,
>() {
    let server = Server::script([ok("")]);
    let settings = build_settings::<C>()
        .retries(1)
        .attempt_timeout(ms(10))
        .breaker(Breaker::consecutive(1, secs(60)));
    let client = C::new(settings.transform_request(|_, _| std::future::pending()));
    let error = unwrap_error::<C>(client.send(build_post(server.url())).await);
    assert_eq!(
        (error.kind(), error.fault(), error.attempts()),
        (ErrorKind::Timeout, Some(Fault::NotSent), 2)
    );
    assert!(!client.circuit_open() && server.connection_count() == 0);
}

run_on!(all:
    repeated_hooks_run_in_order_and_the_last_decision_callback_wins,
    a_timeout_in_a_hook_is_classified_as_not_sent_and_does_not_open_the_circuit,
    hooks_run_in_order_once_per_call_or_attempt,
    each_attempt_is_signed_separately_with_access_to_its_body,
    only_the_callers_idempotency_key_enables_retries_and_hooks_cannot_change_it,
    should_retry_replaces_the_default_rule_but_not_the_idempotency_check,
    a_hooks_error_ends_the_call,
    a_cancel_token_attached_by_a_hook_aborts_the_call,
    a_hook_may_call_the_client,
    a_hook_that_panics_leaves_the_client_working,
);
