//! Detects that a wrapped client followed a redirect, which reqwest does not report.
//!
//! A refused connection or a 429 from the redirect target does not prove that the original write was
//! not applied. Comparing URLs is insufficient, since a POST often redirects to its own URL.
//!
//! Detection relies on when reqwest drops the request, and the canary test fails if that changes.
//! A request that fails, or that cannot be tagged, counts as redirected.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use ffetch_http::{Body, Url};
use http::HeaderValue;
use http::header::CONTENT_LENGTH;
use http_body::Body as _;
use reqwest::{Request, Response};

pub(crate) struct RedirectDetector {
    request_url: Url,
    tag: Weak<()>,
}

/// Bytes that release the tag when their last copy is dropped.
struct Tagged(Bytes, #[expect(dead_code, reason = "held for its reference count")] Arc<()>);

impl AsRef<[u8]> for Tagged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl RedirectDetector {
    /// Tags `body` or the `Content-Length` of `request`. reqwest retains both until the response, and
    /// drops them earlier only to follow a redirect with a GET. If neither can be tagged, the tag is
    /// dropped here, so the request counts as redirected.
    pub(crate) fn attach(request: &mut Request, body: &mut Body, is_direct: bool) -> Self {
        let tag = Arc::new(());
        let detector = Self { request_url: request.url().clone(), tag: Arc::downgrade(&tag) };
        let headers = request.headers_mut();
        if let Some(bytes) = body.as_bytes().filter(|bytes| !bytes.is_empty()) {
            *body = Bytes::from_owner(Tagged(bytes.clone(), tag)).into();
            return detector;
        }
        // A middleware that replaces an empty body would leave a `Content-Length: 0` in place.
        if let Some(length) = body.size_hint().exact().filter(|length| is_direct || *length > 0) {
            headers.entry(CONTENT_LENGTH).or_insert(length.into());
        }
        // Not `Content-Type`: HTTP/2's HPACK table would retain that value, and so the tag.
        if let Some(value) = headers.get_mut(CONTENT_LENGTH) {
            let tagged = Bytes::from_owner(Tagged(Bytes::copy_from_slice(value.as_bytes()), tag));
            *value = HeaderValue::from_maybe_shared(tagged).unwrap_or_else(|_| value.clone());
        }
        detector
    }

    /// Returns `true` if the tag was dropped, which means a redirect while the response is pending.
    pub(crate) fn is_tag_dropped(&self) -> bool {
        self.tag.strong_count() == 0
    }

    /// Returns `true` if `response` has another URL, or is `None`, since an error has no final URL.
    pub(crate) fn may_have_changed_url(mut self, response: Option<&Response>) -> bool {
        self.request_url.set_fragment(None);
        response.is_none_or(|response| {
            response.url().as_str().split('#').next() != Some(self.request_url.as_str())
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::super::super::body::set_request_body;
    use super::*;

    #[tokio::test]
    async fn reqwest_still_drops_the_tag_only_to_follow_a_redirect() {
        for content in ["order", ""] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            let url = format!("http://{}/", listener.local_addr().unwrap());
            let (mut request, mut body) = (client.post(url).build().unwrap(), Body::from(content));
            let detector = RedirectDetector::attach(&mut request, &mut body, true);
            set_request_body(&mut request, body);
            tokio::spawn(client.execute(request));

            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u8().await.unwrap();
            assert!(!detector.is_tag_dropped(), "content: {content:?}");
            let redirect = b"HTTP/1.0 303 -\r\nlocation: /\r\ncontent-length: 0\r\n\r\n";
            socket.write_all(redirect).await.unwrap();
            let (mut redirect_socket, _) = listener.accept().await.unwrap();
            redirect_socket.read_u8().await.unwrap();
            assert!(detector.is_tag_dropped(), "content: {content:?}");
        }
    }
}
