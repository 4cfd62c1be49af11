//! Classifies reqwest's errors.

use std::io::{self, ErrorKind};

use ffetch_http::adapter::{Fault, SendError, causes, is_http};

use super::undocumented::error_text::{is_canceled_before_write, is_permanent_connect_error};

/// Classifies `error`. `is_reused` is `true` if the request used a pooled connection.
pub(crate) fn to_send_error(error: reqwest::Error, is_reused: bool) -> SendError {
    let (fault, error) = (classify(&error), error.without_url());
    match fault {
        Fault::NotSent if !error.is_connect() => SendError::unprocessed(error),
        Fault::MaybeSent if is_reused && is_connection_closed(&error) => SendError::stale(error),
        _ => SendError::new(fault, error),
    }
}

/// Returns the `Fault` of `error`, assuming that no redirect preceded it.
pub(crate) fn classify(error: &reqwest::Error) -> Fault {
    // `send` has validated the request's URL, so a non-HTTP URL is a redirect target.
    let is_non_http = error.url().is_some_and(|url| !is_http(url));
    if error.is_redirect() || error.is_status() || is_non_http {
        Fault::Permanent
    } else if error.is_builder() {
        Fault::Invalid
    } else if error.is_connect() {
        if is_permanent_connect_error(error) { Fault::Permanent } else { Fault::NotSent }
    } else if is_unprocessed_stream(error) || is_canceled_before_write(error) {
        Fault::NotSent
    } else {
        Fault::MaybeSent
    }
}

/// Returns `true` if `error` was caused by a reqwest timeout other than the connect timeout.
pub(super) fn is_request_timeout(error: &SendError) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<reqwest::Error>())
        .any(|error| error.is_timeout() && !error.is_connect())
}

/// Returns `true` if the connection closed while the request was in flight.
fn is_connection_closed(error: &reqwest::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let is_io_closed = |io: &io::Error| {
        matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
    };
    let is_hyper_closed = |hyper: &hyper::Error| {
        hyper.is_incomplete_message() || hyper.is_canceled() || hyper.is_closed()
    };
    causes(error).any(|cause| {
        cause.downcast_ref().is_some_and(is_io_closed)
            || cause.downcast_ref().is_some_and(is_hyper_closed)
    })
}

/// Returns `true` for `REFUSED_STREAM`, and for a stream above a GOAWAY's last id (RFC 9113 §8.7).
fn is_unprocessed_stream(error: &reqwest::Error) -> bool {
    cfg_select! {
        feature = "http2" => causes(error).filter_map(|cause| cause.downcast_ref()).any(|h2: &h2::Error| {
            // For any error code, h2 reports a GOAWAY only to the streams above its last stream id.
            h2.is_remote() && (h2.is_go_away() || h2.reason() == Some(h2::Reason::REFUSED_STREAM))
        }),
        _ => {
            let _ = error;
            false
        }
    }
}
