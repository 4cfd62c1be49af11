//! The state that a client's calls share, and the state that the parts of one call share.

pub(crate) mod call;
pub(crate) mod flights;
pub(crate) mod guard;
pub(crate) mod registry;
pub(crate) mod reply;
pub(crate) mod status;
pub(crate) mod trace;
pub(crate) mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ffetch_retry::{InvalidOption, Policy};
use http::{HeaderMap, HeaderName};

use self::call::CallContext;
use self::flights::Flights;
use self::registry::Registry;
use crate::adapter::traits::Adapter;
use crate::auth::cache::Auth;
use crate::protocol::allowlist::HeaderAllowlist;
use crate::routing::base_urls::BaseUrls;
use crate::routing::endpoints::Endpoints;
use crate::settings::overrides::RequestOverrides;
use crate::settings::values::Settings;

/// The state that all calls of one client share. It lists the pending calls, and each refers back to it.
pub(crate) struct ClientContext<A: Adapter> {
    pub(crate) settings: Settings<A>,
    pub(crate) policy: Policy,
    pub(crate) default_headers: HeaderMap,
    pub(crate) allowlist: HeaderAllowlist,
    pub(crate) base_urls: BaseUrls,
    pub(crate) endpoints: Option<Arc<Endpoints>>,
    pub(crate) auth: Option<Auth>,
    pub(crate) context_id: Option<HeaderName>,
    /// Set by `dedupe`.
    pub(crate) flights: Option<Flights<A>>,
    /// The setting with which every call fails, if the client was created without validation.
    pub(crate) invalid_option: Option<InvalidOption>,
    pub(crate) registry: Registry<CallContext<A>>,
    /// The number of times that `abort_all` has been called.
    pub(crate) abort_count: AtomicU64,
}

impl<A: Adapter> ClientContext<A> {
    /// Returns `true` if `request` goes to the origin of a base URL.
    pub(crate) fn has_base_origin(&self, request: &A::Request) -> bool {
        A::with_origin(request, |url| self.base_urls.has_origin_of(url))
    }

    /// Returns `true` if the client has a base URL, and `request` goes to another origin.
    pub(crate) fn is_cross_origin(&self, request: &A::Request) -> bool {
        self.base_urls.first().is_some() && !self.has_base_origin(request)
    }

    /// Returns the settings that apply to a request with `overrides`.
    pub(crate) fn resolve_settings<'a>(
        &'a self,
        overrides: Option<&'a RequestOverrides<A>>,
    ) -> &'a Settings<A> {
        overrides.and_then(|overrides| overrides.settings.as_ref()).unwrap_or(&self.settings)
    }

    /// Returns a request's own settings, which start as a copy of the client's.
    pub(crate) fn override_settings<'a>(
        &self,
        overrides: &'a mut Option<Box<RequestOverrides<A>>>,
    ) -> &'a mut Settings<A> {
        overrides
            .get_or_insert_default()
            .settings
            .get_or_insert_with(|| self.settings.clone_for_request())
    }
}
