//! Tests of the public `mock` module, and `Api`, a client fixture built on it.

use ffetch_http::mock::{self, Reply};
use ffetch_http::{ErrorKind, Fault};

use crate::*;

pub const BASE_URL: &str = "http://api.test/v1/";

pub struct Api {
    pub client: Client,
    pub clock: ManualClock,
    pub server: mock::Mock,
}

impl Api {
    pub fn new(clock: &ManualClock, builder: ClientBuilder<FnAdapter>, server: mock::Mock) -> Self {
        let client = builder.base_url(BASE_URL).clock(clock.clone()).mock(&server);
        Self { client, clock: clock.clone(), server }
    }

    pub fn script(
        builder: ClientBuilder<FnAdapter>,
        replies: impl IntoIterator<Item = Reply>,
    ) -> Self {
        Self::new(&ManualClock::new(), builder, mock::Mock::script(replies))
    }

    pub fn run<T>(&self, test: impl Future<Output = T>) -> T {
        Tasks::run(&self.clock, |_| test)
    }

    pub async fn get_status(&self, url: &str) -> Result<u16, ffetch_http::Error> {
        Ok(self.client.get(url).recv_bytes().await?.status.as_u16())
    }

    pub fn request_count(&self) -> usize {
        self.server.requests().len()
    }

    /// Returns the value of header `name` in each request received so far.
    pub fn header_values(&self, name: &str) -> Vec<String> {
        self.server.requests().iter().map(|request| get_header(request, name).to_owned()).collect()
    }
}

/// Returns the value of header `name`, or `""` if it is absent.
pub fn get_header<'a>(request: &'a mock::Request, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

#[test]
fn a_script_repeats_its_last_reply_and_an_empty_script_returns_404() {
    let api = Api::script(new_builder(), [mock::status(201), mock::status(202)]);
    assert_eq!([(); 3].map(|()| api.run(api.get_status("a")).unwrap()), [201, 202, 202]);
    let api = Api::script(new_builder(), []);
    assert_eq!(api.run(api.get_status("a")).unwrap(), 404);
}

#[test]
fn mock_failures_map_to_the_expected_error_kind_and_fault() {
    for (reply, kind, fault) in [
        (mock::refuse(), ErrorKind::Network, Fault::NotSent),
        (mock::reset(), ErrorKind::Network, Fault::MaybeSent),
        (mock::hang(), ErrorKind::Timeout, Fault::MaybeSent),
        (mock::ok("a").then_cut(), ErrorKind::Network, Fault::MaybeSent),
        (mock::ok("a").then_stall(), ErrorKind::Timeout, Fault::MaybeSent),
    ] {
        let api = Api::script(new_builder().retries(0), [reply.clone()]);
        let error = api.run(api.get_status("a")).unwrap_err();
        assert_eq!((error.kind(), error.fault()), (kind, Some(fault)), "{reply:?}");
    }
}

#[test]
fn a_mock_uses_the_client_clock_and_records_request_bodies() {
    let api = Api::script(new_builder(), [mock::ok("a").after(secs(2)).chunk(secs(3), "b")]);
    let received = api.run(api.client.put("a").body("sent").recv_text()).unwrap();
    assert_eq!((received.body.as_str(), api.clock.elapsed()), ("ab", secs(5)));
    assert_eq!(api.server.requests()[0].body(), "sent");
}

#[test]
fn forever_retries_without_an_attempt_limit() {
    let replies = std::iter::repeat_n(mock::refuse(), 500).chain([mock::ok("")]);
    let api = Api::script(new_builder().forever(), replies);
    assert_eq!((api.run(api.get_status("a")).unwrap(), api.request_count()), (200, 501));
}

#[test]
fn an_error_displays_one_line_and_its_source_has_the_full_message() {
    let cause = "no key\n    at sign (app.js:1)";
    let builder = new_builder().transform_request(move |_, _| async move { Err(cause.into()) });
    let api = Api::script(builder, []);
    let error = api.run(api.get_status("a")).unwrap_err();
    assert_eq!(error.to_string(), format!("GET {BASE_URL}a: transform_request failed: no key…"));
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), cause);
}
