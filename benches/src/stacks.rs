//! Middleware stacks over an in-memory transport, on reqwest's types.

use std::time::Duration;

use ffetch_http::adapter::Adapter;
use ffetch_http::{Bytes, HeaderMap, Method, http};
use ffetch_reqwest::Reqwest;
use ffetch_reqwest::reqwest::{self, Request, Response};
use ffetch_reqwest::reqwest_middleware::{self, ClientWithMiddleware, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;

use crate::closures::yield_once;
use crate::leak;

/// A request template, and a transport that returns a fixed response.
#[derive(Clone)]
pub struct MockTransport {
    url: reqwest::Url,
    headers: HeaderMap,
    upload: Bytes,
    download: Bytes,
    should_yield: bool,
}

impl MockTransport {
    pub fn new(headers: usize, upload: usize, download: usize) -> Self {
        let header = |index| {
            (
                format!("x-header-{index}").parse().expect("invalid header name"),
                "some value".parse().expect("invalid header value"),
            )
        };
        Self {
            url: "http://127.0.0.1/v1/items/42?fields=name".parse().expect("invalid URL"),
            headers: (0..headers).map(header).collect(),
            upload: vec![1; upload].into(),
            download: vec![1; download].into(),
            should_yield: false,
        }
    }

    /// Makes the transport return `Pending` once before each response.
    pub fn with_yield(self) -> Self {
        Self { should_yield: true, ..self }
    }

    pub fn build_request(&self) -> Request {
        let mut request = Request::new(
            if self.upload.is_empty() { Method::GET } else { Method::PUT },
            self.url.clone(),
        );
        *request.headers_mut() = self.headers.clone();
        Reqwest::set_body(&mut request, self.upload.clone().into());
        request
    }

    pub async fn handle_request(&self, request: Request) -> Response {
        drop(std::hint::black_box(request));
        if self.should_yield {
            let _ = yield_once().await;
        }
        http::Response::new(self.download.clone()).into()
    }

    /// Returns a client with `layer` over this transport.
    pub fn build_client(&self, layer: impl Middleware) -> &'static ClientWithMiddleware {
        leak(
            reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
                .with(layer)
                .with(self.clone())
                .build(),
        )
    }
}

#[async_trait::async_trait]
impl Middleware for MockTransport {
    async fn handle(
        &self,
        request: Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        Ok(self.handle_request(request).await)
    }
}

pub fn build_reqwest_retry() -> impl Middleware {
    let policy = ExponentialBackoff::builder()
        .retry_bounds(Duration::from_millis(1), Duration::from_millis(2));
    RetryTransientMiddleware::new_with_policy(policy.build_with_max_retries(3))
}

/// Reads the response body and returns its length. Panics if the request failed.
pub async fn read_body<E: std::fmt::Debug>(
    response: impl Future<Output = Result<Response, E>>,
) -> usize {
    let (mut response, mut length) = (response.await.expect("the request failed"), 0);
    while let Some(chunk) = response.chunk().await.expect("failed to read the body") {
        length += chunk.len();
    }
    length
}
