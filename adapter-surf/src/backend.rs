//! A backend for surf, on the reqwest client that `ffetch-reqwest` builds.

use std::{fmt, io};

use ffetch_http::adapter::{Adapter, Delivery, Fault, Network, SendError};
use ffetch_http::{Body, BoxError};
use ffetch_reqwest::{Reqwest, reqwest};
use futures_util::{AsyncBufReadExt, FutureExt};
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, StatusCode};
use http_body::Body as _;
use percent_encoding::{CONTROLS, percent_encode};
use surf::http::{Request, Response, Version};

use crate::body::{self, preserve_content_type};
use crate::extensions::{ExactLength, FinalUrl, RealStatus};
use crate::request::{to_http_headers, to_http_method, validate_request};

/// The backend of the clients that ffetch builds: HTTPS, HTTP/2 and the system's proxies, on any
/// runtime. It has a connect timeout and no other, follows no redirect, and decodes no body.
///
/// To use surf middleware, create a surf client on this backend, and wrap it:
///
/// ```
/// use ffetch_surf::{Backend, Client, surf};
///
/// let inner = surf::Client::with_http_client(Backend::new()?);
/// let client = Client::builder().wrap(inner);
/// # Ok::<(), ffetch_surf::BoxError>(())
/// ```
///
/// For other reqwest settings, convert a [`Reqwest`] with `From`. Requires the `backend` feature,
/// which is enabled by default.
#[derive(Clone)]
pub struct Backend(Reqwest);

impl Backend {
    /// Creates a backend with the default settings.
    ///
    /// # Errors
    ///
    /// Returns an error if the TLS library fails to initialize.
    pub fn new() -> io::Result<Self> {
        Self::from_network(&Network::default()).map_err(io::Error::other)
    }

    pub(crate) fn from_network(network: &Network) -> Result<Self, BoxError> {
        let agent = concat!("ffetch-surf/", env!("CARGO_PKG_VERSION"));
        let builder = reqwest::Client::builder().user_agent(agent).no_decompression();
        Reqwest::from_network(builder, network).map(Self::from)
    }

    pub(crate) fn reqwest(&self) -> &Reqwest {
        &self.0
    }

    /// Sends `request` with `body`, ignoring the request's own body.
    pub(crate) async fn send_request(
        &self,
        request: &Request,
        body: Body,
        delivery: Delivery,
    ) -> Result<Response, SendError> {
        validate_request(request)?;
        let mut headers = to_http_headers(request.as_ref(), request.ext().get());
        headers.remove(TRANSFER_ENCODING);
        // If the body has an exact length, a `Content-Length` header could only contradict it.
        match body.size_hint().exact() {
            Some(0) if matches!(request.method().as_ref(), "POST" | "PUT" | "PATCH") => {
                headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
            }
            Some(_) => drop(headers.remove(CONTENT_LENGTH)),
            None => {}
        }
        let reqwest_request =
            self.0.request(to_http_method(request.method()), request.url().clone(), headers);
        let reqwest_request =
            reqwest_request.map_err(|error| SendError::new(Fault::Invalid, error))?;
        Ok(to_surf_response(self.0.send(reqwest_request, body, delivery).await?))
    }
}

impl From<Reqwest> for Backend {
    fn from(client: Reqwest) -> Self {
        Self(client)
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backend").finish_non_exhaustive()
    }
}

#[surf::utils::async_trait]
impl surf::HttpClient for Backend {
    async fn send(&self, mut request: Request) -> surf::Result<Response> {
        let mut surf_body = preserve_content_type(&mut request, Request::take_body);
        let length = surf_body.len().map(|length| length as u64);
        // ffetch passes an empty POST, PUT or PATCH body to a wrapped client as a stream, for
        // surf's curl backend. This converts it back.
        let body = match surf_body.fill_buf().now_or_never() {
            Some(Ok([])) if length.unwrap_or(0) == 0 => Body::empty(),
            Some(Err(error)) => return Err(error.into()),
            _ => body::to_stream(surf_body, length),
        };
        let delivery = request.ext_mut().remove().unwrap_or_default();
        Ok(self.send_request(&request, body, delivery).await?)
    }
}

fn to_surf_response(reqwest_response: reqwest::Response) -> Response {
    let mut response = create_response(reqwest_response.status());
    response.set_version(match reqwest_response.version() {
        http::Version::HTTP_10 => Some(Version::Http1_0),
        http::Version::HTTP_11 => Some(Version::Http1_1),
        http::Version::HTTP_2 => Some(Version::Http2_0),
        _ => None,
    });
    for (name, value) in reqwest_response.headers() {
        // surf panics on a byte outside ASCII.
        let value = value.to_str().map_or_else(
            |_| percent_encode(value.as_bytes(), CONTROLS).into(),
            std::borrow::Cow::Borrowed,
        );
        response.append_header(name.as_str(), &*value);
    }
    if Reqwest::redirected(&reqwest_response) {
        response.ext_mut().insert(FinalUrl(reqwest_response.url().clone()));
    }
    response.ext_mut().insert(ExactLength(reqwest_response.content_length()));
    let body = body::to_surf_body(Body::wrap(reqwest::Body::from(reqwest_response)), None);
    preserve_content_type(&mut response, |response| response.set_body(body));
    response
}

fn create_response(status: StatusCode) -> Response {
    if let Ok(known) = surf::StatusCode::try_from(status.as_u16()) {
        return Response::new(known);
    }
    // RFC 9110 §15: treat an unknown status as the first of its class, and an invalid one as 5xx.
    let mut response = Response::new((status.as_u16() / 100).min(5) * 100);
    response.ext_mut().insert(RealStatus(status));
    response
}
