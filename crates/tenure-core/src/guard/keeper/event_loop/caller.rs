//! The part of the loop that deals with the caller: its signals, its request to stop, and its death.

use std::io::Read;
use std::time::Duration;

use tenure_sys::{clock, fd, process, procfs, signals};

use super::Keeper;
use crate::guard::attachments::KILL;
use crate::guard::keeper::front_link::FromFront;
use crate::guard::keeper::machine::Event;
use crate::model::labels::HOLDS;
use crate::model::process::Pid;
use crate::model::record::Outcome;
use crate::model::sandbox;
use crate::model::signal::Signal;
use crate::model::verdict::{Cause, Ending};

const CLIENTS_TERM_TIMEOUT: Duration = Duration::from_secs(1);

impl Keeper<'_> {
    /// A signal to the caller's group can end the command before front has passed it on. Without this, the run would be
    /// taken for a failure and tried again, or for a success. With `is_last`, no command follows.
    pub(super) fn catch_up_with_signals(&mut self, is_last: bool) {
        if self.front.is_open() {
            let events = self.front.flush(is_last);
            self.on_front_events(events);
        } else if signals::KEEPER_SHARES_TERMINAL {
            self.take_own_signals();
        }
    }

    /// A dying process closes its files before its death is announced. So a session's holder may see its input end first,
    /// and that must not be taken for an orderly end of the session.
    pub(super) fn catch_up_with_harness(&mut self) {
        let Some(parent) = &self.process.parent else { return };
        if !self.tree.plan.spec.labels.contains_key(HOLDS) {
            return;
        }
        let is_dying = procfs::stat(parent.pid).is_some_and(|stat| procfs::is_dying(&stat));
        // Windows shows it only in the exit status.
        if is_dying || procfs::is_ending(parent.pid) || fd::is_ready(&parent.handle, Duration::ZERO) {
            self.feed(Event::End { cause: Cause::CallerLost, within: None });
        }
    }

    pub(super) fn on_front_events(&mut self, events: Vec<FromFront>) {
        for event in events {
            match event {
                FromFront::Signal { signal, sender, to_group } => self.on_signal(signal, sender, to_group),
                // The caller has its status and may have moved on, so there is no grace.
                FromFront::Died => self.feed(Event::End { cause: Cause::FrontLost, within: Some(Duration::ZERO) }),
            }
        }
    }

    /// A client that stops a sandboxed call sends TERM to each of its processes in any order, so a service may die
    /// before its keeper hears. If no TERM comes here too, it has died of something else, such as its own `kill 0`.
    pub(super) fn await_clients_term(&mut self, ending: &mut Ending) {
        let may_be_by_client = ending.cause.is_none() && ending.exit.is_some_and(sandbox::is_by_term);
        if !may_be_by_client || self.recorder.state.live.call_sandbox().is_none() {
            return;
        }
        let deadline = clock::awake() + CLIENTS_TERM_TIMEOUT;
        while clock::awake() < deadline {
            fd::is_ready(&self.process.signals, deadline.saturating_sub(clock::awake()));
            if self.process.signals.take().iter().any(|received| received.signal == Signal::TERM) {
                ending.cause = Some(Cause::Signal(Signal::TERM));
                return;
            }
        }
    }

    /// Whoever signals the keeper itself must have meant the workload.
    pub(super) fn take_own_signals(&mut self) {
        for received in self.process.signals.take() {
            let signal = received.signal;
            if self.is_tending {
                if signal == Signal::TERM {
                    for program in &mut self.kept {
                        program.end(Outcome::Interrupted, None);
                    }
                }
            } else if matches!(signal, Signal::TERM | Signal::HUP | Signal::INT | Signal::QUIT)
                && !signals::was_ignored(signal)
            {
                self.on_signal(signal, received.sender, signals::KEEPER_SHARES_TERMINAL && received.by_kernel);
            }
        }
    }

    fn on_signal(&mut self, signal: Signal, sender: Pid, to_group: bool) {
        if sender == process::own_pid() {
            return;
        }
        if self.tree.leader.is_none() && signal == Signal::TSTP {
            self.stop_front(signal);
        }
        let is_in_group = self.tree.leader.is_none_or(|leader| process::group_of(leader) == self.attempts.group);
        self.feed(Event::Signal { signal, to_group, to_leader: to_group && is_in_group });
    }

    /// No shell waits for the front of a detached service.
    pub(super) fn stop_front(&self, signal: Signal) {
        if !self.tree.plan.spec.is_detached() {
            self.front.stop_like_command(signal, self.tree.leader);
        }
    }

    pub(super) fn on_launcher(&mut self) {
        let mut byte = [0];
        let read = self.recorder.attachments.control.as_ref().map(|mut pipe| pipe.read(&mut byte));
        if matches!(read, Some(Ok(1))) {
            self.feed(Event::End { cause: Cause::Stopped, within: (byte == [KILL]).then_some(Duration::ZERO) });
        } else {
            self.recorder.attachments.control = None;
            self.feed(Event::End { cause: Cause::CallerLost, within: None });
        }
    }
}
