//! The parts of [`crate::signals`] that are macOS's own.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use libc::__error as errno_location;

use super::kqueue::{self, Renewable};
use crate::signal::Signal;
use crate::signals::{Received, pending};

pub(crate) const LAST_SIGNAL: i32 = 31;
pub const NAMES_SENDER: bool = false;

/// A bit for each signal that this process has sent itself, and not yet taken.
static OWN: AtomicU32 = AtomicU32::new(0);

/// Readable once a signal has been sent to this process. After a fork it reads the child's signals.
///
/// kqueue hears of a signal even if it is blocked or ignored, but not of its sender (kern_sig.c).
pub struct Signals {
    queue: Renewable,
    /// The signals that arrived before the queue was opened.
    early: Cell<Vec<Signal>>,
}

fn listen(early: &Cell<Vec<Signal>>) -> io::Result<OwnedFd> {
    let queue = kqueue::open()?;
    // kqueue reports even STOP, so that is left out. Front would read it once it is continued, and stop the command
    // again.
    for number in (1..32).filter(|number| *number != libc::SIGSTOP as usize) {
        kqueue::change(queue.as_fd(), kqueue::event(libc::EVFILT_SIGNAL, number, 0))?;
    }
    // SIGCHLD is discarded by default even while it is blocked, so one may have been missed.
    early.set([pending(), vec![Signal::CHLD]].concat());
    kqueue::trigger(queue.as_fd())?;
    Ok(queue)
}

impl Signals {
    pub fn open() -> io::Result<Self> {
        let early = Cell::default();
        Ok(Self { queue: Renewable::new(listen(&early)?), early })
    }

    /// Nothing to do: the queue renews itself at its first use after a fork.
    pub fn reopen_after_fork(&mut self) {}

    pub fn take(&self) -> Vec<Received> {
        let events = kqueue::take(self.as_fd()).into_iter().filter(|event| event.filter == libc::EVFILT_SIGNAL);
        let mut signals = self.early.take();
        for event in events {
            let (signal, bit) = (Signal::from_number(event.ident as i32), 1 << event.ident);
            let own = isize::from(OWN.fetch_and(!bit, Relaxed) & bit != 0);
            if event.data > own && !signals.contains(&signal) {
                signals.push(signal);
            }
        }
        // Any CONT may be the keeper's own, which must not go back to the command.
        let received = |signal| Received { signal, sender: 0, by_kernel: false, by_pipe: signal == Signal::CONT };
        signals.into_iter().map(received).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.get(|| listen(&self.early))
    }
}

/// Keeps [`Signals`] from reporting the next such signal, which this process is about to send itself.
pub(crate) fn expect_own(signal: Signal) {
    OWN.fetch_or(1u32.checked_shl(signal.number().cast_unsigned()).unwrap_or(0), Relaxed);
}

/// Takes a blocked signal off this process, if it is pending. Ignoring it for a moment does (kern_sig.c).
pub(crate) fn discard(signal: Signal) {
    // SAFETY: the disposition that is put back is the one that was there.
    unsafe { libc::signal(signal.number(), libc::signal(signal.number(), libc::SIG_IGN)) };
}

/// Without a handler, these signals are discarded even while they are blocked (kern_sig.c).
pub(crate) fn keep_discarded_signals() {
    extern "C" fn never_called(_: libc::c_int) {}
    for number in [libc::SIGWINCH, libc::SIGINFO, libc::SIGURG, libc::SIGIO] {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(number, never_called as *const () as libc::sighandler_t) };
    }
}
