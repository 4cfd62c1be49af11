//! Sends one request. Dropping the future aborts the `fetch`.

use std::time::Duration;

use ffetch_http::Body;
use ffetch_http::adapter::{Fault, SendError, is_http};
use reqwest::{Request, Response};

use super::fault;
use super::response::Fetched;
use crate::downstream::Downstream;

/// reqwest panics on a longer timeout.
const MAX_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

impl Downstream for reqwest::Client {
    const HAS_NO_MIDDLEWARE: bool = true;

    type Error = reqwest::Error;

    fn execute(&self, request: Request) -> impl Future<Output = reqwest::Result<Response>> {
        self.execute(request)
    }

    fn to_send_error(error: reqwest::Error, is_reused: bool) -> SendError {
        fault::to_send_error(error, is_reused)
    }
}

pub(super) async fn send<D: Downstream>(
    downstream: &D,
    mut request: Request,
    body: Body,
) -> Result<Fetched, SendError> {
    if !is_http(request.url()) {
        return Err(SendError::new(Fault::Invalid, "the URL scheme must be `http` or `https`"));
    }
    if request.body().is_none() {
        *request.body_mut() = collect_body(body).await?;
    }
    *request.timeout_mut() = request.timeout().map(|timeout| MAX_TIMEOUT.min(*timeout));
    downstream
        .execute(request)
        .await
        .map(Fetched::new)
        .map_err(|error| D::to_send_error(error, false))
}

/// Reads `body` into memory, because reqwest cannot pass a stream to `fetch`.
async fn collect_body(mut body: Body) -> Result<Option<reqwest::Body>, SendError> {
    let mut bytes = Vec::new();
    while let Some(chunk) =
        body.chunk().await.map_err(|cause| SendError::new(Fault::Invalid, cause))?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok((!bytes.is_empty()).then(|| bytes.into()))
}
