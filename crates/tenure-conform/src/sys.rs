//! The only `unsafe`: what rustix has no safe call for.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};

static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: libc::c_int) {
    CAUGHT.store(signal, Ordering::Relaxed);
}

/// From now on INT, TERM and HUP are only noted, for [`interruption`].
///
/// A caught signal is back at its default after an exec, so children also get these three as a
/// subject expects them, even where the observer was started with one ignored. The same goes for
/// CHLD, which while ignored would discard exit statuses.
pub fn catch_interruptions() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
    // SAFETY: the default disposition runs none of our code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

pub fn interruption() -> Option<i32> {
    Some(CAUGHT.load(Ordering::Relaxed)).filter(|&signal| signal != 0)
}

/// Dies of `signal`, so that a calling shell sees the interruption and ends its loop.
pub fn die_of(signal: i32) -> ! {
    // SAFETY: neither call touches memory, and the default disposition runs none of our code.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

/// Makes the next child PID 1 of a new namespace, through a user namespace if need be.
pub fn unshare_pids() -> io::Result<()> {
    unshare(libc::CLONE_NEWPID).map(drop)
}

/// Whether these namespaces took a user namespace as well.
pub fn unshare(namespaces: libc::c_int) -> io::Result<bool> {
    for flags in [namespaces, namespaces | libc::CLONE_NEWUSER] {
        // SAFETY: without CLONE_FILES, no descriptor changes its meaning for another thread.
        if unsafe { libc::unshare(flags) } == 0 {
            return Ok(flags != namespaces);
        }
    }
    Err(io::Error::last_os_error())
}

/// Brings up `lo`, which is down in a new network namespace.
pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`, and it outlives the call, which only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&socket), libc::SIOCSIFFLAGS as _, &raw const request)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Keeps what this process inherited, other than stdio, from its children. Before Linux 5.11 it
/// does nothing, which only lets a caller's stray pipe or lock reach the subject.
pub fn withhold_inherited_descriptors() {
    let (first, last): (libc::c_uint, _) = (3, libc::c_uint::MAX);
    // SAFETY: with this flag the call closes nothing; it only marks descriptors for the next exec.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_CLOEXEC) };
}
