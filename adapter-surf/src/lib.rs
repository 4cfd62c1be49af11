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
//! | Keep your surf settings or middleware | [`Surf`] | [Clients](manual::clients) |
//! | Retry something that is not HTTP | [`retry`], [`Policy`] | [Policies for closures](manual::policies) |
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "backend")]
mod backend;
mod body;
mod client;
mod error;
mod extensions;
#[cfg(all(doc, not(doctest)))]
#[path = "../docs/manual.rs"]
pub mod manual;
mod request;
mod wrapped;

#[cfg(feature = "backend")]
pub use backend::Backend;
pub use client::Surf;
pub use extensions::{FinalUrl, RealStatus};
pub use ffetch_http::*;
pub use surf;

ffetch_http::aliases!(Surf);
