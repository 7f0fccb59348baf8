//! What macOS has of its own. `unix` offers it, with the rest.
//!
//! None of this has been run: it is written from the source of XNU 11417 (macOS 15), which the
//! comments name by file, and is only linked. So it decides as little as it can.

pub mod clock;
pub mod fd;
pub mod fence;
mod kqueue;
mod libproc;
pub mod lineage;
pub mod machine;
pub mod process;
pub mod procfs;
pub mod removal;
pub mod signals;
pub mod sockets;
pub mod spawn;
pub mod startup;

pub mod witness {
    //! Only a thread can read its own pending signals here, so the witness is asked.
    pub use crate::asked_witness::AskedWitness as Witness;
}

use std::io;

fn lacks(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("macOS has no {what}"))
}

pub fn random() -> u64 {
    let mut value = 0u64;
    // SAFETY: the pointer and size describe `value`.
    unsafe { libc::arc4random_buf((&raw mut value).cast(), size_of::<u64>()) };
    value
}

pub(crate) fn is_gvisor() -> bool {
    false
}
