//! The request builder: its setters and per-request options.

use std::collections::HashMap;

use ffetch_http::CancelToken;

use crate::prelude::*;

async fn setters_encode_special_characters<C: StandaloneClient>() {
    let (server, client) = (Server::script([ok("")]), C::client(build_settings::<C>()));
    let url = format!("http://a%40b:p%3Aw@{}/?first=1", server.address());
    client.post(url).query(&[("q", "a&b=c #")]).json(&["é"]).await.unwrap();
    client
        .put(server.url())
        .bearer_auth("t")
        .form(&[("k", "a b&")])
        .header("Content-Type", "text/mine")
        .await
        .unwrap();
    let [post, put] = &server.requests()[..] else { panic!("expected exactly two requests") };
    assert_eq!(
        (post.target.as_str(), &post.body[..]),
        ("/?first=1&q=a%26b%3Dc+%23", "[\"é\"]".as_bytes())
    );
    assert_eq!(
        [post.header_values("authorization"), post.header_values("content-type")],
        [["Basic YUBiOnA6dw=="], ["application/json"]]
    );
    assert_eq!(
        [put.header_values("authorization"), put.header_values("content-type")],
        [["Bearer t"], ["text/mine"]]
    );
    assert_eq!(put.body, b"k=a+b%26");
}

async fn request_options_and_hooks_override_the_clients_for_that_request_only<
    C: StandaloneClient,
>() {
    let (server, (log, client_log)) = (Server::script([status(503)]), Log::pair());
    let request_log = client_log.clone();
    let client =
        C::client(build_settings::<C>().retries(1).on_retry(move |_| client_log.push("client")));
    client
        .post(server.url())
        .idempotent(true)
        .retries(2)
        .on_retry(move |_| request_log.push("request"))
        .await
        .unwrap();
    client.get(server.url()).idempotent(false).await.unwrap();
    client.get(server.url()).await.unwrap();
    assert_eq!(log.take(), ["request", "request", "client"]);
}

async fn a_request_can_turn_the_timeouts_off<C: StandaloneClient>() {
    let server = Server::script([ok("slow").after(ms(150))]);
    let client = C::client(build_settings::<C>().attempt_timeout(ms(5)).total_timeout(ms(10)));
    assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Timeout);
    assert_eq!(
        get_status::<C>(client.get(server.url()).attempt_timeout(None).total_timeout(None).await),
        200
    );
}

async fn a_cancel_token_aborts_the_body_and_prevents_later_requests<C: StandaloneClient>() {
    let (server, client, token) = (
        Server::script([ok("long").stall_at(1)]),
        C::client(build_settings::<C>()),
        CancelToken::new(),
    );
    let result = client.get(server.url()).cancel_token(&token).await;
    token.cancel();
    assert_eq!(read_error_kind::<C>(result).await, ErrorKind::Aborted);
    let error = unwrap_error::<C>(client.get(server.url()).cancel_token(&token).await);
    assert_eq!(
        (error.kind(), error.attempts(), server.requests().len()),
        (ErrorKind::Aborted, 0, 1)
    );
}

async fn recv_retries_a_truncated_body_but_not_invalid_json<C: StandaloneClient>() {
    let latin1_reply =
        status(404).header("content-type", "text/plain; charset=ISO-8859-1").body(&b"caf\xe9"[..]);
    let server = Server::script([
        ok(r#"{"n":1}"#).truncate_at(3),
        ok(r#"{"n":1}"#),
        status(400).body("<html>"),
        latin1_reply,
    ]);
    let client = C::client(build_settings::<C>());
    assert_eq!(
        client.get(server.url()).recv_json::<HashMap<String, u8>>().await.unwrap().body["n"],
        1
    );
    let error = client.get(server.url()).recv_json::<u8>().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.status().unwrap().as_u16(), error.attempts()),
        (ErrorKind::Status, 400, 1)
    );
    let text = client.get(server.url()).recv_text().await.unwrap();
    assert_eq!((text.status.as_u16(), text.body.as_str()), (404, "café"));
}

async fn a_native_request_is_retried_with_its_body<C: StandaloneClient>() {
    let (server, client) =
        (Server::script([status(503), ok(""), status(503)]), C::client(build_settings::<C>()));
    let native = || {
        let mut request = client
            .adapter()
            .request(Method::PUT, server.url().parse().unwrap(), Default::default())
            .unwrap();
        C::A::set_body(&mut request, "native".into());
        request
    };
    assert_eq!(get_status::<C>(client.execute(native()).await), 200);
    assert_eq!(
        get_status::<C>(
            client.prepare(native()).retries(0).header("x", "1").header("x", "2").await
        ),
        503
    );
    let requests = server.requests();
    assert_eq!(
        requests.iter().map(|request| &request.body[..]).collect::<Vec<_>>(),
        [b"native"; 3]
    );
    assert_eq!(requests[2].header_values("x"), ["1, 2"]);
}

async fn a_default_header_is_sent_on_each_attempt_unless_the_request_overrides_it<C: TestClient>() {
    let server = Server::script([status(503), ok("")]);
    let client =
        C::new(build_settings::<C>().default_header("X-Tenant", "default").user_agent("tool/1"));
    let overriding_request = build_request(Method::GET, server.url())
        .header("x-tenant", "own")
        .header("user-agent", "me");
    assert_eq!(get_status::<C>(client.get(server.url()).await), 200);
    assert_eq!(get_status::<C>(client.send(overriding_request).await), 200);
    let requests = server.requests();
    let sent_headers = requests
        .iter()
        .map(|request| [request.header_values("x-tenant"), request.header_values("user-agent")]);
    assert_eq!(
        sent_headers.collect::<Vec<_>>(),
        [[["default"], ["tool/1"]], [["default"], ["tool/1"]], [["own"], ["me"]]]
    );
}

async fn a_native_request_gets_the_default_headers<C: StandaloneClient>() {
    let server = Server::script([ok("")]);
    let client = C::client(build_settings::<C>().default_header("x-tenant", "default"));
    let url = server.url().parse().unwrap();
    let native = client.adapter().request(Method::GET, url, Default::default()).unwrap();
    assert_eq!(get_status::<C>(client.execute(native).await), 200);
    assert_eq!(server.requests()[0].header_values("x-tenant"), ["default"]);
}

run_on!(clients:
    setters_encode_special_characters,
    request_options_and_hooks_override_the_clients_for_that_request_only,
    a_request_can_turn_the_timeouts_off,
    a_cancel_token_aborts_the_body_and_prevents_later_requests,
    recv_retries_a_truncated_body_but_not_invalid_json,
    a_native_request_is_retried_with_its_body,
    a_native_request_gets_the_default_headers,
);
run_on!(all: a_default_header_is_sent_on_each_attempt_unless_the_request_overrides_it);
