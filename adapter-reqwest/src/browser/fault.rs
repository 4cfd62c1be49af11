//! Classifies reqwest's errors. `fetch` returns the same error for a refused connection, a reset and
//! a failed CORS check, so all three are `MaybeSent`.

use ffetch_http::adapter::{Fault, SendError};

pub(crate) fn to_send_error(error: reqwest::Error, _is_reused: bool) -> SendError {
    let is_timeout = error.is_timeout();
    let error = SendError::new(classify(&error), error.without_url());
    if is_timeout { error.timed_out() } else { error }
}

pub(crate) fn classify(error: &reqwest::Error) -> Fault {
    if error.is_builder() {
        Fault::Invalid
    } else if error.is_status() {
        Fault::Permanent
    } else {
        Fault::MaybeSent
    }
}
