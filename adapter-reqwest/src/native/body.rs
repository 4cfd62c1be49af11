//! Moves the engine's `Body` into and out of reqwest's requests and responses.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use ffetch_http::{Body, Url};
use http::response;
use http_body::Body as _;
use reqwest::{Request, Response, ResponseBuilderExt};

/// A response without its body.
pub(super) type Head = (response::Parts, Url);

pub(super) fn from_native(mut body: reqwest::Body) -> Body {
    if body.as_bytes().is_none() {
        return Body::wrap(body);
    }
    // An in-memory body is a single frame, and only polling returns it without a copy.
    match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default().into(),
        _ => Body::empty(),
    }
}

fn to_native(body: Body) -> reqwest::Body {
    match body.as_bytes() {
        Some(bytes) => bytes.clone().into(),
        None => reqwest::Body::wrap(body),
    }
}

#[inline]
pub(super) fn set_request_body(request: &mut Request, body: Body) {
    let is_empty = body.as_bytes().is_some_and(|bytes| bytes.is_empty());
    *request.body_mut() = (!is_empty).then(|| to_native(body));
}

pub(super) fn split_response(response: Response) -> (Head, Body) {
    let url = response.url().clone();
    let (parts, body) = http::Response::from(response).into_parts();
    ((parts, url), Body::wrap(body))
}

pub(super) fn join_response((mut parts, url): Head, body: Body) -> Response {
    // reqwest reads the URL from an extension of a private type, which only a builder can insert.
    let mut builder = response::Builder::new();
    swap_extensions(&mut builder, &mut parts);
    swap_extensions(&mut builder.url(url), &mut parts);
    http::Response::from_parts(parts, to_native(body)).into()
}

fn swap_extensions(builder: &mut response::Builder, parts: &mut response::Parts) {
    if let Some(extensions) = builder.extensions_mut() {
        std::mem::swap(extensions, &mut parts.extensions);
    }
}
