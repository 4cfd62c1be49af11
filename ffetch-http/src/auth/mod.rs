//! The token that all of a client's calls share, with one refresh at a time.

pub(crate) mod cache;
pub(crate) mod refresh;
pub(crate) mod token;
