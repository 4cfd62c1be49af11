//! A buffered response, and its decoding as text or JSON.

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;

use crate::adapter::traits::Adapter;
use crate::context::reply::{BufferedResponse, Reply};
use crate::types::error::{Error, ErrorKind};
use crate::types::status_error::{StatusError, parse_json};

/// The result of `recv_bytes`, `recv_text` and `recv_json`. Only `recv_json` checks the status.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received<T> {
    /// The response's status.
    pub status: StatusCode,
    /// The response's headers.
    pub headers: HeaderMap,
    /// The response's body.
    pub body: T,
}

impl<T> Received<T> {
    fn with_body<U>(self, body: U) -> Received<U> {
        Received { status: self.status, headers: self.headers, body }
    }
}

impl<T: Into<Bytes>> Received<T> {
    /// Returns `self` if its status is 2xx.
    ///
    /// # Errors
    ///
    /// Returns any other response as a [`StatusError`], which `?` converts to an [`Error`] of kind `Status`.
    pub fn error_for_status(self) -> Result<Self, StatusError> {
        match self.status.is_success() {
            true => Ok(self),
            false => Err(StatusError::new(self.status, self.headers, self.body.into())),
        }
    }
}

/// Extracts the body of a buffered reply. It is read again if a hook has transformed the response.
pub(crate) async fn receive_bytes<A: Adapter>(
    reply: Reply<A>,
) -> Result<Received<Bytes>, Error<A>> {
    let buffered = match reply {
        Reply::Buffered(buffered) => buffered,
        Reply::Native(response) => Box::pin(buffer_response(response)).await?,
    };
    Ok(Received {
        status: buffered.status,
        headers: A::into_headers(buffered.head),
        body: buffered.body,
    })
}

async fn buffer_response<A: Adapter>(
    response: A::Response,
) -> Result<Box<BufferedResponse<A>>, Error<A>> {
    let status = A::status(&response);
    let (head, body) = A::split(response);
    let body = body
        .read_to_end()
        .await
        .map_err(|cause| Error::body_interrupted(cause).with_status(status))?;
    Ok(Box::new(BufferedResponse { status, head, body }))
}

pub(crate) fn decode_text(received: Received<Bytes>) -> Received<String> {
    let mime = received
        .headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.parse::<mime::Mime>().ok());
    let encoding = mime
        .and_then(|mime| Encoding::for_label(mime.get_param(mime::CHARSET)?.as_str().as_bytes()));
    let text = encoding.unwrap_or(UTF_8).decode(&received.body).0.into_owned();
    received.with_body(text)
}

pub(crate) fn decode_json<T: DeserializeOwned, A>(
    received: Received<Bytes>,
) -> Result<Received<T>, Error<A>> {
    let received = received.error_for_status()?;
    match parse_json(&received.body) {
        Ok(value) => Ok(received.with_body(value)),
        Err(cause) => {
            let message =
                format!("the body of the {} response is not the expected JSON", received.status);
            Err(Error::new(ErrorKind::Decode, message)
                .with_status(received.status)
                .with_cause(cause))
        }
    }
}
