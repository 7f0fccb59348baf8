//! Front's work while the command runs: it stands in for the command towards the caller.

use std::os::fd::AsFd;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Received, Signals};
use tenure_sys::witness::Witness;
use tenure_sys::{fd, process, procfs};

use super::child::ChildGuard;
use crate::guard::link::{Link, ToFront, ToKeeper};
use crate::model::signal::Signal;

/// How often in a row the witness is replaced, while signals to the group keep coming.
const MAX_REPLACEMENTS: usize = 4;

pub(super) struct Relay {
    link: Link<ToFront>,
    witness: Option<Witness>,
}

impl Relay {
    pub fn new(link: Link<ToFront>) -> Self {
        Self { link, witness: None }
    }

    /// Returns when `child` has said how to exit, or has died. Only a front that `shares_group` with its caller needs a
    /// witness.
    pub fn serve(&mut self, signals: &Signals, child: &mut ChildGuard, shares_group: bool) {
        if shares_group {
            self.witness = Witness::start().log_failure();
        }
        self.announce_witness();
        fd::close_inherited();
        let mut keeper_is_alive = true;
        let mut timeout = None;
        loop {
            let link = keeper_is_alive.then(|| self.link.incoming.as_fd());
            let woken = fd::wait([Some(child.as_fd()), Some(signals.as_fd()), link], timeout);
            let Ok([false, has_signal, has_message]) = woken else { break };
            if has_signal {
                self.pass_on(signals);
            }
            if has_message {
                keeper_is_alive = self.take_messages(signals);
            }
            // Either of those may have taken the SIGCHLD that tells of a stop.
            timeout = child.continue_if_stopped();
        }
        self.witness = None;
    }

    /// `false` once the keeper has gone.
    fn take_messages(&mut self, signals: &Signals) -> bool {
        let Some(messages) = self.link.incoming.receive() else { return false };
        for (index, message) in messages.iter().enumerate() {
            let is_latest = index + 1 == messages.len();
            match *message {
                ToFront::Flush { is_last, wants_answer } => {
                    self.pass_on(signals);
                    if wants_answer {
                        self.link.send(ToKeeper::Flushed);
                    }
                    if is_last {
                        // Ending the witness now, while the keeper writes the record, saves time on the way out.
                        self.witness = None;
                    }
                }
                ToFront::Stopped { signal, leader } if is_latest => {
                    // The terminal's own signal may still be pending here.
                    self.pass_on(signals);
                    // The news is stale if front was stopped before it could read it, and `fg` has come since.
                    let runs_again = || leader.and_then(procfs::stat).is_some_and(|stat| !stat.halted);
                    signals::stop_self(signal, || runs_again() || fd::is_ready(&self.link.incoming, Duration::ZERO));
                }
                ToFront::Stopped { .. } | ToFront::Continued => {}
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
            let to_group = match &seen {
                Some(seen) => was_seen(signal, seen),
                // A terminal signals its whole foreground group, except with a hangup.
                None => by_kernel && signal != Signal::HUP,
            };
            self.link.send(ToKeeper::Signal { signal, sender, to_group });
        }
        self.announce_witness();
    }

    fn announce_witness(&self) {
        self.link.send(ToKeeper::Watching { witness: self.witness.as_ref().map(Witness::pid) });
    }

    /// The signals that the witness got too. A pending signal can't be cleared from outside, so a
    /// witness that has any is replaced, and what arrives during the change is added to `received`.
    fn ask_witness(&mut self, signals: &Signals, received: &mut Vec<Received>) -> Option<Vec<Signal>> {
        let mut seen = Vec::new();
        for _ in 0..MAX_REPLACEMENTS {
            if self.witness.as_ref()?.seen().is_some_and(|pending| pending.is_empty()) {
                break;
            }
            // The new one is started first, so that the group is never without one.
            let old = std::mem::replace(&mut self.witness, Witness::start().ok());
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
        process::reap_all_ended();
    }
    received
        .retain(|it| it.signal != Signal::CHLD && it.sender != own && !it.by_pipe && !signals::was_ignored(it.signal));
    received
}
