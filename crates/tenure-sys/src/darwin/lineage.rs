//! What the `darwin` back end asks of the system.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::kqueue;
use super::libproc::{self, Coalitions, Unique};
use crate::identity::Pid;
use crate::log::LogFailure;

/// Whether there is no other way to hold a tree.
pub const NEEDS_TRACKING: bool = true;
pub const CAN_TRACK: bool = true;

/// launchd's PID, and as the first fork also its unique id.
const LAUNCHD: Pid = 1;

/// The process that orphans go to.
pub fn adopter() -> io::Result<Pid> {
    Ok(LAUNCHD)
}

/// The unique id of the process that forked it. An orphan that execs gets launchd's, so that one
/// counts only if the version agrees, as for an XPC service.
pub fn origin_of(pid: Pid) -> Option<u64> {
    let Unique { parent_id, forker_version, .. } = libproc::info(pid)?;
    let is_launchds = || libproc::info::<Unique>(LAUNCHD).is_some_and(|launchd| launchd.version == forker_version);
    (parent_id > LAUNCHD as u64 || (forker_version != 0 && is_launchds())).then_some(parent_id)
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
