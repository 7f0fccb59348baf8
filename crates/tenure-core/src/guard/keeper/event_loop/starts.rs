//! The part of the loop that deals with starting an attempt: the wait for a slot, the spawn, and the release at the gate.

use tenure_sys::fd;

use super::Keeper;
use crate::backend::News;
use crate::guard::keeper::machine::{Event, Phase};
use crate::guard::keeper::port_watcher;
use crate::guard::keeper::teardown::Stopper;
use crate::model::error::Cannot;
use crate::model::verdict::Cause;

impl Keeper<'_> {
    pub(super) fn check_slot(&mut self) {
        if self.machine.phase() != Phase::Queued {
            return;
        }
        let Some(slot) = &mut self.slot else { return self.feed(Event::Admitted) };
        match slot.check(&mut self.recorder.state) {
            Ok(true) => {
                self.slot = None;
                if let Some(service) = &mut self.service {
                    // The lease, like the timeout, starts after the wait.
                    service.restart_term(&mut self.recorder.state);
                }
                self.feed(Event::Admitted);
            }
            Ok(false) if self.service.is_none() => self.recorder.report_once(),
            Ok(false) => {}
            Err(error) => self.refuse(error.into()),
        }
    }

    pub(super) fn start_next_attempt(&mut self) {
        self.leave_generation();
        self.stopper = Stopper::default();
        let monitoring = &mut self.recorder.state.live.monitoring;
        (monitoring.unhealthy, monitoring.awaits_edit, monitoring.crashes) = (None, false, self.machine.crashes());
        if let Some(service) = &mut self.service
            && let Err(error) = service.begin_generation(&mut self.recorder.state.live, self.attempts.environment())
        {
            return self.refuse(error.into());
        }
        // A spawner releases the attempt by itself, so the back end must hear of it first.
        self.news_at_release = self.tree.backend.begin_attempt(self.machine.attempt());
        match self.attempts.spawn_next(self.machine.attempt(), !self.machine.may_continue(), &mut self.tree) {
            Ok(()) => self.prepare(),
            // Where no fork comes first, the spawn itself finds the program to be missing.
            Err(refusal) if self.fails_only_generation(&refusal) => {
                self.feed(Event::Released);
                let exit = self.fail_generation(&refusal);
                self.feed(Event::LeaderExited(exit));
            }
            Err(refusal) => self.refuse(refusal),
        }
    }

    pub(super) fn prepare(&mut self) {
        if self.prepare_watch() {
            return;
        }
        let live = &self.recorder.state.live;
        let awaits_snapshot = self.service.as_mut().is_some_and(|service| service.start_snapshot(live, &mut self.tree));
        if !awaits_snapshot {
            self.release();
        }
    }

    pub(super) fn release(&mut self) {
        if self.machine.phase() != Phase::Starting {
            return;
        }
        let live = &mut self.recorder.state.live;
        live.failed_command = None;
        live.has_loose_probe = self.service.as_ref().is_some_and(|service| service.has_loose_probe(live));
        if let Err(error) = self.attempts.record_start(&mut self.tree, &mut self.recorder.state) {
            return self.refuse(error.into());
        }
        let is_first = self.machine.attempt() == 1;
        if is_first {
            self.front.await_witness();
            self.news_at_release = self.tree.backend.begin_attempt(1);
        }
        self.attempts.release();
        if is_first {
            // The later generations of a service in the foreground need the caller's descriptors too.
            if !self.tree.plan.spec.is_foreground_service() {
                fd::close_inherited();
            }
            self.port_watcher = port_watcher::start(&self.recorder.attachments.bindings, &mut self.tree);
        }
        if self.service.is_none() {
            self.recorder.report_once();
        }
        self.feed(Event::Released);
        self.on_news(self.news_at_release);
    }

    pub(super) fn on_news(&mut self, news: News) {
        if let Some(grace) = news.grace {
            self.feed(Event::Grace(grace));
        }
        if news.has_started {
            self.feed(Event::ClockStarts);
        }
        if news.is_winding_up {
            self.feed(Event::WindingUp);
        }
        if news.may_be_tested
            && self.machine.is_running()
            && let Some(service) = &mut self.service
        {
            let live = &self.recorder.state.live;
            let started = service.start_readiness_test(live, self.attempts.probe_runner(live), &mut self.tree);
            if let Err(error) = started.cannot("start the readiness test") {
                self.refuse(error.into());
            }
        }
        if news.is_out_of_memory {
            self.feed(Event::Abort(Cause::OutOfMemory));
        }
    }
}
