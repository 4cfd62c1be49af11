//! The builder of a client.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ffetch_retry::internal::LimitSettings;
use ffetch_retry::internal::platform::{MaybeSend, MaybeSync};
use ffetch_retry::{InvalidOption, Policy};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::engine::Engine;
use super::handle::Client;
use crate::adapter::network::Network;
use crate::adapter::traits::{Adapter, Build};
use crate::auth::cache::Auth;
use crate::auth::refresh::LogInFn;
use crate::auth::token::Token;
use crate::context::ClientContext;
use crate::context::flights::Flights;
use crate::context::registry::Registry;
use crate::protocol::allowlist::{HeaderAllowlist, is_secret};
use crate::protocol::headers::{describe_invalid_value, parse_header_name};
use crate::routing::base_urls::BaseUrls;
use crate::routing::endpoints::{DEFAULT_ENDPOINT_BREAKER, Endpoints};
use crate::settings::setters::impl_setters;
use crate::settings::values::Settings;
use crate::types::body::{BoxError, box_hook_future};
use crate::types::error::Error;

/// The token refresh timeout of a client that has neither an attempt timeout nor a total timeout.
const DEFAULT_REFRESH_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings of a [`Client`]. Finish with [`build`](Self::build), or [`wrap`](Self::wrap) an existing
/// HTTP client.
///
/// Each setter states its default, and no hook is set by default. A request can replace the options and
/// hooks that [`RequestBuilder`](crate::RequestBuilder) has too.
#[must_use]
#[derive(Clone)]
pub struct ClientBuilder<A: Adapter> {
    pub(crate) settings: Settings<A>,
    pub(crate) limits: LimitSettings,
    default_headers: HeaderMap,
    allowlist: HeaderAllowlist,
    pub(crate) network: Network,
    base_urls: BaseUrls,
    has_endpoints: bool,
    balanced: bool,
    pub(crate) shared_idempotency_keys: bool,
    log_in: Option<LogInFn>,
    context_id: Option<HeaderName>,
    pub(crate) dedupe: bool,
    /// The first value that a setter rejected.
    invalid_option: Option<InvalidOption>,
}

impl<A: Adapter> Client<A> {
    /// Creates a client with the default settings.
    ///
    /// # Errors
    ///
    /// The HTTP client cannot be built, for example because its TLS library fails to initialize.
    pub fn new() -> Result<Self, Error<A>>
    where
        A: Build,
    {
        Self::builder().build()
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> ClientBuilder<A> {
        ClientBuilder::default()
    }
}

impl<A: Adapter> ClientBuilder<A> {
    fn update_settings(mut self, change: impl FnOnce(&mut Settings<A>)) -> Self {
        change(&mut self.settings);
        self
    }

    impl_setters!();

    ffetch_retry::limit_setters!("origin", max_concurrent_per_origin);

    /// Resolves relative URLs under `url`, whose path counts as ending in a slash, and whose query is
    /// sent with each of them. By default there is none.
    ///
    /// A relative URL that would leave the base path makes its call `Invalid`. The token of
    /// [`auth`](Self::auth), and default headers outside the allowlist, go only to the origin of `url`.
    pub fn base_url(self, url: impl AsRef<str>) -> Self {
        self.try_set_option("base_url", |this| {
            (this.base_urls, this.has_endpoints) = (BaseUrls::parse([url])?, false);
            Ok(())
        })
    }

    /// Sets several base URLs, in order of preference, instead of one [`base_url`](Self::base_url). By
    /// default there are none.
    ///
    /// A retry or a hedge fails over to another endpoint, with no delay until all have been tried. The
    /// rules on what is safe to resend are unchanged. Each endpoint has its own breaker, which counts
    /// attempts: by default, five consecutive failures open it for 5 s, and it is then probed. If all
    /// are open, the endpoint whose probe is due first is tried.
    ///
    /// ```
    /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
    /// # use ffetch_http::{BoxError, Client, mock::{Mock, ok, status}};
    /// let servers = Mock::script([status(503), ok("[]")]);
    /// let client: Client = Client::builder()
    ///     .endpoints(["https://eu.example.com/v1", "https://us.example.com/v1"])
    ///     .mock(&servers);
    ///
    /// assert_eq!(client.get("orders").recv_text().await?.status, 200);
    /// assert_eq!(servers.requests()[1].uri(), "https://us.example.com/v1/orders");
    /// # Ok::<(), BoxError>(()) }).unwrap();
    /// ```
    pub fn endpoints(self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.try_set_option("endpoints", |this| {
            (this.base_urls, this.has_endpoints) = (BaseUrls::parse(urls)?, true);
            Ok(())
        })
    }

