//! Every decision of a keeper, as a function of events and the time. It touches no process.
//!
//! A timeout becomes a KILL in [`Machine::on_deadline`], which walks through the steps of a [`Teardown`].

mod retries;
mod terms;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(super) use self::terms::{Effect, Event, Phase};
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::spec::{OnExit, Spec};
use crate::model::teardown::{Teardown, Time};
use crate::model::verdict::{Cause, Disruption, Ending, UNKNOWN};

/// A command that exits this soon after Ctrl-C is taken to have exited because of it.
const INTERRUPT_WINDOW: Duration = Duration::from_secs(5);

pub(super) struct Machine<'a> {
    spec: &'a Spec,
    grace: Duration,
    phase: Phase,
    attempt: u32,
    /// The command has been released, and has not exited.
    has_leader: bool,
    released_at: Time,
    /// What the time limits count from.
    clock: Option<Time>,
    ending: Ending,
    /// The signals that the caller has sent in this attempt, each with its latest time.
    sent: Vec<(Signal, Time)>,
    /// The caller's process group has had the stop signal.
    group_asked: bool,
    /// A restart was asked for while this attempt was starting, perhaps after its sources had been noted.
    restart_is_due: bool,
    /// No attempt follows this one.
    is_last: bool,
    /// Some generation has been ready.
    has_served: bool,
    /// How many generations in a row have not lasted.
    short_lives: u32,
    /// How many generations in a row have not lasted since a caller or an edit last restarted the service.
    crashes: u32,
    /// A change of the service's sources will be noticed.
    is_watched: bool,
}

impl<'a> Machine<'a> {
    /// The first attempt's process has been spawned, and waits at its gate.
    pub fn new(spec: &'a Spec) -> Self {
        Self {
            spec,
            grace: spec.grace,
            phase: Phase::Queued,
            attempt: 1,
            has_leader: false,
            released_at: Time::ZERO,
            clock: None,
            ending: Ending::default(),
            sent: Vec::new(),
            group_asked: false,
            restart_is_due: false,
            is_last: false,
            has_served: false,
            short_lives: 0,
            crashes: 0,
            is_watched: false,
        }
    }

    /// For a keeper that has recorded its task, or a kept program, and still has kept programs.
    pub fn tending(spec: &'a Spec) -> Self {
        Self { phase: Phase::Tending, is_last: true, ..Self::new(spec) }
    }

    pub fn phase(&self) -> Phase {
        self.phase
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
        matches!(self.phase, Phase::Pausing { .. } | Phase::AwaitingEdit)
    }

    pub fn crashes(&self) -> u32 {
        self.crashes
    }

