//! Sends a request on a user's surf client, working around known defects of surf's backends.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use ffetch_http::Body;
use ffetch_http::adapter::{Delivery, Fault, SendError, join_values};
use futures_util::{AsyncBufReadExt, FutureExt, stream};
use http_body::Body as _;
use surf::http::Method;
use surf::{Request, Response};

use crate::body::{preserve_content_type, set_request_body};
use crate::error::{classify_error, classify_panic};
use crate::extensions::ExactLength;
use crate::request::validate_request;

pub(crate) async fn send(
    client: &surf::Client,
    mut request: Request,
    mut body: Body,
    delivery: &Delivery,
) -> Result<Response, SendError> {
    validate_request(request.as_ref())?;
    join_repeated_headers(&mut request);
    // `Backend` reads these, if it is the client's backend.
    request.set_ext(delivery.to_header_rules());
    // curl resends a request when a reused connection dies, unless it has begun to read its body.
    // So a write always has a body, and only an unread body proves that nothing was sent.
    let is_unread = Arc::new(AtomicBool::new(true));
    let is_get_or_head = matches!(request.method(), Method::Get | Method::Head);
    if delivery.at_most_once() && !(is_get_or_head && body.is_end_stream()) {
        body = track_reads(body, Arc::clone(&is_unread));
    } else if delivery.at_most_once() {
        is_unread.store(false, Relaxed);
    }
    if !body.is_end_stream() {
        set_request_body(&mut request, delivery.watch(body));
    }
    let may_be_truncated = request.url().scheme() == "http" && request.method() != Method::Head;
    let result = AssertUnwindSafe(client.send(request)).catch_unwind().await;
    let connect_fault = if is_unread.load(Relaxed) { Fault::NotSent } else { Fault::MaybeSent };
    let mut response = result
        .map_err(|panic| classify_panic(&*panic))?
        .map_err(|error| classify_error(error, connect_fault))?;
    if may_be_truncated && is_truncated(&mut response).await {
        return Err(SendError::new(Fault::MaybeSent, "the response ended inside its headers"));
    }
    Ok(response)
}

/// Joins the values of each repeated header, because surf would send only the first.
fn join_repeated_headers(request: &mut Request) {
    for (name, values) in request.iter_mut().filter(|(_, values)| values.iter().count() > 1) {
        let joined =
            join_values(name.as_str(), values.iter().map(|value| value.as_str().as_bytes()));
        *values = surf::http::headers::HeaderValue::from_bytes(joined)
            .map_or_else(|_| values.clone(), Into::into);
    }
}

/// Clears `is_unread` on the first read. An empty body declares no length, or curl would not read it.
fn track_reads(mut body: Body, is_unread: Arc<AtomicBool>) -> Body {
    let length = body.size_hint().exact().filter(|length| *length > 0);
    let chunks = stream::poll_fn(move |cx| -> Poll<Option<_>> {
        is_unread.store(false, Relaxed);
        body.poll_chunk(cx).map(Result::transpose)
    });
    Body::from_stream(chunks, length)
}

/// Detects a response that was truncated in its headers, which curl reports as having an empty body.
/// A complete HTTP/1 response declares its framing. Over TLS it may be HTTP/2, which does not.
async fn is_truncated(response: &mut Response) -> bool {
    let has_framing =
        ["content-length", "transfer-encoding"].iter().any(|name| response.header(*name).is_some())
            || response
                .header("connection")
                .is_some_and(|value| value.as_str().eq_ignore_ascii_case("close"));
    let has_length = response.len().is_some() || response.ext::<ExactLength>().is_some();
    if has_framing || has_length || response.status() != surf::StatusCode::Ok {
        return false;
    }
    let mut body = preserve_content_type(response, Response::take_body);
    let is_empty = body.fill_buf().await.map_or(true, <[u8]>::is_empty);
    preserve_content_type(response, |response| response.set_body(body));
    is_empty
}
