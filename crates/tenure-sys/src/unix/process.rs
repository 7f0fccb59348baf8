//! Forking, reaping and signalling.

use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions};

pub use super::lineage::session_of;
pub use super::native::process::*;
use super::{checked, procfs};
use crate::exit::Exit;
use crate::identity::Pid;
pub use crate::process_terms::Change;
use crate::signal::Signal;

/// Whether a guard can be two processes, and a helper a process of its own.
pub const CAN_FORK: bool = true;

/// Fails unless this process has one thread. It is asked just before each call that is sound only then.
///
/// The answer holds for that call, because the only thread that could start another is the one that is asking.
pub fn check_single_threaded() -> io::Result<()> {
    if has_one_thread()? { Ok(()) } else { Err(io::Error::other("this process has more than one thread")) }
}

/// Returns the child's PID in the parent, and `None` in the child. It fails in a process with several threads.
pub fn fork() -> io::Result<Option<Pid>> {
    check_single_threaded()?;
    // SAFETY: with one thread, the child inherits no lock that another thread holds.
    let pid = checked(unsafe { libc::fork() })?;
    Ok(if pid == 0 { None } else { Some(pid) })
}

/// Changes this process's own environment. It fails in a process with several threads.
pub fn set_variable(name: &str, value: Option<&OsStr>) -> io::Result<()> {
    check_single_threaded()?;
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
    Ok(())
}

/// Exits without running the exit handlers, which after a fork belong to another process.
pub fn exit_now(code: u8) -> ! {
    // SAFETY: `_exit` takes an integer and does not return.
    unsafe { libc::_exit(code.into()) }
}

pub fn own_pid() -> Pid {
    rustix::process::getpid().as_raw_pid()
}

/// 0 if the parent is outside this PID namespace.
pub fn parent_pid() -> Pid {
    rustix::process::Pid::as_raw(rustix::process::getppid())
}

/// The process group of `pid`, or with 0 of this process. 0 if it is led from outside this PID namespace.
pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call takes and returns an integer.
    checked(unsafe { libc::getpgid(pid) }).ok()
}

/// Not known to be gone: it is there, or its number is in use by a process that can't be read.
pub fn may_exist(process: crate::identity::Identity) -> bool {
    procfs::identity(process.pid).map_or_else(|| group_of(process.pid).is_some(), |found| found == process)
}

/// The number of the machine's CPUs, whatever caps this process is under.
pub fn online_cpus() -> usize {
    // SAFETY: the call takes and returns an integer.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1).max(1)
}

/// Leaves the caller's terminal and process group.
pub fn start_os_session() -> io::Result<()> {
    rustix::process::setsid()?;
    Ok(())
}

/// For a process that has a child in its group: leaves that group, so that a signal to the group misses it.
pub fn leave_process_group() -> io::Result<()> {
    if super::native::is_gvisor() {
        // On gVisor, `setsid` by a process with a child in its own orphaned group deadlocks the whole sandbox.
        return start_process_group();
    }
    start_os_session()
}

/// Leaves the caller's process group but not its OS session, so that a later child can join that group again.
pub fn start_process_group() -> io::Result<()> {
    Ok(rustix::process::setpgid(None, None)?)
}

fn wait_for(pid: Pid, flags: libc::c_int) -> Option<(Pid, Change)> {
    let mut status = 0;
    let changed = loop {
        // SAFETY: `status` outlives the call.
        match checked(unsafe { libc::waitpid(pid, &raw mut status, flags | ANY_CHILD) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result.ok().filter(|pid| *pid > 0)?,
        }
    };
    let change = if libc::WIFEXITED(status) {
        Change::Ended(Exit::with_code(libc::WEXITSTATUS(status).unsigned_abs()))
    } else if libc::WIFSIGNALED(status) {
        Change::Ended(Exit::by_signal(Signal::from_number(libc::WTERMSIG(status))))
    } else if libc::WIFSTOPPED(status) {
        Change::Stopped(Signal::from_number(libc::WSTOPSIG(status)))
    } else {
        Change::Continued
    };
    Some((changed, change))
}

/// The next child that has ended, stopped or gone on. One that has ended is reaped.
pub fn next_change() -> Option<(Pid, Change)> {
    wait_for(-1, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)
}

/// Reaps every child that has ended. Unlike [`next_change`], it leaves the report of a stop for [`has_stopped`].
pub fn reap_all_ended() {
    while wait_for(-1, libc::WNOHANG).is_some() {}
}

/// Waits for one child to end, and returns how it did.
pub fn reap(child: Pid) -> Option<Exit> {
    match wait_for(child, 0)? {
        (_, Change::Ended(exit)) => Some(exit),
        _ => None,
    }
}

/// Only `ECHILD` proves that there is none: any other failure leaves the question open.
fn may_have(which: WaitId<'_>) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let any_kind = WaitIdOptions::from_bits_retain(ANY_CHILD.cast_unsigned());
    !matches!(rustix::process::waitid(which, peek | any_kind), Err(Errno::CHILD))
}

/// Whether a child has ended. It is not reaped.
pub fn has_exited(child: Pid) -> bool {
    let Some(child) = rustix::process::Pid::from_raw(child) else { return true };
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(rustix::process::waitid(WaitId::Pid(child), peek), Ok(None))
}

/// Whether a child has been stopped by a signal since this was last asked.
pub fn has_stopped(child: Pid) -> bool {
    let Some(child) = rustix::process::Pid::from_raw(child) else { return false };
    matches!(rustix::process::waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG), Ok(Some(_)))
}

/// Whether this process has a child. A zombie counts as one.
pub fn has_children() -> bool {
    may_have(WaitId::All)
}

/// Kills and reaps a child, unless it was reaped before and its number may be a stranger's.
pub fn end_child(child: Pid) {
    if rustix::process::Pid::from_raw(child).is_some_and(|pid| may_have(WaitId::Pid(pid)))
        && signal_child(child, Signal::KILL).is_ok()
    {
        reap(child);
    }
}

/// Signals a child that has not been reaped, whose number therefore can't have changed hands.
pub fn signal_child(child: Pid, signal: Signal) -> io::Result<()> {
    // 0 and negative numbers would name whole groups.
    if child <= 0 {
        return Err(Errno::SRCH.into());
    }
    // SAFETY: the call takes two integers.
    checked(unsafe { libc::kill(child, signal.number()) }).map(drop)
}

/// Kills the process group that a child leads, if it leads one. The child must not have been reaped.
pub fn kill_group_of_child(child: Pid) {
    super::lineage::kill_group(child);
}

/// The CPU time of all reaped descendants, and the peak resident size of the largest.
pub fn children_usage() -> Option<(Duration, u64)> {
    // SAFETY: all zeroes is a valid `rusage`, and it outlives the call.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        checked(libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage)).ok()?;
        usage
    };
    let time = |value: libc::timeval| Duration::new(value.tv_sec as u64, value.tv_usec as u32 * 1000);
    Some((time(usage.ru_utime) + time(usage.ru_stime), usage.ru_maxrss as u64 * RESIDENT_UNIT))
}
