//! What Linux has of its own. `unix` offers it, with the rest.

pub mod clock;
pub mod fd;
pub mod fence;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod lineage;
pub mod machine;
mod macos_sockets;
mod mounts;
pub mod process;
pub mod procfs;
pub mod removal;
#[cfg(target_arch = "x86_64")]
pub(super) mod shared_memory_spawn;
pub mod signals;
pub mod sockets;
pub mod spawn;
pub mod startup;
pub mod witness;

use super::checked;

/// Unpredictable enough for an id, even where `getrandom` is denied.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    match rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::NONBLOCK) {
        Ok(8) => u64::from_ne_bytes(bytes),
        _ => ((clock::uptime().total.as_nanos() as u64) ^ (u64::from(std::process::id()) << 42))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15),
    }
}

/// Whether the kernel is gVisor's, which many sandboxes for agents use. No other has this file.
pub(crate) fn is_gvisor() -> bool {
    static IS_GVISOR: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *IS_GVISOR.get_or_init(|| rustix::fs::access("/proc/sentry-meminfo", rustix::fs::Access::EXISTS).is_ok())
}
