//! The differences between native and browser targets: time, timers and threads.

std::cfg_select! {
    all(target_arch = "wasm32", target_os = "unknown") => {
        mod browser;
        pub use browser::*;
    }
    _ => {
        mod native;
        pub use native::*;
    }
}

/// Wraps a hook with these arguments in an `Arc` that is `Send` and `Sync`.
#[doc(hidden)]
#[macro_export]
macro_rules! shared {
    ($hook:ident($($argument:ident),*)) => {{
        let hook = $crate::internal::platform::sendable($hook);
        std::sync::Arc::new(move |$($argument),*| hook($($argument),*))
    }};
}
