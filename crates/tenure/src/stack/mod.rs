//! The verbs for the services of a `tenure.toml`, and for the variables that lead to them.

pub(crate) mod down;
pub(crate) mod env;
mod follow;
pub(crate) mod init;
pub(crate) mod up;
pub(crate) mod watch;
