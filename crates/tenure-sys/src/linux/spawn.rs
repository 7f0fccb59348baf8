//! The fork that becomes the command.

use std::ffi::c_char;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::identity::Pid;
use crate::spawn::Parent;
use crate::{checked, fd, process};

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

/// The C library's pointer to this process's variables.
pub(crate) fn environment_list() -> *mut *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    &raw mut environ
}

/// gVisor ignores `CLONE_PARENT`. But the parent is a subreaper, so the child of a process that exits at once goes to it.
///
/// # Safety
///
/// As for [`fork`].
unsafe fn fork_as_orphan(cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    let (mut reader, mut writer) = fd::pipe()?;
    let Some(middle) = process::fork()? else {
        // SAFETY: the caller's promise holds in this copy of it too.
        match unsafe { fork(Parent::ThisProcess, cgroup) } {
            Ok(0) => return Ok(0),
            Ok(pid) => process::exit_now(writer.write_all(&pid.to_ne_bytes()).is_err().into()),
            Err(_) => process::exit_now(1),
        }
    };
    drop(writer);
    process::reap(middle);
    let mut pid = [0; size_of::<Pid>()];
    reader.read_exact(&mut pid)?;
    Ok(Pid::from_ne_bytes(pid))
}

/// Returns 0 in the child.
///
/// # Safety
///
/// This process must have one thread. The C library is not told of the fork, so the child must keep to plain system
/// calls until it execs or exits.
pub(crate) unsafe fn fork(parent: Parent, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    if parent == Parent::OurParent && super::is_gvisor() {
        // SAFETY: the caller has made the same promise.
        return unsafe { fork_as_orphan(cgroup) };
    }
    // With CLONE_PARENT the exit signal is the caller's own, and clone3 refuses another.
    let (flags, exit_signal) = match parent {
        Parent::ThisProcess => (0, libc::SIGCHLD as u64),
        Parent::OurParent => (libc::CLONE_PARENT as u64, 0),
    };
    // SAFETY: these are plain forks, and the caller vouches for both processes.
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
