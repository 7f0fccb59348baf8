//! A kernel event queue. It is readable while it holds an event, and is closed in the child of a fork.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr::{null, null_mut};

use rustix::io::FdFlags;

use crate::identity::Pid;
use crate::{checked, process};

pub(super) fn open() -> io::Result<OwnedFd> {
    // SAFETY: the result is a new descriptor.
    let queue = unsafe { OwnedFd::from_raw_fd(checked(libc::kqueue())?) };
    rustix::io::fcntl_setfd(&queue, FdFlags::CLOEXEC)?;
    Ok(queue)
}

pub(super) fn event(filter: i16, ident: usize, fflags: u32) -> libc::kevent {
    libc::kevent { ident, filter, flags: libc::EV_ADD | libc::EV_CLEAR, fflags, data: 0, udata: null_mut() }
}

pub(super) fn change(queue: BorrowedFd<'_>, event: libc::kevent) -> io::Result<()> {
    // SAFETY: the call reads one event, which outlives it.
    checked(unsafe { libc::kevent(queue.as_raw_fd(), &raw const event, 1, null_mut(), 0, null()) }).map(drop)
}

/// Up to 64 events, without waiting.
pub(super) fn take(queue: BorrowedFd<'_>) -> Vec<libc::kevent> {
    let (mut events, at_once) = ([event(0, 0, 0); 64], libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the pointer and count describe `events`.
    let count = unsafe { libc::kevent(queue.as_raw_fd(), null(), 0, events.as_mut_ptr(), 64, &raw const at_once) };
    events[..count.try_into().unwrap_or(0)].to_vec()
}

/// Makes the queue readable.
pub(super) fn trigger(queue: BorrowedFd<'_>) -> io::Result<()> {
    change(queue, event(libc::EVFILT_USER, 0, 0))?;
    change(queue, event(libc::EVFILT_USER, 0, libc::NOTE_TRIGGER))
}

/// A queue that is made anew in the child of a fork, where the old number is no longer its own.
pub(super) struct Renewable(Cell<(Pid, RawFd)>);

impl Renewable {
    pub fn new(queue: OwnedFd) -> Self {
        Self(Cell::new((process::own_pid(), queue.into_raw_fd())))
    }

    pub fn get(&self, renew: impl FnOnce() -> io::Result<OwnedFd>) -> BorrowedFd<'_> {
        if self.0.get().0 != process::own_pid() {
            // A guard with no queue would miss its events. It exits, so that the other guard cleans up.
            let Ok(queue) = renew() else { process::exit_now(125) };
            self.0.set((process::own_pid(), queue.into_raw_fd()));
        }
        // SAFETY: this process opened the descriptor, and closes it only when this is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0.get().1) }
    }
}

impl Drop for Renewable {
    fn drop(&mut self) {
        if self.0.get().0 == process::own_pid() {
            // SAFETY: this process opened the descriptor, and nothing borrows it any more.
            drop(unsafe { OwnedFd::from_raw_fd(self.0.get().1) });
        }
    }
}
