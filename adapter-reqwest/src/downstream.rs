//! The receiver of a request: a client, or the inner part of a middleware stack.

use ffetch_http::adapter::SendError;
use ffetch_http::internal::platform::{MaybeSend, MaybeSync};
use reqwest::{Request, Response};

pub(crate) trait Downstream: MaybeSync {
    /// Whether the request goes directly to the client. Middleware may modify it or make separate
    /// requests, so the connector's state cannot be attributed to it.
    #[allow(dead_code, reason = "a browser has no connector")]
    const HAS_NO_MIDDLEWARE: bool;

    type Error;

    fn execute(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Response, Self::Error>> + MaybeSend;

    /// Classifies `error`. `is_reused` is `true` if the request used a pooled connection.
    fn to_send_error(error: Self::Error, is_reused: bool) -> SendError;
}
