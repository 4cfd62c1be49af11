//! Which root certificates a client trusts. On Linux, `SSL_CERT_FILE` sets the system's roots.

#![cfg(target_os = "linux")]

use std::env;
use std::process::Command;

use ffetch_http::Fault;

use crate::clients::{BuiltClient, BuiltReqwest, BuiltSurf};
use crate::matrix::{run_on_async_std, run_on_tokio};
use crate::net::Protocol::Http2;
use crate::net::{Identity, Origin, ServerAction};
use crate::prelude::*;

/// Set in the child process, to the URL of a server that its system roots trust.
const SERVER_URL_VARIABLE: &str = "FFETCH_TEST_SERVER";

/// The test reruns itself in a child process, because all tests in this one share the environment.
#[test]
fn root_certificates_replace_those_of_the_system() {
    if let Ok(url) = env::var(SERVER_URL_VARIABLE) {
        run_on_tokio(check_each_client(&url));
        return run_on_async_std(check_each_client(&url));
    }
    let (system_identity, directory) = (Identity::generate(), tempfile::tempdir().unwrap());
    let server = Origin::start_with_identity(&system_identity, Http2, |_| ServerAction::Echo);
    let roots_path = directory.path().join("roots.pem");
    std::fs::write(&roots_path, system_identity.pem()).unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "root_certificates::root_certificates_replace_those_of_the_system"])
        .env(SERVER_URL_VARIABLE, server.url())
        .env("SSL_CERT_FILE", roots_path)
        .output()
        .unwrap();
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
    // One request per adapter and runtime, from the client that uses the system's roots.
    assert_eq!(server.request_count(), 4);
}

async fn check_each_client(url: &str) {
    check_client::<BuiltReqwest>(url).await;
    check_client::<BuiltSurf>(url).await;
}

async fn check_client<C: BuiltClient>(url: &str) {
    assert_eq!(get_status::<C>(C::client(build_settings::<C>()).get(url).await), 200);
    let error = unwrap_error::<C>(C::with_test_certificate(build_settings::<C>()).get(url).await);
    assert_eq!(error.fault(), Some(Fault::Permanent));
}
