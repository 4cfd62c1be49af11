//! The traits and helpers that connect an HTTP client to the engine.

pub(crate) mod delivery;
pub(crate) mod network;
pub(crate) mod traits;

pub use crate::protocol::allowlist::{is_removed_on_redirect, is_secret};
pub use crate::protocol::headers::{content_length, is_http, join_values};
pub use crate::protocol::redirect::MAX_REDIRECTS;
pub use crate::types::fault::{Fault, SendError, causes};
pub use crate::types::platform::HandOver;
pub use delivery::Delivery;
pub use network::Network;
pub use traits::{Adapter, Build, IntoBody, Transport};

/// Defines aliases of the generic types for one adapter, at the root of its crate.
#[doc(hidden)]
#[macro_export]
macro_rules! aliases {
    ($adapter:ty) => {
        /// The types behind this crate's aliases, such as [`Client`](crate::Client).
        ///
        /// This module exists only in the documentation. In code, name the alias, with no parameter.
        // rustdoc shows an alias's methods only if it documents the aliased type too.
        #[cfg(doc)]
        pub mod generic {
            #[cfg(feature = "fs")]
            #[doc(inline)]
            pub use $crate::Download;
            #[doc(inline)]
            pub use $crate::{
                Client, ClientBuilder, Completion, Error, Outcome, Pending, RequestBuilder,
                Retrying,
            };
        }

        /// A client whose calls are retried. Clones share the breaker, the limits and the pending calls.
        ///
        /// Create one with [`builder`](generic::Client::builder) or [`new`](generic::Client::new). It derefs to
        /// its [`Engine`], which adds [`pending`](Engine::pending), [`abort_all`](Engine::abort_all),
        /// [`idle`](Engine::idle), [`circuit_open`](Engine::circuit_open),
        /// [`circuit_state`](Engine::circuit_state) and [`stats`](Engine::stats).
        ///
        #[doc = concat!("In the methods below, `A` is [`", stringify!($adapter), "`], and its `Request` and")]
        /// `Response` are those of the HTTP client. The [cookbook](manual::cookbook) has examples.
        pub type Client = $crate::Client<$adapter>;
        /// The settings of a [`Client`]. Finish with [`build`](generic::ClientBuilder::build), or
        /// [`wrap`](generic::ClientBuilder::wrap) an existing HTTP client.
        ///
        /// Each setter states its default, and no hook is set by default. The manual lists them all in
        /// [Options](manual::options), and says when each helps in [Choosing settings](manual::overload).
        pub type ClientBuilder = $crate::ClientBuilder<$adapter>;
        /// One request, with its own options and hooks. Those that it does not set are the client's.
        ///
        /// The setters do not fail: [`send`](generic::RequestBuilder::send) reports the first invalid value.
        /// The manual says [what is retried](manual::retries), and how [bodies](manual::bodies) are read and resent.
        pub type RequestBuilder = $crate::RequestBuilder<$adapter>;
        /// The error of a call that returned no response, or of a body that could not be read.
        ///
        /// Only `recv_json` and `download` treat a status as an error. The manual states what [each
        /// kind](manual::retries#http-errors) means, and whether the server may have received a write.
        pub type Error = $crate::Error<$adapter>;
        /// A call that was in flight when [`pending`](Engine::pending) was called.
        pub type Pending = $crate::Pending<$adapter>;
        /// The result of an attempt, for the [hooks](manual::options#hooks) `should_retry` and `classify`.
        pub type Outcome<'a> = $crate::Outcome<'a, $adapter>;
        /// An attempt that is to be retried, for the [hooks](manual::options#hooks) `retry_delay` and `on_retry`.
        ///
        /// It derefs to its [`Outcome`], and prints as a log line.
        pub type Retrying<'a> = $crate::Retrying<'a, $adapter>;
        /// The result of a call, for the [hook](manual::options#hooks) `on_complete`.
        pub type Completion<'a> = $crate::Completion<'a, $adapter>;
        /// A download to a file, which starts when it is awaited. It needs the `fs` feature.
        ///
        /// [`download`](generic::RequestBuilder::download) creates one. [Downloads](manual::downloads) has an
        /// example, the files that it leaves on disk, and its errors.
        #[cfg(feature = "fs")]
        pub type Download = $crate::Download<$adapter>;
    };
}
