//! What the tests of the machine share.

mod properties;
mod retries;
mod signals;
mod stopping;

use super::Effect::*;
use super::*;
use crate::model::caps::Cap;
use crate::model::record::{CleanupState, Outcome};
use crate::model::spec::{Restart, ServiceSpec};
use crate::model::teardown::KILL_TIMEOUT;
use crate::model::verdict::judge;

const STOP: Event = Event::End { cause: Cause::Stopped, within: None };
const ASK_LEADER: [Effect; 2] = [SignalLeader(Signal::TERM), SignalLeader(Signal::CONT)];

fn at(seconds: u64) -> Time {
    Duration::from_secs(seconds)
}

fn task() -> Spec {
    Spec { grace: at(10), ..Spec::new(vec!["x".into()]) }
}

fn service(restart: Restart) -> Spec {
    Spec { on_exit: OnExit::Wait, service: Some(ServiceSpec { restart, ..ServiceSpec::default() }), ..task() }
}

fn exited(code: u32) -> Event {
    Event::LeaderExited(Exit::with_code(code))
}

fn signal(signal: Signal, to_group: bool) -> Event {
    Event::Signal { signal, to_group, to_leader: to_group }
}

impl Machine<'_> {
    /// [`Machine::on`], for a keeper that starts each attempt at once.
    fn follow(&mut self, event: Event, now: Time) -> Vec<Effect> {
        let effects = self.on(event, now);
        if effects == [Start] || effects == [Prepare] {
            self.on(Event::Released, now);
            self.on(Event::ClockStarts, now);
        }
        effects
    }
}

/// A machine whose first attempt has started at time 0.
fn running(spec: &Spec) -> Machine<'_> {
    let mut machine = Machine::new(spec);
    machine.follow(Event::Admitted, at(0));
    machine
}

/// The effects of the last event.
fn play(machine: &mut Machine<'_>, events: &[(u64, Event)]) -> Vec<Effect> {
    events.iter().map(|(time, event)| machine.follow(*event, at(*time))).last().unwrap()
}

fn end_within(seconds: u64) -> Event {
    Event::End { cause: Cause::Stopped, within: Some(at(seconds)) }
}

fn ask_rest(within: u64, not_group: bool) -> [Effect; 1] {
    [AskRest { within: at(within), not_group }]
}

/// A machine that has been through these events.
fn after<'a>(spec: &'a Spec, events: &[(u64, Event)]) -> Machine<'a> {
    let mut machine = running(spec);
    play(&mut machine, events);
    machine
}
