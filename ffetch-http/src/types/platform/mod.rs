//! The differences between a native HTTP client and a browser's.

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
