use proptest::prelude::*;

use super::Effect::*;
use super::*;
use crate::model::record::{CleanupState, Outcome};
use crate::model::spec::ServiceSpec;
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

/// The effects of the last event.
fn play(machine: &mut Machine<'_>, events: &[(u64, Event)]) -> Vec<Effect> {
    events.iter().map(|(time, event)| machine.on(*event, at(*time))).last().unwrap()
}

#[test]
fn a_timeout_asks_the_leader_then_the_rest_then_kills_then_gives_up() {
    let spec = Spec { timeout: Some(at(60)), ..task() };
    let mut machine = Machine::new(&spec, at(0));
    assert_eq!(machine.on(Event::Tick, at(59)), []);
    assert_eq!(machine.on(Event::Tick, at(60)), ASK_LEADER);
    assert_eq!(machine.on(Event::Tick, at(65)), [AskRest { within: at(5), not_group: false }]);
    assert_eq!(machine.on(Event::Tick, at(70)), [Kill]);
    assert_eq!(machine.on(Event::Tick, at(74)), []);
    assert_eq!(machine.on(Event::Tick, at(75)), [Finish]);
}

#[test]
fn a_service_ends_as_its_last_process_did_unless_its_command_failed() {
    let spec = service(Restart::Never);
    for (command, expected) in [(0, 9), (7, 7)] {
        let mut machine = Machine::new(&spec, at(0));
        let last = Event::LastExited(Exit::with_code(9));
        assert_eq!(
            play(&mut machine, &[(1, Event::Ready), (2, exited(command)), (3, last), (3, Event::Empty)]),
            [Finish]
        );
        assert_eq!(machine.ending().exit, Some(Exit::with_code(expected)));
    }
}

#[test]
fn an_idle_workload_has_no_deadline() {
    assert_eq!(Machine::new(&task(), at(0)).deadline(), None);
    let spec = service(Restart::Always);
    let mut machine = Machine::new(&spec, at(0));
    assert_eq!(machine.deadline(), Some(at(60)));
    machine.on(Event::Ready, at(1));
    assert_eq!(machine.deadline(), None);
}

#[test]
fn a_term_to_the_group_is_not_sent_to_it_again() {
    let spec = task();
    let mut machine = Machine::new(&spec, at(0));
    assert_eq!(machine.on(signal(Signal::TERM, true), at(1)), [SignalLeader(Signal::CONT)]);
    assert_eq!(machine.on(exited(0), at(1)), [AskRest { within: at(10), not_group: true }]);
}

#[test]
fn ctrl_c_ends_nothing_that_survives_it() {
    let spec = task();
    for (exit_at, cause) in [(2, Some(Cause::Signal(Signal::INT))), (60, None)] {
        let mut machine = Machine::new(&spec, at(0));
        assert_eq!(machine.on(signal(Signal::INT, false), at(1)), [SignalLeader(Signal::INT)]);
        assert!(machine.is_running());
        machine.on(exited(0), at(exit_at));
        assert_eq!(machine.ending().cause, cause);
    }
}

#[test]
fn a_lost_front_kills_at_once_in_any_phase() {
    let spec = task();
    for before in [Event::Tick, STOP, exited(0)] {
        let lost = Event::End { cause: Cause::FrontLost, within: Some(at(0)) };
        assert_eq!(play(&mut Machine::new(&spec, at(0)), &[(1, before), (2, lost)]), [Kill]);
    }
}

#[test]
fn a_stop_does_not_take_back_a_result() {
    let spec = task();
    let mut machine = Machine::new(&spec, at(0));
    play(&mut machine, &[(1, exited(0)), (2, STOP)]);
    assert_eq!(machine.ending().cause, None);
}

#[test]
fn only_listed_statuses_are_tried_again() {
    let spec = Spec { attempts: 3, retry_on: vec![75, 124], timeout: Some(at(9)), backoff: at(2), ..task() };
    let mut machine = Machine::new(&spec, at(0));
    assert_eq!(play(&mut machine, &[(1, exited(75)), (1, Event::Empty), (2, Event::Tick)]), []);
    assert_eq!(machine.on(Event::Tick, at(3)), [Start]);
    assert_eq!(
        play(&mut machine, &[(12, Event::Tick), (12, exited(0)), (12, Event::Empty), (14, Event::Tick)]),
        [Start]
    );
    assert_eq!(play(&mut machine, &[(15, exited(75)), (15, Event::Empty)]), [Finish]);
    assert_eq!(play(&mut Machine::new(&spec, at(0)), &[(1, exited(1)), (1, Event::Empty)]), [Finish]);
}

#[test]
fn a_service_restarts_only_once_it_has_been_ready() {
    let spec = service(Restart::Always);
    assert_eq!(play(&mut Machine::new(&spec, at(0)), &[(1, exited(1)), (1, Event::Empty)]), [Finish]);
    let mut machine = Machine::new(&spec, at(0));
    play(&mut machine, &[(1, Event::Ready), (2, exited(1)), (2, Event::Empty)]);
    assert_eq!(machine.deadline(), Some(at(2) + Duration::from_millis(250)));
    play(&mut machine, &[(3, Event::Tick), (4, exited(1)), (4, Event::Empty)]);
    assert_eq!(machine.deadline(), Some(at(4) + Duration::from_millis(500)));
}

