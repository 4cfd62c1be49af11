//! Instantiates each generic test for a set of clients and runtimes.

use std::pin::pin;

use futures::future::{Either, select};

use crate::prelude::{secs, sleep};

/// Generates a module for each named generic test, with one `#[test]` per client and runtime.
macro_rules! run_on {
    (built: $($tests:tt)+) => { run_on!([BuiltReqwest BuiltSurf] [] $($tests)+); };
    // Both adapters, on both TLS libraries.
    (tls: $($tests:tt)+) => { run_on!([ReqwestRustls ReqwestNativeTls SurfRustls SurfNativeTls] [] $($tests)+); };
    // For settings that `build()` and `from_builder` apply through different code.
    (built_and_tls: $($tests:tt)+) => {
        run_on!([BuiltReqwest BuiltSurf ReqwestRustls ReqwestNativeTls SurfRustls SurfNativeTls] [] $($tests)+);
    };
    (reqwest: $($tests:tt)+) => { run_on!([BuiltReqwest WrappedReqwest Middleware] [] $($tests)+); };
    (surf: $($tests:tt)+) => { run_on!([BuiltSurf WrappedSurf] [] $($tests)+); };
    (redirecting: $($tests:tt)+) => { run_on!([BuiltReqwest BuiltSurf WrappedReqwest Middleware] [] $($tests)+); };
    (clients: $($tests:tt)+) => { run_on!([BuiltReqwest BuiltSurf WrappedReqwest WrappedSurf FromFn] [] $($tests)+); };
    // All clients except surf on its own backend, whose defects ffetch cannot work around.
    (all_except_wrapped_surf: $($tests:tt)+) => { run_on!([BuiltReqwest BuiltSurf WrappedReqwest FromFn Middleware] [Tower] $($tests)+); };
    (all: $($tests:tt)+) => {
        run_on!([BuiltReqwest BuiltSurf WrappedReqwest WrappedSurf FromFn Middleware] [Tower] $($tests)+);
    };
    ([$($any_runtime:ident)*] $($rest:tt)+) => { run_on!(#[cfg(test)] [$($any_runtime)*] $($rest)+); };
    (#$attribute:tt $any_runtime:tt $tokio_only:tt $($test:ident),+ $(,)?) => { $(run_on!(@one $attribute $test $any_runtime $tokio_only);)+ };
    (@one $attribute:tt $test:ident [$($any_runtime:ident)*] [$($tokio_only:ident)*]) => {
        #[allow(non_snake_case)]
        mod $test {
            mod tokio {
                $(run_on!(@test $attribute run_on_tokio $test $any_runtime);)*
                $(run_on!(@test $attribute run_on_tokio $test $tokio_only);)*
            }
            mod async_std { $(run_on!(@test $attribute run_on_async_std $test $any_runtime);)* }
        }
    };
    (@test $attribute:tt $runtime:ident $test:ident $client:ident) => {
        #[test]
        #$attribute
        fn $client() {
            crate::matrix::$runtime(super::super::$test::<crate::clients::$client>());
        }
    };
}

pub fn run_on_tokio(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(run_with_timeout(test));
}

pub fn run_on_async_std(test: impl Future<Output = ()>) {
    async_std::task::block_on(run_with_timeout(test));
}

/// Fails `test` if it does not finish within 120 seconds.
async fn run_with_timeout(test: impl Future<Output = ()>) {
    let timeout = pin!(sleep(secs(120)));
    let outcome = select(Box::pin(test), timeout).await;
    assert!(matches!(outcome, Either::Left(_)), "the test timed out after 120 s");
}
