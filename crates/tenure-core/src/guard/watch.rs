//! The keeper's loop: one thread and one `poll`, turning what happens into events for the machine.

use std::time::Duration;

use tenure_sys::fd::{self, AsFd};
use tenure_sys::process::{self, Change};
#[cfg(unix)]
use tenure_sys::witness::Witness;
use tenure_sys::{clock, signals};

use super::Plan;
use super::front::Post;
use super::kept::{self, Kept};
use super::ledger::Ledger;
use super::link::{End, Message};
use super::machine::{Effect, Event, Machine};
use super::service::Service;
use super::starter::Starter;
use super::tree::{TEARDOWN_TICK, Tree};
use super::warden::Warden;
use crate::backend::darwin::Tracker;
use crate::model::process::Pid;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::verdict::{Cause, Ending, Refusal};

/// How long front has to answer before it is taken to be stopped, and then to be stuck.
const FRONT_PATIENCE: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(2)];

pub(super) struct Keeper<'a, 'b> {
    pub plan: &'a Plan,
    pub ledger: &'b mut Ledger<'a>,
    pub tree: &'b mut Tree<'a>,
    pub machine: Machine<'a>,
    pub service: Option<Service>,
    pub post: &'b Post,
    /// `None` once front has died, or if it is this process.
    link: Option<End>,
    witness: Option<Pid>,
    starter: Starter,
    warden: Warden,
    watching_caller: bool,
    kept: Vec<Kept>,
    refusal: Option<Refusal>,
    over: bool,
}

impl<'a, 'b> Keeper<'a, 'b> {
    pub fn new(
        plan: &'a Plan,
        ledger: &'b mut Ledger<'a>,
        post: &'b Post,
        tree: &'b mut Tree<'a>,
        link: Option<End>,
        starter: Starter,
        service: Option<Service>,
    ) -> Self {
        let machine = Machine::new(&plan.spec, clock::awake());
        let warden = Warden::new(plan, tree, &ledger.live.record.containment);
        Self {
            plan,
            ledger,
            tree,
            machine,
            service,
            post,
            link,
            witness: None,
            starter,
            warden,
            watching_caller: true,
            kept: Vec::new(),
            refusal: None,
            over: false,
        }
    }

    /// Returns once the tree is empty, or has been given up on.
    pub fn run(mut self) -> (Result<Ending, Refusal>, Vec<Kept>) {
        if self.service.is_some() {
            self.await_readiness()
        } else {
            self.ledger.report_once()
        }
        while !self.over {
            self.turn();
        }
        if let Some(service) = &mut self.service {
            service.close_log();
        }
        let mut ending = Ending { shortage: self.warden.shortage(), ..self.machine.ending() };
        ending.shortage.memory |= self.container_lacked_memory();
        (self.refusal.map_or(Ok(ending), Err), self.kept)
    }

    fn turn(&mut self) {
        let [ordered, signalled, orphaned, controlled, written, output, probed, due, rung, pressed, _] = self.wait();
        if let Some(tracker) = self.tree.container.tracker() {
            // A child that has exited vouches for its OS session until it is reaped.
            if signalled {
                tracker.look();
            }
            tracker.attend();
        }
        // Whatever starts a teardown comes before the requests, so that no lease slips in after it.
        if ordered {
            self.take_orders();
        }
        if orphaned {
            self.watching_caller = false;
            self.feed(Event::End { cause: Cause::CallerLost, within: None });
        }
        if controlled {
            self.take_control_requests();
        }
        if output && let Some(service) = &mut self.service {
            service.copy_output();
        }
        if rung {
            self.answer_pilot();
        }
        if signalled {
            self.take_own_signals();
        }
        if due && self.service.as_mut().is_some_and(|service| service.has_expired(self.ledger)) {
            self.feed(Event::End { cause: Cause::Expired, within: None });
        }
        if let Some(cause) = self.warden.inspect(pressed, self.tree) {
            self.feed(Event::Abort(cause));
        }
        self.reap();
        if let Some(until) = self.tree.kill_deadline() {
            self.feed(Event::StillEnding(until));
        }
        // After the reaping, so that a keeper which was held up does not give up on a tree that is gone.
        self.feed(Event::Tick);
        if probed {
            self.take_findings();
        }
        self.check_prober();
        if written {
            self.take_letters();
        }
        let tracking = self.tree.container.tracker().map(Tracker::to_publish);
        if tracking.is_some() && tracking != self.ledger.live.tracking {
            self.ledger.live.tracking = tracking;
            self.ledger.save();
        }
    }

