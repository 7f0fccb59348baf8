//! The keeper's one loop. Each turn waits, tells the machine what has happened, and carries out the machine's effects.
//!
//! Work that can take long, such as git or a readiness test, is done by helpers. The loop itself waits only for a few
//! answers from other guards, each under a short time limit.

mod announcements;
mod answers;
mod caller;
mod children;
mod generations;
mod health;
mod monitors;
mod starts;
mod tending;
mod watching;

use std::time::Duration;

use tenure_sys::fd::AsFd;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, debug};

use self::health::HealthTest;
use self::watching::Watch;
use super::attempts::Attempts;
use super::event_sources::{EventSources, Source};
use super::front_link::FrontLink;
use super::kept::{self, Kept};
use super::limits::LimitMonitor;
use super::machine::{Effect, Event, Machine, Phase};
use super::port_watcher::PortWatcher;
use super::record::Recorder;
use super::service::Service;
use super::slot::SlotWait;
use super::start::Started;
use super::teardown::{Asking, Stopper, TEARDOWN_TICK};
use super::tree::Tree;
use super::worktree_watch::WorktreeWatch;
use crate::backend::{News, Wake};
use crate::guard::guard_process::GuardProcess;
use crate::model::labels::IDLE_SHELL;
use crate::model::spec::ServiceSpec;
use crate::model::verdict::{Cause, Ending, Refusal};

