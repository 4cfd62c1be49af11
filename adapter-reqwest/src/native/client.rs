//! Builds or wraps a reqwest client. Built surf clients use it too.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ffetch_http::BoxError;
use ffetch_http::adapter::{MAX_REDIRECTS, Network};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};

use super::connector::Connector;
use super::resolver::Resolver;
use super::undocumented::debug_output::{ClientSettings, RedirectPolicy};
use super::undocumented::poll_scope::PollScope;
use super::undocumented::pool_eviction::PoolEviction;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A reqwest client and its known settings.
pub(super) struct ClientState {
    pub(super) client: Client,
    pub(super) settings: ClientSettings,
    pub(super) kind: ClientKind,
    /// Set for a decompressing client from `build()`: its network settings, and an equivalent client
    /// without decompression, which is built on first use.
    non_decoding: Option<(Network, OnceLock<Arc<Self>>)>,
}

pub(super) enum ClientKind {
    /// Has ffetch's connector layer and redirect policy.
    Built(PoolEviction),
    /// Was built by the user.
    Wrapped,
    /// `from_builder` received a custom redirect policy, so direct calls are `Invalid`.
    CustomRedirectPolicy,
}

impl ClientState {
    pub(super) fn wrap(client: Client) -> Self {
        let settings = ClientSettings::read(&client);
        Self { client, settings, kind: ClientKind::Wrapped, non_decoding: None }
    }

    /// Builds a client from reqwest's default settings and `network`.
    pub(super) fn build(network: &Network) -> Result<Self, BoxError> {
        let mut state = Self::from_network(Client::builder(), network)?;
        if state.settings.has_decompression {
            state.non_decoding = Some((network.clone(), OnceLock::new()));
        }
        Ok(state)
    }

    /// Applies `network` to `builder`, and builds the client.
    pub(super) fn from_network(
        mut builder: ClientBuilder,
        network: &Network,
    ) -> Result<Self, BoxError> {
        if let Some(timeout) = network.connect_timeout {
            builder = builder.connect_timeout(timeout);
        }
        if let Some(url) = &network.proxy {
            // reqwest's error can contain the URL, including its password.
            let proxy = reqwest::Proxy::all(url).map_err(|_| "`proxy` is not a valid URL")?;
            builder = builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_env()));
        }
        if let Some(pem) = &network.root_certificates {
            builder = set_root_certificates(builder, pem)?;
        }
        Ok(Self::from_builder(builder.dns_resolver(Resolver::new(&network.addresses)))?)
    }

    /// Adds ffetch's settings to `builder`, and builds the client.
    pub(super) fn from_builder(mut builder: ClientBuilder) -> reqwest::Result<Self> {
        let settings = ClientSettings::read(&builder);
        if !settings.has_connect_timeout {
            builder = builder.connect_timeout(DEFAULT_CONNECT_TIMEOUT);
        }
        let mut kind = ClientKind::Built(PoolEviction::default());
        match settings.redirect_policy {
            RedirectPolicy::Default => builder = set_redirect_policy(builder, MAX_REDIRECTS),
            RedirectPolicy::Limited(limit) => builder = set_redirect_policy(builder, limit),
            RedirectPolicy::Custom => kind = ClientKind::CustomRedirectPolicy,
        }
        // An unresponsive HTTP/2 connection is closed within the default attempt timeout of 30 s.
        #[cfg(feature = "http2")]
        let builder = builder
            .http2_keep_alive_interval(Duration::from_secs(10))
            .http2_keep_alive_timeout(Duration::from_secs(15));
        let builder = builder.referer(false).retry(reqwest::retry::never());
        let client = builder.connector_layer(tower_layer::layer_fn(Connector::new)).build()?;
        Ok(Self { client, settings, kind, non_decoding: None })
    }

    pub(super) fn is_built_by_ffetch(&self) -> bool {
        self.pool_eviction().is_some()
    }

    pub(super) fn pool_eviction(&self) -> Option<&PoolEviction> {
        match &self.kind {
            ClientKind::Built(eviction) => Some(eviction),
            ClientKind::Wrapped | ClientKind::CustomRedirectPolicy => None,
        }
    }

    /// Returns an equivalent client without decompression, or `self` if none can be built.
    pub(super) fn without_decompression(self: &Arc<Self>) -> Result<Arc<Self>, BoxError> {
        let Some((network, cache)) = &self.non_decoding else { return Ok(Arc::clone(self)) };
        if let Some(state) = cache.get() {
            return Ok(Arc::clone(state));
        }
        let state = Self::from_network(Client::builder().no_decompression(), network)?;
        Ok(Arc::clone(cache.get_or_init(|| Arc::new(state))))
    }
}

fn set_root_certificates(builder: ClientBuilder, pem: &[u8]) -> Result<ClientBuilder, BoxError> {
    cfg_select! {
        any(
            feature = "default-tls",
            feature = "native-tls",
            feature = "rustls",
            feature = "rustls-no-provider"
        ) => match reqwest::Certificate::from_pem_bundle(pem) {
            Ok(roots) if !roots.is_empty() => Ok(builder.tls_certs_only(roots)),
            _ => Err("`root_certificates` must be one or more PEM certificates".into()),
        },
        _ => {
            let _ = (builder, pem);
            Err("`root_certificates` requires the feature `rustls` or `native-tls`".into())
        }
    }
}

/// Sets a policy that reads its limit from the [`PollScope`]. `default_limit` applies when the client
/// is used without ffetch, or under a middleware stack.
fn set_redirect_policy(builder: ClientBuilder, default_limit: usize) -> ClientBuilder {
    builder.redirect(Policy::custom(move |attempt| {
        match PollScope::current().redirect_limit.unwrap_or(default_limit) {
            0 => attempt.stop(),
            limit => {
                PollScope::update(|scope| scope.is_redirected = true);
                Policy::limited(limit).redirect(attempt)
            }
        }
    }))
}
