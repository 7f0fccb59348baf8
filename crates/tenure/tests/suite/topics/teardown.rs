//! Timeouts, the grace period, the order of signals, and what is said about leftovers.

use std::time::Instant;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            a_worker_under_a_crowd_that_ignores_term_is_still_asked,
            a_timeout_ends_the_busy_loops_that_the_script_would_have_killed,
            a_timeout_is_124_even_if_the_command_then_exits_0,
            a_timeout_runs_on_while_the_command_is_stopped,
            a_timeout_sends_the_signal_that_was_asked_for,
            a_server_under_a_shell_gets_term_once_and_time_to_finish,
            a_child_that_ignores_term_is_killed_after_the_whole_grace_period,
            the_command_is_asked_before_its_workers,
            a_stopped_descendant_is_continued_so_that_it_can_take_term,
            a_tree_that_keeps_forking_with_an_empty_environment_is_ended,
            on_exit_wait_lets_descendants_finish,
            on_exit_wait_still_has_a_timeout,
            a_clean_run_prints_nothing,
            leftovers_are_named_on_stderr_and_in_the_record,
            many_leftovers_take_a_line_or_two,
            quiet_keeps_leftovers_to_the_record,
            fail_on_leak_fails_only_a_run_that_would_have_passed,
            a_leftover_cannot_write_to_the_terminal_through_its_name,
        ]
        .on_each_backend(),
    );
    suite.add(tests![a_timeout_of_0_is_none, a_timeout_is_not_early, the_flag_beats_the_variable]);
}

fn a_timeout_ends_the_busy_loops_that_the_script_would_have_killed(world: &World) {
    let script = r#"
        exec 9>"$TETHER"
        for n in 1 2 3 4 5 6 7 8; do
            nice -n 19 sh -c 'while [ -p "$TETHER" ]; do :; done' &
            loops="$loops $!"
        done
        echo ready; sleep $FOREVER; kill $loops"#;
    let launch = |timeout: &str| world.command(format!("tenure run --timeout {timeout} --")).sh(script);
    world.run_into_timeout(launch).exits(124);
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"outcome": "timed_out"}));
}

fn patient_run<'a>(world: &'a World, options: &str, timeout: &str) -> Launch<'a> {
    world.command(format!("tenure run --grace $FOREVER {options} --timeout {timeout} --"))
}

fn a_timeout_is_124_even_if_the_command_then_exits_0(world: &World) {
    let script = "trap 'exit 0' TERM; fixture idle & wait";
    world.run_into_timeout(|timeout| patient_run(world, "", timeout).sh(script)).exits(124);
    let expected = json!({"outcome": "timed_out", "exit": {"code": 0}, "tenure_exit": 124});
    assert_includes(&world.last_record(), expected);
}

fn a_timeout_runs_on_while_the_command_is_stopped(world: &World) {
    let script = "echo ready; kill -STOP $$";
    world.run_into_timeout(|timeout| patient_run(world, "", timeout).sh(script)).exits(124);
    let expected = json!({"outcome": "timed_out", "exit": {"signal": "TERM"}});
    assert_includes(&world.last_record(), expected);
}

fn a_timeout_sends_the_signal_that_was_asked_for(world: &World) {
    for (spelling, name) in [("INT", "INT"), ("SIGUSR1", "USR1"), ("9", "KILL")] {
        let options = format!("--signal {spelling}");
        let launch = |timeout: &str| patient_run(world, &options, timeout).arg("fixture").arg("idle");
        world.run_into_timeout(launch).exits(124);
        assert_includes(&world.last_record(), json!({"exit": {"signal": name}}));
    }
}

/// The shell dies of TERM at once. The server in it survives signals until it is told to exit.
fn terminate_a_server_under_a_shell(world: &World, grace: &str) -> (Running, Instant) {
    let launch = world.command(format!("tenure run --grace {grace} --"));
    let mut run = launch.sh("fixture signals; echo unreachable").start();
    let shell = run.ready().parent();
    let asked = Instant::now();
    run.signal(Signal::TERM);
    shell.wait_until_gone();
    (run, asked)
}

