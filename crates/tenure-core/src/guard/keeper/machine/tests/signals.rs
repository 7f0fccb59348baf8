//! The caller's signals.

use super::*;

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
fn only_the_named_signals_start_the_grace_period() {
    let spec = Spec { stop_on: vec![Signal::TERM, Signal::USR1], ..task() };
    let mut machine = running(&spec);
    assert_eq!(machine.on(signal(Signal::HUP, false), at(1)), [SignalLeader(Signal::HUP)]);
    assert!(machine.is_running());
    machine.on(signal(Signal::USR1, false), at(2));
    assert_eq!(machine.deadline(), Some(at(7)));
}
