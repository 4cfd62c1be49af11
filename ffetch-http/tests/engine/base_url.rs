//! Base URLs, client-level headers, and the read timeout.

use ffetch_http::{ErrorKind, RequestBuilder, Url, mock};
use proptest::prelude::*;

use crate::mocks::Api;
use crate::*;

/// Returns the URL that the server receives for the request that `build_request` makes.
fn resolve_url(
    base_url: &str,
    build_request: impl FnOnce(&Client) -> RequestBuilder<FnAdapter>,
) -> Result<String, ffetch_http::Error> {
    let (server, clock) = (mock::Mock::script([mock::ok("")]), ManualClock::new());
    let client: Client = new_builder().clock(clock.clone()).base_url(base_url).mock(&server);
    clock.run(build_request(&client).send())?;
    Ok(server.requests()[0].uri().to_string())
}

#[test]
fn a_relative_url_is_appended_to_the_base_path_and_query() {
    for (url, expected) in [
        ("orders?page=2", "http://a.test/v1/orders?v=7&page=2"),
        ("/v1/orders?page=2", "http://a.test/v1/orders?v=7&page=2"),
        ("orders?v=8", "http://a.test/v1/orders?v=8"),
        ("projects:import", "http://a.test/v1/projects:import?v=7"),
        ("http:b.test", "http://a.test/v1/http:b.test?v=7"),
        (".well-known/a..b?up=../", "http://a.test/v1/.well-known/a..b?v=7&up=../"),
        ("http://b.test/x", "http://b.test/x"),
    ] {
        assert_eq!(
            resolve_url("http://a.test/v1?v=7", |client| client.get(url)).unwrap(),
            expected
        );
    }
}

#[test]
fn a_relative_url_that_escapes_the_base_is_invalid_and_suggests_an_absolute_url() {
    for url in [
        "..",
        "./a",
        "a/../b",
        "a\\..\\b",
        "%2E%2e/a",
        ".%2e?q",
        ".\t./a",
        ".. ",
        "..;x/a",
        "/v1/../a",
        "/health",
        "/v10/a",
        "//b.test/v1/",
        "/\\b.test/",
        "/\n/b.test/",
    ] {
        let error = resolve_url("http://a.test/v1/", |client| client.get(url)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
        assert!(error.to_string().contains("absolute URL"), "{error}");
    }
    for text in ["", ".", ".."] {
        let error = resolve_url("http://a.test/v1/", |client| client.get("a").segment(text));
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Invalid, "{text}");
    }
}

const URL_TEXT_PATTERN: &str =
    r"(/|/|\\|\.|\.|%2e|%2E|%2f|%|;|\?|#|@|:|\t|\n|\x00| |é|v1|b\.test|C\|){0,9}";

proptest! {
    #![proptest_config(build_proptest_config(3_000))]

    #[test]
    fn no_relative_url_escapes_the_origin_or_path_of_the_base(text in URL_TEXT_PATTERN) {
        prop_assume!(!text.contains("://"));
        for base_url in ["http://a.test/v1/", "http://a.test/"] {
            match resolve_url(base_url, |client| client.get(&text)) {
                // Parsed again, as a server would normalize it.
                Ok(url) => prop_assert!(Url::parse(&url)?.as_str().starts_with(base_url), "{url}"),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
            }
        }
    }

    #[test]
    fn a_segment_arrives_as_one_segment_with_the_same_text(text in URL_TEXT_PATTERN) {
        prop_assume!(!matches!(&*text, "" | "." | ".."));
        let url = Url::parse(&resolve_url("http://a.test/v1/", |client| client.get("a").segment(&text))?)?;
        let segment = url.as_str().strip_prefix("http://a.test/v1/a/").unwrap();
        prop_assert!(!segment.contains(['/', '\\', '?', '#', ';']), "{url}");
        prop_assert_eq!(percent_encoding::percent_decode_str(segment).decode_utf8()?, text);
    }
}

#[test]
fn an_invalid_base_url_or_auth_without_a_base_url_fails_validation() {
    for base_url in
        ["v1/", "ftp://a.test/", "http://u:s3cret@a.test/?key=s3cret#x", "http://a.test/#x"]
    {
        let error = new_builder().base_url(base_url).validate().unwrap_err().to_string();
        assert!(error.contains("base_url") && !error.contains("s3cret"), "{error}");
    }
    let error = new_builder().auth(|| async { Ok::<_, BoxError>("t") }).validate().unwrap_err();
    assert!(error.to_string().contains("base_url"));
}

