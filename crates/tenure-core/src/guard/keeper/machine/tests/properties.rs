//! What must hold for any order of events.

use proptest::prelude::*;

use super::*;

fn any_spec() -> impl Strategy<Value = Spec> {
    let restart = prop::option::of(prop::sample::select(&[Restart::Never, Restart::OnFailure, Restart::Always]));
    let on_exit = prop::sample::select(&[OnExit::Kill, OnExit::Wait, OnExit::Session]);
    (prop::option::of(1u64..20), 0u64..8, 1u32..4, 0u64..3, on_exit, restart).prop_map(
        |(timeout, grace, attempts, backoff, on_exit, restart)| Spec {
            timeout: timeout.map(at),
            grace: at(grace),
            attempts,
            backoff: at(backoff),
            on_exit,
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
    #![proptest_config(tenure_sys::testing::seeded(3000))]

    #[test]
    fn the_promises_hold_for_any_order_of_events(spec in any_spec(), script in prop::collection::vec((0u64..4, any_event()), 0..40)) {
        let mut machine = running(&spec);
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
            let effects = machine.follow(event, now);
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
                    LeaveToSession => prop_assert!(world.told_to_end.is_none() && spec.on_exit == OnExit::Session),
                    Kill | Prepare => {}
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
            for ticks in 0.. {
                if world.finished {
                    break;
                }
                prop_assert!(ticks < 3, "a deadline brought the end no nearer");
                let deadline = machine.deadline();
                prop_assert!(deadline.is_some_and(|deadline| deadline <= told + spec.grace + KILL_TIMEOUT));
                world.finished = machine.follow(Event::Tick, deadline.unwrap().max(now)) == [Finish];
            }
            let outcome = judge(&spec, machine.ending(), CleanupState::Clean, false).outcome;
            prop_assert!(!(world.signalled_alive && outcome == Outcome::Succeeded));
        }
    }
}
