//! Values and decisions. Nothing here does I/O, so all of it is tested without processes.

pub mod attribution;
pub mod authority;
pub mod caps;
pub mod container;
pub mod conversation;
pub(crate) mod digest;
pub mod fresh;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub mod glob;
pub mod keep;
pub mod labels;
pub mod lease;
pub(crate) mod monitoring;
pub mod names;
pub mod network;
pub mod origin;
pub mod place;
pub mod pod;
pub mod policy;
pub mod record;
pub mod report;
pub mod route;
pub mod sandbox;
pub mod shell;
#[cfg(unix)]
pub mod shim;
pub mod shorten;
pub mod slice;
pub mod slot;
pub mod spec;
pub mod stack;
pub mod status;
pub mod step;
pub(crate) mod teardown;
pub mod text;
pub mod time;
pub mod trace;
#[cfg(unix)]
pub mod units;
pub mod url;
pub mod verdict;

// These values are defined beside the system calls that take and return them.
pub use tenure_sys::{error, identity as process, signal};
