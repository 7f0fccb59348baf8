//! A guard that front has forked, and that tells it once how to exit.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process};

use crate::model::process::Pid;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::wire::{self, Inbox};

/// How long a guard may stay stopped. A tool that stops a whole tree in order to kill or inspect it needs less.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Done {
    pub exit: Exit,
    /// The sender lives on for kept programs.
    pub is_staying: bool,
}

pub(super) struct ChildGuard {
    pub pid: Pid,
    done: Inbox<Done>,
    /// Set while it is stopped.
    continue_at: Option<Duration>,
}

pub(super) enum Forked {
    Parent(ChildGuard),
    /// The child has the pipe to send [`Done`] on.
    Child(Pipe),
}

pub(super) fn fork_guard() -> io::Result<Forked> {
    let (reader, writer) = fd::pipe()?;
    let Some(pid) = process::fork()? else { return Ok(Forked::Child(writer)) };
    // Front may be stopped together with the command, and this has the child's message or its death continue it. If
    // that can't be had, a stopped front learns of either only at the next `fg`.
    fd::continue_on_event(&reader).log_failure();
    Ok(Forked::Parent(ChildGuard { pid, done: Inbox::new(reader), continue_at: None }))
}

pub(super) fn tell_parent(pipe: &Pipe, done: &Done) {
    wire::send(pipe, done).log_failure();
}

impl ChildGuard {
    /// A keeper that someone has stopped with SIGSTOP would miss every deadline, so it is made to go on. Returns when
    /// this is to be called again, if no event comes first.
    pub fn continue_if_stopped(&mut self) -> Option<Duration> {
        if process::has_stopped(self.pid) {
            self.continue_at.get_or_insert(clock::awake() + STOP_TIMEOUT);
        }
        let left = self.continue_at?.saturating_sub(clock::awake());
        if !left.is_zero() {
            return Some(left);
        }
        self.continue_at = None;
        process::signal_child(self.pid, Signal::CONT).log_failure();
        None
    }

    /// Waits for its message, and reaps it unless it stays. `None` if it has died without one.
    pub fn outcome(mut self) -> Option<Exit> {
        let mut done = None;
        while done.is_none()
            && let Some(mut messages) = self.done.receive()
        {
            done = messages.pop();
        }
        if !done.as_ref().is_some_and(|done| done.is_staying) {
            // The kernel hands its orphans over only after it has closed its pipes.
            process::reap(self.pid);
        }
        Some(done?.exit)
    }
}

/// Readable once [`ChildGuard::outcome`] would not wait for a message.
impl AsFd for ChildGuard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.done.as_fd()
    }
}
