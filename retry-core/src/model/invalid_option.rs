//! The error of option validation.

use std::error::Error;
use std::fmt;

/// An error for an option with an invalid value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidOption {
    name: &'static str,
    problem: String,
}

impl InvalidOption {
    /// Creates an error whose message is `name` followed by `problem`, such as "must be at least
    /// 1".
    pub fn new(name: &'static str, problem: impl Into<String>) -> Self {
        Self { name, problem: problem.into() }
    }

    /// Returns the option's name, as written in a configuration file.
    pub fn name(&self) -> &'static str {
        self.name
    }
}

impl fmt::Display for InvalidOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.name, self.problem)
    }
}

impl Error for InvalidOption {}
