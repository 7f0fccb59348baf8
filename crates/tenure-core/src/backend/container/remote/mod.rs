//! This machine's side of a command that is reached through one connection, with a [`Link`](super::link::Link) on it.

mod caller;
pub(crate) mod connection;
pub(crate) mod exchange;
pub(crate) mod lease;
mod ports;
pub(crate) mod socket;
