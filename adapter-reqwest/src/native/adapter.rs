//! Implements `Adapter` for reqwest's types.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use ffetch_http::adapter::{Adapter, Build, Delivery, IntoBody, Network, SendError};
use ffetch_http::{Body, BoxError, Url};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::{Request, Response};

use super::body;
use super::client::ClientState;
use super::send::{Redirected, send};
use super::undocumented::debug_output::RedirectPolicy;

/// The adapter for reqwest.
#[derive(Clone)]
pub struct Reqwest(Backend);

#[derive(Clone)]
enum Backend {
    Client(Arc<ClientState>),
    /// The client is created only for callers of [`Reqwest::client`], and sends none of ffetch's requests.
    #[cfg(feature = "test-util")]
    Mock(Arc<(ffetch_http::mock::Mock, std::sync::OnceLock<reqwest::Client>)>),
}

impl Reqwest {
    /// Builds a client from `builder`, for the settings that ffetch's builder lacks.
    ///
    /// It disables `Referer` and reqwest's retries, replaces the HTTP/2 ping settings, and sets a
    /// connect timeout of 10 s if there is none. Unlike a wrapped client, it can prove that a POST
    /// whose connection was refused was not sent.
    ///
    /// `Policy::none()` and `Policy::limited(n)` limit redirects as `max_redirects` does. A custom
    /// policy would forward any header, so it makes each call of a [`Client`](crate::Client) `Invalid`:
    /// wrap the built `reqwest::Client` to keep one.
    ///
    /// ```
    /// use ffetch_reqwest::{Client, Reqwest, reqwest};
    ///
    /// let settings = reqwest::Client::builder().https_only(true);
    /// let client = Client::builder().wrap(Reqwest::from_builder(settings)?);
    /// # Ok::<(), reqwest::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Returns the error of [`reqwest::ClientBuilder::build`].
    pub fn from_builder(builder: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        ClientState::from_builder(builder).map(Self::new)
    }

    /// Builds a client like [`from_builder`](Self::from_builder), but also applies `network` and
    /// replaces the resolver. It is intended for adapters that build on this one.
    ///
    /// # Errors
    ///
    /// Returns an error if a setting is invalid, or the TLS library fails to initialize.
    pub fn from_network(
        builder: reqwest::ClientBuilder,
        network: &Network,
    ) -> Result<Self, BoxError> {
        ClientState::from_network(builder, network).map(Self::new)
    }

    fn new(state: ClientState) -> Self {
        Self(Backend::Client(Arc::new(state)))
    }

    /// Returns the underlying reqwest client.
    pub fn client(&self) -> &reqwest::Client {
        match &self.0 {
            Backend::Client(state) => &state.client,
            #[cfg(feature = "test-util")]
            Backend::Mock(mock) => mock.1.get_or_init(reqwest::Client::new),
        }
    }

    /// Returns `None` for a mock.
    fn state(&self) -> Option<&Arc<ClientState>> {
        match &self.0 {
            Backend::Client(state) => Some(state),
            #[cfg(feature = "test-util")]
            Backend::Mock(_) => None,
        }
    }
}

impl From<reqwest::Client> for Reqwest {
    fn from(client: reqwest::Client) -> Self {
        Self::new(ClientState::wrap(client))
    }
}

#[cfg(feature = "test-util")]
impl From<ffetch_http::mock::Mock> for Reqwest {
    fn from(mock: ffetch_http::mock::Mock) -> Self {
        Self(Backend::Mock(Arc::new((mock, Default::default()))))
    }
}

#[cfg(feature = "test-util")]
async fn send_to_mock(
    mock: &ffetch_http::mock::Mock,
    request: Request,
    body: Body,
) -> Result<Response, SendError> {
    let url = request.url().clone();
    let (parts, body) = crate::mock_transport::send(mock, request, body).await?.into_parts();
    Ok(body::join_response((parts, url), body))
}

/// Sends `request` through a middleware stack. `client` is the client at its bottom, if known.
#[cfg(feature = "middleware")]
pub(crate) fn send_downstream(
    downstream: &impl crate::downstream::Downstream,
    client: Option<&Reqwest>,
    request: Request,
    body: Body,
    delivery: Delivery,
) -> impl Future<Output = Result<Response, SendError>> + Send {
    send(downstream, client.and_then(Reqwest::state).map(Arc::as_ref), request, body, delivery)
}

impl Build for Reqwest {
    fn build() -> Result<Self, BoxError> {
        Self::build_for(&Network::default())
    }

    fn build_for(network: &Network) -> Result<Self, BoxError> {
        ClientState::build(network).map(Self::new)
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
    type Response = Response;
    type Head = body::Head;
    type Error = reqwest::Error;

    #[inline]
    fn request(&self, method: Method, url: Url, headers: HeaderMap) -> Result<Request, BoxError> {
        let mut request = Request::new(method, url);
        *request.headers_mut() = headers;
        Ok(request)
    }

    fn send(
        &self,
        request: Request,
        body: Body,
        delivery: Delivery,
    ) -> impl Future<Output = Result<Response, SendError>> + Send {
        match &self.0 {
            Backend::Client(state) => {
                let future = send(&state.client, Some(state), request, body, delivery);
                #[cfg(feature = "test-util")]
                let future = futures_util::future::Either::Left(future);
                future
            }
            #[cfg(feature = "test-util")]
            Backend::Mock(mock) => {
                let future = send_to_mock(&mock.0, request, delivery.watch(body));
                futures_util::future::Either::Right(Box::pin(future))
            }
        }
    }

    #[inline]
    fn copy(request: &Request) -> Request {
        derive_request(
            request,
            request.method().clone(),
            request.url().clone(),
            request.headers().clone(),
        )
    }

    #[inline]
    fn method(request: &Request) -> Method {
        request.method().clone()
    }

    fn url(request: &Request) -> Cow<'_, str> {
        request.url().as_str().into()
    }

