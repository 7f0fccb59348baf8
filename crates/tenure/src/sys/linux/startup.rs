//! The state in which this process was started, and the command line that others see.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::process::Alone;
use super::procfs::Stat;
use crate::model::signal::Signal;

/// Bits 0 to 2: that standard descriptor was closed.
static FOUND: AtomicU8 = AtomicU8::new(0);
const PIPE_IGNORED: u8 = 1 << 3;

/// Runs `$function` before `main` in every program that links this crate.
macro_rules! before_main {
    ($function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            extern "C" fn run() {
                $crate::sys::startup::observe();
                $function();
            }
            // The earliest priority open to programs, so that no other constructor has started a thread.
            #[used]
            #[unsafe(link_section = ".init_array.00101")]
            static CONSTRUCTOR: extern "C" fn() = run;
        };
    };
}
pub(crate) use before_main;

/// Notes what Rust's runtime, or [`prepare`], is about to change: it ignores SIGPIPE, and opens `/dev/null` on
/// closed standard descriptors.
pub(crate) fn observe() {
    let mut standard = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
    // SAFETY: the pointer and count describe `standard`.
    unsafe { libc::poll(standard.as_mut_ptr(), 3, 0) };
    let closed: u8 =
        standard.iter().filter(|entry| entry.revents & libc::POLLNVAL != 0).map(|entry| 1 << entry.fd).sum();
    FOUND.store(closed | if super::signals::is_ignored_now(Signal::PIPE) { PIPE_IGNORED } else { 0 }, Relaxed);
}

/// Makes a closed pipe an error instead of a death, and keeps files off the standard descriptors.
pub(crate) fn prepare() {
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
pub(super) fn close_again() {
    for fd in (0..3).filter(|fd| FOUND.load(Relaxed) >> fd & 1 == 1) {
        // SAFETY: nothing uses the descriptor between here and the exec.
        unsafe { libc::close(fd) };
    }
}

/// Replaces this process's command line with as many words as fit, so that a pattern aimed at
/// the command does not match its guards.
pub(crate) fn set_title(_: Alone, own: &Stat, words: &[&str]) {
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

/// A program that contains this crate: the running one, unless the crate was loaded as a shared
/// library, where another run of the host would not reach it.
pub(crate) fn own_program() -> PathBuf {
    unsafe extern "C" fn in_first_object(
        object: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid description, with `dlpi_phnum` program headers.
        let (base, headers) = unsafe {
            ((*object).dlpi_addr, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
        };
        let here = (observe as fn() as usize).wrapping_sub(base as usize);
        let inside = headers.iter().any(|header| {
            header.p_type == libc::PT_LOAD && here.wrapping_sub(header.p_vaddr as usize) < header.p_memsz as usize
        });
        if inside { 1 } else { 2 }
    }
    // SAFETY: the callback ignores its data. It never returns 0, so it sees the executable alone.
    let linked_in = unsafe { libc::dl_iterate_phdr(Some(in_first_object), std::ptr::null_mut()) } == 1;
    // The link works even after the file has been replaced or deleted.
    if linked_in { "/proc/self/exe" } else { "tenure" }.into()
}

/// Whether this program was started with raised privileges, and so must not obey its environment.
pub(crate) fn is_privileged_exec() -> bool {
    // SAFETY: the call takes and returns an integer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The shared objects that this program runs with, each with whether it is the loader. None if it is static.
pub(crate) fn shared_objects() -> Vec<(PathBuf, bool)> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, found: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid description, whose name is null or a C string, and our own vector.
        unsafe {
            let name = (!(*object).dlpi_name.is_null()).then(|| std::ffi::CStr::from_ptr((*object).dlpi_name));
            // The executable has no name here, and the vDSO no path.
            if let Some(path) = name.and_then(|name| name.to_str().ok()).filter(|name| name.contains('/')) {
                let is_loader = (*object).dlpi_addr == libc::getauxval(libc::AT_BASE);
                (*found.cast::<Vec<(PathBuf, bool)>>()).push((path.into(), is_loader));
            }
        }
        0
    }
    let mut found: Vec<(PathBuf, bool)> = Vec::new();
    // SAFETY: the callback takes its data for this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found
}
