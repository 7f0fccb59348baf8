//! The part of the loop that deals with a service's generations: their readiness, their lease and their end.

use tenure_sys::{clock, procfs};

use super::Keeper;
use crate::guard::keeper::attempts;
use crate::guard::keeper::event_sources::Source;
use crate::guard::keeper::machine::{Event, Phase};
use crate::model::record::Exit;
use crate::model::verdict::{Cause, Refusal};
use crate::net::ready::Finding;
use crate::store::mailbox::Reply;

impl Keeper<'_> {
    pub(super) fn attend_to_service(&mut self, woken: &[Source]) {
        let Some(service) = &mut self.service else { return };
        if woken.contains(&Source::Output) {
            service.copy_output();
        }
        if woken.contains(&Source::Dependent) {
            service.on_dependent_ended();
        }
        if !woken.contains(&Source::Lease) {
            return;
        }
        if self.machine.phase() == Phase::Queued {
            // The lease starts only after the wait for a slot.
            service.restart_term(&mut self.recorder.state);
        } else if service.has_expired(&mut self.recorder.state) {
            self.feed(Event::End { cause: Cause::Expired, within: None });
        }
    }

    pub(super) fn take_finding(&mut self) {
        let Some(service) = &mut self.service else { return };
        match service.take_finding() {
            Ok(None) => {}
            Ok(Some(Finding::Ready(address))) => self.on_ready(address),
            Ok(Some(Finding::ReadyWithUnprovenAddress)) => {
                self.recorder.state.live.has_unproven_address = true;
                self.on_ready(None);
            }
            Ok(Some(Finding::WrongPort)) => self.feed(Event::Abort(Cause::WrongPort)),
            Ok(Some(Finding::NotReady(obstacle))) => self.feed(Event::NotReady(obstacle)),
            Err(error) => self.refuse(error.into()),
        }
    }

    fn on_ready(&mut self, address: Option<std::net::SocketAddr>) {
        self.feed(Event::Ready);
        if let (Some(hold), Some(address)) = (&self.recorder.attachments.port, address) {
            hold.extend_to(address.port());
        }
        self.note_remaining_member();
        let Some(service) = &mut self.service else { return };
        service.mark_ready(address, &mut self.recorder.state.live);
        self.recorder.state.save();
        self.recorder.report_and_detach();
        service.tell_waiters(&Reply::Done);
        service.end_readiness_test(&mut self.tree);
        self.announce_ready();
        self.start_health_test(0);
        if let Some(watch) = &mut self.watch {
            watch.started_at = clock::awake();
        }
    }

    /// The current generation is on its way out, so it is tested no further and is not ready any more.
    pub(super) fn leave_generation(&mut self) {
        self.end_health_test();
        let Some(service) = &mut self.service else { return };
        service.end_readiness_test(&mut self.tree);
        if self.recorder.state.live.ready {
            self.recorder.state.live.ready = false;
            self.recorder.state.save();
        }
    }

    /// Whether the refusal fails only this generation, and not the service. A program is often missing for a moment
    /// while it is being built again.
    pub(super) fn fails_only_generation(&self, refusal: &Refusal) -> bool {
        matches!(refusal.code, 126 | 127) && self.machine.restarts_after_failure()
    }

    /// Says in the log why a generation could not be run, and returns the exit that stands for that.
    pub(super) fn fail_generation(&mut self, refusal: &Refusal) -> Exit {
        if let Some(service) = &mut self.service {
            service.note(&refusal.reason);
        }
        Exit::with_code(refusal.code.into())
    }

    /// Once a service's launcher has gone, a sweep without a cgroup needs another process to start its search from.
    pub(super) fn note_remaining_member(&mut self) {
        if self.service.is_some() && self.tree.leader.is_none() && self.machine.is_running() {
            let mut members = self.tree.own_members().into_iter().filter_map(|member| procfs::stat(member.pid()));
            self.recorder.state.live.leader = members.find(|stat| !stat.dying).map(|stat| stat.identity);
            self.recorder.state.save();
        }
    }

    /// A service that has outlived its command ends as its last process did.
    pub(super) fn note_last_exit(&mut self) {
        // What a task has left to its session ends that way too, and its record needs the exit.
        if self.service.is_none() {
            return;
        }
        let last_exit = self.tree.last_exit.take();
        if !self.machine.is_running() {
            return;
        }
        if let Some(exit) = last_exit {
            self.feed(Event::LastExited(exit));
            attempts::record_exit(&mut self.recorder.state.live, self.machine.ending().exit.or(Some(exit)));
        } else if self.recorder.state.live.leader.is_some() {
            self.feed(Event::LastVanished);
        }
    }

    /// An attempt has ended, and another will follow, or may after an edit.
    pub(super) fn on_pause(&mut self) {
        let awaits_edit = self.machine.phase() == Phase::AwaitingEdit;
        let monitoring = &mut self.recorder.state.live.monitoring;
        (monitoring.awaits_edit, monitoring.crashes) = (awaits_edit, self.machine.crashes());
        self.recorder.state.save();
        if awaits_edit {
            self.note("it starts again when its sources change");
            let exit = self.machine.ending().exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
            if let Some(service) = &mut self.service {
                service.tell_waiters(&Reply::Refused(format!("it has ended{exit}, and waits for an edit")));
            }
        }
        // Those who wait for a first start wait through its attempts. Others should not wait out a crash loop.
        let is_first_start = self.recorder.attachments.report.is_some();
        if let Some(service) = &mut self.service
            && !self.machine.ending().was_ready
            && !is_first_start
        {
            service.copy_last_output();
            service.tell_waiters(&Reply::Refused("it ended before it was ready, and will be started again".into()));
        }
    }
}
