//! Request and response extensions, for what surf's types cannot represent.

use ffetch_http::{BoxError, Url};
use http::{HeaderName, StatusCode};

/// A response extension with the final URL, present after a redirect.
#[derive(Clone)]
pub struct FinalUrl(pub Url);

/// A response extension with a status code that surf does not define, such as 529.
/// The response itself then has the first status code of that class: 500.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RealStatus(pub StatusCode);

/// A response extension from `Backend`, with the body length that it enforces, encoded or not.
pub(crate) struct ExactLength(pub(crate) Option<u64>);

/// A request extension with the names of the headers that were marked sensitive.
#[derive(Clone, Default)]
pub(crate) struct SensitiveHeaders(pub(crate) Vec<HeaderName>);

/// A request extension with the error for a header that surf cannot represent.
pub(crate) struct InvalidHeader(pub(crate) BoxError);
