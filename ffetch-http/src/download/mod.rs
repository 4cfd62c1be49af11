//! Downloads to a file, with progress that survives a crash or a power failure.

mod builder;
mod partial_file;
mod read_ahead;
mod state_file;
mod storage;
mod target;
mod template;
#[cfg(all(test, unix))]
mod tests;
mod transfer;

pub use builder::Download;
pub use transfer::Saved;
