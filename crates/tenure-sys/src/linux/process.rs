//! The parts of [`crate::process`] that are Linux's own.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::PidfdFlags;

use super::procfs;
use crate::checked;
use crate::identity::{Identity, Pid};
use crate::log::LogFailure;
use crate::process::{own_pid, parent_pid, signal_child};
use crate::signal::Signal;

/// This flag makes a wait also see a child whose exit signal is not SIGCHLD.
pub(crate) const ANY_CHILD: libc::c_int = libc::__WALL;
/// The bytes in a unit of `ru_maxrss`.
pub(crate) const RESIDENT_UNIT: u64 = 1024;

/// Has this process killed when its parent ends, and returns `false` if the parent is gone already. The kernel watches
/// the parent's thread, so this is only for the child of a process with one thread.
pub fn die_with(parent: Pid) -> bool {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).is_ok()
        && parent_pid() == parent
}

pub fn set_name(name: &CStr) {
    if crate::simulated::macos::NO_RENAME.holds() {
        return take_executables_name();
    }
    // A failure is not logged, because logging allocates and the witness, which calls this, shares front's allocator.
    rustix::thread::set_name(name).ok();
}

/// That is the name which a process keeps on macOS, where Linux would have `exe`. This does not allocate.
fn take_executables_name() {
    let mut path = [0u8; 1024];
    rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self/exe", &mut path[..1023]).ok();
    let last = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    if let Ok(name) = CStr::from_bytes_until_nul(last) {
        rustix::thread::set_name(name).ok();
    }
}

pub fn become_subreaper() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Signals every other process of the PID namespace that this one is the first of, and otherwise none.
pub fn signal_namespace(signal: Signal) {
    if own_pid() == 1 {
        // SAFETY: the call takes two integers.
        unsafe { libc::kill(-1, signal.number()) };
    }
}

/// Becomes readable when the process ends.
pub type Handle = OwnedFd;

pub fn open_handle(pid: Pid) -> io::Result<Handle> {
    let pid = rustix::process::Pid::from_raw(pid.max(0)).ok_or(Errno::SRCH)?;
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

/// Sends each signal to exactly this process. One that has gone is no error.
pub fn signal(target: Identity, signals: &[Signal]) -> io::Result<()> {
    let handle = open_handle(target.pid);
    // The identity is checked after the open. If the PID still belongs to the target, so does the handle.
    match procfs::identity(target.pid) {
        Some(found) if found == target => {}
        None if crate::process::group_of(target.pid).is_some() => {
            return Err(io::Error::other("it can't be identified"));
        }
        _ => return Ok(()),
    }
    for signal in signals {
        let by_handle = if let Ok(handle) = &handle {
            let (fd, no_info) = (std::os::fd::AsRawFd::as_raw_fd(handle), std::ptr::null::<libc::siginfo_t>());
            // SAFETY: the call takes integers and a null pointer, which it documents as allowed.
            checked(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal.number(), no_info, 0) }).map(drop)
        } else {
            Err(io::ErrorKind::Unsupported.into())
        };
        let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
        let sent = match by_handle {
            Ok(()) => Ok(()),
            Err(error) if is_gone(&error) => Err(error),
            // Before Linux 5.3, or under seccomp, there are no pidfds. Only the check above then guards against a
            // reused PID.
            Err(_) => signal_child(target.pid, *signal),
        };
        if let Err(error) = sent
            && !is_gone(&error)
        {
            return Err(error);
        }
    }
    Ok(())
}

pub(crate) fn forbid_core_dump() {
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).log_failure();
}

pub(crate) fn has_one_thread() -> io::Result<bool> {
    // The folder has two links and one more for each thread. Asking for that is much cheaper than reading `stat`.
    if rustix::fs::stat("/proc/self/task").is_ok_and(|folder| folder.st_nlink == 3) {
        return Ok(true);
    }
    Ok(procfs::own_stat()?.threads == 1)
}