    fn wait(&self) -> [bool; 11] {
        let now = clock::awake();
        let tick = self.machine.standing_order(now).map(|_| TEARDOWN_TICK);
        let tracker = self.tree.container.tracker();
        let looks = self.warden.next_look().into_iter().chain(tracker.and_then(Tracker::next_look));
        let deadlines = self.machine.deadline().into_iter().chain(looks);
        let timeout = deadlines.map(|deadline| deadline.saturating_sub(now)).chain(tick).min();
        let [output, findings, alarm] = self.service.as_ref().map_or([None; 3], |service| service.sources().map(Some));
        let sources = [
            self.link.as_ref().map(|link| link.from_other.as_fd()),
            Some(self.post.signals.as_fd()),
            self.post.caller.as_ref().filter(|_| self.watching_caller).map(AsFd::as_fd),
            self.ledger.attachments.control.as_ref().map(AsFd::as_fd),
            self.ledger.file.as_ref().map(|file| file.mailbox.inbox.as_fd()),
            output,
            findings,
            alarm,
            self.tree.container.pilot().map(|(_, bell)| bell),
            self.warden.source(),
            tracker.and_then(Tracker::source),
        ];
        fd::wait(sources, timeout).unwrap_or_else(|_| {
            // Out of kernel memory. Children and deadlines are still looked at, slowly.
            std::thread::sleep(TEARDOWN_TICK);
            [false; 11]
        })
    }

    pub fn feed(&mut self, event: Event) {
        for effect in self.machine.on(event, clock::awake()) {
            self.apply(effect);
        }
        if !self.machine.is_running() {
            self.stop_probing();
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Start => self.start_again(),
            Effect::SignalLeader(signal) => {
                self.tree.container.tracker().into_iter().for_each(Tracker::look);
                drop(self.tree.leader.map(|leader| process::signal_child(leader, signal)));
            }
            Effect::AskRest { .. } | Effect::Kill if self.tree.is_empty() => {}
            Effect::AskRest { within, not_group } => {
                self.keep_by_rule();
                self.tree.ask_rest(within, self.starter.group.filter(|_| not_group));
            }
            Effect::Kill => {
                self.keep_by_rule();
                self.tree.kill(!self.machine.may_continue());
            }
            Effect::Finish => self.over = true,
        }
    }

    fn start_again(&mut self) {
        let (attempt, is_last) = (self.machine.attempt(), !self.machine.may_continue());
        self.stop_probing();
        self.warden.begin_attempt();
        match self.starter.start_again(attempt, is_last, self.ledger, self.tree, self.service.as_mut()) {
            Ok(()) => self.await_readiness(),
            Err(error) => self.refuse(self.starter.explain(error, self.plan)),
        }
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
        self.feed(Event::Refused);
    }

    #[cfg(unix)]
    fn keep_by_rule(&mut self) {
        if !self.plan.spec.keep.is_empty() && !self.tree.has_begun_teardown() && !self.tree.is_empty() {
            kept::select(self.plan, self.ledger, self.tree, self.starter.group, &mut self.kept);
        }
    }

    #[cfg(windows)]
    fn keep_by_rule(&mut self) {}

    fn reap(&mut self) {
        let leader = self.tree.leader;
        for (_, change) in self.tree.reap(leader.as_slice()) {
            match change {
                Change::Ended(exit) => self.on_leader_exit(exit),
                Change::Stopped(signal) => self.mirror_stop(signal),
                Change::Continued => self.continue_front(),
            }
        }
        if self.machine.is_pausing() || self.over {
            return;
        }
        if self.tree.is_empty() {
            self.note_last_exit();
            self.feed(Event::Empty);
            if self.machine.is_pausing() {
                self.on_pause();
            }
        } else if let Some(effect) = self.machine.standing_order(clock::awake()) {
            self.apply(effect);
        }
    }

