//! Every decision of a keeper, as a function of events and the time. It touches no process.

use std::time::Duration;

use crate::backend::vigil::KILL_PATIENCE;
use crate::model::lease::{STEADY, restart_pause};
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::spec::{OnExit, Restart, Spec};
use crate::model::verdict::{Cause, Ending};

/// A command that exits this soon after Ctrl-C is taken to have exited because of it.
const INTERRUPT_WINDOW: Duration = Duration::from_secs(5);

/// A reading of the monotonic clock.
type Time = Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// The command runs, or with `--on-exit wait` its descendants do.
    Running,
    /// The command has been told to stop, and may stop its own workers first.
    AskingLeader {
        rest_at: Time,
        kill_at: Time,
    },
    AskingAll {
        kill_at: Time,
    },
    Killing {
        give_up_at: Time,
    },
    /// The tree is empty and another attempt follows.
    Pausing {
        until: Time,
    },
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Event {
    /// Time has passed.
    Tick,
    LeaderExited(Exit),
    /// The last process of a service has ended, some time after its command.
    LastExited(Exit),
    /// The same, where that process was an orphan whose status went to init.
    LastVanished,
    /// The tree has no member left.
    Empty,
    /// Killed processes are still ending, and are worth waiting for until then.
    StillEnding(Time),
    /// From the caller. `to_group`: its whole process group got it. `to_leader`: so did the command.
    Signal {
        signal: Signal,
        to_group: bool,
        to_leader: bool,
    },
    /// End for good, with no more grace than `within`.
    End {
        cause: Cause,
        within: Option<Duration>,
    },
    /// End this attempt, and let the usual rules decide on another.
    Abort(Cause),
    Ready,
    /// The time limits count from now. In a container they wait for this.
    ClockStarts,
    /// The command could not be started. Trying again would not help.
    Refused,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Start,
    SignalLeader(Signal),
    /// Ask all but the command to stop. `not_group`: the caller's group has been asked already.
    AskRest {
        within: Duration,
        not_group: bool,
    },
    Kill,
    Finish,
}

pub(crate) struct Machine<'a> {
    spec: &'a Spec,
    phase: Phase,
    attempt: u32,
    started: Time,
    /// What the time limits count from.
    clock: Option<Time>,
    ending: Ending,
    /// The signals that the caller has sent in this attempt, each with its latest time.
    sent: Vec<(Signal, Time)>,
    group_asked: bool,
    /// No attempt follows this one.
    last: bool,
    has_served: bool,
    short_lives: u32,
}

impl<'a> Machine<'a> {
    /// The first attempt has started at `now`.
    pub fn new(spec: &'a Spec, now: Time) -> Self {
        let (ending, sent) = Default::default();
        Self {
            spec,
            phase: Phase::Running,
            attempt: 1,
            started: now,
            clock: spec.container.is_none().then_some(now),
            ending,
            sent,
            group_asked: false,
            last: false,
            has_served: false,
            short_lives: 0,
        }
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// Teardown has not begun, so a lease can still be granted.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn is_pausing(&self) -> bool {
        matches!(self.phase, Phase::Pausing { .. })
    }

    /// Whether the command may yet be started again.
    pub fn may_continue(&self) -> bool {
        let restarts = self.spec.service.as_ref().is_some_and(|service| service.restart != Restart::Never);
        !self.last && (restarts || self.attempt < self.spec.attempts || self.ending.cause == Some(Cause::Restart))
    }

    /// What must be done again to processes that have turned up since it was first done.
    pub fn standing_order(&self, now: Time) -> Option<Effect> {
        match self.phase {
            Phase::AskingAll { kill_at } => {
                Some(Effect::AskRest { within: kill_at.saturating_sub(now), not_group: false })
            }
            Phase::Killing { .. } => Some(Effect::Kill),
            Phase::Running | Phase::AskingLeader { .. } | Phase::Pausing { .. } | Phase::Over => None,
        }
    }