    #[inline]
    fn headers(request: &Request) -> Cow<'_, HeaderMap> {
        Cow::Borrowed(request.headers())
    }

    fn set_header(request: &mut Request, name: HeaderName, value: HeaderValue) {
        request.headers_mut().insert(name, value);
    }

    #[inline]
    fn take_body(request: &mut Request) -> Body {
        request.body_mut().take().map_or_else(Body::empty, body::from_native)
    }

    #[inline]
    fn set_body(request: &mut Request, body: Body) {
        body::set_request_body(request, body);
    }

    #[inline]
    fn status(response: &Response) -> StatusCode {
        response.status()
    }

    #[inline]
    fn response_headers(response: &Response) -> Cow<'_, HeaderMap> {
        Cow::Borrowed(response.headers())
    }

    fn split(response: Response) -> (Self::Head, Body) {
        body::split_response(response)
    }

    fn join(head: Self::Head, body: Body) -> Response {
        body::join_response(head, body)
    }

    fn into_headers((parts, _): Self::Head) -> HeaderMap {
        parts.headers
    }

    fn copy_head(head: &Self::Head) -> Option<Self::Head> {
        Some(head.clone())
    }

    fn is_plain(request: &Request) -> bool {
        request.timeout().is_none()
    }

    fn native<'a>(cause: &'a (dyn StdError + Send + Sync + 'static)) -> Option<&'a reqwest::Error> {
        cause.downcast_ref()
    }

    #[inline]
    fn length(response: &Response) -> Option<u64> {
        response.content_length()
    }

    fn timeout(request: &Request) -> Option<Duration> {
        request.timeout().copied()
    }

    fn went_silent(&self, url: &Url, idle_time: Duration) {
        if let Some(eviction) = self.state().and_then(|state| state.pool_eviction()) {
            eviction.start(self.client(), url, idle_time);
        }
    }

    fn leaves_redirects(&self) -> bool {
        self.state().is_none_or(|state| state.is_built_by_ffetch())
    }

    fn may_follow_redirects(&self) -> bool {
        !self.leaves_redirects() && self.redirect_limit() != Some(0)
    }

    fn redirect_limit(&self) -> Option<usize> {
        match self.state()?.settings.redirect_policy {
            RedirectPolicy::Limited(limit) => Some(limit),
            RedirectPolicy::Default | RedirectPolicy::Custom => None,
        }
    }

    fn without_decompression(&self) -> Result<Self, BoxError> {
        match self.state() {
            Some(state) => Ok(Self(Backend::Client(state.without_decompression()?))),
            None => Ok(self.clone()),
        }
    }

    fn retarget(
        &self,
        request: &Request,
        method: Method,
        url: Url,
        headers: HeaderMap,
    ) -> Result<Request, BoxError> {
        Ok(derive_request(request, method, url, headers))
    }

    fn mark_redirected(response: &mut Response, _: Url) {
        response.extensions_mut().insert(Redirected);
    }

    fn redirected(response: &Response) -> bool {
        response.extensions().get::<Redirected>().is_some()
    }

    fn final_url(response: &Response) -> Option<&Url> {
        Some(response.url())
    }
}

/// Creates a request with the version and timeout of `request`. `try_clone` would allocate an
/// extension map, in which reqwest stores only the timeout.
#[inline]
fn derive_request(request: &Request, method: Method, url: Url, headers: HeaderMap) -> Request {
    let mut copy = Request::new(method, url);
    *copy.headers_mut() = headers;
    *copy.version_mut() = request.version();
    if let Some(timeout) = request.timeout() {
        *copy.timeout_mut() = Some(*timeout);
    }
    copy
}

impl IntoBody<Reqwest> for reqwest::Body {
    fn into_body(self, _: &Reqwest) -> (Body, Option<HeaderValue>) {
        (body::from_native(self), None)
    }
}

#[cfg(feature = "stream")]
impl IntoBody<Reqwest> for tokio::fs::File {
    fn into_body(self, adapter: &Reqwest) -> (Body, Option<HeaderValue>) {
        reqwest::Body::from(self).into_body(adapter)
    }
}

#[cfg(feature = "multipart")]
impl IntoBody<Reqwest> for reqwest::multipart::Form {
    fn into_body(self, adapter: &Reqwest) -> (Body, Option<HeaderValue>) {
        use http::header::CONTENT_TYPE;

        // Only a request builder can compute a form's length. This request is never sent.
        let request = adapter.client().post("http://localhost/").multipart(self).build();
        let mut request = request.expect("the URL and reqwest's own headers are valid");
        let length = ffetch_http::adapter::content_length(request.headers());
        (
            Reqwest::take_body(&mut request).with_length(length),
            request.headers_mut().remove(CONTENT_TYPE),
        )
    }
}
