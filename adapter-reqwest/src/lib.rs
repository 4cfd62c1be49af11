//! [manual]: crate::manual
//!
#![doc = include_str!("../README.md")]
//!
//! # Overview
//!
//! | To | Use | In the manual |
//! |---|---|---|
//! | Make calls | [`Client`], [`RequestBuilder`] | [Cookbook](manual::cookbook) |
//! | Change a setting, or add a hook | [`ClientBuilder`] | [Options](manual::options), [Networks](manual::networks) |
//! | Know what is retried, and what an error means | [`Error`], [`ErrorKind`] | [Retries and errors](manual::retries) |
//! | Run a batch at a server's limit | [`Rate`] | [Rate limits](manual::rates) |
//! | Reduce the load on a failing server | [`Breaker`], [`Budget`] | [Choosing settings](manual::overload) |
//! | Write and test an SDK | [`Token`], [`Verdict`] | [SDKs](manual::sdks), [Failover](manual::failover) |
//! | Transfer large bodies | [`Progress`] | [Bodies](manual::bodies), [Downloads](manual::downloads) |
//! | List, abort or wait for calls | [`Engine`], [`Pending`] | [Shut down](manual::cookbook#shut-down) |
//! | Keep your reqwest settings or middleware | [`Reqwest`] | [Clients](manual::clients), [Migrating](manual::migrating#from-reqwest-retry) |
//! | Retry something that is not HTTP | [`retry`], [`Policy`] | [Policies for closures](manual::policies) |
#![cfg_attr(docsrs, feature(doc_cfg))]

mod downstream;
#[cfg(all(doc, not(doctest)))]
#[path = "../docs/manual.rs"]
pub mod manual;
#[cfg(feature = "middleware")]
mod middleware;
#[cfg(feature = "test-util")]
mod mock_transport;
/// The adapter for the compilation target.
#[cfg_attr(all(target_arch = "wasm32", target_os = "unknown"), path = "browser/mod.rs")]
#[cfg_attr(not(all(target_arch = "wasm32", target_os = "unknown")), path = "native/mod.rs")]
mod platform;

pub use ffetch_http::*;
#[cfg(feature = "middleware")]
pub use middleware::RetryMiddleware;
pub use platform::*;
pub use reqwest;
#[cfg(feature = "middleware")]
pub use reqwest_middleware;

ffetch_http::aliases!(Reqwest);
