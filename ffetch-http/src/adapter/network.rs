//! The network settings of an HTTP client that ffetch builds.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;

/// The network settings that [`ClientBuilder`](crate::ClientBuilder) passes to the HTTP client that it builds.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Network {
    /// The timeout for DNS resolution, connecting and the TLS handshake, if it is not the default.
    pub connect_timeout: Option<Duration>,
    /// The URL of a proxy for all requests, instead of the system's. It may contain a password.
    pub proxy: Option<String>,
    /// The PEM certificates to trust instead of the system's.
    pub root_certificates: Option<Bytes>,
    /// DNS overrides: lowercase host names with their addresses.
    pub addresses: Vec<(String, Vec<SocketAddr>)>,
}

impl Network {
    /// Returns the builder's name for the first setting that differs from its default.
    pub fn changed(&self) -> Option<&'static str> {
        let settings = [
            ("connect_timeout", self.connect_timeout.is_some()),
            ("proxy", self.proxy.is_some()),
            ("root_certificates", self.root_certificates.is_some()),
            ("resolve", !self.addresses.is_empty()),
        ];
        settings.into_iter().find_map(|(name, changed)| changed.then_some(name))
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network")
            .field("connect_timeout", &self.connect_timeout)
            .finish_non_exhaustive()
    }
}
