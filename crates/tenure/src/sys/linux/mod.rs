//! What Linux has of its own. `unix` offers it, with the rest.

#[cfg(target_arch = "x86_64")]
pub(super) mod borrowed_spawn;
pub(crate) mod clock;
pub(crate) mod fd;
pub(crate) mod fence;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod lineage;
mod mounts;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod signals;
pub(crate) mod sockets;
pub(crate) mod spawn;
pub(crate) mod startup;
pub(crate) mod witness;

use super::checked;

/// Unpredictable enough for an id, even where `getrandom` is denied.
pub(crate) fn random() -> u64 {
    let mut bytes = [0; 8];
    match rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::NONBLOCK) {
        Ok(8) => u64::from_ne_bytes(bytes),
        _ => ((clock::uptime().total.as_nanos() as u64) ^ (u64::from(std::process::id()) << 42))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15),
    }
}
