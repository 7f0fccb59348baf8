//! Captured output, waits with a timeout, and stops from other threads.

use std::fs;

use super::Harness;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        both_streams_are_captured_in_order,
        a_process_that_holds_the_pipe_holds_nothing_up,
        a_wait_times_out_and_another_thread_stops_the_task,
    ]);
    suite.add(tests![a_flood_is_cut_to_its_end].needs(Need::Linux));
}

fn both_streams_are_captured_in_order(world: &World) {
    let mut harness = Harness::start(world);
    let run = harness.sh("output", r"echo one; echo two >&2; printf '\377'; exit 3");
    assert_includes(
        &run,
        json!({"verdict": "fail", "output": {"text": "one\ntwo\n\u{fffd}", "length": 9, "truncated": false}}),
    );
    harness.end();
}

fn a_flood_is_cut_to_its_end(world: &World) {
    let mut harness = Harness::start(world);
    let run = harness.sh("output capture=6", "head -c 300000000 /dev/zero; echo the end");
    assert_includes(&run, json!({"verdict": "pass", "output": {"text": "e end\n", "truncated": true}}));
    let status = fs::read_to_string(format!("/proc/{}/status", harness.running.process.pid)).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 100_000, "the host has held {peak}");
    harness.end();
}

fn a_process_that_holds_the_pipe_holds_nothing_up(world: &World) {
    let mut harness = Harness::start(world);
    let ended = harness.sh("output", "fixture tree own_session >&2; echo last");
    assert!(text(&ended["output"]["text"]).ends_with("last\n"), "{ended}");
    world.assert_nothing_left();

    // This one writes more than a pipe holds once its task is over. It must neither block nor die of SIGPIPE.
    let job = "fixture await go; head -c 3000000 /dev/zero && : >written";
    let left = harness.sh("output keep", &format!("({job}) & echo last"));
    assert_includes(&left, json!({"verdict": "pass", "output": {"text": "last\n"}}));
    world.write("go", "");
    eventually("the job has written it all", || world.path("written").exists());

    assert_includes(&harness.sh("output keep capture=10", "yes &"), json!({"verdict": "pass"}));
    harness.end();
}

fn a_wait_times_out_and_another_thread_stops_the_task(world: &World) {
    let mut harness = Harness::start(world);
    harness.ask("spawn capture=100 -- fixture tree own_session");
    eventually("the task has grown", || harness.ask("take")["length"] != 0);
    // The task would exit if a wait closed its input.
    for timeout in [0, 50, 50] {
        assert_eq!(harness.ask(format!("wait {timeout}")), Value::Null);
    }
    assert_includes(&harness.ask("stop-from-threads"), json!({"outcome": "stopped", "verdict": "fail"}));
    world.assert_nothing_left();
    assert_includes(&harness.ask("wait 0"), json!({"outcome": "stopped"}));
    harness.end();
}
