//! Spans and events, with the field names of OpenTelemetry's HTTP conventions.
//!
//! Numbers are `i64`, since OpenTelemetry exports an unsigned one as a string.
//! Without the `tracing` feature, all of this compiles to nothing.
#![cfg_attr(
    not(feature = "tracing"),
    allow(unused_variables, clippy::extra_unused_type_parameters)
)]

use http::StatusCode;
#[cfg(feature = "tracing")]
use tracing::{Instrument, field::Empty};

use super::call::CallContext;
use crate::adapter::traits::Adapter;
use crate::types::error::Error;

#[derive(Clone)]
pub(crate) struct Span(#[cfg(feature = "tracing")] tracing::Span);

impl Span {
    pub(crate) fn for_call<A: Adapter>(call: Option<&CallContext<A>>) -> Self {
        Self(
            #[cfg(feature = "tracing")]
            call.map_or_else(tracing::Span::none, create_span),
        )
    }

    pub(crate) fn current() -> Self {
        Self(
            #[cfg(feature = "tracing")]
            tracing::Span::current(),
        )
    }

    pub(crate) fn instrument<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        #[cfg(feature = "tracing")]
        let future = future.instrument(self.0);
        future
    }

    pub(crate) fn record_result<A: Adapter>(&self, result: Result<StatusCode, &Error<A>>) {
        #[cfg(feature = "tracing")]
        record_span_result(&self.0, result);
    }
}

#[cfg(feature = "tracing")]
fn create_span<A: Adapter>(call: &CallContext<A>) -> tracing::Span {
    let request = &call.request;
    let span = tracing::info_span!(
        target: "ffetch",
        "http.client",
        otel.name = %A::method(request),
        otel.kind = "client",
        otel.status_code = Empty,
        http.request.method = %A::method(request),
        url.full = Empty,
        context_id = Empty,
        server.address = Empty,
        server.port = Empty,
        http.response.status_code = Empty,
        error.r#type = Empty,
    );
    // Outside the macro, which evaluates its fields even for a disabled span if tracing has its `log` feature.
    if !span.is_disabled() {
        let url = A::url(request);
        span.record("url.full", crate::types::redact::redact_url(&url))
            .record("context_id", call.get_context_id());
        if let Ok(url) = url::Url::parse(&url) {
            span.record("server.address", url.host_str())
                .record("server.port", url.port_or_known_default().map(i64::from));
        }
    }
    span
}

#[cfg(feature = "tracing")]
fn record_span_result<A: Adapter>(span: &tracing::Span, result: Result<StatusCode, &Error<A>>) {
    if span.is_disabled() {
        return;
    }
    let status = result.ok();
    span.record("http.response.status_code", status.map(|status| i64::from(status.as_u16())));
    let error_type = match result {
        Ok(_) => {
            status.filter(|status| status.as_u16() >= 400).map(|status| status.as_str().to_owned())
        }
        Err(error) => Some(format!("{:?}", error.kind())),
    };
    if let Some(error_type) = error_type {
        span.record("error.type", error_type).record("otel.status_code", "ERROR");
    }
}

pub(crate) fn trace_attempt(resend_count: u32, hedge: bool, resumes_at: Option<u64>) {
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "ffetch", { http.request.resend_count = i64::from(resend_count), hedge, resumes_at = resumes_at.map(u64::cast_signed) }, "attempt");
}

pub(crate) fn trace_outcome<A: Adapter>(result: &Result<A::Response, Error<A>>) {
    #[cfg(feature = "tracing")]
    match result {
        Ok(response) => {
            tracing::debug!(target: "ffetch", { http.response.status_code = i64::from(A::status(response).as_u16()) }, "response");
        }
        Err(error) => {
            tracing::info!(target: "ffetch", { error.r#type = ?error.kind(), exception.message = %error }, "attempt failed")
        }
    }
}