    /// Distributes calls round-robin over the [`endpoints`](Self::endpoints). By default the first
    /// receives all.
    pub fn balanced(mut self) -> Self {
        self.balanced = true;
        self
    }

    /// Declares that the [`endpoints`](Self::endpoints) share one store of idempotency keys, so that a
    /// write with an `Idempotency-Key` may be resent to any of them. By default a write that may have
    /// reached one endpoint is resent only to that endpoint.
    pub fn shared_idempotency_keys(mut self) -> Self {
        self.shared_idempotency_keys = true;
        self
    }

    /// Sends the token that `log_in` returns with each request to the [`base_url`](Self::base_url)'s
    /// origin that has neither that header nor an `Authorization` of its own. By default none is sent.
    ///
    /// `log_in` runs once for all waiting calls, and again when its token expires or gets a 401. That
    /// call is then resent once, even a POST, without counting as a retry. `log_in` may use this client,
    /// and must return within the attempt timeout. If its callers are dropped, the next call resumes it.
    ///
    /// If it fails, or its new token gets a 401 too, refreshes back off from 1 s to 30 s. After a
    /// failure, calls use the previous token until that expires, and then fail with the last error.
    /// [`invalidate_token`](Engine::invalidate_token) forces a refresh.
    ///
    /// ```
    /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
    /// # use ffetch_http::{BoxError, Client, Token, mock::{Mock, ok, status}};
    /// # use std::time::Duration;
    /// async fn log_in() -> Result<Token, BoxError> {
    ///     Ok(Token::bearer("s3cret").expires_in(Duration::from_secs(3600)))
    /// }
    ///
    /// let server = Mock::script([status(401), ok("welcome")]);
    /// let client: Client = Client::builder().base_url("https://api.example.com/").auth(log_in).mock(&server);
    ///
    /// assert_eq!(client.post("visits").recv_text().await?.body, "welcome");
    /// assert_eq!(server.requests()[1].headers()["authorization"], "Bearer s3cret");
    /// # Ok::<(), BoxError>(()) }).unwrap();
    /// ```
    pub fn auth<F, Fut, T, E>(mut self, log_in: F) -> Self
    where
        F: Fn() -> Fut + MaybeSend + MaybeSync + 'static,
        Fut: Future<Output = Result<T, E>> + MaybeSend + 'static,
        T: Into<Token>,
        E: Into<BoxError>,
    {
        let log_in = move || {
            let future = log_in();
            box_hook_future(async { future.await.map(Into::into).map_err(Into::into) })
        };
        self.log_in = Some(ffetch_retry::shared!(log_in()));
        self
    }

    /// Sends one random id in this header on all attempts of a call, and puts it in the call's errors
    /// and traces. A request that has the header keeps its own id. By default none is sent.
    pub fn context_id(self, header: impl AsRef<str>) -> Self {
        self.try_set_option("context_id", |this| {
            this.context_id = Some(parse_header_name(header.as_ref())?);
            Ok(())
        })
    }

    /// Lets identical concurrent buffered GETs share one call. It is off by default.
    ///
    /// Requests are identical if their URLs and all headers except the context id match. A call that has
    /// a transform hook is never shared. No caller's drop, abort or timeout fails another, and a GET
    /// never joins one that began before this client's last write to that origin ended.
    ///
    /// ```
    /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
    /// # use ffetch_http::{BoxError, Client, mock::{Mock, ok}};
    /// # use std::time::Duration;
    /// let server = Mock::script([ok("42").after(Duration::from_millis(50))]);
    /// let client: Client = Client::builder().dedupe().mock(&server);
    ///
    /// let price = || client.get("https://api.example.com/price").recv_text();
    /// let (first, second) = futures::try_join!(price(), price())?;
    /// assert_eq!(first.body, second.body);
    /// assert_eq!(server.requests().len(), 1);
    /// # Ok::<(), BoxError>(()) }).unwrap();
    /// ```
    pub fn dedupe(mut self) -> Self {
        self.dedupe = true;
        self
    }

