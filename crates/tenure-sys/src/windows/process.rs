//! Seeing processes end, and ending them.
//!
//! A keeper's "children" are the members of its job that it holds a handle to. The handle keeps
//! the number from changing hands until the process is reaped.

use std::ffi::{CStr, OsStr, c_void};
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::OnceLock;
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_INSUFFICIENT_BUFFER, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::Packaging::Appx::GetPackageFullName;
use windows_sys::Win32::System::Threading::{
    ALL_PROCESSOR_GROUPS, GetActiveProcessorCount, GetExitCodeProcess, INFINITE, PROCESS_TERMINATE,
    RegisterWaitForSingleObject, TerminateProcess, UnregisterWaitEx, WT_EXECUTEINWAITTHREAD, WT_EXECUTEONLYONCE,
};

use super::fd::{self, OwnedFd};
use super::{checked, helper, locked, procfs, signals};
use crate::exit::Exit;
use crate::identity::{Identity, Pid};
pub use crate::process_terms::Change;
use crate::signal::Signal;
use crate::simulated::windows::PACKAGED;

/// The children, oldest first.
static CHILDREN: Mutex<Vec<Child>> = Mutex::new(Vec::new());
/// The name of the first child that was a packaged program.
static PACKAGED_CHILD: OnceLock<String> = OnceLock::new();

/// Whether a guard can be two processes, and a helper a process of its own.
pub const CAN_FORK: bool = false;

/// Nothing here is sound only with one thread.
pub fn check_single_threaded() -> io::Result<()> {
    Ok(())
}

/// Changes this process's own environment.
pub fn set_variable(name: impl AsRef<OsStr>, value: Option<&OsStr>) -> io::Result<()> {
    // SAFETY: Windows locks the environment for each use.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
    Ok(())
}

pub fn exit_now(code: u8) -> ! {
    std::process::exit(code.into())
}

pub fn own_pid() -> Pid {
    std::process::id().cast_signed()
}

/// 0 if the parent has gone.
pub fn parent_pid() -> Pid {
    procfs::own_stat().map_or(0, |own| own.parent)
}

/// A process is not told its group.
pub fn group_of(_pid: Pid) -> Option<Pid> {
    None
}

/// There are no sessions in the sense of Unix.
pub fn session_of(_pid: Pid) -> Option<Pid> {
    None
}

pub fn online_cpus() -> usize {
    // SAFETY: the call takes and returns an integer.
    unsafe { GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) }.max(1) as usize
}

/// A process has the name of its executable, and no other.
pub fn set_name(_name: &CStr) {}

/// Nothing to leave: no kill is aimed at a group, and a service's keeper is born detached.
pub fn start_os_session() -> io::Result<()> {
    Ok(())
}

pub fn leave_process_group() -> io::Result<()> {
    Ok(())
}

pub fn start_process_group() -> io::Result<()> {
    Ok(())
}

/// Not known to be gone.
pub fn may_exist(process: Identity) -> bool {
    procfs::exists(process)
}

/// Windows can't tie a process to its parent, so this only says that the parent is not known to be gone.
pub fn die_with(_parent: Pid) -> bool {
    true
}

pub fn kill_group_of_child(_child: Pid) {}

struct Child {
    pid: Pid,
    process: OwnedHandle,
    /// The thread pool's wait for it, which is no handle to close.
    wait: usize,
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the wait was registered, and this returns once its callback is done.
        unsafe { UnregisterWaitEx(self.wait as _, INVALID_HANDLE_VALUE) };
    }
}

/// Makes the process a child. Its end then wakes whoever waits for signals, and [`next_change`] reports it.
pub(super) fn adopt(pid: Pid, process: OwnedHandle) -> io::Result<()> {
    extern "system" fn on_end(_: *mut c_void, _: bool) {
        signals::wake();
    }
    if is_packaged(&process) {
        PACKAGED_CHILD.get_or_init(|| procfs::stat(pid).map_or_else(|| format!("pid {pid}"), |stat| stat.name));
    }
    let (mut children, mut wait) = (locked(&CHILDREN), null_mut());
    if children.iter().all(|child| child.pid != pid) {
        let (handle, flags) = (process.as_raw_handle(), WT_EXECUTEINWAITTHREAD | WT_EXECUTEONLYONCE);
        // SAFETY: the callback ignores its argument, and `Child` ends the wait before it closes the handle.
        checked(unsafe { RegisterWaitForSingleObject(&raw mut wait, handle, Some(on_end), null(), INFINITE, flags) })?;
        children.push(Child { pid, process, wait: wait as usize });
    }
    Ok(())
}

