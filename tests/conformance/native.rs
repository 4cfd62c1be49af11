//! reqwest's own types keep working as they do without ffetch.

use ffetch_reqwest::{Reqwest, reqwest};
use reqwest::multipart::Form;

use crate::clients::create_reqwest_builder;
use crate::prelude::*;

async fn a_rebuilt_response_keeps_url_status_headers_length_and_extensions<
    C: TestClient<A = Reqwest>,
>() {
    for settings in [build_settings::<C>(), build_settings::<C>().buffered()] {
        let server = Server::script([
            status(302).header("location", "/moved?a=1"),
            status(201).header("x-a", "1").body("body"),
        ]);
        let response = C::new(settings).get(server.url()).await.unwrap();
        assert_eq!(response.url().as_str(), server.url() + "moved?a=1");
        assert_eq!((response.status().as_u16(), response.content_length()), (201, Some(4)));
        assert_eq!(
            (response.remote_addr(), &response.headers()["x-a"]),
            (Some(server.address()), &1.into())
        );
        assert_eq!(response.text().await.unwrap(), "body");
    }
}

async fn a_multipart_form_is_sent_once_unless_body_with_recreates_it<
    C: StandaloneClient<A = Reqwest>,
>() {
    let (server, client) =
        (Server::script([status(503)]), C::client(build_settings::<C>().retries(1)));
    let form = || Form::new().text("name", "ada");
    client.put(server.url()).body(form()).await.unwrap();
    client
        .put(server.url())
        .body_with(move || async move { Ok::<_, String>(form()) })
        .await
        .unwrap();
    assert_eq!(server.requests().len(), 3);
    for request in server.requests() {
        let boundary = request.header("content-type").unwrap().split_once("boundary=").unwrap().1;
        assert!(request.body.starts_with(format!("--{boundary}").as_bytes()));
        assert_eq!(request.header("content-length").unwrap(), request.body.len().to_string());
    }
}

async fn a_wrapped_clients_timeouts_and_headers_apply<C: TestClient<A = Reqwest>>() {
    let server = Server::script([ok("ab").paced(1, ms(10)), ok("")]);
    let reqwest_client = create_reqwest_builder()
        .read_timeout(secs(60))
        .timeout(secs(60))
        .user_agent("mine")
        .build()
        .unwrap();
    let client = build_settings::<C>().wrap(reqwest_client);
    for body in ["ab", ""] {
        assert_eq!(client.get(server.url()).await.unwrap().text().await.unwrap(), body);
    }
    assert_eq!(server.requests()[0].header_values("user-agent"), ["mine"]);
}

/// A wrapped client cannot tell whether a redirect preceded the refused connection.
async fn a_wrapped_client_does_not_resend_a_post_after_a_refused_connection<
    C: TestClient<A = Reqwest>,
>() {
    let error = unwrap_error::<C>(
        C::new(build_settings::<C>()).send(build_post(Port::closed().url())).await,
    );
    assert_eq!((error.attempts(), error.native().unwrap().is_connect()), (1, true));
}

async fn a_body_that_stalls_or_exceeds_the_total_timeout_is_a_timeout_error<
    C: TestClient<A = Reqwest>,
>() {
    for settings in [
        build_settings::<C>().attempt_timeout(SHORT_TIMEOUT),
        build_settings::<C>().total_timeout(SHORT_TIMEOUT),
    ] {
        let server = Server::script([ok("stalls").stall_at(1), ok("truncated").truncate_at(1)]);
        let client = C::new(settings);
        for is_timeout in [true, false] {
            let error = client.get(server.url()).await.unwrap().bytes().await.unwrap_err();
            assert_eq!(error.is_timeout(), is_timeout, "{error:?}");
        }
    }
}

async fn a_native_requests_timeout_replaces_the_attempt_timeout<
    C: StandaloneClient<A = Reqwest>,
>() {
    let client = C::client(build_settings::<C>().retries(0).attempt_timeout(ms(50)));
    let get = |server: &Server| client.adapter().client().get(server.url());
    let slow_server = Server::script([ok("a").after(ms(300)).paced(1, ms(300))]);
    let error = unwrap_error::<C>(client.execute(get(&slow_server).build().unwrap()).await);
    assert_eq!(error.kind(), ErrorKind::Timeout);
    let long_timeout_request = get(&slow_server).timeout(secs(300)).build().unwrap();
    assert_eq!(read_body::<C>(client.execute(long_timeout_request).await).await, "a");
}

async fn a_native_requests_short_timeout_ends_the_call_as_a_timeout<
    C: StandaloneClient<A = Reqwest>,
>() {
    let server = Server::script([hang()]);
    for attempt_timeout in [None, Some(secs(600))] {
        let client = C::client(build_settings::<C>().retries(0).attempt_timeout(attempt_timeout));
        let short_timeout_request =
            client.adapter().client().get(server.url()).timeout(ms(50)).build().unwrap();
        assert_eq!(
            unwrap_error::<C>(client.execute(short_timeout_request).await).kind(),
            ErrorKind::Timeout
        );
    }
}

run_on!(reqwest:
    a_rebuilt_response_keeps_url_status_headers_length_and_extensions,
    a_body_that_stalls_or_exceeds_the_total_timeout_is_a_timeout_error,
);
run_on!([BuiltReqwest WrappedReqwest] []
    a_native_requests_timeout_replaces_the_attempt_timeout,
    a_native_requests_short_timeout_ends_the_call_as_a_timeout,
);
run_on!([BuiltReqwest] [] a_multipart_form_is_sent_once_unless_body_with_recreates_it, a_wrapped_clients_timeouts_and_headers_apply);
run_on!([WrappedReqwest Middleware] [] a_wrapped_client_does_not_resend_a_post_after_a_refused_connection);
