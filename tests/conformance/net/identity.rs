//! Test certificates and the server's TLS configuration.

use std::sync::{Arc, LazyLock};

use tokio_rustls::{TlsAcceptor, rustls};

use super::Protocol;

/// A reserved host name, which tests resolve to their own addresses.
pub const HOST_NAME: &str = "service.test";

/// A self-signed certificate, and its key.
pub struct Identity(rcgen::CertifiedKey<rcgen::KeyPair>);

impl Identity {
    /// Returns the identity that the test clients trust.
    pub fn trusted() -> &'static Self {
        static TRUSTED: LazyLock<Identity> = LazyLock::new(Identity::generate);
        &TRUSTED
    }

    /// Generates a new identity for the same host names. No client trusts it by default.
    pub fn generate() -> Self {
        Self(rcgen::generate_simple_self_signed(["127.0.0.1".into(), HOST_NAME.into()]).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.cert.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.signing_key.serialize_pem()
    }

    pub fn acceptor(&self, protocol: Protocol) -> TlsAcceptor {
        let key = self.0.signing_key.serialize_der().try_into().unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![self.0.cert.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec![match protocol {
            Protocol::Http1 => "http/1.1".into(),
            Protocol::Http2 => "h2".into(),
        }];
        TlsAcceptor::from(Arc::new(config))
    }
}
