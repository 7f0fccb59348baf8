//! Work that may block, done beside a guard's loop. Here a helper is a child process.

use std::ffi::CStr;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use super::{fd, process, procfs, socket_search};
use crate::identity::Pid;
use crate::log::LogFailure;

/// Shows that this process is a forked helper. It exits when its work is done, and never returns to the code that
/// owns the values which it was forked with.
pub struct Forked(());

impl Forked {
    /// Lets go of the parent's pipes and locks, so that their other ends do not wait for this process.
    pub fn silence_all_but(&self, kept: &[BorrowedFd<'_>]) {
        let mut others = procfs::own_descriptors();
        others.retain(|fd| kept.iter().all(|kept| kept.as_raw_fd() != *fd));
        fd::point_at_nothing(&others);
    }
}

/// Runs `work` in a child. The child is killed when this process ends, and so never outlasts the locks and pipes
/// that it shares.
pub fn fork(name: &CStr, work: impl FnOnce(&Forked)) -> io::Result<Pid> {
    let parent = process::own_pid();
    if let Some(child) = process::fork()? {
        return Ok(child);
    }
    if process::die_with(parent) {
        process::set_name(name);
        work(&Forked(()));
    }
    process::exit_now(0)
}

/// [`fork`] for work that a thread would do where there is no fork. [`process::end_child`] ends it.
pub fn start(name: &CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Pid> {
    fork(name, |_| work())
}

/// Sleeps in a helper, and for longer if it has just made a slow search for listeners. `None` would tell the helper to
/// return, but here it is a process and is killed instead.
pub fn pause(time: Duration) -> Option<()> {
    std::thread::sleep(time.max(socket_search::take_pause()));
    Some(())
}

/// Whether the helper is still running. It must not have been reaped.
pub fn is_running(helper: Pid) -> bool {
    procfs::stat(helper).is_some_and(|stat| !stat.dying)
}

/// Waits for `work` and returns its output. It runs in a child, so threads that it starts do not keep this process
/// from forking later.
pub fn run_in_child(name: &CStr, work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    let (mut reader, writer) = fd::pipe()?;
    let child = fork(name, move |_| {
        fd::write_to_pipe(&writer, &work()).log_failure();
    })?;
    let mut output = Vec::new();
    let read = reader.read_to_end(&mut output);
    process::reap(child);
    read?;
    Ok(output)
}
