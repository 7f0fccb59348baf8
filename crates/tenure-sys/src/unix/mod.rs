//! What Linux and macOS share. A module here also offers what `native` has under the same name.

pub(crate) mod asked_witness;
pub mod fd;
pub mod files;
pub mod handover;
pub mod helper;
pub mod interrupts;
pub mod lineage;
pub mod lock;
pub mod process;
pub mod shell;
pub mod signals;
pub(crate) mod socket_search;
pub mod spawn;
pub mod startup;
pub mod terminal;

use std::io;

pub use native::{clock, fence, machine, procfs, random, removal, sockets, witness};

#[cfg(target_os = "macos")]
use super::darwin as native;
#[cfg(target_os = "linux")]
use super::linux as native;

/// The C convention: -1 and `errno`.
pub(super) fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn group_id() -> u32 {
    rustix::process::getegid().as_raw()
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}
