//! What ties a process to its ancestors once its parent has gone.

use super::checked;
pub use super::native::lineage::*;
use crate::identity::Pid;

/// `None` for a process that has gone, and on macOS for a zombie.
pub fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call takes and returns an integer.
    checked(unsafe { libc::getsid(pid) }).ok()
}

/// Unlike a signal to each process, this can't lose a race with a fork.
pub fn kill_group(group: Pid) {
    // 1 would name every process.
    if let Some(group) = rustix::process::Pid::from_raw(group.max(0)).filter(|_| group > 1) {
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}
