//! HTTP/2 over TLS: streams that are refused or reset, and GOAWAY.

use ffetch_http::Budget;

use crate::clients::BuiltClient;
use crate::net::{Origin, Protocol::Http2, ServerAction, start_goaway_server};
use crate::prelude::*;

const REFUSE_STREAM: ServerAction = ServerAction::Reset(h2::Reason::REFUSED_STREAM);

async fn a_refused_stream_consumes_no_retry_and_no_budget<C: BuiltClient>() {
    let server =
        Origin::start(
            Http2,
            |index| if index % 11 == 10 { ServerAction::Echo } else { REFUSE_STREAM },
        );
    let budget = Budget::new(0.0, 5);
    let client = C::with_test_certificate(build_settings::<C>().budget(budget.clone()));
    for method in [Method::PUT, Method::POST] {
        let result = client.request(method, server.url()).body("once").recv_text().await;
        assert_eq!(
            (result.unwrap().body, server.take_processed_bodies()),
            ("once".into(), vec!["once".into()])
        );
    }
    assert_eq!((client.stats().retries, budget.available()), (0, 5));
}

async fn a_post_on_a_refused_stream_has_ten_transparent_retries_per_attempt<C: BuiltClient>() {
    let server = Origin::start(Http2, |_| REFUSE_STREAM);
    let error = unwrap_error::<C>(
        C::with_test_certificate(build_settings::<C>()).post(server.url()).body("x").await,
    );
    assert_eq!(
        (error.kind(), error.attempts(), server.request_count()),
        (ErrorKind::RetryLimit, 4, 44)
    );
}

async fn a_refused_one_shot_body_is_never_resent_partially<C: BuiltClient>() {
    let server =
        Origin::start(Http2, |index| if index == 0 { REFUSE_STREAM } else { ServerAction::Echo });
    let post = C::with_test_certificate(build_settings::<C>())
        .post(server.url())
        .body(build_one_shot_body("order".into()));
    let expected = if post.await.is_ok() { vec!["order"] } else { vec![] };
    assert_eq!(server.take_processed_bodies(), expected);
}

async fn a_post_is_not_resent_when_the_stream_after_its_redirect_is_refused<C: BuiltClient>() {
    let server = Origin::start(Http2, |index| match index {
        0 => ServerAction::SeeOther,
        1 => REFUSE_STREAM,
        _ => ServerAction::Echo,
    });
    let _result =
        C::with_test_certificate(build_settings::<C>()).post(server.url()).body("order").await;
    assert_eq!(server.take_processed_bodies().iter().filter(|body| *body == "order").count(), 1);
}

async fn a_post_whose_stream_is_reset_is_not_resent<C: BuiltClient>() {
    let server = Origin::start(Http2, |index| {
        if index % 2 == 0 {
            ServerAction::Echo
        } else {
            ServerAction::Reset(h2::Reason::INTERNAL_ERROR)
        }
    });
    let client = C::with_test_certificate(build_settings::<C>());
    for body in ["order", ""] {
        client.get(server.url()).recv_bytes().await.unwrap();
        let error = unwrap_error::<C>(client.post(server.url()).body(body).await);
        assert_eq!(error.kind(), ErrorKind::Network);
        assert_eq!(server.take_processed_bodies(), ["", body]);
    }
}

/// NO_ERROR, INTERNAL_ERROR and ENHANCE_YOUR_CALM.
const GOAWAY_CODES: [u8; 3] = [0, 2, 11];

async fn a_post_above_the_goaway_stream_id_has_ten_transparent_retries_per_attempt<
    C: BuiltClient,
>() {
    for error_code in GOAWAY_CODES {
        let server = start_goaway_server(0, error_code);
        let post = C::with_test_certificate(build_settings::<C>().retries(0))
            .post(server.url("https"))
            .body("order");
        assert_eq!((unwrap_error::<C>(post.await).attempts(), server.connection_count()), (1, 11));
    }
}

async fn a_post_within_the_goaway_stream_id_is_not_resent<C: BuiltClient>() {
    for error_code in GOAWAY_CODES {
        let server = start_goaway_server(1, error_code);
        let post =
            C::with_test_certificate(build_settings::<C>()).post(server.url("https")).body("order");
        let error = unwrap_error::<C>(post.await);
        assert_eq!((error.kind(), server.connection_count()), (ErrorKind::Network, 1));
    }
}

async fn each_post_is_processed_once_across_goaways<C: BuiltClient>() {
    let server = Origin::start(Http2, |index| {
        if index % 7 == 6 { ServerAction::EchoThenGoaway } else { ServerAction::Echo }
    });
    let client = C::with_test_certificate(build_settings::<C>().retries(0).max_concurrent(5));
    let bodies: Vec<_> = (0..100).map(|index| format!("{index:02}")).collect();
    let calls = bodies.iter().map(|body| client.post(server.url()).body(body.clone()).recv_text());
    let results = futures::future::join_all(calls).await;
    let response_bodies: Vec<_> = results.into_iter().map(|result| result.unwrap().body).collect();
    let mut processed_bodies = server.take_processed_bodies();
    processed_bodies.sort();
    assert_eq!(response_bodies, bodies);
    assert_eq!(processed_bodies, bodies);
    assert!(server.connection_count() > 5);
}

run_on!(tls:
    a_refused_stream_consumes_no_retry_and_no_budget,
    a_post_on_a_refused_stream_has_ten_transparent_retries_per_attempt,
    a_refused_one_shot_body_is_never_resent_partially,
    a_post_is_not_resent_when_the_stream_after_its_redirect_is_refused,
    a_post_whose_stream_is_reset_is_not_resent,
    a_post_above_the_goaway_stream_id_has_ten_transparent_retries_per_attempt,
    a_post_within_the_goaway_stream_id_is_not_resent,
);
run_on!(built_and_tls: each_post_is_processed_once_across_goaways);
