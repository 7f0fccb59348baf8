//! The keeper's side of its link to front.

use std::time::Duration;

use tenure_sys::fd::{self, AsFd, BorrowedFd};
use tenure_sys::log::LogFailure;
use tenure_sys::{process, procfs};

use crate::guard::link::{Link, ToFront, ToKeeper};
use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;

/// How long front has to answer before it is taken to be stopped, and then to be stuck.
const ANSWER_TIMEOUTS: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(2)];
const WITNESS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum FromFront {
    Signal { signal: Signal, sender: Pid, to_group: bool },
    Died,
}

pub(super) struct FrontLink {
    front: Identity,
    /// `None` once front has died, or if it is this process.
    link: Option<Link<ToKeeper>>,
    witness: Option<Pid>,
    /// Front has sent a message, which it does only once its witness is in place.
    has_heard: bool,
}

impl FrontLink {
    pub fn new(front: Identity, link: Option<Link<ToKeeper>>) -> Self {
        Self { front, link, witness: None, has_heard: false }
    }

    pub fn is_open(&self) -> bool {
        self.link.is_some()
    }

    /// For a keeper that outlives front on purpose.
    pub fn close(&mut self) {
        self.link = None;
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.link.as_ref().map(|link| link.incoming.as_fd())
    }

    /// Waits until front has started its witness, which it nearly always has by now. Without the witness, a signal to
    /// the caller's group would reach the command twice.
    pub fn await_witness(&self) {
        if let Some(source) = self.source()
            && !self.has_heard
        {
            fd::is_ready(source, WITNESS_TIMEOUT);
        }
    }

    /// For when [`Self::source`] is readable.
    pub fn receive(&mut self) -> Vec<FromFront> {
        let mut events = Vec::new();
        self.receive_into(&mut events);
        events
    }

    /// Returns whether front has said that it has no more, or has died.
    fn receive_into(&mut self, events: &mut Vec<FromFront>) -> bool {
        let Some(link) = &mut self.link else { return true };
        let Some(messages) = link.incoming.receive() else {
            self.link = None;
            events.push(FromFront::Died);
            return true;
        };
        self.has_heard = true;
        for message in &messages {
            match *message {
                ToKeeper::Signal { signal, sender, to_group } => {
                    events.push(FromFront::Signal { signal, sender, to_group })
                }
                ToKeeper::Watching { witness } => self.witness = witness,
                ToKeeper::Flushed => {}
            }
        }
        messages.contains(&ToKeeper::Flushed)
    }

    /// Has front pass on every signal that it has had, and waits a moment for that. With `is_last`, no command follows.
    pub fn flush(&mut self, is_last: bool) -> Vec<FromFront> {
        // If nothing is pending at the witness, the group has had no signal, and no answer is needed. The look comes
        // first, because the last flush ends the witness.
        let had_no_signal = self.witness.and_then(procfs::pending_signals).is_some_and(|pending| pending.is_empty());
        self.tell(ToFront::Flush { is_last, wants_answer: !had_no_signal });
        let mut events = Vec::new();
        if had_no_signal {
            return events;
        }
        for timeout in ANSWER_TIMEOUTS {
            while self.source().is_some_and(|source| fd::is_ready(source, timeout)) {
                if self.receive_into(&mut events) {
                    return events;
                }
            }
            self.signal(Signal::CONT);
        }
        events
    }

    /// The caller waits for front, and so sees the command stop only if front stops too.
    pub fn stop_like_command(&self, signal: Signal, leader: Option<Pid>) {
        if signal == Signal::STOP {
            // Front can't hold this one pending, so it is sent from here, in order with CONT.
            self.signal(signal);
        } else {
            self.tell(ToFront::Stopped { signal, leader });
        }
    }

    pub fn continue_like_command(&self) {
        self.tell(ToFront::Continued);
        self.signal(Signal::CONT);
    }

    fn tell(&self, message: ToFront) {
        if let Some(link) = &self.link {
            link.send(message);
        }
    }

    fn signal(&self, signal: Signal) {
        process::signal(self.front, &[signal]).log_failure();
    }
}