pub(super) struct Keeper<'a> {
    pub process: GuardProcess,
    pub recorder: &'a mut Recorder,
    pub tree: Tree<'a>,
    pub kept: Vec<Kept>,
    pub port_watcher: Option<PortWatcher>,
    /// When an outer teardown needs the workload gone, with its session.
    pub stop_by: Option<Duration>,
    machine: Machine<'a>,
    front: FrontLink,
    attempts: Attempts,
    stopper: Stopper,
    service: Option<Service>,
    /// While a generation with a health test is ready.
    health: Option<HealthTest>,
    /// For a service with `watch`.
    watch: Option<Watch>,
    worktree: Option<WorktreeWatch>,
    slot: Option<SlotWait>,
    limits: Option<LimitMonitor>,
    /// The inodes of the pipes that the command has from outside the workload.
    foreign_pipes: Vec<u64>,
    /// What the back end has said of the attempt that is starting. It takes effect when that passes its gate.
    news_at_release: News,
    refusal: Option<Refusal>,
    /// The task has its record, and only kept programs are left.
    is_tending: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(
        process: GuardProcess,
        recorder: &'a mut Recorder,
        tree: Tree<'a>,
        front: FrontLink,
        started: Started,
    ) -> Self {
        let spec = &tree.plan.spec;
        Self {
            process,
            limits: LimitMonitor::new(&recorder.state.live.record.containment),
            worktree: WorktreeWatch::of(&recorder.state.live).log_failure().flatten(),
            recorder,
            kept: Vec::new(),
            port_watcher: None,
            stop_by: None,
            machine: Machine::new(spec),
            front,
            attempts: started.attempts,
            stopper: Stopper::default(),
            service: started.service,
            health: None,
            watch: spec.service.as_ref().is_some_and(|service| service.watch).then(Watch::default),
            slot: SlotWait::new(spec),
            foreign_pipes: started.foreign_pipes,
            news_at_release: News::NONE,
            refusal: None,
            is_tending: false,
            tree,
        }
    }

    /// Runs the workload. Returns once its tree is empty, or has been given up on.
    pub fn run(&mut self) -> Result<Ending, Refusal> {
        self.check_slot();
        self.turn_until_over();
        self.announce_end();
        if self.stopper.was_idle_shell {
            self.recorder.state.live.record.labels.insert(IDLE_SHELL.into(), "true".into());
        }
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        let mut ending = Ending { shortage: self.tree.backend.shortage(), ..self.machine.ending() };
        self.await_clients_term(&mut ending);
        Ok(ending)
    }

    /// After the task's record: watches the kept programs, and returns once the last of them has its own.
    pub fn tend_kept_programs(&mut self) {
        self.front.close();
        self.worktree = None;
        self.watch = None;
        self.tree.is_all_leased = false;
        (self.process.parent, self.service, self.limits, self.is_tending) = (None, None, None, true);
        while !self.kept.is_empty() {
            kept::lend_backend(&mut self.kept, 0, &mut self.tree);
            (self.machine, self.stopper) = (Machine::tending(&self.tree.plan.spec), Stopper::default());
            self.reap();
            self.end_next_kept_program();
            self.turn_until_over();
            kept::record_end(&mut self.kept, &mut self.tree);
        }
    }

    fn service_spec(&self) -> Option<&'a ServiceSpec> {
        self.tree.plan.spec.service.as_ref()
    }

    fn turn_until_over(&mut self) {
        while self.machine.phase() != Phase::Over {
            let woken = self.wait();
            self.turn(&woken);
        }
    }

    fn wait(&self) -> Vec<Source> {
        let mut sources = EventSources::default();
        sources.add(Source::Front, self.front.source());
        sources.add(Source::Signals, Some(self.process.signals.as_fd()));
        sources.add(Source::Parent, self.process.parent.as_ref().map(|parent| parent.handle.as_fd()));
        sources.add(Source::Launcher, self.recorder.attachments.control.as_ref().map(AsFd::as_fd));
        sources.add(Source::Mailbox, self.recorder.state.file.as_ref().map(|file| file.mailbox.inbox.as_fd()));
        sources.add(Source::Backend, self.tree.backend.event_source());
        for ahead in self.slot.iter().flat_map(SlotWait::sources) {
            sources.add(Source::Slot, Some(ahead));
        }
        let output_is_paused_until = self.service.as_ref().and_then(|service| service.add_event_sources(&mut sources));
        if let Some(worktree) = &self.worktree {
            worktree.add_event_sources(&mut sources);
        }
        sources.add(Source::Health, self.health.as_ref().map(|test| test.helper.as_fd()));
        sources.add(Source::Watcher, self.watch.as_ref().and_then(Watch::source));
        for (index, program) in self.kept.iter().enumerate() {
            program.add_event_sources(index, &mut sources);
        }
        let now = clock::awake();
        let deadlines = [
            self.machine.deadline(),
            output_is_paused_until,
            self.machine.repeated_effect(now).map(|_| now + TEARDOWN_TICK),
            (!self.stopper.shells.is_empty()).then(|| now + TEARDOWN_TICK),
            self.limits.as_ref().map(|limits| limits.next_sample),
            self.tree.backend.next_poll(),
            self.watch.as_ref().and_then(|watch| watch.next_look),
        ];
        sources.wait(deadlines.into_iter().flatten().min().map(|deadline| deadline.saturating_sub(now)))
    }

    /// Whatever starts a teardown is dealt with before the requests, so that no lease slips in after it.
    fn turn(&mut self, woken: &[Source]) {
        let is_ready = |source| woken.contains(&source);
        let wake = Wake { by_source: is_ready(Source::Backend), by_child: is_ready(Source::Signals) };
        let news = self.tree.backend.poll(wake, &mut self.recorder.state);
        if is_ready(Source::Front) {
            let events = self.front.receive();
            self.on_front_events(events);
        }
        if is_ready(Source::Parent) {
            self.process.parent = None;
            self.feed(Event::End { cause: Cause::CallerLost, within: None });
        }
        if is_ready(Source::Launcher) {
            self.on_launcher();
        }
        if is_ready(Source::Signals) {
            self.take_own_signals();
        }
        if is_ready(Source::Worktree) && self.worktree.as_mut().is_some_and(WorktreeWatch::has_gone) {
            self.feed(Event::End { cause: Cause::WorktreeGone, within: None });
        }
        self.on_news(news);
        self.attend_to_service(woken);
        if let Some(cap) = self.limits.as_mut().and_then(|limits| limits.check(&self.tree)) {
            self.feed(Event::Abort(Cause::OverCap(cap)));
        }
        self.reap();
        self.stopper.shells.hang_up_those_without_jobs(&mut self.tree);
        if let Some(until) = self.stopper.kill_deadline(&self.tree) {
            self.feed(Event::StillEnding(until));
        }
        // The time comes after the reaping, so that a keeper which was held up does not give up on a tree that is gone.
        self.feed(Event::Tick);
        if is_ready(Source::Readiness) {
            self.take_finding();
        }
        if is_ready(Source::Health) {
            self.take_health_findings();
        }
        if is_ready(Source::Mailbox) {
            let file = self.recorder.state.file.as_mut();
            for envelope in file.map(|file| file.mailbox.receive()).unwrap_or_default() {
                self.answer(envelope, None);
            }
        }
        // A start comes after the requests, so that a workload which has been told to stop never runs.
        if is_ready(Source::Slot) {
            self.check_slot();
        }
        if is_ready(Source::Watcher) {
            self.take_watcher_reports();
        }
        if is_ready(Source::Snapshot)
            && let Some(service) = &mut self.service
            && service.take_snapshot(&mut self.recorder.state.live)
        {
            self.release();
        }
        self.restart_if_sources_changed();
        self.attend_to_kept_programs(woken);
    }

    fn feed(&mut self, event: Event) {
        let before = self.machine.phase();
        let effects = self.machine.on(event, clock::awake());
        if self.machine.phase() != before {
            debug!("goes from {before:?} to {:?} on {event:?}", self.machine.phase());
        }
        for effect in effects {
            self.apply(effect);
        }
        if !self.machine.is_running() {
            self.leave_generation();
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Start => self.start_next_attempt(),
            Effect::Prepare => self.prepare(),
            Effect::SignalLeader(signal) => {
                self.stopper.signal_leader(&mut self.tree, signal, !self.machine.is_running())
            }
            Effect::AskRest { .. } | Effect::Kill if self.tree.is_empty() => {}
            Effect::AskRest { within, not_group } => {
                self.keep_by_rule();
                let asked_group = if not_group { self.attempts.group } else { None };
                // Readers of the command's output may finish only if the command has exited by itself.
                let foreign_pipes = self.machine.ending().cause.is_none().then_some(&self.foreign_pipes[..]);
                self.stopper.ask_rest(&mut self.tree, Asking { within, asked_group, foreign_pipes });
            }
            Effect::Kill => {
                self.keep_by_rule();
                self.stopper.kill(&mut self.tree, !self.machine.may_continue());
            }
            Effect::LeaveToSession => kept::select_rest(&self.recorder.state, &mut self.tree, &mut self.kept),
            // The loop ends with the machine's phase.
            Effect::Finish => {}
        }
    }

    fn refuse(&mut self, refusal: Refusal) {
        if self.machine.phase() != Phase::Over {
            self.refusal = Some(refusal);
            self.feed(Event::Refused);
        }
    }
}
