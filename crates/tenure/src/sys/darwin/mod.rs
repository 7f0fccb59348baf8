//! What macOS has of its own. `unix` offers it, with the rest.
//!
//! None of this has been run: it is written from the source of XNU 11417 (macOS 15), which the
//! comments name by file, and is only type-checked. So it decides as little as it can.

pub(crate) mod clock;
pub(crate) mod fd;
pub(crate) mod fence;
mod kqueue;
mod libproc;
pub(crate) mod lineage;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod signals;
pub(crate) mod sockets;
pub(crate) mod spawn;
pub(crate) mod startup;
pub(crate) mod witness;

use std::io;

fn lacks(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("macOS has no {what}"))
}

pub(crate) fn random() -> u64 {
    let mut value = 0u64;
    // SAFETY: the pointer and size describe `value`.
    unsafe { libc::arc4random_buf((&raw mut value).cast(), size_of::<u64>()) };
    value
}