fn is_packaged(process: &OwnedHandle) -> bool {
    let mut length = 0;
    // SAFETY: the handle is open. With no room for the name, the call writes only its length.
    let result = unsafe { GetPackageFullName(process.as_raw_handle(), &raw mut length, null_mut()) };
    result == ERROR_INSUFFICIENT_BUFFER || PACKAGED.holds()
}

/// The name of a child that was installed as an MSIX package, as from the Microsoft Store, if there has been one. The
/// children of such a program can be born outside its job.
pub fn packaged_child() -> Option<&'static str> {
    PACKAGED_CHILD.get().map(String::as_str)
}

pub(super) fn status_of(process: &OwnedHandle) -> Option<u32> {
    let mut code = 0;
    // SAFETY: the handle is open, and `code` outlives the call.
    checked(unsafe { GetExitCodeProcess(process.as_raw_handle(), &raw mut code) }).ok().map(|()| code)
}

/// `None` while it runs. Its status alone would not tell: one that runs has 259, and any may exit with that.
pub(super) fn exit_of(process: &OwnedHandle) -> Option<Exit> {
    if !fd::is_ready(process, Duration::ZERO) {
        return None;
    }
    status_of(process).map(Exit::with_code)
}

/// Reaps the next child that has ended.
pub fn next_change() -> Option<(Pid, Change)> {
    let mut children = locked(&CHILDREN);
    let (place, exit) = children.iter().enumerate().find_map(|(place, it)| Some((place, exit_of(&it.process)?)))?;
    Some((children.remove(place).pid, Change::Ended(exit)))
}

/// The children, including those that have ended and are not yet reaped.
pub fn children() -> Vec<Pid> {
    locked(&CHILDREN).iter().map(|child| child.pid).collect()
}

/// Kills a child or cancels a helper.
pub fn end_child(child: Pid) {
    helper::cancel(child);
    let process = locked(&CHILDREN).iter().find(|it| it.pid == child).and_then(|it| it.process.try_clone().ok());
    if let Some(process) = process
        && signal_child(child, Signal::KILL).is_ok()
    {
        fd::is_ready(&process, Duration::from_secs(5));
        locked(&CHILDREN).retain(|it| it.pid != child);
    }
}

/// Signals a child that has not been reaped, whose number therefore can't have changed hands.
pub fn signal_child(child: Pid, sent: Signal) -> io::Result<()> {
    if sent == Signal::CHLD {
        signals::wake();
    }
    let is_child = locked(&CHILDREN).iter().any(|it| it.pid == child);
    match procfs::identity(child) {
        Some(child) if is_child => signal(child, &[sent]),
        _ => Ok(()),
    }
}

/// Sends each signal to exactly this process. One that has gone is no error. One that can't be
/// asked to stop is terminated, with the status that a shell would show.
pub fn signal(target: Identity, sent: &[Signal]) -> io::Result<()> {
    let ends_it = |signal: &&Signal| match **signal {
        Signal::KILL => true,
        Signal::TERM | Signal::INT => !signals::ask_to_stop(target),
        _ => false,
    };
    let Some(signal) = sent.iter().find(ends_it) else { return Ok(()) };
    let terminated = procfs::open_exactly(target, PROCESS_TERMINATE).and_then(|process| {
        // SAFETY: the handle is open.
        checked(unsafe { TerminateProcess(process.as_raw_handle(), Exit::by_signal(*signal).status()) })
    });
    // It is refused for a process that is already on its way out.
    terminated.or_else(|error| if procfs::exists(target) { Err(error) } else { Ok(()) })
}

/// Ready when the process ends.
pub type Handle = OwnedFd;

pub fn open_handle(pid: Pid) -> io::Result<Handle> {
    procfs::open(pid, 0).map(OwnedFd::Object)
}
