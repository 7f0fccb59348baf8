//! Front's work while the command runs: it stands in for the command towards the caller.

use std::os::fd::AsFd;
use std::time::Duration;

use tenure_sys::process::{self, Alone};
use tenure_sys::signals::{self, Received, Signals};
use tenure_sys::witness::Witness;
use tenure_sys::{fd, procfs};

use super::link::{Deputy, End, Message};
use crate::model::signal::Signal;

pub(super) struct Relay {
    link: End,
    alone: Alone,
    witness: Option<Witness>,
}

impl Relay {
    pub fn new(link: End, alone: Alone) -> Self {
        Self { link, alone, witness: None }
    }

    /// Returns when the deputy has something to say, or has died. A detached front shares its
    /// group with nobody, and needs no witness.
    pub fn serve(&mut self, signals: &Signals, deputy: &Deputy, detached: bool) {
        self.witness = (!detached).then(|| Witness::start(self.alone).ok()).flatten();
        self.announce_witness();
        fd::close_inherited();
        let mut linked = true;
        loop {
            let link = linked.then(|| self.link.from_other.as_fd());
            let Ok([false, signalled, told]) =
                fd::wait([Some(deputy.verdict.as_fd()), Some(signals.as_fd()), link], None)
            else {
                break;
            };
            if signalled {
                self.pass_on(signals);
            }
            if told {
                linked = self.obey(signals);
            }
        }
        self.witness = None;
    }

    /// `false` once the keeper has gone.
    fn obey(&mut self, signals: &Signals) -> bool {
        let Some(messages) = self.link.from_other.receive() else { return false };
        for (index, message) in messages.iter().enumerate() {
            match *message {
                Message::Flush { last, answer } => {
                    self.pass_on(signals);
                    if answer {
                        self.link.to_other.send(Message::Flushed);
                    }
                    // Now, while the keeper writes the record, and not on the way out.
                    self.witness.take_if(|_| last);
                }
                Message::Stopped { signal, leader } if index + 1 == messages.len() => {
                    // The terminal's own signal may still be pending here.
                    self.pass_on(signals);
                    // The news is stale if front was stopped before it could read it, and `fg` has come since.
                    let runs_again = || leader.and_then(procfs::stat).is_some_and(|stat| !stat.halted);
                    signals::stop_self(signal, || runs_again() || fd::is_ready(&self.link.from_other, Duration::ZERO));
                }
                _ => {}
            }
        }
        true
    }

    fn pass_on(&mut self, signals: &Signals) {
        let mut received = take_callers(signals);
        if received.is_empty() {
            return;
        }
        let seen = self.ask_witness(signals, &mut received);
        for Received { signal, sender, by_kernel, .. } in received {
            // A terminal signals its whole foreground group, except with a hangup.
            let to_group = seen.as_ref().map_or(by_kernel && signal != Signal::HUP, |seen| was_seen(signal, seen));
            self.link.to_other.send(Message::Signal { signal, sender, to_group });
        }
        self.announce_witness();
    }

    fn announce_witness(&self) {
        self.link.to_other.send(Message::Watching { witness: self.witness.as_ref().map(Witness::pid) });
    }

    /// The signals that the witness got too. A pending signal can't be cleared from outside, so a
    /// witness that has any is replaced, and what arrives during the change is added to `received`.
    fn ask_witness(&mut self, signals: &Signals, received: &mut Vec<Received>) -> Option<Vec<Signal>> {
        let mut seen = Vec::new();
        for _ in 0..4 {
            if self.witness.as_ref()?.seen().is_some_and(|pending| pending.is_empty()) {
                break;
            }
            // The new one first, so that the group is never without one.
            let old = std::mem::replace(&mut self.witness, Witness::start(self.alone).ok());
            received.extend(take_callers(signals));
            seen.extend(old?.seen()?);
        }
        Some(seen)
    }
}

/// CONT and the stop signals cancel each other while pending, so the witness may have only the later.
fn was_seen(signal: Signal, seen: &[Signal]) -> bool {
    let job_control = [Signal::CONT, Signal::TSTP, Signal::TTIN, Signal::TTOU];
    seen.iter().any(|other| *other == signal || (job_control.contains(&signal) && job_control.contains(other)))
}

/// The pending signals that are meant for the command.
fn take_callers(signals: &Signals) -> Vec<Received> {
    let own = process::own_pid();
    let mut received = signals.take();
    if own == 1 {
        // Every orphan in the namespace comes here, the workload's or not.
        while process::next_change().is_some() {}
    }
    received
        .retain(|it| it.signal != Signal::CHLD && it.sender != own && !it.by_pipe && !signals::was_ignored(it.signal));
    received
}
