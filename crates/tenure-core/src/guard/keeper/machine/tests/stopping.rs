//! What ends a workload, and the steps of its teardown.

use super::*;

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
fn a_later_stop_can_only_bring_the_deadlines_forward() {
    let spec = task();
    let mut machine = after(&spec, &[(10, STOP), (11, end_within(6)), (12, STOP)]);
    assert_eq!(machine.deadline(), Some(at(14)));
    assert_eq!(machine.follow(Event::Tick, at(14)), ask_rest(3, false));
    assert_eq!(play(&mut machine, &[(14, end_within(2)), (15, STOP)]), []);
    assert_eq!(machine.deadline(), Some(at(16)));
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
fn a_kept_program_is_ended_like_any_other_and_never_started_again() {
    let spec = Spec { attempts: 3, ..task() };
    let mut machine = Machine::tending(&spec);
    assert_eq!((machine.on(Event::Empty, at(0)), machine.deadline()), (vec![], None));
    assert_eq!(machine.on(Event::EndKept(at(2)), at(1)), ask_rest(2, false));
    assert_eq!(machine.on(Event::Tick, at(3)), [Kill]);
    assert_eq!(machine.on(Event::Empty, at(3)), [Finish]);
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