    /// Sends a header with each request that has none of that name. It goes to another origin only
    /// if it is allowlisted: see [`forward_header`](Self::forward_header). By default there are none.
    pub fn default_header(self, name: impl AsRef<str>, value: impl TryInto<HeaderValue>) -> Self {
        self.try_set_option("default_header", |this| {
            let name = parse_header_name(name.as_ref())?;
            let mut value = value.try_into().map_err(|_| describe_invalid_value(&name))?;
            value.set_sensitive(is_secret(&name, value.is_sensitive()));
            this.default_headers.try_insert(name, value).map_err(|_| "too many headers")?;
            Ok(())
        })
    }

    /// Sends this `User-Agent` with each request that has none. By default ffetch adds none.
    pub fn user_agent(self, value: impl TryInto<HeaderValue>) -> Self {
        self.default_header(http::header::USER_AGENT, value)
    }

    /// Adds `name` to the allowlist of headers that go to another origin, by a redirect, a mirror or
    /// a default header. By default it has content negotiation, ranges, conditions, content description,
    /// `User-Agent`, `Idempotency-Key`, trace context and the context id.
    pub fn forward_header(self, name: impl AsRef<str>) -> Self {
        self.try_set_option("forward_header", |this| {
            this.allowlist.add(parse_header_name(name.as_ref())?);
            Ok(())
        })
    }

    fn try_set_option(
        mut self,
        option: &'static str,
        change: impl FnOnce(&mut Self) -> Result<(), String>,
    ) -> Self {
        if let Err(reason) = change(&mut self) {
            self.invalid_option
                .get_or_insert(InvalidOption::new(option, format!("failed: {reason}")));
        }
        self
    }

    /// Sets the timeout for DNS resolution, connecting and the TLS handshake, within the attempt
    /// timeout. It is divided among a host's addresses. The default is 10 s. It needs
    /// [`build`](Self::build).
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.network.connect_timeout = Some(timeout);
        self
    }

    /// Sends requests through the proxy at `url`, which may hold a user and a password, except to the
    /// hosts that `NO_PROXY` names.
    /// The default is the system's, as in `HTTPS_PROXY`. It needs [`build`](Self::build).
    pub fn proxy(mut self, url: impl AsRef<str>) -> Self {
        self.network.proxy = Some(url.as_ref().trim().into());
        self
    }

    /// Trusts only the certificates in `pem`. The default is the system's. It needs [`build`](Self::build).
    pub fn root_certificates(mut self, pem: impl Into<Bytes>) -> Self {
        self.network.root_certificates = Some(pem.into());
        self
    }

    /// Resolves the host `name` to `addresses`, bypassing DNS. A port in the URL overrides their ports.
    /// By default each connection resolves its host. It needs [`build`](Self::build).
    pub fn resolve(
        mut self,
        name: impl AsRef<str>,
        addresses: impl IntoIterator<Item = SocketAddr>,
    ) -> Self {
        let name = name.as_ref().to_ascii_lowercase();
        self.network.addresses.push((name, addresses.into_iter().collect()));
        self
    }

    /// Rejects network settings that `build` did not apply: ignoring a proxy would let requests bypass it.
    fn check_network_unset(&self) -> Result<(), InvalidOption> {
        let reason = "needs `build()`: set it on a client of your own before you wrap that";
        self.network.changed().map_or(Ok(()), |name| Err(InvalidOption::new(name, reason)))
    }

