//! The parts of [`crate::signals`] that are Linux's own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

pub(crate) use libc::__errno_location as errno_location;

use crate::checked;
use crate::log::LogFailure;
use crate::signal::Signal;
use crate::signals::{Received, full_set, set_of};

pub(crate) const LAST_SIGNAL: i32 = 64;
/// Whether [`Received::sender`] is ever known.
pub const NAMES_SENDER: bool = true;

/// Readable while a signal is pending.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn open() -> io::Result<Self> {
        // SAFETY: the set outlives the call, and the result is a new descriptor.
        unsafe {
            Ok(Self(OwnedFd::from_raw_fd(checked(libc::signalfd(
                -1,
                &full_set(),
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ))?)))
        }
    }

    /// Linux lets an inherited signalfd read the child's signals, but on gVisor it goes on reading its creator's.
    pub fn reopen_after_fork(&mut self) {
        if let Some(own) = Self::open().log_failure() {
            *self = own;
        }
    }

    /// The pending signals, up to 32: a flood of real-time signals can't hold the caller here.
    pub fn take(&self) -> Vec<Received> {
        const SIZE: usize = size_of::<libc::signalfd_siginfo>();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 32 * SIZE];
        let Ok((filled, _)) = rustix::io::read(&self.0, &mut buffer) else { return Vec::new() };
        let received = filled.chunks_exact(SIZE).map(|bytes| {
            // SAFETY: the chunk has the struct's size, and any bytes are valid for its integers.
            let info: libc::signalfd_siginfo = unsafe { std::ptr::read_unaligned(bytes.as_ptr().cast()) };
            let (signal, by_kernel) =
                (Signal::from_number(info.ssi_signo.cast_signed()), info.ssi_code == libc::SI_KERNEL);
            Received {
                signal,
                sender: info.ssi_pid.cast_signed(),
                by_kernel,
                by_pipe: signal == Signal::CONT && info.ssi_code > 0 && !by_kernel,
            }
        });
        received.collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes a blocked signal off this process, if it is pending.
pub(crate) fn discard(signal: Signal) {
    // SAFETY: all zeroes is a valid timeout; it and the set outlive the call.
    unsafe { libc::sigtimedwait(&set_of(&[signal]), std::ptr::null_mut(), &std::mem::zeroed()) };
}

/// Nothing to do: the kernel names the sender.
pub(crate) fn expect_own(_: Signal) {}

/// Nothing to do: a blocked signal stays pending here, whatever its default action is.
pub(crate) fn keep_discarded_signals() {}