#[test]
fn credentials_and_default_headers_are_sent_only_to_the_base_origin() {
    let builder = new_builder()
        .auth(|| async { Ok::<_, BoxError>("t") })
        .default_header("x-api-key", "k")
        .default_header("x-version", "3");
    let api = Api::script(builder, [mock::ok("")]);
    for (url, is_same_origin) in [
        ("a", true),
        ("HTTP://API.test:80/other", true),
        ("https://api.test/v1/", false),
        ("http://api.test:81/v1/", false),
        ("http://api.test.other.test/v1/", false),
        ("http://other.test/?http://api.test/", false),
    ] {
        api.run(api.get_status(url)).unwrap();
        let header_values = ["authorization", "x-api-key", "x-version"]
            .map(|name| api.header_values(name).pop().unwrap());
        assert_eq!(
            header_values,
            if is_same_origin { ["Bearer t", "k", "3"] } else { ["", "", ""] },
            "{url}"
        );
    }
}

#[test]
fn a_write_uses_one_idempotency_key_for_all_attempts_and_an_explicit_key_is_preserved() {
    let api = Api::script(new_builder().idempotency_key(), [mock::reset(), mock::ok("")]);
    let post = || api.client.post("a");
    for request in
        [post(), post(), post().header("idempotency-key", "explicit"), api.client.get("a")]
    {
        api.run(request.send()).unwrap();
    }
    let keys = api.header_values("idempotency-key");
    assert!(keys[0].len() == 36 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
    assert_eq!(keys[3..], ["explicit", ""]);
}

#[test]
fn a_context_id_is_on_all_attempts_and_in_the_error() {
    let api = Api::script(new_builder().retries(1).context_id("x-request-id"), [mock::reset()]);
    let errors = [(); 2].map(|()| api.run(api.get_status("a")).unwrap_err());
    let [first, second] = errors.each_ref().map(|error| error.context_id().unwrap());
    assert_eq!(api.header_values("x-request-id"), [first, first, second, second]);
    assert!(first != second && errors[0].to_string().contains(first));
    let explicit_id_error =
        api.run(api.client.get("a").header("x-request-id", "explicit").send()).unwrap_err();
    assert_eq!(explicit_id_error.context_id(), Some("explicit"));
}

#[test]
fn the_read_timeout_applies_to_body_chunks_but_not_to_headers() {
    let stalling_replies = || [mock::ok("a").after(secs(5)).chunk(secs(100), "b")];
    for (read_timeout, should_succeed) in
        [(Some(secs(2)), false), (Some(secs(101)), true), (None, true)]
    {
        for buffered in [false, true] {
            let builder = new_builder().retries(0).read_timeout(read_timeout);
            let api = Api::script(
                if buffered { builder.buffered() } else { builder },
                stalling_replies(),
            );
            let length = api.run(async { read_body_length(api.client.get("a").await?).await });
            let expected = if should_succeed { (Some(2), secs(105)) } else { (None, secs(7)) };
            assert_eq!((length.ok(), api.clock.elapsed()), expected, "{read_timeout:?} {buffered}");
        }
    }
}

#[test]
fn a_config_file_sets_read_timeout_connect_timeout_and_dedupe() {
    let configure_from_toml =
        |text| new_builder().retries(0).config(&toml::from_str(text).unwrap());
    let stalling_replies = || [mock::ok("a").chunk(secs(100), "b")];
    let api = Api::script(configure_from_toml("read_timeout = '2s'"), stalling_replies());
    assert_eq!(
        (api.run(api.get_status("a")).unwrap_err().kind(), api.clock.elapsed()),
        (ErrorKind::Timeout, secs(2))
    );

    let api = Api::script(
        configure_from_toml("read_timeout = 'off'\ndedupe = true"),
        [mock::ok("a").chunk(secs(20), "b")],
    );
    api.run(futures::future::try_join(api.get_status("a"), api.get_status("a"))).unwrap();
    assert_eq!(api.request_count(), 1);
    let api = Api::script(configure_from_toml("read_timeout = 'off'"), stalling_replies());
    assert_eq!(api.run(api.get_status("a")).unwrap(), 200);

    let wrapped = Mock::script(configure_from_toml("connect_timeout = '1s'"), &[(0, 200)]);
    assert!(wrapped.get_status().unwrap_err().to_string().contains("connect_timeout"));
    for text in ["read_timeout = 'soon'", "connect_timeout = 'soon'", "dedupe = 'maybe'"] {
        let error = toml::from_str::<ffetch_http::Config>(text).unwrap_err();
        assert!(error.message().contains(text.split(' ').next().unwrap()), "{error}");
    }
}