    fn on_leader_exit(&mut self, exit: Exit) {
        let refusal = self.starter.refusal(&self.plan.spec.program());
        let exit = match refusal.map_or_else(|| self.command_exit(exit), Err) {
            Ok(exit) => exit,
            Err(refusal) => {
                self.ledger.live.record.attempts.pop();
                return self.refuse(refusal);
            }
        };
        self.ledger.end_attempt(exit);
        self.catch_up_with_front(!self.machine.may_continue());
        // The kernel rations its notices, so the command's exit can overtake the news of a kill.
        if let Some(cause) = self.warden.check_counts() {
            self.feed(Event::Abort(cause));
        }
        self.keep_by_rule();
        self.feed(Event::LeaderExited(exit));
        self.note_heir();
    }

    /// A signal to the caller's group can end the command before front has passed it on. Without
    /// this the run would be taken for a failure and tried again, or for a success.
    #[cfg(unix)]
    pub fn catch_up_with_front(&mut self, last: bool) {
        // A look at the witness mostly spares the wait. It comes first: the last flush dismisses it.
        let is_calm = self.witness.is_some_and(Witness::has_seen_nothing);
        self.tell_front(Message::Flush { last, answer: !is_calm });
        if is_calm {
            return;
        }
        for patience in FRONT_PATIENCE {
            while self.link.as_ref().is_some_and(|link| fd::is_ready(&link.from_other, patience)) {
                if self.take_orders() {
                    return;
                }
            }
            self.signal_front(Signal::CONT);
        }
    }

    /// With no front in between, the caller's Ctrl-C comes here by itself.
    #[cfg(windows)]
    pub fn catch_up_with_front(&mut self, _last: bool) {
        let attempt = self.ledger.live.record.attempts.last();
        attempt.and_then(|attempt| attempt.exit).into_iter().for_each(|exit| self.post.signals.await_cause(exit));
        self.take_own_signals();
    }

    /// Returns whether front has said that it has no more.
    fn take_orders(&mut self) -> bool {
        let Some(messages) = self.link.as_ref().and_then(|link| link.from_other.receive()) else {
            self.link = None;
            // The caller has its status and may have moved on, so there is no grace.
            self.feed(Event::End { cause: Cause::FrontLost, within: Some(Duration::ZERO) });
            return true;
        };
        for message in &messages {
            match *message {
                Message::Signal { signal, sender, to_group } => self.on_signal(signal, sender, to_group),
                Message::Watching { witness } => self.witness = witness,
                _ => {}
            }
        }
        messages.contains(&Message::Flushed)
    }

    /// Someone signalled the keeper itself, and must have meant the workload.
    fn take_own_signals(&mut self) {
        for received in self.post.signals.take() {
            if matches!(received.signal, Signal::TERM | Signal::HUP | Signal::INT | Signal::QUIT)
                && !signals::was_ignored(received.signal)
            {
                // A Windows console tells all that are on it.
                self.on_signal(received.signal, received.sender, cfg!(windows) && received.by_kernel);
            }
        }
    }

    fn on_signal(&mut self, signal: Signal, sender: Pid, to_group: bool) {
        if sender == process::own_pid() {
            return;
        }
        if self.tree.leader.is_none() && signal == Signal::TSTP {
            self.mirror_stop(signal);
        }
        let in_group = self.tree.leader.is_none_or(|leader| process::group_of(leader) == self.starter.group);
        self.feed(Event::Signal { signal, to_group, to_leader: to_group && in_group });
    }

    /// The caller waits for front, and so sees the command stop only if front does.
    fn mirror_stop(&self, signal: Signal) {
        match signal {
            _ if self.service.is_some() => {}
            // Front can't hold this one pending, so it is sent from here, in order with CONT.
            Signal::STOP => self.signal_front(signal),
            _ => self.tell_front(Message::Stopped { signal, leader: self.tree.leader }),
        }
    }

    fn continue_front(&self) {
        self.tell_front(Message::Continued);
        self.signal_front(Signal::CONT);
    }

    fn tell_front(&self, message: Message) {
        self.link.iter().for_each(|link| link.to_other.send(message));
    }

    fn signal_front(&self, signal: Signal) {
        let _ = process::signal(self.post.front.identity, &[signal]);
    }
}