    /// Validates the settings, as [`build`](Self::build) does.
    ///
    /// # Errors
    ///
    /// Returns the first invalid option, with its name.
    pub fn validate(&self) -> Result<(), InvalidOption> {
        self.invalid_option.clone().map_or(Ok(()), Err)?;
        self.settings.call.validate()?;
        if self.log_in.is_some() && self.base_urls.first().is_none() {
            return Err(InvalidOption::new(
                "auth",
                "needs a `base_url` or `endpoints`, to set the origin that receives its token",
            ));
        }
        if self.balanced && !self.has_endpoints {
            return Err(InvalidOption::new("balanced", "needs `endpoints`"));
        }
        if self.has_endpoints
            && self.limits.breaker.is_some_and(|breaker| breaker == breaker.shared())
        {
            return Err(InvalidOption::new("breaker", "cannot be shared between `endpoints`"));
        }
        self.limits.validate("max_concurrent_per_origin")
    }

    /// Builds the client and its underlying HTTP client.
    ///
    /// # Errors
    ///
    /// `Invalid`, if an option is invalid or the HTTP client cannot be built.
    pub fn build(mut self) -> Result<Client<A>, Error<A>>
    where
        A: Build,
    {
        self.validate().map_err(Error::invalid)?;
        let adapter = A::build_for(&std::mem::take(&mut self.network))
            .map_err(|cause| Error::invalid("cannot build the client").with_cause(cause))?;
        Ok(self.wrap(adapter))
    }

    /// Builds a client around an existing HTTP `client`. If an option is invalid, each call fails with
    /// that error.
    pub fn wrap(self, client: impl Into<A>) -> Client<A> {
        Client { engine: self.engine(), adapter: client.into() }
    }

    /// Builds a client around `mock`, which then uses the client's clock. Network settings are ignored.
    /// If an option is invalid, each call fails with that error. It needs the `test-util` feature.
    #[cfg(feature = "test-util")]
    pub fn mock(mut self, mock: &crate::mock::Mock) -> Client<A>
    where
        A: From<crate::mock::Mock>,
    {
        let mock = mock.with_clock(self.settings.call.clock.clone());
        self.network = Network::default();
        self.wrap(mock)
    }

    /// Builds only the engine, for a middleware that supplies a transport to each call.
    pub fn engine(mut self) -> Engine<A> {
        let has_default_breaker = self.has_endpoints && self.limits.breaker.is_none();
        if has_default_breaker {
            self.limits.breaker = Some(DEFAULT_ENDPOINT_BREAKER);
        }
        if let Some(name) = &self.context_id {
            self.allowlist.add(name.clone());
        }
        let (options, clock) = (self.settings.call.options, self.settings.call.clock.clone());
        let refresh_timeout = options
            .get_attempt_timeout()
            .or(options.get_total_timeout())
            .unwrap_or(DEFAULT_REFRESH_TIMEOUT);
        let invalid_option = self.validate().and_then(|()| self.check_network_unset()).err();
        let policy = Policy::from_settings(self.settings.call.clone(), self.limits);
        let endpoints = self.has_endpoints.then(|| Endpoints {
            policy: policy.clone(),
            partition_keys: self.base_urls.list_partition_keys(),
            call_count: self.balanced.then(Default::default),
            has_default_breaker,
            shares_idempotency_keys: self.shared_idempotency_keys,
        });
        Engine(Arc::new(ClientContext {
            settings: self.settings,
            policy,
            default_headers: self.default_headers,
            allowlist: self.allowlist,
            base_urls: self.base_urls,
            endpoints: endpoints.map(Arc::new),
            auth: self.log_in.map(|log_in| Auth::new(log_in, refresh_timeout, clock)),
            context_id: self.context_id,
            flights: self.dedupe.then(Flights::new),
            invalid_option,
            registry: Registry::new(),
            abort_count: Default::default(),
        }))
    }
}

impl<A: Adapter> Default for ClientBuilder<A> {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            limits: LimitSettings::default(),
            default_headers: HeaderMap::new(),
            allowlist: HeaderAllowlist::default(),
            network: Network::default(),
            base_urls: BaseUrls::default(),
            has_endpoints: false,
            balanced: false,
            shared_idempotency_keys: false,
            log_in: None,
            context_id: None,
            dedupe: false,
            invalid_option: None,
        }
    }
}

impl<A: Adapter> fmt::Debug for ClientBuilder<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("options", &self.settings.call.options)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
