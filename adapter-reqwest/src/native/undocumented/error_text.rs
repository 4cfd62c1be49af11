//! Recognizes the errors that can be identified only by their text.
//!
//! That text is undocumented, and the canary test fails if it changes. Unrecognized text is safe: a
//! connect error is retried, having sent nothing, and any other error counts as `MaybeSent`.

use std::error::Error;

use ffetch_http::adapter::causes;
use hyper_util::client::legacy;

/// Lowercase substrings of the connect errors that a retry cannot fix. They come from rustls, OpenSSL,
/// the system TLS libraries and hyper's proxy code, which have no error type in common.
const PERMANENT_ERROR_PATTERNS: [&str; 14] = [
    "certificate",
    "corrupt message",
    "wrong version number",
    "packet length too long",
    "incompatible",
    "unsupported protocol",
    "protocol version",
    "protocolversion",
    "handshake failure",
    "handshakefailure",
    "server name",
    "proxy authorization required",
    "credentials",
    "scheme",
];

/// Returns `true` if the connect error `error` would recur on a retry.
pub(crate) fn is_permanent_connect_error(error: &reqwest::Error) -> bool {
    let root = causes(error).last().map(|root| root.to_string().to_lowercase()).unwrap_or_default();
    !error.is_dns() && PERMANENT_ERROR_PATTERNS.iter().any(|pattern| root.contains(pattern))
}

/// Returns `true` if hyper canceled the request because its connection closed before the first write.
pub(crate) fn is_canceled_before_write(error: &(dyn Error + 'static)) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<legacy::Error>())
        .any(|error| error.to_string() == "client error (Canceled)")
}

#[cfg(all(test, feature = "default-tls"))]
mod tests {
    use std::io;
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use hyper::rt::{Read, ReadBufCursor, Write};
    use hyper_util::client::legacy::connect::{Connected, Connection};
    use hyper_util::rt::TokioExecutor;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// A connector, and a connection that is at EOF.
    #[derive(Clone)]
    struct ClosedConnection;

    impl tower_service::Service<http::Uri> for ClosedConnection {
        type Response = Self;
        type Error = io::Error;
        type Future = std::future::Ready<io::Result<Self>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, _: http::Uri) -> Self::Future {
            std::future::ready(Ok(Self))
        }
    }

    impl Connection for ClosedConnection {
        fn connected(&self) -> Connected {
            Connected::new()
        }
    }

    impl Read for ClosedConnection {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: ReadBufCursor<'_>,
        ) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    impl Write for ClosedConnection {
        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            panic!("the request was written");
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    /// Returns the error of an HTTPS request to a plaintext server or proxy that sends `response`.
    async fn get_connect_error(response: &str, is_proxy: bool) -> reqwest::Error {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut builder = reqwest::Client::builder().no_proxy();
        if is_proxy {
            builder = builder.proxy(reqwest::Proxy::all(format!("http://{address}")).unwrap());
        }
        let request = builder.build().unwrap().get(format!("https://{address}/")).send();
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u8().await.unwrap();
            socket.write_all(response.as_bytes()).await.unwrap();
            socket.shutdown().await.unwrap();
            socket
        };
        tokio::join!(request, serve).0.unwrap_err()
    }

    #[tokio::test]
    async fn error_text_still_identifies_each_failure() {
        for (response, is_proxy, expected) in [
            ("HTTP/1.1 400 Bad Request\r\n\r\n", false, true),
            ("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n", true, true),
            ("HTTP/1.1 502 Bad Gateway\r\n\r\n", true, false),
            ("", false, false),
        ] {
            let error = get_connect_error(response, is_proxy).await;
            assert!(error.is_connect() && !is_canceled_before_write(&error), "{error:?}");
            assert_eq!(is_permanent_connect_error(&error), expected, "{error:?}");
        }

        let client: legacy::Client<_, String> =
            legacy::Client::builder(TokioExecutor::new()).build(ClosedConnection);
        let error = client.get(http::Uri::from_static("http://a.test/")).await.unwrap_err();
        assert!(is_canceled_before_write(&error), "{error:?}");
    }
}
