//! What Linux and macOS share. A module here also offers what `native` has under the same name.

pub(crate) mod fd;
pub(crate) mod files;
pub(crate) mod handover;
pub(crate) mod helper;
pub(crate) mod interrupts;
pub(crate) mod lineage;
pub(crate) mod lock;
pub(crate) mod process;
pub(crate) mod shell;
pub(crate) mod signals;
pub(crate) mod spawn;
pub(crate) mod startup;
pub(crate) mod terminal;

use std::io;

#[cfg(target_os = "macos")]
use super::darwin as native;
#[cfg(target_os = "linux")]
use super::linux as native;
pub(crate) use native::{clock, fence, procfs, random, sockets, witness};

/// The C convention: -1 and `errno`.
pub(super) fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub(crate) fn group_id() -> u32 {
    rustix::process::getegid().as_raw()
}

pub(crate) fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}
