//! The state in which this process was started, and the command line that others see.

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

pub use super::native::startup::*;
use super::process::Alone;
use super::procfs::Stat;
use crate::signal::Signal;

/// Bits 0 to 2: that standard descriptor was closed.
static FOUND: AtomicU8 = AtomicU8::new(0);
const PIPE_IGNORED: u8 = 1 << 3;

/// Runs `$function` before `main` in every program that links this crate.
#[macro_export]
macro_rules! before_main {
    ($function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            extern "C" fn run() {
                $crate::startup::observe();
                $function();
            }
            // On Linux the earliest priority open to programs, so that no other constructor has started a thread.
            #[used]
            #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00101"))]
            #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
            static CONSTRUCTOR: extern "C" fn() = run;
        };
    };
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

/// Closes the standard descriptors that the caller had closed. Only for the moment before an exec.
pub(crate) fn close_again() {
    for fd in (0..3).filter(|fd| FOUND.load(Relaxed) >> fd & 1 == 1) {
        // SAFETY: nothing uses the descriptor between here and the exec.
        unsafe { libc::close(fd) };
    }
}

/// Replaces this process's command line with as many words as fit, so that a pattern aimed at
/// the command does not match its guards.
pub fn set_title(_: Alone, own: &Stat, words: &[&str]) {
    if own.arguments.start == 0 || own.arguments.is_empty() {
        return;
    }
    // SAFETY: the kernel reports this range as the arguments, on our own writable stack. They
    // have been copied by now, and there is no other thread to read them.
    let mut area = unsafe {
        std::slice::from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut::<u8>(own.arguments.start),
            own.arguments.len(),
        )
    };
    area.fill(0);
    for word in words {
        let Some((place, rest)) = area.split_at_mut_checked(word.len() + 1) else { break };
        place[..word.len()].copy_from_slice(word.as_bytes());
        area = rest;
    }
}
