//! Tests that run on every platform, except for those in `wasm_only`.

mod client;
mod closure;
#[cfg(target_arch = "wasm32")]
mod wasm_only;
