//! The fork that becomes the command.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::checked;
use crate::identity::Pid;
use crate::process::Alone;
use crate::spawn::Parent;

pub(super) const CLONE_INTO_CGROUP: u64 = 1 << 33;

#[repr(C)]
#[derive(Default)]
pub(super) struct CloneArgs {
    pub flags: u64,
    pub pidfd: u64,
    pub child_tid: u64,
    pub parent_tid: u64,
    pub exit_signal: u64,
    pub stack: u64,
    pub stack_size: u64,
    pub tls: u64,
    pub set_tid: u64,
    pub set_tid_size: u64,
    pub cgroup: u64,
}

/// 0 in the child.
pub(crate) fn fork(_: Alone, parent: Parent, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    // With CLONE_PARENT the exit signal is the caller's own, and clone3 refuses another.
    let (flags, exit_signal) = match parent {
        Parent::ThisProcess => (0, libc::SIGCHLD as u64),
        Parent::OurParent => (libc::CLONE_PARENT as u64, 0),
    };
    // SAFETY: these are forks of a process with one thread. The C library is not told, so the
    // child keeps to plain system calls until it execs or exits.
    let pid = checked(unsafe {
        match cgroup {
            Some(cgroup) => {
                let args = CloneArgs {
                    flags: flags | CLONE_INTO_CGROUP,
                    exit_signal,
                    cgroup: cgroup.as_raw_fd() as u64,
                    ..CloneArgs::default()
                };
                libc::syscall(libc::SYS_clone3, &raw const args, size_of::<CloneArgs>())
            }
            None => libc::syscall(libc::SYS_clone, flags | exit_signal, 0usize, 0usize, 0usize, 0usize),
        }
    })?;
    Ok(pid as Pid)
}