    /// When the next [`Event::Tick`] is due. An idle workload has none.
    pub fn deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::Running => self.time_limit().map(|(at, _)| at),
            Phase::AskingLeader { rest_at: at, .. }
            | Phase::AskingAll { kill_at: at }
            | Phase::Killing { give_up_at: at }
            | Phase::Pausing { until: at } => Some(at),
            Phase::Over => None,
        }
    }

    fn time_limit(&self) -> Option<(Time, Cause)> {
        let to_be_ready =
            self.spec.service.as_ref().filter(|_| !self.ending.was_ready).and_then(|service| service.ready_timeout);
        let limits = [(self.spec.timeout, Cause::Timeout), (to_be_ready, Cause::ReadyTimeout)];
        limits.into_iter().filter_map(|(limit, cause)| Some((self.clock? + limit?, cause))).min_by_key(|(at, _)| *at)
    }

    pub fn on(&mut self, event: Event, now: Time) -> Vec<Effect> {
        match event {
            _ if self.phase == Phase::Over => Vec::new(),
            Event::Tick if self.deadline().is_some_and(|deadline| now >= deadline) => self.on_deadline(now),
            Event::Tick => Vec::new(),
            Event::LeaderExited(exit) => self.on_leader_exit(exit, now),
            Event::LastExited(exit) => {
                // A launcher's success says nothing of its server. A command's failure stands.
                let was_launcher = self.is_running() && self.ending.exit.is_some_and(|exit| self.spec.accepts(exit));
                self.ending.exit = if was_launcher { Some(exit) } else { self.ending.exit };
                Vec::new()
            }
            Event::LastVanished => {
                self.ending.unseen = self.is_running() && self.ending.exit.is_some_and(|exit| self.spec.accepts(exit));
                Vec::new()
            }
            Event::Empty if self.ending.exit.is_some() && !self.is_pausing() => self.on_empty(now),
            Event::Empty => Vec::new(),
            Event::StillEnding(until) => {
                if let Phase::Killing { give_up_at } = &mut self.phase {
                    *give_up_at = until.max(*give_up_at);
                }
                Vec::new()
            }
            Event::Signal { signal, to_group, to_leader } => self.on_signal(signal, to_group, to_leader, now),
            Event::End { cause, within } => self.end(cause, within, now),
            Event::Abort(Cause::Restart) if self.is_pausing() => self.start_attempt(now),
            // Nothing holds the tree back while it has its grace.
            Event::Abort(cause @ Cause::OverCap(_)) if self.is_running() => {
                self.begin_stop(cause, Duration::ZERO, true, now)
            }
            Event::Abort(Cause::OverCap(_))
                if matches!(self.phase, Phase::AskingLeader { .. } | Phase::AskingAll { .. }) =>
            {
                self.kill(now)
            }
            Event::Abort(cause) if self.is_running() => self.begin_stop(cause, self.spec.grace, true, now),
            Event::Abort(_) => Vec::new(),
            Event::Ready => {
                self.ending.was_ready |= self.is_running();
                self.has_served |= self.is_running();
                Vec::new()
            }
            Event::ClockStarts => {
                self.clock = Some(now);
                Vec::new()
            }
            Event::Refused => self.finish(),
        }
    }

    fn on_deadline(&mut self, now: Time) -> Vec<Effect> {
        match self.phase {
            Phase::Running => {
                self.time_limit().map_or(Vec::new(), |(_, cause)| self.begin_stop(cause, self.spec.grace, true, now))
            }
            Phase::AskingLeader { kill_at, .. } => self.ask_rest(kill_at, now),
            Phase::AskingAll { .. } => self.kill(now),
            Phase::Killing { .. } | Phase::Over => self.finish(),
            Phase::Pausing { .. } => self.start_attempt(now),
        }
    }

    fn on_leader_exit(&mut self, exit: Exit, now: Time) -> Vec<Effect> {
        self.ending.exit = Some(exit);
        let ended_it = |(signal, at): &&(Signal, Time)| {
            exit.status() == Exit::by_signal(*signal).status()
                || (matches!(*signal, Signal::INT | Signal::QUIT) && now < *at + INTERRUPT_WINDOW)
        };
        if let Some((signal, _)) = self.sent.iter().find(ended_it) {
            self.ending.cause.get_or_insert(Cause::Signal(*signal));
            self.last = true;
        }
        // A launcher may exit 0 and leave its server behind, but one that fails has started none.
        // Nor may the workers of a server that has crashed hold off its restart.
        let is_over = self.spec.service.as_ref().is_some_and(|service| {
            !self.spec.accepts(exit) && (!self.ending.was_ready || service.restart != Restart::Never)
        });
        match self.phase {
            Phase::Running if self.spec.on_exit == OnExit::Wait && self.ending.cause.is_none() && !is_over => {
                Vec::new()
            }
            Phase::Running => self.ask_rest(now + self.spec.grace, now),
            Phase::AskingLeader { kill_at, .. } => self.ask_rest(kill_at, now),
            Phase::AskingAll { .. } | Phase::Killing { .. } | Phase::Pausing { .. } | Phase::Over => Vec::new(),
        }
    }

    fn on_signal(&mut self, signal: Signal, to_group: bool, to_leader: bool, now: Time) -> Vec<Effect> {
        let has_leader = self.ending.exit.is_none();
        let mut effects = Vec::from_iter((has_leader && !to_leader).then_some(Effect::SignalLeader(signal)));
        self.sent.retain(|(earlier, _)| *earlier != signal);
        self.sent.push((signal, now));
        // Ctrl-C is the command's to survive. With no command left, it can only mean the workload.
        if !(matches!(signal, Signal::TERM | Signal::HUP)
            || (matches!(signal, Signal::INT | Signal::QUIT) && !has_leader))
        {
            return effects;
        }
        self.group_asked |= to_group && signal == self.spec.signal;
        if self.is_running() {
            self.last = true;
            effects.extend(self.begin_stop(Cause::Signal(signal), self.spec.grace, false, now));
        } else {
            effects.extend(self.end(Cause::Signal(signal), None, now));
        }
        effects
    }

    fn end(&mut self, cause: Cause, within: Option<Duration>, now: Time) -> Vec<Effect> {
        self.last = true;
        let grace = within.map_or(self.spec.grace, |within| within.min(self.spec.grace));
        // A command that had already ended by itself keeps its result, unless its caller is gone
        // or has interrupted it. A restart is no ending.
        let overrules = matches!(cause, Cause::Signal(_) | Cause::FrontLost) && self.ending.cause.is_none();
        if overrules || self.ending.cause == Some(Cause::Restart) || self.is_pausing() {
            self.ending.cause = Some(cause);
        }
        match &mut self.phase {
            Phase::Running => return self.begin_stop(cause, grace, true, now),
            Phase::Pausing { .. } => {
                self.ending.between_attempts = true;
                return self.finish();
            }
            Phase::AskingLeader { .. } | Phase::AskingAll { .. } if grace.is_zero() => return self.kill(now),
            Phase::AskingLeader { rest_at, kill_at } => {
                (*rest_at, *kill_at) = ((*rest_at).min(now + grace / 2), (*kill_at).min(now + grace))
            }
            Phase::AskingAll { kill_at } => *kill_at = (*kill_at).min(now + grace),
            Phase::Killing { .. } | Phase::Over => {}
        }
        Vec::new()
    }

    /// `ask_leader` is false when the command has just had the caller's own signal.
    fn begin_stop(&mut self, cause: Cause, grace: Duration, ask_leader: bool, now: Time) -> Vec<Effect> {
        self.ending.cause.get_or_insert(cause);
        if self.ending.exit.is_some() || grace.is_zero() {
            return self.ask_rest(now + grace, now);
        }
        self.phase = Phase::AskingLeader { rest_at: now + grace / 2, kill_at: now + grace };
        // CONT lets a stopped command act on the signal.
        ask_leader.then_some(self.spec.signal).into_iter().chain([Signal::CONT]).map(Effect::SignalLeader).collect()
    }

    fn ask_rest(&mut self, kill_at: Time, now: Time) -> Vec<Effect> {
        if now >= kill_at {
            return self.kill(now);
        }
        self.phase = Phase::AskingAll { kill_at };
        vec![Effect::AskRest { within: kill_at - now, not_group: self.group_asked }]
    }

    fn kill(&mut self, now: Time) -> Vec<Effect> {
        self.phase = Phase::Killing { give_up_at: now + KILL_PATIENCE };
        vec![Effect::Kill]
    }

    fn on_empty(&mut self, now: Time) -> Vec<Effect> {
        match self.pause_before_next(now) {
            None => self.finish(),
            Some(Duration::ZERO) => self.start_attempt(now),
            Some(pause) => {
                self.phase = Phase::Pausing { until: now + pause };
                Vec::new()
            }
        }
    }

    fn pause_before_next(&mut self, now: Time) -> Option<Duration> {
        let Ending { exit, cause, was_ready, unseen, .. } = self.ending;
        let exit = exit.filter(|_| self.may_continue())?;
        let failed =
            cause.is_some() || unseen || !self.spec.accepts(exit) || (self.spec.service.is_some() && !was_ready);
        match &self.spec.service {
            _ if cause == Some(Cause::Restart) => Some(Duration::ZERO),
            // A first start that fails is reported to its caller, not restarted.
            Some(service) if self.has_served => {
                self.short_lives = if was_ready && now >= self.started + STEADY { 0 } else { self.short_lives };
                let pause = restart_pause(self.spec.backoff, self.short_lives);
                self.short_lives = self.short_lives.saturating_add(1);
                (service.restart == Restart::Always || (service.restart == Restart::OnFailure && failed))
                    .then_some(pause)
            }
            _ => {
                let status =
                    if matches!(cause, Some(Cause::Timeout | Cause::ReadyTimeout)) { 124 } else { exit.status() };
                let listed = self.spec.retry_on.is_empty() || self.spec.retry_on.contains(&status);
                (failed && listed && self.attempt < self.spec.attempts).then_some(self.spec.backoff)
            }
        }
    }

    fn start_attempt(&mut self, now: Time) -> Vec<Effect> {
        *self = Self {
            attempt: self.attempt.saturating_add(1),
            has_served: self.has_served,
            short_lives: self.short_lives,
            ..Self::new(self.spec, now)
        };
        vec![Effect::Start]
    }

    fn finish(&mut self) -> Vec<Effect> {
        self.phase = Phase::Over;
        vec![Effect::Finish]
    }
}

#[cfg(test)]
mod tests;
