use proptest::prelude::*;

use super::Effect::*;
use super::*;
use crate::model::caps::Cap;
use crate::model::record::{CleanupState, Outcome};
use crate::model::spec::ServiceSpec;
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

#[test]
fn the_earlier_time_limit_applies_and_a_tie_is_a_timeout() {
    for (ready_timeout, limit) in [(3, (4, Cause::ReadyTimeout)), (5, (6, Cause::Timeout)), (9, (6, Cause::Timeout))] {
        let service = ServiceSpec { ready_timeout: Some(at(ready_timeout)), ..ServiceSpec::default() };
        let spec = Spec { timeout: Some(at(5)), service: Some(service), ..Spec::new(Vec::new()) };
        let mut machine = Machine::new(&spec);
        machine.on(Event::ClockStarts, at(1));
        assert_eq!(machine.time_limit(), Some((at(limit.0), limit.1)));
    }
}

#[test]
fn a_lost_command_is_tried_again_only_if_its_status_is_listed() {
    let is_tried_again = |disruption, retry_on: &[u32]| {
        let spec = Spec { attempts: 2, retry_on: retry_on.into(), ..task() };
        play(&mut running(&spec), &[(1, Event::Disrupted(disruption)), (1, exited(0)), (1, Event::Empty)]) == [Start]
    };
    assert!(!is_tried_again(Disruption::Lost, &[]) && is_tried_again(Disruption::Lost, &[2]));
    assert!(is_tried_again(Disruption::Evicted, &[]) && !is_tried_again(Disruption::Evicted, &[2]));
}

#[test]
fn the_grace_period_of_a_containers_leftovers_is_no_timeout() {
    let spec = Spec { timeout: Some(at(3)), ..task() };
    let mut machine = running(&spec);
    play(&mut machine, &[(2, Event::WindingUp)]);
    assert_eq!(machine.deadline(), Some(at(2 + 10 + 3)));
}

#[test]
fn a_grace_period_from_the_back_end_replaces_the_first() {
    let spec = task();
    let mut machine = running(&spec);
    play(&mut machine, &[(1, Event::Grace(at(60))), (2, STOP), (32, Event::Tick)]);
    assert_eq!(machine.deadline(), Some(at(62)));
}

#[test]
fn only_a_service_that_has_served_restarts_after_a_failure() {
    for (restart, restarts) in [(Restart::Always, true), (Restart::Never, false)] {
        let spec = service(restart);
        let mut machine = running(&spec);
        assert!(!machine.restarts_after_failure());
        machine.on(Event::Ready, at(1));
        assert_eq!(machine.restarts_after_failure(), restarts);
    }
}

#[test]
fn a_later_attempt_does_not_queue_again() {
    let spec = Spec { attempts: 2, backoff: Duration::ZERO, ..Spec::new(Vec::new()) };
    let mut machine = running(&spec);
    for event in [exited(1), Event::Empty] {
        machine.on(event, at(0));
    }
    assert_eq!((machine.attempt(), machine.phase()), (2, Phase::Starting));
}

#[test]
fn no_attempt_follows_a_kept_program() {
    assert!(!Machine::tending(&Spec { attempts: 3, ..Spec::new(Vec::new()) }).may_continue());
}

#[test]
fn a_timeout_asks_the_leader_then_the_rest_then_kills_then_gives_up() {
    let spec = Spec { timeout: Some(at(60)), ..task() };
    let mut machine = running(&spec);
    assert_eq!(machine.follow(Event::Tick, at(59)), []);
    assert_eq!(machine.follow(Event::Tick, at(60)), ASK_LEADER);
    assert_eq!(machine.follow(Event::Tick, at(65)), [AskRest { within: at(5), not_group: false }]);
    assert_eq!(machine.follow(Event::Tick, at(70)), [Kill]);
    assert_eq!(machine.follow(Event::Tick, at(74)), []);
    assert_eq!(machine.follow(Event::Tick, at(75)), [Finish]);
}

