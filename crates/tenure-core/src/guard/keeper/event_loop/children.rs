//! The part of the loop that deals with what becomes of the keeper's children: reaping them, and the end of the command.

use tenure_sys::clock;
use tenure_sys::process::Change;

use super::Keeper;
use crate::backend::Wake;
use crate::guard::keeper::machine::Event;
use crate::guard::keeper::{attempts, kept};
use crate::model::process::Pid;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::verdict::Cause;

impl Keeper<'_> {
    pub(super) fn reap(&mut self) {
        let leader = self.tree.leader;
        let watched: Vec<Pid> = leader.into_iter().chain(self.kept.iter().map(|program| program.root.pid)).collect();
        for (pid, change) in self.tree.reap(&watched) {
            match change {
                Change::Ended(exit) if Some(pid) == leader => self.on_leader_exit(exit),
                Change::Stopped(signal) if Some(pid) == leader => self.stop_front(signal),
                Change::Continued if Some(pid) == leader => self.front.continue_like_command(),
                Change::Ended(exit) => {
                    for program in self.kept.iter_mut().filter(|program| program.root.pid == pid) {
                        program.exit = Some(exit);
                    }
                }
                Change::Stopped(_) | Change::Continued => {}
            }
        }
        if self.attempts.was_killed_at_gate(&self.tree) {
            self.feed(Event::End { cause: Cause::Signal(Signal::KILL), within: None });
        }
        if !self.machine.has_processes() {
            return;
        }
        if self.tree.is_empty() {
            self.note_last_exit();
            self.announce_end();
            self.feed(Event::Empty);
            if self.machine.is_pausing() {
                self.on_pause();
            }
        } else if let Some(effect) = self.machine.repeated_effect(clock::awake()) {
            self.apply(effect);
        }
    }

    fn on_leader_exit(&mut self, child: Exit) {
        let end = self.tree.backend.end_attempt(child, &mut self.recorder.state.live);
        self.tree.leftovers.add(end.ended);
        let ended = match self.attempts.refusal() {
            Some(refusal) => Err(refusal),
            None => end.exit,
        };
        let exit = match ended {
            Ok(exit) => exit,
            Err(refusal) if self.fails_only_generation(&refusal) => self.fail_generation(&refusal),
            Err(refusal) => {
                self.recorder.state.live.record.attempts.pop();
                return self.refuse(refusal);
            }
        };
        attempts::record_exit(&mut self.recorder.state.live, end.is_observed.then_some(exit));
        if self.service.is_some() && self.machine.is_running() && !self.tree.plan.spec.accepts(exit) {
            self.recorder.state.live.failed_command = Some(exit);
        }
        self.process.signals.await_cause(exit);
        self.catch_up_with_signals(!self.machine.may_continue());
        self.catch_up_with_harness();
        // The command may have exited since this turn began, and a kill for memory must be known before its exit is.
        let news = self.tree.backend.poll(Wake { by_source: false, by_child: true }, &mut self.recorder.state);
        self.on_news(news);
        self.keep_by_rule();
        if let Some(disruption) = end.disruption {
            self.feed(Event::Disrupted(disruption));
        }
        self.feed(Event::LeaderExited(exit));
        self.note_remaining_member();
    }

    /// Lets keep rules spare their programs, once, just before the first member is signalled.
    pub(super) fn keep_by_rule(&mut self) {
        let has_rules = !self.tree.plan.spec.keep.is_empty() && !self.is_tending;
        if has_rules && !self.stopper.has_begun() && !self.tree.is_empty() {
            kept::select(&self.recorder.state, &mut self.tree, self.attempts.group, &mut self.kept);
        }
    }
}
