//! Tenure as the first process of a container.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        the_status_comes_through_and_leftovers_are_recorded,
        a_death_by_signal_is_128_plus_its_number,
        term_from_outside_reaches_the_command,
        a_timeout_works,
        orphans_are_reaped_while_it_runs,
        children_from_before_the_exec_are_reaped_too,
    ];
    suite
        .add(tests.needs(Need::Namespaces).on(&[Backend::SUBREAPER, Backend::CGROUP, Backend::SYSTEMD]).by_each_user());
}

const CONTAINER: &str = "fixture with pid-namespace --";

fn the_status_comes_through_and_leftovers_are_recorded(world: &World) {
    let line = format!("{CONTAINER} tenure run -- fixture tree own_session");
    let mut run = world.command(line).start();
    run.say("7");
    run.finish().exits(7).mentions("fixture");
    let expected = json!({"exit": {"code": 7}, "cleanup": {"state": "clean", "ended": [{}]}});
    assert_includes(&world.last_record(), expected);
}

/// The kernel drops a signal that PID 1 sends to itself.
fn a_death_by_signal_is_128_plus_its_number(world: &World) {
    for signal in [Signal::TERM, Signal::KILL, Signal::USR1] {
        let (name, code) = (signal::name(signal), 128 + signal.as_raw());
        let launch = world.command(format!("{CONTAINER} tenure run --"));
        launch.sh(format!("kill -{name} $$")).run().exits(code);
        assert_includes(&world.last_record(), json!({"exit": {"signal": name}, "tenure_exit": code}));
    }
}

fn init_of(container: &mut Running) -> Process {
    container.expect("ready");
    container.process.children().next().unwrap()
}

fn term_from_outside_reaches_the_command(world: &World) {
    let line = format!("{CONTAINER} tenure run --grace $FOREVER -- fixture signals");
    let mut container = world.command(line).start();
    init_of(&mut container).signal(Signal::TERM);
    container.expect("TERM");
    container.say("exit 0");
    assert_eq!(container.finish().exits(0).count("TERM"), 1);
    assert_includes(&world.last_record(), json!({"outcome": "interrupted"}));
}

fn a_timeout_works(world: &World) {
    let line = |timeout: &str| format!("{CONTAINER} tenure run --timeout {timeout} -- fixture idle");
    world.run_into_timeout(|timeout| world.command(line(timeout))).exits(124);
}

/// Waits until none of `$pids` exists, even as a zombie.
const UNTIL_REAPED: &str = "for pid in $pids; do while [ -e /proc/$pid ]; do sleep 0.01; done; done; echo reaped";

fn orphans_are_reaped_while_it_runs(world: &World) {
    let orphans = "pids=$(for n in 1 2 3 4 5 6 7 8; do sleep 0.02 & echo $!; done)";
    let launch = world.command(format!("{CONTAINER} tenure run --"));
    launch.sh(format!("{orphans}; {UNTIL_REAPED}")).run().exits(0).prints("reaped\n");
}

/// These are not the workload's, like what `docker exec` leaves behind, but nobody else will reap.
fn children_from_before_the_exec_are_reaped_too(world: &World) {
    let entry_point = r#"
        mkfifo started
        orphan=$(sh -c 'cat started >/dev/null & echo $!')
        sleep 0.05 &
        export pids="$orphan $!"
        exec tenure run -- sh -c ": >started; $0""#;
    let launch = world.command(CONTAINER).sh(entry_point).arg(UNTIL_REAPED);
    launch.run().exits(0).prints("reaped\n").is_quiet();
}
