//! Implements `Adapter` for reqwest's types.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::time::Duration;

use bytes::Bytes;
use ffetch_http::adapter::{Adapter, Build, Delivery, Network, SendError};
use ffetch_http::internal::platform::sendable;
use ffetch_http::{Body, BoxError, Url};
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::Request;

use super::response::{Fetched, Head};
use super::send::send;

/// The adapter for reqwest.
#[derive(Clone)]
pub struct Reqwest {
    client: reqwest::Client,
    #[cfg(feature = "test-util")]
    mock: Option<ffetch_http::mock::Mock>,
}

impl Reqwest {
    /// Builds a client from `builder`.
    ///
    /// # Errors
    ///
    /// Returns the error of [`reqwest::ClientBuilder::build`].
    pub fn from_builder(builder: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        builder.build().map(Self::from)
    }

    /// Returns the underlying reqwest client.
    pub fn client(&self) -> &reqwest::Client {
        &self.client
    }
}

impl From<reqwest::Client> for Reqwest {
    fn from(client: reqwest::Client) -> Self {
        Self {
            client,
            #[cfg(feature = "test-util")]
            mock: None,
        }
    }
}

#[cfg(feature = "test-util")]
impl From<ffetch_http::mock::Mock> for Reqwest {
    fn from(mock: ffetch_http::mock::Mock) -> Self {
        Self { client: reqwest::Client::new(), mock: Some(mock) }
    }
}

impl Build for Reqwest {
    fn build() -> Result<Self, BoxError> {
        Ok(Self::from_builder(reqwest::Client::builder())?)
    }

    /// Rejects network settings, since the browser manages connections. `connect_timeout` is ignored:
    /// the attempt timeout covers it.
    fn build_for(network: &Network) -> Result<Self, BoxError> {
        let mut network = network.clone();
        network.connect_timeout = None;
        match network.changed() {
            Some(name) => Err(format!("`{name}` cannot be set in a browser").into()),
            None => Self::build(),
        }
    }
}

/// Omits the client, whose `Debug` output contains its default headers.
impl std::fmt::Debug for Reqwest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reqwest").finish_non_exhaustive()
    }
}

impl Adapter for Reqwest {
    type Request = Request;
    type Response = Fetched;
    type Head = Head;
    type Error = reqwest::Error;

    fn request(&self, method: Method, url: Url, headers: HeaderMap) -> Result<Request, BoxError> {
        let mut request = Request::new(method, url);
        *request.headers_mut() = headers;
        Ok(request)
    }

    fn send(
        &self,
        request: Request,
        body: Body,
        _: Delivery,
    ) -> impl Future<Output = Result<Fetched, SendError>> + Send {
        sendable(async move {
            #[cfg(feature = "test-util")]
            if let Some(mock) = &self.mock {
                let url = request.url().clone();
                let (parts, body) =
                    crate::mock_transport::send(mock, request, body).await?.into_parts();
                let head = Head { status: parts.status, headers: parts.headers, url };
                return Ok(Fetched::join(head, body));
            }
            send(&self.client, request, body).await
        })
    }

    /// Uses `try_clone`, which preserves the `fetch` modes. It fails for a form, which is sent only once.
    fn copy(request: &Request) -> Request {
        request.try_clone().unwrap_or_else(|| {
            let mut copy = Request::new(request.method().clone(), request.url().clone());
            copy.headers_mut().clone_from(request.headers());
            copy
        })
    }

    fn method(request: &Request) -> Method {
        request.method().clone()
    }

    fn url(request: &Request) -> Cow<'_, str> {
        request.url().as_str().into()
    }

    fn headers(request: &Request) -> Cow<'_, HeaderMap> {
        Cow::Borrowed(request.headers())
    }

    fn set_header(request: &mut Request, name: HeaderName, value: HeaderValue) {
        request.headers_mut().insert(name, value);
    }

    /// Leaves a multipart form in `request`, since only `fetch` can serialize it, and returns an empty
    /// stream to mark the body as not replayable.
    fn take_body(request: &mut Request) -> Body {
        match request.body().map(|body| body.as_bytes().map(Bytes::copy_from_slice)) {
            Some(None) => Body::from_stream(stream::empty::<Result<Bytes, BoxError>>(), None),
            bytes => {
                *request.body_mut() = None;
                bytes.flatten().unwrap_or_default().into()
            }
        }
    }

    fn set_body(request: &mut Request, body: Body) {
        if let Some(bytes) = body.as_bytes() {
            *request.body_mut() = (!bytes.is_empty()).then(|| bytes.clone().into());
        }
    }

    fn status(response: &Fetched) -> StatusCode {
        response.status()
    }

    fn response_headers(response: &Fetched) -> Cow<'_, HeaderMap> {
        Cow::Borrowed(response.headers())
    }

    fn split(response: Fetched) -> (Head, Body) {
        response.split()
    }

    fn join(head: Head, body: Body) -> Fetched {
        Fetched::join(head, body)
    }

    fn into_headers(head: Head) -> HeaderMap {
        head.headers
    }

    fn copy_head(head: &Head) -> Option<Head> {
        Some(head.clone())
    }

    fn native<'a>(cause: &'a (dyn StdError + Send + Sync + 'static)) -> Option<&'a reqwest::Error> {
        cause.downcast_ref()
    }

    fn timeout(request: &Request) -> Option<Duration> {
        request.timeout().copied()
    }

    fn retarget(
        &self,
        request: &Request,
        method: Method,
        url: Url,
        headers: HeaderMap,
    ) -> Result<Request, BoxError> {
        let mut copy =
            request.try_clone().ok_or("a multipart form cannot be sent to another URL")?;
        (*copy.method_mut(), *copy.url_mut()) = (method, url);
        *copy.headers_mut() = headers;
        Ok(copy)
    }

    #[cfg(feature = "test-util")]
    fn may_follow_redirects(&self) -> bool {
        self.mock.is_none()
    }

    /// Always returns `true`: reqwest does not report redirects, and a 303 can target the same URL.
    fn redirected(_: &Fetched) -> bool {
        true
    }

    fn final_url(response: &Fetched) -> Option<&Url> {
        Some(response.url())
    }
}

/// Sends `request` through a middleware stack.
#[cfg(feature = "middleware")]
pub(crate) fn send_downstream(
    downstream: &impl crate::downstream::Downstream,
    _: Option<&Reqwest>,
    request: Request,
    body: Body,
    _: Delivery,
) -> impl Future<Output = Result<Fetched, SendError>> + Send {
    sendable(send(downstream, request, body))
}
