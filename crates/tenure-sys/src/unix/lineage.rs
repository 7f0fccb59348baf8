//! What ties a process to its ancestors once its parent has gone.

use super::checked;
pub use super::native::lineage::*;
use crate::identity::Pid;
use crate::log::LogFailure;

/// `None` for a process that has gone, and on macOS for a zombie.
pub fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call takes and returns an integer.
    checked(unsafe { libc::getsid(pid) }).ok()
}

/// Unlike a signal to each process, this can't lose a race with a fork.
pub fn kill_group(group: Pid) {
    // `kill(-1)` would signal every process.
    if group > 1
        && let Some(group) = rustix::process::Pid::from_raw(group)
    {
        let killed = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        // It is expected that the group may be empty.
        if killed != Err(rustix::io::Errno::SRCH) {
            killed.log_failure();
        }
    }
}
