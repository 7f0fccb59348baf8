//! Catches Ctrl-C, TERM and HUP, for a verb that has something to undo before it exits.
//!
//! This uses a handler and not a signalfd, because a blocked signal would stay blocked in the programs that the verb
//! starts.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use super::{fd, signals};
use crate::signal::Signal;

static WRITER: AtomicI32 = AtomicI32::new(-1);

/// Readable once one of the signals has come. They act as before when this is dropped.
pub struct Interrupts {
    reader: File,
    _writer: File,
    previous: Vec<(Signal, libc::sighandler_t)>,
}

extern "C" fn note(signal: libc::c_int) {
    // SAFETY: `write` is safe in a handler, the byte outlives it, and `errno` is this thread's own.
    unsafe {
        let errno = *signals::errno_location();
        libc::write(WRITER.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
        *signals::errno_location() = errno;
    }
}

fn handle(signal: Signal, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the handler is `note`, or one that was installed before it.
    unsafe { libc::signal(signal.number(), handler) }
}

impl Interrupts {
    /// Installs the handlers. A signal that was ignored stays ignored.
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = fd::pipe()?;
        fd::set_nonblocking(&reader).and_then(|()| fd::set_nonblocking(&writer))?;
        WRITER.store(writer.as_raw_fd(), Ordering::Relaxed);
        let mut previous = Vec::new();
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            if !signals::is_ignored_now(signal) {
                previous.push((signal, handle(signal, note as *const () as libc::sighandler_t)));
            }
        }
        Ok(Self { reader, _writer: writer, previous })
    }

    pub fn take(&self) -> Option<Signal> {
        let mut number = [0];
        (&self.reader).read_exact(&mut number).ok().map(|()| Signal::from_number(number[0].into()))
    }
}

impl AsFd for Interrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        for (signal, handler) in &self.previous {
            handle(*signal, *handler);
        }
        WRITER.store(-1, Ordering::Relaxed);
    }
}
