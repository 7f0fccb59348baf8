//! The fork that becomes the command.

use std::io;
use std::os::fd::BorrowedFd;

use crate::identity::Pid;
use crate::spawn::Parent;

/// The C library's pointer to this process's variables.
pub(crate) fn environment_list() -> *mut *const *const std::ffi::c_char {
    // SAFETY: the call takes nothing, and returns the address of a global.
    unsafe { libc::_NSGetEnviron() }.cast()
}

/// Returns 0 in the child.
///
/// # Safety
///
/// Nothing is required here. The function has the signature that it has on Linux.
pub(crate) unsafe fn fork(parent: Parent, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    if parent != Parent::ThisProcess || cgroup.is_some() {
        return Err(super::lacks("way to fork for another parent, or into a cgroup"));
    }
    Ok(crate::process::fork()?.unwrap_or(0))
}
