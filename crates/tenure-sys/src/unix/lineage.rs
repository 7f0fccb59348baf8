//! What ties a process to its ancestors once its parent has gone.

use super::checked;
pub use super::native::lineage::*;
use crate::identity::Pid;
use crate::log::LogFailure;

/// One entry in the list of all processes.
#[derive(Debug, Clone, Copy)]
pub struct Listed {
    pub pid: Pid,
    /// If a later list has the same PID with the same stamp, that is the same process. The later list must be made by
    /// the same process, or by a child that it forked right after the earlier list.
    pub stamp: Option<u64>,
}

/// What the system remembers of a process's birth.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Birth {
    /// The `start` of the process that forked it. An orphan loses this when it execs.
    pub forker: Option<u64>,
    /// The `version` that its forker had at the time. This is kept for good.
    pub forker_version: Option<i32>,
    /// No other process has this number, and each exec gives a new one.
    pub version: Option<i32>,
}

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