fn a_server_under_a_shell_gets_term_once_and_time_to_finish(world: &World) {
    let (mut run, _) = terminate_a_server_under_a_shell(world, "$FOREVER");
    run.expect("TERM");
    assert!(!run.process.ends_within(millis(300)), "the server was not waited for");
    run.say("flush");
    run.expect("read flush");
    run.say("exit 0");
    assert_eq!(run.finish().dies_of(Signal::TERM).count("TERM"), 1);
    world.assert_nothing_left();
}

fn a_child_that_ignores_term_is_killed_after_the_whole_grace_period(world: &World) {
    let grace = millis(400);
    let (run, asked) = terminate_a_server_under_a_shell(world, &seconds(grace));
    run.finish().dies_of(Signal::TERM);
    world.assert_nothing_left();
    assert!(asked.elapsed() >= grace, "killed after only {:?}", asked.elapsed());
}

fn the_command_is_asked_before_its_workers(world: &World) {
    let script = "fixture idle & read go; exec fixture signals";
    let mut run = world.command("tenure run --grace $FOREVER --").sh(script).start();
    let worker = run.ready();
    run.say("go");
    run.ready();
    run.signal(Signal::TERM);
    run.expect("TERM");
    assert!(!worker.ends_within(millis(100)), "the command had no time to stop its worker");
    run.say("exit 0");
    run.finish().exits(0);
    world.assert_nothing_left();
}

fn a_stopped_descendant_is_continued_so_that_it_can_take_term(world: &World) {
    let script = "sh -c 'trap \"echo asked; exit\" TERM; echo ready $$; kill -STOP $$' & read go";
    let mut run = world.command("tenure run --grace $FOREVER --").sh(script).start();
    run.ready().wait_until_stopped();
    run.say("go");
    assert_eq!(run.finish().exits(0).count("asked"), 1);
}

fn a_tree_that_keeps_forking_with_an_empty_environment_is_ended(world: &World) {
    let script = r#"exec env -i TETHER="$TETHER" "$(command -v fixture)" tree fork_loop*2 forks_on_term"#;
    let finished = world.command("tenure run --grace 100ms --").sh(script).run();
    if world.backend() == Backend::DARWIN && world.is_anything_left() {
        // Nothing ties these to the command any more. They end with the test.
        let record = world.last_record();
        // Suspects alone leave the status as it is. It is 2 if the loops also kept the last census from completing.
        let has_only_suspects =
            record["cleanup"]["survivors"] == json!([]) && record["cleanup"]["suspects"] != json!([]);
        if !(has_only_suspects && finished.status.success()) {
            finished.exits(2);
        }
        return assert_includes(&record, json!({"cleanup": {"state": "unknown"}}));
    }
    finished.exits(0);
    world.assert_nothing_left();
}

fn on_exit_wait_lets_descendants_finish(world: &World) {
    let script = "exec 3<&0; fixture tree <&3 & exit 7";
    let mut run = world.command("tenure run --on-exit wait --grace 10ms --").sh(script).start();
    assert!(!run.ready().ends_within(millis(200)), "the descendant was ended");
    assert!(run.process.is_alive());
    run.say("0");
    run.finish().exits(7).is_quiet();
    let expected = json!({"exit": {"code": 7}, "cleanup": {"state": "clean", "ended": []}});
    assert_includes(&world.last_record(), expected);
}

fn on_exit_wait_still_has_a_timeout(world: &World) {
    let launch = |timeout: &str| patient_run(world, "--on-exit wait", timeout).sh("fixture idle &");
    world.run_into_timeout(launch).exits(124);
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"outcome": "timed_out", "exit": {"code": 0}}));
}

