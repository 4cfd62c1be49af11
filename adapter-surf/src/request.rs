//! Converts methods and headers between surf and the `http` crate, and validates requests.

use ffetch_http::BoxError;
use ffetch_http::adapter::{Fault, SendError, is_http};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use surf::http::Headers;

use crate::extensions::{InvalidHeader, SensitiveHeaders};

pub(crate) fn to_http_method(method: surf::http::Method) -> Method {
    Method::from_bytes(method.as_ref().as_bytes()).expect("each of surf's methods is a token")
}

/// Converts `headers`, omitting those that are invalid in HTTP and so would not be sent.
pub(crate) fn to_http_headers(
    headers: &Headers,
    sensitive: Option<&SensitiveHeaders>,
) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, values) in headers.iter() {
        let Ok(name) = HeaderName::try_from(name.as_str()) else { continue };
        let values = values.iter().filter_map(|value| HeaderValue::try_from(value.as_str()).ok());
        for mut value in values {
            value.set_sensitive(sensitive.is_some_and(|names| names.0.contains(&name)));
            let _ = map.try_append(&name, value);
        }
    }
    map
}

pub(crate) fn append_header(
    request: &mut surf::Request,
    name: &HeaderName,
    value: &HeaderValue,
) -> Result<(), BoxError> {
    let text = value
        .to_str()
        .map_err(|_| format!("the value of the header `{name}` is not ASCII, as surf requires"))?;
    request.append_header(name.as_str(), text);
    if value.is_sensitive() {
        let mut names = request.ext::<SensitiveHeaders>().cloned().unwrap_or_default();
        names.0.push(name.clone());
        request.set_ext(names);
    }
    Ok(())
}

/// Rejects a request that surf accepts but that is invalid in HTTP.
pub(crate) fn validate_request(request: &surf::http::Request) -> Result<(), SendError> {
    let result = match request.ext().get() {
        Some(InvalidHeader(error)) => Err(error.to_string().into()),
        None if !is_http(request.url()) => Err("the URL scheme must be `http` or `https`".into()),
        None => validate_headers(request.as_ref()),
    };
    result.map_err(|error| SendError::new(Fault::Invalid, error))
}

/// surf accepts any ASCII in a header, including line breaks.
fn validate_headers(headers: &Headers) -> Result<(), BoxError> {
    for (name, values) in headers.iter() {
        let name = HeaderName::try_from(name.as_str()).map_err(|_| "a header's name is invalid")?;
        if values.iter().any(|value| {
            value.as_str().bytes().any(|byte| byte.is_ascii_control() && byte != b'\t')
        }) {
            return Err(format!(
                "invalid value for the header `{name}`: it has a control character"
            )
            .into());
        }
    }
    Ok(())
}
