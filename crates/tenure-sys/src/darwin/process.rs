//! The parts of [`crate::process`] that are macOS's own.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use rustix::process::{Resource, Rlimit};

use super::kqueue::{self, Renewable};
use super::{lacks, procfs};
use crate::identity::{Identity, Pid};
use crate::log::LogFailure;
use crate::process::{exit_now, parent_pid, signal_child};
use crate::signal::Signal;
use crate::{fd, signals};

pub(crate) const ANY_CHILD: libc::c_int = 0;
/// The bytes in a unit of `ru_maxrss`.
pub(crate) const RESIDENT_UNIT: u64 = 1;

/// `false` if the parent is gone already. The kernel sends no signal for it, so a thread waits.
pub fn die_with(parent: Pid) -> bool {
    let watch = |handle: Handle| {
        std::thread::Builder::new().spawn(move || {
            // The process exits even if the wait fails. Nothing is logged, since another thread may be in a fork.
            fd::wait([Some(handle.as_fd())], None).ok();
            exit_now(0)
        })
    };
    // The thread inherits the mask. With a signal unblocked there, that would act on the whole process.
    let mask = signals::change_mask(libc::SIG_SETMASK, &signals::full_set());
    let is_watched = open_handle(parent).and_then(watch).is_ok();
    signals::change_mask(libc::SIG_SETMASK, &mask);
    is_watched && parent_pid() == parent
}

/// Sets `p_name`, which libproc reports (kern_sysctl.c).
pub fn set_name(name: &CStr) {
    let (text, length) = (name.as_ptr().cast_mut().cast(), name.count_bytes());
    // SAFETY: the call only reads `length` bytes of the name.
    unsafe { libc::sysctlbyname(c"kern.procname".as_ptr(), null_mut(), null_mut(), text, length) };
}

pub fn become_subreaper() -> io::Result<()> {
    Err(lacks("subreapers"))
}

/// There are no PID namespaces, so this process is the first of none.
pub fn signal_namespace(_: Signal) {}

/// Becomes readable when the process ends.
pub struct Handle(Identity, Renewable);

fn watch_exit(process: Identity) -> io::Result<OwnedFd> {
    let queue = kqueue::open()?;
    let watched =
        kqueue::change(queue.as_fd(), kqueue::event(libc::EVFILT_PROC, process.pid as usize, libc::NOTE_EXIT));
    // The identity is checked after the watch is added. If the PID still belongs to this process, so does the watch.
    if !procfs::is_running(process) || watched.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH)) {
        return kqueue::trigger(queue.as_fd()).map(|()| queue);
    }
    watched.map(|()| queue)
}

pub fn open_handle(pid: Pid) -> io::Result<Handle> {
    let process = procfs::identity(pid).ok_or(rustix::io::Errno::SRCH)?;
    Ok(Handle(process, Renewable::new(watch_exit(process)?)))
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.get(|| watch_exit(self.0))
    }
}

/// Sends each signal to this process. One that has gone is no error.
///
/// There is no handle to signal through, so the identity is checked just before each. Numbers are
/// given out in turn (kern_fork.c): one would have to be freed and come up again between the two calls.
pub fn signal(target: Identity, signals: &[Signal]) -> io::Result<()> {
    for signal in signals {
        if !procfs::exists(target) {
            break;
        }
        match signal_child(target.pid, *signal) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn forbid_core_dump() {
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).log_failure();
}

pub(crate) fn has_one_thread() -> io::Result<bool> {
    Ok(procfs::own_stat()?.threads == 1)
}
