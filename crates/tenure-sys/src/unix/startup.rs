//! The state in which this process was started, and the command line that others see.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

pub use super::native::startup::*;
use super::procfs::Stat;
use super::{checked, fd, process, signals};
use crate::signal::Signal;

/// What [`observe`] found. Bits 0 to 2 say which standard descriptors were closed, and bit 3 is [`PIPE_IGNORED`].
static FOUND: AtomicU8 = AtomicU8::new(0);
const PIPE_IGNORED: u8 = 1 << 3;
/// Where this process's own arguments are in its memory. A fork has them at the same place.
static ARGUMENTS: OnceLock<Range<usize>> = OnceLock::new();

/// Runs `$function` before `main` in every program that links this crate. It is given a [`BeforeMain`].
#[macro_export]
macro_rules! before_main {
    ($function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            extern "C" fn run() {
                $crate::startup::observe();
                // SAFETY: this is a constructor.
                $function(unsafe { $crate::startup::BeforeMain::new() });
            }
            // On Linux this has the earliest priority that is open to programs, so that no other constructor has
            // started a thread.
            #[used]
            #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00101"))]
            #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
            static CONSTRUCTOR: extern "C" fn() = run;
        };
    };
}

/// Shows that the program's `main` has not begun.
pub struct BeforeMain(());

impl BeforeMain {
    /// # Safety
    ///
    /// Only a constructor may call this, and the value must not outlive that constructor.
    #[doc(hidden)]
    pub unsafe fn new() -> Self {
        Self(())
    }

    /// For a process that was launched into a role. A shared library's constructor may
    /// have started a thread by then, and a guard must have only one. So the role goes on in a fork, which has only the
    /// calling thread. This process waits for the fork and then ends as it did.
    pub fn leave_threads_behind(self) -> io::Result<()> {
        if process::check_single_threaded().is_ok() {
            return Ok(());
        }
        // An ignored SIGCHLD would have the kernel discard the fork's exit status.
        let ignores_children = signals::is_ignored_now(Signal::CHLD);
        signals::set_ignored(Signal::CHLD, false);
        // SAFETY: before `main`, another thread is a shared library's, and holds none of this program's Rust locks.
        // The C library releases its own locks, such as the allocator's, in the child.
        let child = checked(unsafe { libc::fork() })?;
        if child == 0 {
            signals::set_ignored(Signal::CHLD, ignores_children);
            return Ok(());
        }
        // The launcher learns from its pipes when the fork has gone, so this process must not hold them open.
        fd::close_inherited();
        fd::silence_stderr();
        signals::exit_as(process::reap(child).unwrap_or(crate::exit::Exit::with_code(2)))
    }
}

/// Notes what Rust's runtime, or [`prepare`], is about to change: it ignores SIGPIPE, and opens `/dev/null` on
/// closed standard descriptors.
pub fn observe() {
    let closed = super::fd::closed_standard();
    FOUND.store(closed | if super::signals::is_ignored_now(Signal::PIPE) { PIPE_IGNORED } else { 0 }, Relaxed);
}

/// Makes a closed pipe an error instead of a death, and keeps files off the standard descriptors.
pub fn prepare() {
    super::signals::set_ignored(Signal::PIPE, true);
    while FOUND.load(Relaxed) & !PIPE_IGNORED != 0 {
        // Each open takes the lowest free number.
        match std::fs::File::options().read(true).write(true).open("/dev/null") {
            Ok(null) if null.as_raw_fd() <= 2 => std::mem::forget(null),
            _ => break,
        }
    }
}

pub(super) fn pipe_was_ignored() -> bool {
    FOUND.load(Relaxed) & PIPE_IGNORED != 0
}

/// The standard descriptors that the caller had closed, as bits 0 to 2.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) fn closed_by_caller() -> u8 {
    FOUND.load(Relaxed) & !PIPE_IGNORED
}

/// Closes the standard descriptors that the caller had closed. Only for the moment before an exec.
pub(crate) fn close_again() {
    for fd in (0..3).filter(|fd| FOUND.load(Relaxed) >> fd & 1 == 1) {
        // SAFETY: nothing uses the descriptor between here and the exec.
        unsafe { libc::close(fd) };
    }
}

/// `own` is this process's, and has come straight from the kernel.
pub(crate) fn note_arguments(own: &Stat) {
    ARGUMENTS.get_or_init(|| own.arguments.clone());
}

/// Replaces this process's command line with as many words as fit, so that a pattern aimed at the command does not
/// match its guards. It does nothing in a process with several threads, or where the kernel does not say where the
/// arguments are.
pub fn set_title(words: &[&str]) {
    if ARGUMENTS.get().is_none() && super::procfs::own_stat().is_err() {
        return;
    }
    let Some(arguments) = ARGUMENTS.get() else { return };
    if arguments.start == 0 || arguments.is_empty() || process::check_single_threaded().is_err() {
        return;
    }
    // SAFETY: the kernel reports this range as the arguments, on this process's own writable stack. No Rust value
    // points into it, since `std::env::args` returns copies, and there is no other thread to be reading it.
    let mut area = unsafe {
        std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut::<u8>(arguments.start), arguments.len())
    };
    area.fill(0);
    for word in words {
        let Some((place, rest)) = area.split_at_mut_checked(word.len() + 1) else { break };
        place[..word.len()].copy_from_slice(word.as_bytes());
        area = rest;
    }
}
