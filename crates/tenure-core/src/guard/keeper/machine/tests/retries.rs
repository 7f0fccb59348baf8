//! Attempts and restarts.

use super::*;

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
fn a_generation_that_is_ending_cannot_become_ready() {
    let spec = service(Restart::Always);
    let mut machine = after(&spec, &[(1, exited(1)), (1, Event::Ready)]);
    assert_eq!((machine.ending().was_ready, machine.follow(Event::Empty, at(1))), (false, vec![Finish]));
    let mut machine = after(&spec, &[(1, Event::Ready), (2, exited(1)), (2, Event::Ready)]);
    assert_eq!((machine.ending().was_ready, machine.follow(Event::Empty, at(2))), (true, vec![]));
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
fn a_restart_that_comes_during_a_start_gets_a_generation_of_its_own() {
    let spec = service(Restart::Never);
    let mut machine = Machine::new(&spec);
    machine.on(Event::Admitted, at(0));
    assert_eq!(machine.on(Event::Abort(Cause::Restart), at(0)), []);
    assert_eq!(machine.on(Event::Released, at(1)), ASK_LEADER);
    assert_eq!(play(&mut machine, &[(2, exited(0)), (2, Event::Empty)]), [Start]);
}
