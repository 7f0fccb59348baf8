//! The keeper's one loop. Each turn waits, tells the machine what has happened, and carries out the machine's effects.
//!
//! Work that can take long, such as git or a readiness test, is done by helpers. The loop itself waits only for a few
//! answers from other guards, each under a short time limit.

use std::io::Read;
use std::time::Duration;

use tenure_sys::fd::{self, AsFd};
use tenure_sys::process::{self, Change};
use tenure_sys::{clock, debug, procfs, signals};

use super::attempts::{self, Attempts};
use super::front_link::{FromFront, FrontLink};
use super::kept::{self, Kept};
use super::limits::LimitMonitor;
use super::machine::{Effect, Event, Machine, Phase};
use super::port_watcher::{self, PortWatcher};
use super::record::Recorder;
use super::requests::{self, Action, Addressee};
use super::service::Service;
use super::slot::SlotWait;
use super::sources::{Source, Sources};
use super::start::{GuardProcess, Started};
use super::teardown::{Asking, Stopper, TEARDOWN_TICK};
use super::tree::Tree;
use crate::backend::{News, Wake};
use crate::guard::attachments::KILL;
use crate::model::process::Pid;
use crate::model::record::{Exit, Outcome};
use crate::model::signal::Signal;
use crate::model::verdict::{Cause, Ending, Refusal};
use crate::net::ready::Finding;
use crate::store::mailbox::{Envelope, Reply, Request};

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
    slot: Option<SlotWait>,
    limits: Option<LimitMonitor>,
    foreign_pipes: Vec<u64>,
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
            recorder,
            kept: Vec::new(),
            port_watcher: None,
            stop_by: None,
            machine: Machine::new(spec),
            front,
            attempts: started.attempts,
            stopper: Stopper::default(),
            service: started.service,
            slot: SlotWait::new(spec),
            foreign_pipes: started.foreign_pipes,
            refusal: None,
            is_tending: false,
            tree,
        }
    }

    /// Runs the workload. Returns once its tree is empty, or has been given up on.
    pub fn run(&mut self) -> Result<Ending, Refusal> {
        self.check_slot();
        self.turn_until_over();
        if let Some(service) = &mut self.service {
            service.copy_last_output();
        }
        match self.refusal.take() {
            Some(refusal) => Err(refusal),
            None => Ok(Ending { shortage: self.tree.backend.shortage(), ..self.machine.ending() }),
        }
    }

    /// After the task's record: watches the kept programs, and returns once the last of them has its own.
    pub fn tend_kept_programs(&mut self) {
        self.front.close();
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

    fn turn_until_over(&mut self) {
        while self.machine.phase() != Phase::Over {
            let woken = self.wait();
            self.turn(&woken);
        }
    }

    fn wait(&self) -> Vec<Source> {
        let mut sources = Sources::default();
        sources.add(Source::Front, self.front.source());
        sources.add(Source::Signals, Some(self.process.signals.as_fd()));
        sources.add(Source::Parent, self.process.parent.as_ref().map(AsFd::as_fd));
        sources.add(Source::Launcher, self.recorder.attachments.control.as_ref().map(AsFd::as_fd));
        sources.add(Source::Mailbox, self.recorder.state.file.as_ref().map(|file| file.mailbox.inbox.as_fd()));
        sources.add(Source::Backend, self.tree.backend.event_source());
        for ahead in self.slot.iter().flat_map(SlotWait::sources) {
            sources.add(Source::Slot, Some(ahead));
        }
        if let Some(service) = &self.service {
            service.add_sources(&mut sources);
        }
        for (index, program) in self.kept.iter().enumerate() {
            program.add_sources(index, &mut sources);
        }
        let now = clock::awake();
        let deadlines = [
            self.machine.deadline(),
            self.machine.repeated_effect(now).map(|_| now + TEARDOWN_TICK),
            self.limits.as_ref().map(|limits| limits.next_sample),
            self.tree.backend.next_poll(),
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
        self.on_news(news);
        self.attend_to_service(woken);
        if let Some(cap) = self.limits.as_mut().and_then(|limits| limits.check(&self.tree)) {
            self.feed(Event::Abort(Cause::OverCap(cap)));
        }
        self.reap();
        if let Some(until) = self.stopper.kill_deadline(&self.tree) {
            self.feed(Event::StillEnding(until));
        }
        // The time comes after the reaping, so that a keeper which was held up does not give up on a tree that is gone.
        self.feed(Event::Tick);
        if is_ready(Source::Readiness) {
            self.take_finding();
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
        if is_ready(Source::Snapshot)
            && self.service.as_mut().is_some_and(|it| it.take_snapshot(&mut self.recorder.state.live))
        {
            self.release();
        }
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
                // Output is finished only for a command that has ended by itself.
                let foreign_pipes = self.machine.ending().cause.is_none().then_some(&self.foreign_pipes[..]);
                self.stopper.ask_rest(&mut self.tree, Asking { within, asked_group, foreign_pipes });
            }
            Effect::Kill => {
                self.keep_by_rule();
                self.stopper.kill(&mut self.tree, !self.machine.may_continue());
            }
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

    // Starting an attempt.

    fn check_slot(&mut self) {
        if self.machine.phase() != Phase::Queued {
            return;
        }
        let Some(slot) = &mut self.slot else { return self.feed(Event::Admitted) };
        match slot.check(&mut self.recorder.state) {
            Ok(true) => {
                self.slot = None;
                if let Some((service, spec)) = self.service.as_mut().zip(self.tree.plan.spec.service.as_ref()) {
                    // The lease, like the timeout, starts after the wait.
                    service.renew(spec.ttl, &mut self.recorder.state);
                }
                self.feed(Event::Admitted);
            }
            Ok(false) if self.service.is_none() => self.recorder.report_once(),
            Ok(false) => {}
            Err(error) => self.refuse(error.into()),
        }
    }

    fn start_next_attempt(&mut self) {
        self.leave_generation();
        self.stopper = Stopper::default();
        if let Some(service) = &mut self.service
            && let Err(error) = service.begin_generation(&mut self.recorder.state.live, self.attempts.environment())
        {
            return self.refuse(error.into());
        }
        match self.attempts.spawn_next(self.machine.attempt(), !self.machine.may_continue(), &mut self.tree) {
            Ok(()) => self.prepare(),
            // Where no fork comes first, the spawn itself finds the program to be missing.
            Err(refusal) if matches!(refusal.code, 126 | 127) && self.machine.restarts_after_failure() => {
                self.feed(Event::Released);
                let exit = self.fail_generation(&refusal);
                self.feed(Event::LeaderExited(exit));
            }
            Err(refusal) => self.refuse(refusal),
        }
    }

    fn prepare(&mut self) {
        let live = &self.recorder.state.live;
        if !self.service.as_mut().is_some_and(|service| service.start_snapshot(live, &mut self.tree)) {
            self.release();
        }
    }

    fn release(&mut self) {
        if self.machine.phase() != Phase::Starting {
            return;
        }
        if let Err(error) = self.attempts.record_start(&mut self.tree, &mut self.recorder.state) {
            return self.refuse(error.into());
        }
        let is_first = self.machine.attempt() == 1;
        if is_first {
            self.front.await_witness();
        }
        let news = self.tree.backend.begin_attempt(self.machine.attempt());
        self.attempts.release();
        if is_first {
            fd::close_inherited();
            self.port_watcher = port_watcher::start(&self.recorder.attachments.bindings, &mut self.tree);
        }
        if self.service.is_none() {
            self.recorder.report_once();
        }
        self.feed(Event::Released);
        self.on_news(news);
    }

    fn on_news(&mut self, news: News) {
        if news.has_started || news.is_winding_up {
            self.feed(Event::ClockStarts);
        }
        if news.has_started
            && self.machine.is_running()
            && let Some(service) = &mut self.service
        {
            let environment = self.attempts.environment().clone();
            if let Err(error) = service.start_readiness_test(&self.recorder.state.live, environment, &mut self.tree) {
                self.refuse(error.into());
            }
        }
        if news.is_out_of_memory {
            self.feed(Event::Abort(Cause::OutOfMemory));
        }
    }

    // Children.

    fn reap(&mut self) {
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
        self.tree.add_leftovers(end.ended);
        let exit = match self.attempts.refusal().map_or(end.exit, Err) {
            Ok(exit) => exit,
            // A program is often missing for a moment while it is being built again.
            Err(refusal) if matches!(refusal.code, 126 | 127) && self.machine.restarts_after_failure() => {
                self.fail_generation(&refusal)
            }
            Err(refusal) => {
                self.recorder.state.live.record.attempts.pop();
                return self.refuse(refusal);
            }
        };
        attempts::record_exit(&mut self.recorder.state.live, exit);
        self.process.signals.await_cause(exit);
        self.catch_up_with_signals(!self.machine.may_continue());
        // The command may have exited since this turn began, and a kill for memory must be known before its exit is.
        let news = self.tree.backend.poll(Wake { by_source: false, by_child: true }, &mut self.recorder.state);
        self.on_news(news);
        self.keep_by_rule();
        self.feed(Event::LeaderExited(exit));
        self.note_heir();
    }

    /// Lets keep rules spare their programs, once, just before the first member is signalled.
    fn keep_by_rule(&mut self) {
        let has_rules = !self.tree.plan.spec.keep.is_empty() && !self.is_tending;
        if has_rules && !self.stopper.has_begun() && !self.tree.is_empty() {
            kept::select(&self.recorder.state, &mut self.tree, self.attempts.group, &mut self.kept);
        }
    }

    // Signals, and the end of the caller.

    /// A signal to the caller's group can end the command before front has passed it on. Without this, the run would be
    /// taken for a failure and tried again, or for a success. With `is_last`, no command follows.
    fn catch_up_with_signals(&mut self, is_last: bool) {
        if self.front.is_open() {
            let events = self.front.flush(is_last);
            self.on_front_events(events);
        } else if signals::KEEPER_SHARES_TERMINAL {
            self.take_own_signals();
        }
    }

    fn on_front_events(&mut self, events: Vec<FromFront>) {
        for event in events {
            match event {
                FromFront::Signal { signal, sender, to_group } => self.on_signal(signal, sender, to_group),
                // The caller has its status and may have moved on, so there is no grace.
                FromFront::Died => self.feed(Event::End { cause: Cause::FrontLost, within: Some(Duration::ZERO) }),
            }
        }
    }

    /// Whoever signals the keeper itself must have meant the workload.
    fn take_own_signals(&mut self) {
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

    /// No shell waits for a service's front.
    fn stop_front(&self, signal: Signal) {
        if self.service.is_none() {
            self.front.stop_like_command(signal, self.tree.leader);
        }
    }

    fn on_launcher(&mut self) {
        let mut byte = [0];
        let read = self.recorder.attachments.control.as_ref().map(|mut pipe| pipe.read(&mut byte));
        if matches!(read, Some(Ok(1))) {
            self.feed(Event::End { cause: Cause::Stopped, within: (byte == [KILL]).then_some(Duration::ZERO) });
        } else {
            self.recorder.attachments.control = None;
            self.feed(Event::End { cause: Cause::CallerLost, within: None });
        }
    }

    // Requests.

    /// Answers a request to the workload, or to the kept program at this index.
    fn answer(&mut self, Envelope { request, reply_to, version }: Envelope, kept: Option<usize>) {
        debug!("has got {request:?}, in {version:?}");
        if kept.is_none() && self.machine.is_running() && matches!(request, Some(Request::Lease { binding: true, .. }))
        {
            // A TERM to the caller's group reaches a shell's trap directly, and the keeper only through front.
            self.catch_up_with_signals(false);
        }
        let members = |keeper: &Self| match kept {
            Some(index) => keeper.kept[index].members(),
            None => keeper.tree.own_members(),
        };
        let reply = match (requests::decide(request, self.addressee(kept)), kept) {
            (Action::Reply(reply), _) => Some(reply),
            (Action::Stop { within }, Some(index)) => {
                self.kept[index].end(Outcome::Stopped, within);
                None
            }
            (Action::Stop { within }, None) => {
                let by = within.map(|within| clock::awake().saturating_add(within));
                self.stop_by = [self.stop_by, by].into_iter().flatten().min();
                self.feed(Event::End { cause: Cause::Stopped, within });
                None
            }
            (Action::Spare { lease, guards }, _) => {
                self.tree.spare(lease, guards);
                Some(Reply::Done)
            }
            (Action::Renew { ttl }, Some(index)) => Some(self.kept[index].renew(ttl)),
            (Action::Renew { ttl }, None) => self.service.as_mut().map(|it| it.renew(ttl, &mut self.recorder.state)),
            (Action::AwaitReady { restart_first }, _) => {
                let refusal = self.service.as_mut().and_then(|service| service.add_waiter(reply_to.as_ref()));
                if restart_first {
                    self.feed(Event::Abort(Cause::Restart));
                }
                refusal
            }
            (Action::FindHolders { inodes }, _) => Some(requests::find_holders(&members(self), &inodes)),
            (Action::Signal { targets, signals }, _) => {
                Some(requests::signal_members(&members(self), &targets, &signals))
            }
        };
        if let Some((reply, store)) = reply.zip(self.tree.store.as_ref()) {
            store.reply(reply_to.as_ref(), &reply);
        }
    }

    fn addressee(&self, kept: Option<usize>) -> Addressee {
        let (phase, is_running) = (self.machine.phase(), self.machine.is_running());
        match kept {
            Some(index) => Addressee::Kept { is_ending: self.kept[index].is_ending() },
            None if phase == Phase::Queued => Addressee::Queued,
            None if self.service.is_none() => Addressee::Task { is_running },
            None => Addressee::Service {
                is_running,
                is_ending: !is_running && phase != Phase::Starting && !self.machine.may_continue(),
                is_ready: self.recorder.state.live.ready,
            },
        }
    }

    // A service.

    fn attend_to_service(&mut self, woken: &[Source]) {
        let Some(service) = &mut self.service else { return };
        if woken.contains(&Source::Output) {
            service.copy_output();
        }
        if !woken.contains(&Source::Lease) {
            return;
        }
        if self.machine.phase() == Phase::Queued {
            // The lease starts only after the wait for a slot.
            service.renew(self.tree.plan.spec.service.as_ref().and_then(|spec| spec.ttl), &mut self.recorder.state);
        } else if service.has_expired(&mut self.recorder.state) {
            self.feed(Event::End { cause: Cause::Expired, within: None });
        }
    }

    fn take_finding(&mut self) {
        let Some(service) = &mut self.service else { return };
        match service.take_finding() {
            Ok(None) => {}
            Ok(Some(Finding::Ready(address))) => self.on_ready(address),
            Ok(Some(Finding::WrongPort)) => self.feed(Event::Abort(Cause::WrongPort)),
            Err(error) => self.refuse(error.into()),
        }
    }

    fn on_ready(&mut self, address: Option<std::net::SocketAddr>) {
        self.feed(Event::Ready);
        if let Some((hold, address)) = self.recorder.attachments.port.as_ref().zip(address) {
            hold.extend_to(address.port());
        }
        self.note_heir();
        let Some(service) = &mut self.service else { return };
        service.mark_ready(address, &mut self.recorder.state.live);
        self.recorder.state.save();
        self.recorder.report_and_detach();
        service.tell_waiters(&Reply::Done);
        service.end_readiness_test(&mut self.tree);
    }

    /// The current generation is on its way out, so it is tested no further and is not ready any more.
    fn leave_generation(&mut self) {
        let Some(service) = &mut self.service else { return };
        service.end_readiness_test(&mut self.tree);
        if self.recorder.state.live.ready {
            self.recorder.state.live.ready = false;
            self.recorder.state.save();
        }
    }

    /// Says in the log why a generation could not be run, and returns the exit that stands for that.
    fn fail_generation(&mut self, refusal: &Refusal) -> Exit {
        if let Some(service) = &mut self.service {
            service.note(&refusal.reason);
        }
        Exit::with_code(refusal.code.into())
    }

    /// Once a service's launcher has gone, a sweep without a cgroup needs another process to start its search from.
    fn note_heir(&mut self) {
        if self.service.is_some() && self.tree.leader.is_none() && self.machine.is_running() {
            let mut members = self.tree.own_members().into_iter().filter_map(|member| procfs::stat(member.pid()));
            self.recorder.state.live.leader = members.find(|stat| !stat.dying).map(|stat| stat.identity);
            self.recorder.state.save();
        }
    }

    /// A service that has outlived its command ends as its last process did.
    fn note_last_exit(&mut self) {
        let last_exit = self.tree.last_exit.take();
        if self.service.is_none() || !self.machine.is_running() {
            return;
        }
        if let Some(exit) = last_exit {
            self.feed(Event::LastExited(exit));
            attempts::record_exit(&mut self.recorder.state.live, self.machine.ending().exit.unwrap_or(exit));
        } else if self.recorder.state.live.leader.is_some() {
            self.feed(Event::LastVanished);
        }
    }

    /// An attempt has ended, and another will follow.
    fn on_pause(&mut self) {
        self.recorder.state.save();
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

    // Kept programs.

    fn attend_to_kept_programs(&mut self, woken: &[Source]) {
        for source in woken {
            match *source {
                Source::KeptLease(index) => self.kept[index].check_lease(),
                Source::KeptMailbox(index) => {
                    for envelope in self.kept[index].take_requests() {
                        self.answer(envelope, Some(index));
                    }
                }
                _ => {}
            }
        }
        self.end_next_kept_program();
    }

    /// One program is torn down at a time. Any other that is to end waits until that one has its record.
    fn end_next_kept_program(&mut self) {
        if self.machine.phase() == Phase::Tending
            && let Some(grace) = kept::begin_next_teardown(&mut self.kept, &mut self.tree)
        {
            self.feed(Event::EndKept(grace));
            // If it has left nothing, no event would come to say so.
            self.reap();
        }
    }
}
