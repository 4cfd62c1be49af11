//! Code that relies on undocumented behaviour of reqwest or hyper, with one behaviour per file.

pub(super) mod debug_output;
pub(super) mod error_text;
pub(super) mod poll_scope;
pub(super) mod pool_eviction;
pub(super) mod redirect_detector;
