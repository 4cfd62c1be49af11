//! The options and hooks of a client, which a request can override.

pub(crate) mod hook_arguments;
pub(crate) mod hooks;
pub(crate) mod min_speed;
pub(crate) mod overrides;
pub(crate) mod setters;
pub(crate) mod values;
