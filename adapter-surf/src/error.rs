//! Classifies the errors and panics of surf's backends.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;

use ffetch_http::adapter::{Fault, SendError, causes};

/// Implements `std::error::Error` for `surf::Error`.
#[derive(Debug)]
pub(crate) struct SurfError(pub(crate) surf::Error);

impl fmt::Display for SurfError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for SurfError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(AsRef::<dyn StdError>::as_ref(&self.0))
    }
}

/// Wraps the cause of a `Backend` failure in a `surf::Error`, as with any other backend.
pub(crate) fn wrap_cause(error: SendError) -> SendError {
    error.map_cause(|cause| Box::new(SurfError(std::io::Error::other(cause).into())))
}

/// Classifies `error` by the backend's own error, since `surf::Error::status` is synthetic.
/// `connect_fault` is the fault of a connect failure, which the backend alone cannot determine.
pub(crate) fn classify_error(error: surf::Error, connect_fault: Fault) -> SendError {
    let error = match error.downcast::<SendError>() {
        Ok(send_error) => return wrap_cause(send_error),
        Err(other) => other,
    };
    let fault = causes(error.as_ref()).find_map(|cause| match cause.downcast_ref::<SendError>() {
        // A middleware wrapped the error, and may have sent other requests.
        Some(inner) if inner.fault() == Fault::NotSent => Some(connect_fault),
        Some(inner) => Some(inner.fault()),
        None => cfg_select! {
            feature = "curl-client" => classify_curl_error(cause, connect_fault),
            _ => None,
        },
    });
    SendError::new(fault.unwrap_or_else(|| Fault::of(error.as_ref())), SurfError(error))
}

#[cfg(feature = "curl-client")]
fn classify_curl_error(error: &(dyn StdError + 'static), connect_fault: Fault) -> Option<Fault> {
    use isahc::Error::*;
    Some(match error.downcast_ref()? {
        ConnectFailed | CouldntResolveHost | CouldntResolveProxy | SSLConnectFailed(_) => {
            connect_fault
        }
        BadClientCertificate(_) | BadServerCertificate(_) | SSLEngineError(_) => Fault::Permanent,
        TooManyRedirects => Fault::Permanent,
        InvalidHttpFormat(_) => Fault::Invalid,
        _ => return None,
    })
}

/// Classifies a panic by its message, which is then discarded because it may contain a header.
pub(crate) fn classify_panic(panic: &(dyn Any + Send)) -> SendError {
    if panic.downcast_ref::<String>().is_some_and(|text| text.contains("StatusCode")) {
        // The status code is lost. In practice it is a proxy's 52x, which is transient.
        SendError::new(Fault::MaybeSent, "surf's backend panicked on an unknown status code")
    } else {
        SendError::new(
            Fault::Permanent,
            "surf's backend or a middleware panicked, possibly on a header that is not ASCII",
        )
    }
}