fn a_clean_run_prints_nothing(world: &World) {
    world.run("tenure run -- true").exits(0).prints("").is_quiet();
    world.run("tenure run false").exits(1).prints("").is_quiet();
    // An orphan that has ended by itself is no leftover.
    let script = "orphan=$(sh -c 'true & echo $!'); while kill -0 $orphan 2>&-; do :; done";
    world.command("tenure run --fail-on-leak --").sh(script).run().exits(0).is_quiet();
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean", "ended": []}}));
}

fn leftovers_are_named_on_stderr_and_in_the_record(world: &World) {
    let mut run = world.command("tenure run --").sh("fixture idle & read go").start();
    let leftover = run.ready();
    run.say("go");
    let finished = run.finish();
    finished.exits(0).mentions("1 ").mentions("fixture idle");
    assert_eq!(finished.stdout.lines().count(), 1, "the notice belongs on stderr");
    let ended = json!([{"pid": leftover.pid, "command": "fixture idle"}]);
    let expected = json!({"outcome": "succeeded", "cleanup": {"state": "clean", "ended": ended}});
    assert_includes(&world.last_record(), expected);
}

fn many_leftovers_take_a_line_or_two(world: &World) {
    let finished = world.run("tenure run -- fixture tree own_session*37");
    let notice = &finished.exits(0).mentions("37 ").stderr;
    assert!(notice.lines().count() <= 2 && notice.len() < 500, "{notice}");
}

fn quiet_keeps_leftovers_to_the_record(world: &World) {
    world.run("tenure run --quiet -- fixture tree double_fork").exits(0).is_quiet();
    assert_ne!(world.last_record()["cleanup"]["ended"], json!([]));
}

fn fail_on_leak_fails_only_a_run_that_would_have_passed(world: &World) {
    for (code, tenure_exit) in [(0, 1), (7, 7)] {
        let mut run = world.command("tenure run --fail-on-leak -- fixture tree own_session").start();
        run.say(&code.to_string());
        run.finish().exits(tenure_exit).mentions("fixture");
        world.assert_nothing_left();
        let expected = json!({"outcome": "failed", "exit": {"code": code}, "tenure_exit": tenure_exit});
        assert_includes(&world.last_record(), expected);
    }
}

fn a_leftover_cannot_write_to_the_terminal_through_its_name(world: &World) {
    let launch = world.command("tenure run --").sh(r#"fixture idle -- "$0" & read go"#);
    let mut run = launch.arg("\x1b[2J\r\x07").start();
    run.ready();
    run.say("go");
    let finished = run.finish();
    assert_printable(&finished.exits(0).mentions("fixture idle").stderr);
}

fn a_timeout_of_0_is_none(world: &World) {
    world.run("tenure run --timeout 0 -- sleep 0.1").exits(0);
}

fn a_timeout_is_not_early(world: &World) {
    for timeout in ["0.3", "300ms", "0s300ms"] {
        let finished = world.run(format!("tenure run --timeout {timeout} -- sleep $FOREVER"));
        assert!(finished.exits(124).elapsed.as_millis() >= 300, "{:?}", finished.elapsed);
    }
    for timeout in ["30s", "5m", "1h30m", "600"] {
        world.run(format!("tenure run --timeout {timeout} -- sleep 0.05")).exits(0);
    }
}

fn the_flag_beats_the_variable(world: &World) {
    let with_default = |line| world.command(line).env("TENURE_DEFAULT_TIMEOUT", "20ms").run();
    with_default("tenure run -- sleep $FOREVER").exits(124);
    with_default("tenure run --timeout $FOREVER -- sleep 0.2").exits(0);
}

fn a_worker_under_a_crowd_that_ignores_term_is_still_asked(world: &World) {
    // The parent survives TERM and exits with its worker, so only a TERM to the worker ends the run.
    let (life, grace) = (seconds(forever()), seconds(forever()));
    world.write("parent", format!("sleep {life} & trap : TERM; echo >grown; until wait; do :; done"));
    let script = format!("for i in $(seq 70); do sleep {life} & done; mkfifo grown; sh parent & read _ <grown");
    world.command(format!("tenure run --grace {grace} --")).sh(script).run().exits(0);
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean", "ended_count": 72}}));
}