    /// Whether the attempt may have processes, so that [`Event::Empty`] would mean something.
    pub fn has_processes(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Stopping(_))
    }

    /// What must be done again to processes that have turned up since it was first done.
    pub fn repeated_effect(&self, now: Time) -> Option<Effect> {
        match self.phase {
            Phase::Stopping(Teardown::AskingAll { kill_at }) => {
                Some(Effect::AskRest { within: kill_at.saturating_sub(now), not_group: false })
            }
            Phase::Stopping(Teardown::Killing { .. }) => Some(Effect::Kill),
            _ => None,
        }
    }

    /// When the next [`Event::Tick`] is due. An idle workload has none.
    pub fn deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::Running => self.time_limit().map(|(at, _)| at),
            Phase::Stopping(teardown) => Some(teardown.deadline()),
            Phase::Pausing { until } => Some(until),
            Phase::Queued | Phase::Starting | Phase::AwaitingEdit | Phase::Tending | Phase::Over => None,
        }
    }

    /// The earlier of the timeout and the time by which a service must be ready.
    fn time_limit(&self) -> Option<(Time, Cause)> {
        let clock = self.clock?;
        let ready_timeout = match &self.spec.service {
            Some(service) if !self.ending.was_ready => service.ready_timeout,
            _ => None,
        };
        match (self.spec.timeout, ready_timeout) {
            (Some(timeout), Some(ready_timeout)) if ready_timeout < timeout => {
                Some((clock + ready_timeout, Cause::ReadyTimeout))
            }
            (Some(timeout), _) => Some((clock + timeout, Cause::Timeout)),
            (None, Some(ready_timeout)) => Some((clock + ready_timeout, Cause::ReadyTimeout)),
            (None, None) => None,
        }
    }

    pub fn on(&mut self, event: Event, now: Time) -> Vec<Effect> {
        if self.phase == Phase::Over {
            return Vec::new();
        }
        match event {
            Event::Tick if self.deadline().is_some_and(|deadline| now >= deadline) => return self.on_deadline(now),
            Event::Admitted if self.phase == Phase::Queued => {
                self.phase = Phase::Starting;
                return vec![Effect::Prepare];
            }
            Event::Released => return self.on_released(now),
            Event::ClockStarts => self.clock = Some(now),
            Event::WindingUp => self.clock = Some(now + self.grace),
            Event::Disrupted(disruption) => {
                self.ending.disruption = Some(disruption);
                // A lost command may still run, so only a caller who has listed that status gets another.
                self.is_last |= disruption == Disruption::Lost && !self.spec.retry_on.contains(&UNKNOWN.status());
            }
            Event::Grace(grace) => self.grace = grace,
            Event::Ready if self.is_running() => (self.ending.was_ready, self.has_served) = (true, true),
            Event::NotReady(obstacle) => self.ending.obstacle = obstacle,
            Event::Watched(false) if self.phase == Phase::AwaitingEdit => return self.finish(),
            Event::Watched(is_watched) => self.is_watched = is_watched,
            Event::LeaderExited(exit) => return self.on_leader_exit(exit, now),
            // A launcher's success says nothing of the server that it has left. A command's failure stands.
            Event::LastExited(exit) if self.command_was_launcher() => self.ending.exit = Some(exit),
            Event::LastVanished => self.ending.unseen = self.command_was_launcher(),
            Event::Empty if self.has_processes() && !self.has_leader => return self.on_empty(now),
            Event::StillEnding(until) => {
                if let Phase::Stopping(teardown) = &mut self.phase {
                    teardown.wait_until(until);
                }
            }
            Event::Signal { signal, to_group, to_leader } => return self.on_signal(signal, to_group, to_leader, now),
            Event::End { cause, within } => return self.end(cause, within, now),
            Event::Abort(cause) => return self.abort(cause, now),
            Event::EndKept(grace) if self.phase == Phase::Tending => {
                self.ending.cause = Some(Cause::Stopped);
                return self.enter(Teardown::asking_all(now + grace, now), now);
            }
            Event::Refused => return self.finish(),
            Event::Tick | Event::Admitted | Event::Ready | Event::LastExited(_) | Event::Empty | Event::EndKept(_) => {}
        }
        Vec::new()
    }

    fn command_was_launcher(&self) -> bool {
        self.is_running() && self.ending.exit.is_some_and(|exit| self.spec.accepts(exit))
    }

    fn on_released(&mut self, now: Time) -> Vec<Effect> {
        (self.phase, self.has_leader, self.released_at) = (Phase::Running, true, now);
        if self.restart_is_due { self.abort(Cause::Restart, now) } else { Vec::new() }
    }

    fn on_deadline(&mut self, now: Time) -> Vec<Effect> {
        match self.phase {
            Phase::Running => match self.time_limit() {
                Some((_, cause)) => self.begin_stop(cause, self.grace, true, now),
                None => Vec::new(),
            },
            Phase::Stopping(teardown) => match teardown.next(now) {
                Some(next) => self.enter(next, now),
                None => self.finish(),
            },
            Phase::Pausing { .. } => self.start_attempt(),
            Phase::Queued | Phase::Starting | Phase::AwaitingEdit | Phase::Tending | Phase::Over => Vec::new(),
        }
    }

    /// Goes on to a step of teardown, and returns what that step begins with.
    fn enter(&mut self, teardown: Teardown, now: Time) -> Vec<Effect> {
        self.phase = Phase::Stopping(teardown);
        match teardown {
            Teardown::AskingLeader { .. } => Vec::new(),
            Teardown::AskingAll { kill_at } => {
                vec![Effect::AskRest { within: kill_at - now, not_group: self.group_asked }]
            }
            Teardown::Killing { .. } => vec![Effect::Kill],
        }
    }

    fn on_leader_exit(&mut self, exit: Exit, now: Time) -> Vec<Effect> {
        (self.ending.exit, self.has_leader) = (Some(exit), false);
        for &(signal, sent_at) in &self.sent {
            let died_of_it = exit.status() == Exit::by_signal(signal).status();
            let was_interrupted = matches!(signal, Signal::INT | Signal::QUIT) && now < sent_at + INTERRUPT_WINDOW;
            if died_of_it || was_interrupted {
                self.ending.cause.get_or_insert(Cause::Signal(signal));
                self.is_last = true;
            }
        }
        self.ending.cause = self.ending.cause.or(self.ending.disruption.map(Cause::Disrupted));
        match self.phase {
            Phase::Running if self.waits_for_descendants(exit) => Vec::new(),
            Phase::Running => {
                let mut effects = self.enter(Teardown::asking_all(now + self.grace, now), now);
                let has_ended_by_itself = self.ending.cause.is_none();
                if self.spec.on_exit == OnExit::Session && has_ended_by_itself && self.pause_before_next(now).is_none()
                {
                    effects.insert(0, Effect::LeaveToSession);
                }
                effects
            }
            Phase::Stopping(Teardown::AskingLeader { kill_at, .. }) => {
                self.enter(Teardown::asking_all(kill_at, now), now)
            }
            _ => Vec::new(),
        }
    }

    fn waits_for_descendants(&self, exit: Exit) -> bool {
        // A launcher may exit 0 and leave its server behind, but one that fails has started none. Nor may the workers
        // of a server that has crashed hold off its restart.
        let service_has_failed =
            self.spec.service.is_some() && !self.spec.accepts(exit) && (!self.ending.was_ready || self.restarts());
        self.spec.on_exit == OnExit::Wait && self.ending.cause.is_none() && !service_has_failed
    }

    fn on_signal(&mut self, signal: Signal, to_group: bool, to_leader: bool, now: Time) -> Vec<Effect> {
        let mut effects = Vec::new();
        if self.has_leader && !to_leader {
            effects.push(Effect::SignalLeader(signal));
        }
        if !matches!(self.phase, Phase::Queued | Phase::Starting) {
            self.sent.retain(|(earlier, _)| *earlier != signal);
            self.sent.push((signal, now));
        }
        // The command may survive any other signal, such as Ctrl-C. With no command, these can only mean the workload.
        let would_end_a_command = matches!(signal, Signal::INT | Signal::QUIT | Signal::TERM | Signal::HUP);
        let is_for_server = signal == Signal::HUP && self.has_processes();
        let ends_it =
            self.spec.stop_on.contains(&signal) || (would_end_a_command && !self.has_leader && !is_for_server);
        if !ends_it {
            return effects;
        }
        self.group_asked |= to_group && signal == self.spec.signal;
        if self.is_running() {
            self.is_last = true;
            effects.extend(self.begin_stop(Cause::Signal(signal), self.grace, false, now));
        } else {
            effects.extend(self.end(Cause::Signal(signal), None, now));
        }
        effects
    }

    fn end(&mut self, cause: Cause, within: Option<Duration>, now: Time) -> Vec<Effect> {
        self.is_last = true;
        let grace = within.unwrap_or(Duration::MAX).min(self.grace);
        // A command that had already ended by itself keeps its result, unless its caller is gone or has interrupted
        // it. A final stop also replaces a pending restart as the cause.
        let overrules = matches!(cause, Cause::Signal(_) | Cause::FrontLost) && self.ending.cause.is_none();
        if overrules || self.ending.cause == Some(Cause::Restart) {
            self.ending.cause = Some(cause);
        }
        match &mut self.phase {
            // The service has ended by itself, and a stop that only ends the wait must not hide how.
            Phase::AwaitingEdit if !overrules => self.finish(),
            Phase::Queued | Phase::Starting | Phase::Pausing { .. } | Phase::AwaitingEdit => {
                (self.ending.cause, self.ending.between_attempts) = (Some(cause), true);
                self.finish()
            }
            Phase::Running => self.begin_stop(cause, grace, true, now),
            Phase::Stopping(Teardown::Killing { .. }) | Phase::Tending | Phase::Over => Vec::new(),
            Phase::Stopping(_) if grace.is_zero() => self.enter(Teardown::killing(now), now),
            Phase::Stopping(teardown) => {
                teardown.shorten(grace, now);
                Vec::new()
            }
        }
    }

    fn abort(&mut self, cause: Cause, now: Time) -> Vec<Effect> {
        if cause == Cause::Restart {
            self.crashes = 0;
        }
        match (cause, self.phase) {
            (Cause::Restart, Phase::Pausing { .. } | Phase::AwaitingEdit) => self.start_attempt(),
            (Cause::Restart, Phase::Starting) => {
                self.restart_is_due = true;
                Vec::new()
            }
            (Cause::Restart, Phase::Running) => {
                // A debugger survives Ctrl-C, so the exit that follows must not be put down to that.
                self.sent.clear();
                self.begin_stop(cause, self.grace, true, now)
            }
            // Nothing would hold a tree back during its grace period, so one that is over a sampled cap gets none.
            (Cause::OverCap(_), Phase::Running) => self.begin_stop(cause, Duration::ZERO, true, now),
            (Cause::OverCap(_), Phase::Stopping(Teardown::AskingLeader { .. } | Teardown::AskingAll { .. })) => {
                self.enter(Teardown::killing(now), now)
            }
            (_, Phase::Running) => self.begin_stop(cause, self.grace, true, now),
            _ => Vec::new(),
        }
    }

    /// `ask_leader` is false when the command has just had the caller's own signal.
    fn begin_stop(&mut self, cause: Cause, grace: Duration, ask_leader: bool, now: Time) -> Vec<Effect> {
        self.ending.cause.get_or_insert(cause);
        if !self.has_leader || grace.is_zero() {
            return self.enter(Teardown::asking_all(now + grace, now), now);
        }
        let mut effects = self.enter(Teardown::asking_leader(grace, now), now);
        if ask_leader {
            effects.push(Effect::SignalLeader(self.spec.signal));
        }
        // CONT lets a stopped command act on the signal.
        effects.push(Effect::SignalLeader(Signal::CONT));
        effects
    }

    fn finish(&mut self) -> Vec<Effect> {
        self.phase = Phase::Over;
        vec![Effect::Finish]
    }
}
