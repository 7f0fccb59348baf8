//! Fitting round coding agents' clients. `docs/clients.md` describes it.

mod aim;
pub(crate) mod client;
mod client_process;
mod debrief;
mod disk;
mod event;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod hook;
pub(crate) mod init;
mod kills;
pub(crate) mod mcp;
mod reported;
mod transcript;
