//! The two guards of a workload, and the ways in which other processes start, stop and replace them.
//!
//! ```text
//! caller ── front ── keeper ── command ── descendants …
//! ```
//!
//! `docs/architecture.md` gives the reasons for this shape. Each file imports only from those listed before it.

pub(crate) mod attachments;

mod guard_process;

mod link;

mod panic;

mod recover;

pub(crate) mod stop;

pub(crate) mod sandboxed;

pub(crate) mod source_watcher;

mod keeper;
#[cfg(fuzzing)]
pub(crate) use keeper::service::fuzz;

pub(crate) mod front;

pub(crate) mod launch;

pub(crate) mod worker;

pub(crate) mod client_watcher;

pub(crate) mod entry;
