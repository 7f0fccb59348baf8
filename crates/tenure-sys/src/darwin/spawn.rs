//! The fork that becomes the command.

use std::io;
use std::os::fd::BorrowedFd;

use crate::identity::Pid;
use crate::process::Alone;
use crate::spawn::Parent;

/// 0 in the child.
pub(crate) fn fork(alone: Alone, parent: Parent, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    if parent != Parent::ThisProcess || cgroup.is_some() {
        return Err(super::lacks("way to fork for another parent, or into a cgroup"));
    }
    Ok(alone.fork()?.unwrap_or(0))
}
