//! A request under construction, and its validation.

use std::fmt;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

use super::handle::Client;
use crate::adapter::traits::Adapter;
use crate::protocol::headers::{describe_invalid_value, is_http, join_values, take_credentials};
use crate::routing::relative_url::{is_absolute, resolve_relative};
use crate::types::body::Body;
use crate::types::error::Error;
use crate::types::redact::redact_url;

pub(crate) struct RequestDraft<A: Adapter> {
    pub(crate) target: RequestTarget<A>,
    pub(crate) is_relative: bool,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Option<Body>,
    pub(crate) content_type: Option<HeaderValue>,
}

pub(crate) enum RequestTarget<A: Adapter> {
    New(Method, Url),
    Native(Box<A::Request>),
}

impl<A: Adapter> RequestDraft<A> {
    pub(crate) fn new(target: RequestTarget<A>) -> Self {
        Self {
            target,
            is_relative: false,
            headers: HeaderMap::new(),
            body: None,
            content_type: None,
        }
    }

    pub(crate) fn parse(client: &Client<A>, method: Method, text: &str) -> Result<Self, Error<A>> {
        let bases = &client.engine.0.base_urls;
        // As in a browser, the last segment of the adapter's own base URL is not a directory.
        let adapter_base = client.adapter.base_url().and_then(|base| base.join("./").ok());
        let base = bases.first().or(adapter_base.as_ref()).filter(|_| !is_absolute(text));
        let mut url = match base {
            Some(base) => resolve_relative(base, bases.paths().chain([base.path()]), text)
                .map_err(|reason| build_url_error(text, &reason))?,
            None => parse_absolute_url(text)?,
        };
        let credentials = take_credentials(&mut url);
        let mut draft = Self::new(RequestTarget::New(method, url));
        draft.is_relative = base.is_some();
        credentials.map_or(Ok(()), |value| draft.set_authorization(value))?;
        Ok(draft)
    }

    pub(crate) fn set_authorization(&mut self, mut value: HeaderValue) -> Result<(), Error<A>> {
        value.set_sensitive(true);
        self.headers.try_insert(AUTHORIZATION, value).map(drop).map_err(convert_header_overflow)
    }

    pub(crate) fn build_request(self, adapter: &A) -> Result<(A::Request, Body), Error<A>> {
        let (mut request, body) = match self.target {
            RequestTarget::New(method, url) => {
                let request = adapter.request(method, url, self.headers);
                (
                    request.map_err(|cause| Error::invalid("invalid request").with_cause(cause))?,
                    self.body,
                )
            }
            RequestTarget::Native(mut request) => {
                let native_body = A::take_body(&mut request);
                for name in self.headers.keys() {
                    let values = self.headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
                    let value = HeaderValue::try_from(join_values(name.as_str(), values));
                    A::set_header(
                        &mut request,
                        name.clone(),
                        value.map_err(|_| Error::invalid(describe_invalid_value(name)))?,
                    );
                }
                (*request, self.body.or(Some(native_body)))
            }
        };
        set_default_content_type::<A>(&mut request, self.content_type);
        Ok((request, body.unwrap_or_default()))
    }
}

const SCHEME_REQUIRED: &str = "it must start with http:// or https://";

fn set_default_content_type<A: Adapter>(request: &mut A::Request, value: Option<HeaderValue>) {
    if let Some(value) = value.filter(|_| !A::headers(request).contains_key(CONTENT_TYPE)) {
        A::set_header(request, CONTENT_TYPE, value);
    }
}

pub(crate) fn parse_absolute_url<A>(text: &str) -> Result<Url, Error<A>> {
    match Url::parse(text) {
        Ok(url) if is_http(&url) => Ok(url),
        Ok(_) => Err(build_url_error(text, &SCHEME_REQUIRED)),
        Err(url::ParseError::RelativeUrlWithoutBase) => Err(build_url_error(
            text,
            &format_args!("{SCHEME_REQUIRED}, unless the client has a `base_url`"),
        )),
        Err(other) => Err(build_url_error(text, &other)),
    }
}

fn build_url_error<A>(text: &str, reason: &dyn fmt::Display) -> Error<A> {
    Error::invalid(format_args!("invalid URL `{}`: {reason}", redact_url(text)))
}

pub(crate) fn convert_header_overflow<A>(_: http::header::MaxSizeReached) -> Error<A> {
    Error::invalid("too many headers")
}
