//! Finds the causes of an operation's error, whose type is only known to implement `Display`.
//!
//! The `Debug` form is never used, because it can hold secrets that `Display` omits.

use std::any::Any;
use std::error::Error;
use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};
use std::{io, iter};

/// A copy of the messages of an error and its causes.
#[derive(Clone, Debug)]
pub(crate) struct MessageChain {
    message: String,
    source: Option<Box<Self>>,
}

impl MessageChain {
    /// Copies the message of `error`, and of each cause that [`CauseCache::find_cause`] reaches.
    pub(crate) fn capture<E: Display + 'static>(error: &E) -> Self {
        let source = CauseCache::default().find_cause(error).map(Self::copy_chain);
        Self { message: error.to_string(), source }
    }

    fn copy_chain(error: &(dyn Error + 'static)) -> Box<Self> {
        Box::new(Self { message: error.to_string(), source: error.source().map(Self::copy_chain) })
    }
}

impl Display for MessageChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for MessageChain {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// Owns a cause that exists only as text, so that `Error::source` can return a reference to it.
#[derive(Clone, Default)]
pub(crate) struct CauseCache(OnceLock<Option<MessageChain>>);

impl CauseCache {
    /// Returns the `source()` of `error` if its type is recognized. Otherwise returns the text that
    /// its alternate `Display` adds, which is where `anyhow` and `eyre` print their causes.
    pub(crate) fn find_cause<'a>(
        &'a self,
        error: &'a (impl Display + 'static),
    ) -> Option<&'a (dyn Error + 'static)> {
        if let Some(error) = downcast_to_error(error) {
            return error.source();
        }
        let cause = self.0.get_or_init(|| {
            let (message, alternate) = (error.to_string(), format!("{error:#}"));
            let added = alternate.strip_prefix(&message).unwrap_or(&alternate);
            let added = added.trim_start_matches(':').trim();
            (!added.is_empty()).then(|| MessageChain { message: added.to_owned(), source: None })
        });
        cause.as_ref().map(|cause| cause as _)
    }
}

/// A cache has no effect on the equality of its owner.
impl PartialEq for CauseCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for CauseCache {}

/// Recognizes `io::Error` and the standard pointers to `dyn Error`.
fn downcast_to_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    macro_rules! try_pointers {
        ($($pointer:ty),+) => {$(
            if let Some(pointer) = error.downcast_ref::<$pointer>() {
                return Some(&**pointer);
            }
        )+};
    }
    try_pointers!(Box<dyn Error + Send + Sync>, Box<dyn Error + Send>, Box<dyn Error>);
    try_pointers!(Arc<dyn Error + Send + Sync>, Arc<io::Error>);
    error.downcast_ref::<io::Error>().map(|error| error as _)
}

/// Formats `summary`, followed by `cause` and each of its causes, separated by colons.
pub(crate) fn format_chain(
    summary: &impl Display,
    cause: Option<&(dyn Error + 'static)>,
) -> String {
    iter::successors(cause, |&cause| cause.source())
        .fold(summary.to_string(), |text, cause| format!("{text}: {cause}"))
}
