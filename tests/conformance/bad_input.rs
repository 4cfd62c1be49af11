//! Errors for invalid input identify the input and redact secrets.

use ffetch_http::{Backoff, Breaker, Budget, ClientBuilder};

use crate::prelude::*;

async fn an_invalid_url_header_or_option_is_reported_and_nothing_is_sent<C: StandaloneClient>() {
    let (server, (log, recorder)) = (Server::script([ok("")]), Log::pair());
    let client = C::client(
        build_settings::<C>()
            .breaker(Breaker::consecutive(1, secs(60)))
            .on_complete(move |_| recorder.push(())),
    );
    let get = || client.get(server.url());
    let cases = [
        (client.get("localhost/path?key=abc"), "`localhost/path`"),
        (client.get("localhost:8080/path"), "http://"),
        (client.get("http://user:abc@local host/"), "`http://local host/`"),
        (client.get("http://localhost:99999/"), "port"),
        (client.get("file:///nowhere"), "`file:///nowhere`"),
        (client.get(""), "invalid URL"),
        (get().header("x-token", "abc\r\nx-evil: 1"), "`x-token`"),
        (get().header("Authorization: abc", ""), "`Authorization`"),
        (get().bearer_auth("abc\n"), "`authorization`"),
        (get().query(&[[[1]]]), "invalid query"),
        (get().backoff(Backoff::exponential(ms(1), f64::NAN)), "`backoff.factor`"),
        (get().budget(Budget::new(-1.0, 1)), "`budget.ratio`"),
    ];
    for (request, expected_text) in cases {
        let error = unwrap_error::<C>(request.await);
        assert_eq!(
            (error.kind(), error.attempts(), log.take().len()),
            (ErrorKind::Invalid, 0, 1),
            "{error}"
        );
        assert!(
            error.to_string().contains(expected_text)
                && !format_error_chain(&error).contains("abc"),
            "{error}"
        );
    }
    assert_eq!((server.connection_count(), client.circuit_open()), (0, false));
}

async fn an_invalid_setting_fails_each_call_of_a_wrapped_client<C: TestClient>() {
    let error = unwrap_error::<C>(
        C::new(build_settings::<C>().max_concurrent(0)).get(Port::closed().url()).await,
    );
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("`max_concurrent`"));
}

async fn an_invalid_setting_fails_the_build<C: TestClient<A: ffetch_http::adapter::Build>>() {
    let error =
        build_settings::<C>().breaker(Breaker::consecutive(0, secs(1))).build().unwrap_err();
    assert_eq!(error.to_string(), "`breaker.threshold` must be at least 1");
}

async fn no_error_format_contains_a_secret<C: TestClient>() {
    let (closed, server) =
        (Port::closed(), Server::script([reset(), reset(), ok("truncated").truncate_at(1)]));
    let client = C::new(build_settings::<C>().retries(1).buffered());
    for (scheme, address) in
        [("https", closed.address()), ("http", server.address()), ("http", server.address())]
    {
        let request =
            build_request(Method::GET, format!("{scheme}://user:pw9@{address}/path?key=k3y"));
        let text = format_error_chain(&unwrap_error::<C>(
            client.send(request.header("x-token", "t0ken")).await,
        ));
        assert!(
            text.contains("/path")
                && !["pw9", "k3y", "t0ken"].iter().any(|secret| text.contains(secret)),
            "{text}"
        );
    }
}

/// Returns settings with an invalid header, each with the header name that its error must contain.
fn build_invalid_header_settings<C: TestClient>() -> [(ClientBuilder<C::A>, &'static str); 4] {
    [
        (build_settings::<C>().default_header("x-token", "abc\r\nx-evil: 1"), "`x-token`"),
        (build_settings::<C>().default_header("Authorization: abc", ""), "`Authorization`"),
        (build_settings::<C>().user_agent("abc\n"), "`user-agent`"),
        (build_settings::<C>().forward_header("X-Api-Key: abc"), "`X-Api-Key`"),
    ]
}

async fn an_invalid_default_header_fails_each_call_without_exposing_its_value<C: TestClient>() {
    let server = Server::script([ok("")]);
    for (settings, name) in build_invalid_header_settings::<C>() {
        let error = unwrap_error::<C>(C::new(settings).get(server.url()).await);
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(
            error.to_string().contains(name) && !format_error_chain(&error).contains("abc"),
            "{error}"
        );
    }
    assert_eq!(server.connection_count(), 0);
}

async fn an_invalid_default_header_fails_the_build_without_exposing_its_value<
    C: TestClient<A: ffetch_http::adapter::Build>,
>() {
    for (settings, name) in build_invalid_header_settings::<C>() {
        let error = settings.build().unwrap_err();
        assert!(
            error.to_string().contains(name) && !format_error_chain(&error).contains("abc"),
            "{error}"
        );
    }
}

async fn debug_does_not_show_a_default_headers_value<C: StandaloneClient>() {
    let settings = build_settings::<C>().default_header("x-api-key", "s3cret");
    let text = format!("{settings:?}");
    let client = C::client(settings);
    let text = format!("{text} {client:?} {:?}", client.get("http://mock/"));
    assert!(!text.contains("s3cret"), "{text}");
}

run_on!(clients: an_invalid_url_header_or_option_is_reported_and_nothing_is_sent, debug_does_not_show_a_default_headers_value);
run_on!(built: an_invalid_setting_fails_the_build, an_invalid_default_header_fails_the_build_without_exposing_its_value);
run_on!([WrappedReqwest WrappedSurf FromFn Middleware] [Tower]
    an_invalid_setting_fails_each_call_of_a_wrapped_client,
    an_invalid_default_header_fails_each_call_without_exposing_its_value,
);
run_on!(all: no_error_format_contains_a_secret);