#[test]
fn a_stop_overtakes_a_restart() {
    let spec = service(Restart::Never);
    let restart = [(1, Event::Ready), (2, Event::Abort(Cause::Restart)), (3, exited(0))];
    assert_eq!(play(&mut Machine::new(&spec, at(0)), &[&restart[..], &[(3, Event::Empty)]].concat()), [Start]);
    assert_eq!(
        play(&mut Machine::new(&spec, at(0)), &[&restart[..], &[(3, STOP), (3, Event::Empty)]].concat()),
        [Finish]
    );
}

fn any_spec() -> impl Strategy<Value = Spec> {
    let restart = prop::option::of(prop::sample::select(&[Restart::Never, Restart::OnFailure, Restart::Always]));
    (prop::option::of(1u64..20), 0u64..8, 1u32..4, 0u64..3, any::<bool>(), restart).prop_map(
        |(timeout, grace, attempts, backoff, wait, restart)| Spec {
            timeout: timeout.map(at),
            grace: at(grace),
            attempts,
            backoff: at(backoff),
            on_exit: if wait { OnExit::Wait } else { OnExit::Kill },
            ..restart.map_or_else(task, service)
        },
    )
}

fn any_event() -> impl Strategy<Value = Event> {
    let signals = prop::sample::select(&[Signal::TERM, Signal::HUP, Signal::INT, Signal::USR1]);
    let causes = prop::sample::select(&[Cause::Stopped, Cause::Expired, Cause::FrontLost, Cause::CallerLost]);
    prop_oneof![
        3 => Just(Event::Tick),
        3 => (0u32..2).prop_map(exited),
        3 => Just(Event::Empty),
        1 => (signals, any::<bool>()).prop_map(|(which, to_group)| signal(which, to_group)),
        1 => (causes, prop::option::of(0u64..9)).prop_map(|(cause, within)| Event::End { cause, within: within.map(at) }),
        1 => Just(Event::Abort(Cause::Restart)),
        1 => Just(Event::Ready),
    ]
}

/// What an observer of the effects would know, kept apart from the machine's own state.
#[derive(Default)]
struct World {
    exited: bool,
    empty: bool,
    starts: u32,
    finished: bool,
    told_to_end: Option<Time>,
    signalled_alive: bool,
}

proptest! {
    #![proptest_config(crate::model::seeded(3000))]

    #[test]
    fn the_promises_hold_for_any_order_of_events(spec in any_spec(), script in prop::collection::vec((0u64..4, any_event()), 0..40)) {
        let mut machine = Machine::new(&spec, at(0));
        let mut world = World { starts: 1, ..World::default() };
        let mut now = at(0);
        for (step, event) in script {
            let is_service_event = matches!(event, Event::Ready | Event::Abort(_));
            let impossible = matches!(event, Event::LeaderExited(_)) && world.exited || event == Event::Empty && !world.exited;
            if impossible || (is_service_event && spec.service.is_none()) {
                continue;
            }
            // A keeper wakes at each deadline, so time never runs past one.
            now = (now + at(step)).min(machine.deadline().unwrap_or(Duration::MAX)).max(now);
            world.exited |= matches!(event, Event::LeaderExited(_));
            world.empty |= event == Event::Empty;
            if matches!(event, Event::End { .. } | Event::Signal { signal: Signal::TERM | Signal::HUP, .. }) {
                world.told_to_end.get_or_insert(now);
                world.signalled_alive |= !world.exited;
            }
            let (cause, could_continue) = (machine.ending().cause, machine.may_continue() || is_service_event);
            let effects = machine.on(event, now);
            prop_assert!(!world.finished || effects.is_empty(), "an effect after the end");
            for effect in &effects {
                match effect {
                    Start => {
                        prop_assert!(world.empty && world.told_to_end.is_none() && could_continue);
                        world = World { starts: world.starts + 1, ..World::default() };
                    }
                    SignalLeader(_) => prop_assert!(!world.exited, "a reaped PID was signalled"),
                    Finish => world.finished = true,
                    AskRest { within, .. } => prop_assert!(*within <= spec.grace),
                    Kill => {}
                }
            }
            prop_assert!(world.told_to_end.is_none() || !machine.is_running(), "a lease could be granted in teardown");
            if !effects.contains(&Start) && !machine.ending().between_attempts && cause.is_some_and(|cause| cause != Cause::Restart) {
                prop_assert_eq!(machine.ending().cause, cause, "the first cause must stay");
            }
        }
        prop_assert!(spec.service.is_some() || world.starts <= spec.attempts);

        // With no help from its processes, a workload that was told to end still does, in time.
        if let Some(told) = world.told_to_end {
            while !world.finished {
                let deadline = machine.deadline();
                prop_assert!(deadline.is_some_and(|deadline| deadline <= told + spec.grace + KILL_PATIENCE));
                world.finished = machine.on(Event::Tick, deadline.unwrap().max(now)) == [Finish];
            }
            let outcome = judge(&spec, machine.ending(), CleanupState::Clean, false).outcome;
            prop_assert!(!(world.signalled_alive && outcome == Outcome::Succeeded));
        }
    }
}
