//! Sends a reqwest request to a `Mock`.

use ffetch_http::Body;
use ffetch_http::adapter::{Fault, SendError};
use ffetch_http::mock::Mock;

pub(crate) async fn send(
    mock: &Mock,
    request: reqwest::Request,
    body: Body,
) -> Result<http::Response<Body>, SendError> {
    let request = http::Request::<reqwest::Body>::try_from(request)
        .map_err(|error| SendError::new(Fault::Invalid, error.without_url()))?;
    mock.send(request.map(|_| body)).await
}