#[test]
fn processes_that_are_still_ending_are_waited_for() {
    let spec = Spec { grace: at(0), ..task() };
    let mut machine = running(&spec);
    assert_eq!(play(&mut machine, &[(1, STOP), (4, Event::StillEnding(at(9))), (8, Event::Tick)]), []);
    assert_eq!(machine.follow(Event::Tick, at(9)), [Finish]);
}

#[test]
fn a_service_ends_as_its_last_process_did_unless_its_command_failed() {
    let spec = service(Restart::Never);
    for (command, expected) in [(0, 9), (7, 7)] {
        let mut machine = running(&spec);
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
    assert_eq!(running(&task()).deadline(), None);
    let spec = service(Restart::Always);
    let mut machine = running(&spec);
    assert_eq!(machine.deadline(), Some(at(60)));
    machine.follow(Event::Ready, at(1));
    assert_eq!(machine.deadline(), None);
}

#[test]
fn a_term_to_the_group_is_not_sent_to_it_again() {
    let spec = task();
    let mut machine = running(&spec);
    assert_eq!(machine.follow(signal(Signal::TERM, true), at(1)), [SignalLeader(Signal::CONT)]);
    assert_eq!(machine.follow(exited(0), at(1)), [AskRest { within: at(10), not_group: true }]);
}

#[test]
fn ctrl_c_ends_nothing_that_survives_it() {
    let spec = task();
    for (exit_at, cause) in [(2, Some(Cause::Signal(Signal::INT))), (60, None)] {
        let mut machine = running(&spec);
        assert_eq!(machine.follow(signal(Signal::INT, false), at(1)), [SignalLeader(Signal::INT)]);
        assert!(machine.is_running());
        machine.follow(exited(0), at(exit_at));
        assert_eq!(machine.ending().cause, cause);
    }
}

#[test]
fn a_lost_front_kills_at_once_in_any_phase() {
    let spec = task();
    for before in [Event::Tick, STOP, exited(0)] {
        let lost = Event::End { cause: Cause::FrontLost, within: Some(at(0)) };
        assert_eq!(play(&mut running(&spec), &[(1, before), (2, lost)]), [Kill]);
    }
}

#[test]
fn a_stop_does_not_take_back_a_result() {
    let spec = task();
    let mut machine = running(&spec);
    play(&mut machine, &[(1, exited(0)), (2, STOP)]);
    assert_eq!(machine.ending().cause, None);
}

#[test]
fn only_listed_statuses_are_tried_again() {
    let spec = Spec { attempts: 3, retry_on: vec![75, 124], timeout: Some(at(9)), backoff: at(2), ..task() };
    let mut machine = running(&spec);
    assert_eq!(play(&mut machine, &[(1, exited(75)), (1, Event::Empty), (2, Event::Tick)]), []);
    assert_eq!(machine.follow(Event::Tick, at(3)), [Start]);
    assert_eq!(
        play(&mut machine, &[(12, Event::Tick), (12, exited(0)), (12, Event::Empty), (14, Event::Tick)]),
        [Start]
    );
    assert_eq!(play(&mut machine, &[(15, exited(75)), (15, Event::Empty)]), [Finish]);
    assert_eq!(play(&mut running(&spec), &[(1, exited(1)), (1, Event::Empty)]), [Finish]);
}

#[test]
fn a_service_restarts_only_once_it_has_been_ready() {
    let spec = service(Restart::Always);
    assert_eq!(play(&mut running(&spec), &[(1, exited(1)), (1, Event::Empty)]), [Finish]);
    let mut machine = running(&spec);
    play(&mut machine, &[(1, Event::Ready), (2, exited(1)), (2, Event::Empty)]);
    assert_eq!(machine.deadline(), Some(at(2) + Duration::from_millis(250)));
    play(&mut machine, &[(3, Event::Tick), (4, exited(1)), (4, Event::Empty)]);
    assert_eq!(machine.deadline(), Some(at(4) + Duration::from_millis(500)));
}

#[test]
fn a_stop_overtakes_a_restart() {
    let spec = service(Restart::Never);
    let restart = [(1, Event::Ready), (2, Event::Abort(Cause::Restart)), (3, exited(0))];
    assert_eq!(play(&mut running(&spec), &[&restart[..], &[(3, Event::Empty)]].concat()), [Start]);
    assert_eq!(play(&mut running(&spec), &[&restart[..], &[(3, STOP), (3, Event::Empty)]].concat()), [Finish]);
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

#[test]
fn a_process_that_turns_up_late_gets_what_the_others_got() {
    let spec = task();
    let mut machine = after(&spec, &[(0, STOP)]);
    assert_eq!(machine.repeated_effect(at(1)), None);
    machine.follow(Event::Tick, at(5));
    assert_eq!(machine.repeated_effect(at(7)), Some(AskRest { within: at(3), not_group: false }));
    machine.follow(Event::Tick, at(10));
    assert_eq!(machine.repeated_effect(at(11)), Some(Kill));
}

#[test]
fn attempts_are_counted_up_to_the_last() {
    let spec = Spec { attempts: 2, ..task() };
    let mut machine = running(&spec);
    assert_eq!((machine.attempt(), machine.may_continue()), (1, true));
    assert_eq!(play(&mut machine, &[(1, exited(1)), (1, Event::Empty)]), [Start]);
    assert_eq!((machine.attempt(), machine.may_continue()), (2, false));
    assert_eq!(after(&spec, &[(1, exited(0))]).follow(Event::Empty, at(1)), [Finish], "a success was repeated");
}

#[test]
fn an_empty_tree_means_nothing_before_the_exit_or_in_a_pause() {
    let spec = Spec { attempts: 2, backoff: at(9), ..task() };
    let mut machine = after(&spec, &[(1, Event::Empty)]);
    assert!(machine.is_running() && !machine.is_pausing());
    play(&mut machine, &[(1, exited(1)), (1, Event::Empty), (5, Event::Empty)]);
    assert_eq!((machine.is_pausing(), machine.deadline()), (true, Some(at(10))));
    assert_eq!(machine.follow(STOP, at(6)), [Finish]);
    assert_eq!((machine.ending().cause, machine.ending().between_attempts), (Some(Cause::Stopped), true));
}

#[test]
fn a_restart_cuts_a_pause_short_and_leaves_a_teardown_alone() {
    let (spec, restart) = (service(Restart::Always), Event::Abort(Cause::Restart));
    let mut machine = after(&spec, &[(1, Event::Ready), (2, exited(1))]);
    assert_eq!(machine.follow(restart, at(2)), []);
    assert_eq!(play(&mut machine, &[(2, Event::Empty), (2, restart)]), [Start]);
}

#[test]
fn a_tree_past_its_cap_gets_no_grace() {
    let (spec, over) = (task(), Event::Abort(Cause::OverCap(Cap::Memory)));
    for (before, cause) in
        [(Event::Tick, Some(Cause::OverCap(Cap::Memory))), (STOP, Some(Cause::Stopped)), (exited(0), None)]
    {
        let mut machine = after(&spec, &[(1, before)]);
        assert_eq!((machine.follow(over, at(2)), machine.ending().cause), (vec![Kill], cause));
        assert_eq!((machine.follow(over, at(3)), machine.deadline()), (vec![], Some(at(2) + KILL_TIMEOUT)));
    }
}

#[test]
fn a_generation_that_is_ending_cannot_become_ready() {
    let spec = service(Restart::Always);
    let mut machine = after(&spec, &[(1, exited(1)), (1, Event::Ready)]);
    assert_eq!((machine.ending().was_ready, machine.follow(Event::Empty, at(1))), (false, vec![Finish]));
    let mut machine = after(&spec, &[(1, Event::Ready), (2, exited(1)), (2, Event::Ready)]);
    assert_eq!((machine.ending().was_ready, machine.follow(Event::Empty, at(2))), (true, vec![]));
}

#[test]
fn what_a_command_leaves_lives_on_only_if_it_may_be_the_server() {
    use Restart::*;
    for (restart, ready, code, lives_on) in [
        (Never, false, 0, true),
        (Always, true, 0, true),
        (Never, true, 1, true),
        (Never, false, 1, false),
        (OnFailure, true, 1, false),
    ] {
        let spec = service(restart);
        let machine = after(&spec, &[(1, if ready { Event::Ready } else { Event::Tick }), (2, exited(code))]);
        assert_eq!(machine.is_running(), lives_on, "{restart:?}, {ready}, {code}");
    }
}

#[test]
fn a_signal_is_the_cause_only_of_an_exit_that_it_explains() {
    let spec = Spec { attempts: 2, on_exit: OnExit::Wait, ..task() };
    let cause = |exit_at, exit| {
        let (usr1, int) = (signal(Signal::USR1, false), signal(Signal::INT, false));
        after(&spec, &[(1, usr1), (1, int), (3, int), (exit_at, exit)]).ending().cause
    };
    assert_eq!(cause(60, Event::LeaderExited(Exit::by_signal(Signal::USR1))), Some(Cause::Signal(Signal::USR1)));
    assert_eq!(cause(7, exited(1)), Some(Cause::Signal(Signal::INT)), "the latest Ctrl-C counts");
    assert_eq!(cause(8, exited(1)), None);
    let machine = after(&spec, &[(1, signal(Signal::INT, true)), (2, exited(1))]);
    assert!(!machine.is_running() && !machine.may_continue());
}

#[test]
fn with_no_command_left_ctrl_c_ends_the_rest() {
    let spec = Spec { on_exit: OnExit::Wait, ..task() };
    let mut machine = after(&spec, &[(1, exited(0))]);
    assert_eq!(machine.follow(signal(Signal::USR1, true), at(2)), []);
    assert_eq!(machine.follow(signal(Signal::INT, true), at(2)), ask_rest(10, false));
}

#[test]
fn the_group_counts_as_asked_once_it_has_had_the_stop_signal() {
    let spec = task();
    let (term, hup) = (|to_group| signal(Signal::TERM, to_group), signal(Signal::HUP, true));
    for (first, second, asked) in [(term(false), hup, false), (term(true), hup, true), (term(true), term(true), true)] {
        assert_eq!(after(&spec, &[(1, first), (1, second)]).follow(exited(0), at(1)), ask_rest(10, asked));
    }
}

#[test]
fn a_caller_that_interrupts_the_cleanup_takes_back_a_result() {
    let spec = task();
    let machine = after(&spec, &[(1, exited(0)), (2, signal(Signal::TERM, false))]);
    assert_eq!(machine.ending().cause, Some(Cause::Signal(Signal::TERM)));
}

#[test]
fn a_later_stop_can_only_bring_the_deadlines_forward() {
    let spec = task();
    let mut machine = after(&spec, &[(10, STOP), (11, end_within(6)), (12, STOP)]);
    assert_eq!(machine.deadline(), Some(at(14)));
    assert_eq!(machine.follow(Event::Tick, at(14)), ask_rest(3, false));
    assert_eq!(play(&mut machine, &[(14, end_within(2)), (15, STOP)]), []);
    assert_eq!(machine.deadline(), Some(at(16)));
}

#[test]
fn on_failure_restarts_only_a_generation_that_failed() {
    let spec = service(Restart::OnFailure);
    let restarts = |events: &[(u64, Event)]| {
        let mut machine = after(&spec, &[(1, Event::Ready), (2, exited(1)), (2, Event::Empty), (3, Event::Tick)]);
        play(&mut machine, events);
        machine.follow(Event::Empty, at(9)) != [Finish]
    };
    assert!(!restarts(&[(4, Event::Ready), (5, exited(0))]));
    assert!(restarts(&[(4, Event::Ready), (5, exited(1))]));
    assert!(restarts(&[(4, Event::Ready), (5, Event::Abort(Cause::OutOfMemory)), (5, exited(0))]));
    assert!(restarts(&[(5, exited(0))]), "it was never ready");
}

#[test]
fn only_a_generation_that_served_for_a_minute_resets_the_pause() {
    let spec = Spec { backoff: at(1), ..service(Restart::Always) };
    for (second, ends, pause) in [(Event::Ready, 63, 1), (Event::Ready, 62, 2), (Event::Tick, 63, 2)] {
        let mut machine = after(&spec, &[(1, Event::Ready), (2, exited(0)), (2, Event::Empty), (3, Event::Tick)]);
        play(&mut machine, &[(4, second), (ends, exited(0)), (ends, Event::Empty)]);
        assert_eq!(machine.deadline(), Some(at(ends + pause)));
    }
}

#[test]
fn a_first_start_is_tried_as_often_as_a_task_whatever_its_restart_rule() {
    let spec = Spec { attempts: 2, ..service(Restart::Always) };
    let mut machine = running(&spec);
    assert_eq!(play(&mut machine, &[(1, exited(0)), (1, Event::Empty)]), [Start]);
    assert_eq!(play(&mut machine, &[(2, exited(0)), (2, Event::Empty)]), [Finish]);
}

#[test]
fn the_wait_for_a_slot_does_not_count_towards_the_timeout() {
    let spec = Spec { timeout: Some(at(60)), ..task() };
    let mut machine = Machine::new(&spec);
    assert_eq!((machine.on(Event::Empty, at(99)), machine.deadline()), (vec![], None));
    assert_eq!(machine.follow(Event::Admitted, at(100)), [Prepare]);
    assert_eq!(machine.deadline(), Some(at(160)));
}

#[test]
fn a_command_that_is_ended_at_its_gate_is_never_signalled_or_released() {
    let spec = task();
    for (before, end) in [(Event::Tick, STOP), (Event::Admitted, STOP), (Event::Tick, signal(Signal::INT, false))] {
        let mut machine = Machine::new(&spec);
        machine.on(before, at(0));
        assert_eq!(machine.on(signal(Signal::USR1, false), at(1)), []);
        assert_eq!((machine.on(end, at(1)), machine.on(Event::Admitted, at(2))), (vec![Finish], vec![]));
        assert!(machine.ending().between_attempts);
    }
}

#[test]
fn a_restart_that_comes_during_a_start_gets_a_generation_of_its_own() {
    let spec = service(Restart::Never);
    let mut machine = Machine::new(&spec);
    machine.on(Event::Admitted, at(0));
    assert_eq!(machine.on(Event::Abort(Cause::Restart), at(0)), []);
    assert_eq!(machine.on(Event::Released, at(1)), ASK_LEADER);
    assert_eq!(play(&mut machine, &[(2, exited(0)), (2, Event::Empty)]), [Start]);
}

#[test]
fn a_kept_program_is_ended_like_any_other_and_never_started_again() {
    let spec = Spec { attempts: 3, ..task() };
    let mut machine = Machine::tending(&spec);
    assert_eq!((machine.on(Event::Empty, at(0)), machine.deadline()), (vec![], None));
    assert_eq!(machine.on(Event::EndKept(at(2)), at(1)), ask_rest(2, false));
    assert_eq!(machine.on(Event::Tick, at(3)), [Kill]);
    assert_eq!(machine.on(Event::Empty, at(3)), [Finish]);
}

#[test]
fn only_the_named_signals_start_the_grace_period() {
    let spec = Spec { stop_on: vec![Signal::TERM, Signal::USR1], ..task() };
    let mut machine = running(&spec);
    assert_eq!(machine.on(signal(Signal::HUP, false), at(1)), [SignalLeader(Signal::HUP)]);
    assert!(machine.is_running());
    machine.on(signal(Signal::USR1, false), at(2));
    assert_eq!(machine.deadline(), Some(at(7)));
}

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

#[test]
fn only_a_last_attempt_that_ends_by_itself_leaves_processes_to_the_session() {
    let spec = Spec { on_exit: OnExit::Session, attempts: 2, timeout: Some(at(5)), ..task() };
    let leaves = |events: &[(u64, Event)]| play(&mut running(&spec), events).first() == Some(&LeaveToSession);
    assert!(leaves(&[(1, exited(0))]));
    assert!(leaves(&[(1, exited(1)), (2, Event::Empty), (3, exited(1))]));
    assert!(!leaves(&[(1, exited(1))]));
    assert!(!leaves(&[(5, Event::Tick), (6, exited(0))]));
    assert!(!leaves(&[(1, STOP), (2, exited(0))]));
    assert!(!leaves(&[(1, signal(Signal::INT, true)), (2, exited(0))]));
}
