//! What the `darwin` back end asks of the system.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::libproc::{self, Coalitions, Unique};
use super::{kqueue, procfs};
use crate::identity::Pid;
use crate::lineage::{Birth, Listed};
use crate::log::LogFailure;
use crate::process;

/// Whether there is no other way to hold a tree.
pub const NEEDS_TRACKING: bool = true;
pub const CAN_TRACK: bool = true;

/// launchd's PID, and as the first fork also its unique id.
const LAUNCHD: Pid = 1;

/// The process that orphans go to.
pub fn adopter() -> io::Result<Pid> {
    Ok(LAUNCHD)
}

/// All processes, zombies too.
///
/// The kernel lists the living first, from the latest fork or exec back to its own process, which is number 0
/// (kern_proc.c, proc_info.c). So one that comes between this process and that one is older than this process. A later
/// holder of its PID would come before this process.
pub fn list() -> io::Result<Vec<Listed>> {
    let pids = procfs::pids_in_kernel_order()?;
    let place_of = |wanted: Pid| pids.iter().position(|pid| *pid == wanted);
    let older = match (place_of(process::own_pid()), place_of(0)) {
        (Some(own), Some(kernel)) => own + 1..kernel,
        _ => 0..0,
    };
    let processes = pids.iter().enumerate().filter(|(_, pid)| **pid > 0);
    Ok(processes.map(|(place, pid)| Listed { pid: *pid, stamp: older.contains(&place).then_some(0) }).collect())
}

/// An orphan that execs gets launchd's unique id as its parent's. So that one counts only if the version agrees, as
/// for an XPC service.
pub fn birth_of(pid: Pid) -> Birth {
    let Some(Unique { parent_id, version, forker_version, .. }) = libproc::info(pid) else { return Birth::default() };
    let is_launchds = || libproc::info::<Unique>(LAUNCHD).is_some_and(|launchd| launchd.version == forker_version);
    Birth {
        forker: (parent_id > LAUNCHD as u64 || (forker_version != 0 && is_launchds())).then_some(parent_id),
        forker_version: (forker_version != 0).then_some(forker_version),
        version: Some(version),
    }
}

/// Its resource coalition. A child has its parent's, and each app or job of launchd a new one.
pub fn coalition_of(pid: Pid) -> Option<u64> {
    libproc::info::<Coalitions>(pid).map(|coalitions| coalitions.resource).filter(|id| *id != 0)
}

/// Readable when a watched process has forked, spawned or exited. The event does not name the
/// child, and `NOTE_TRACK`, which would follow it, is refused (kern_event.c).
pub struct ForkEvents(OwnedFd);

impl ForkEvents {
    pub fn open() -> Option<Self> {
        kqueue::open().ok().map(Self)
    }

    /// The watch ends with the process. One that has gone is no error.
    pub fn watch(&self, pid: Pid) {
        let events = libc::NOTE_FORK | libc::NOTE_EXEC | libc::NOTE_EXIT;
        let watched = kqueue::change(self.as_fd(), kqueue::event(libc::EVFILT_PROC, pid as usize, events));
        if watched.as_ref().is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH)) {
            watched.log_failure();
        }
    }

    pub fn take(&self) -> bool {
        !kqueue::take(self.as_fd()).is_empty()
    }
}

impl AsFd for ForkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
