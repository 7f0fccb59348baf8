//! Catches Ctrl-C, Ctrl-Break and a closing console, for a verb that has something to undo before it exits.

use std::io;

use super::fd::{AsFd, BorrowedFd};
use super::signals::Signals;
use crate::signal::Signal;

/// Ready once one has come. They act as before when this is dropped.
pub struct Interrupts(Signals);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Signals::of_console().map(Self)
    }

    pub fn take(&self) -> Option<Signal> {
        self.0.take().first().map(|received| received.signal)
    }
}

impl AsFd for Interrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
