//! A run inside a run.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            a_nested_session_ends_within_the_outer_grace,
            each_run_keeps_its_own_record,
            the_session_is_inherited_whatever_the_environment_says,
            a_signal_arrives_once_through_two_runs,
            an_outer_timeout_lets_the_inner_keeper_write_its_record,
            an_inner_run_that_is_left_behind_still_writes_its_record,
            killing_the_outer_front_or_its_group_ends_both,
            the_outer_run_cleans_up_after_a_lost_inner_pair,
            stopping_the_inner_run_leaves_the_outer_one,
        ]
        .on_each_backend()
        .by_each_user(),
    );
}

const OUTER: &str = "tenure run --name outer";
const INNER: &str = "tenure run --name inner";

fn record(world: &World, name: &str) -> Value {
    let mut named = world.history().into_iter().filter(|record| record["name"] == name);
    named.next().unwrap_or_else(|| panic!("no record of {name}"))
}

fn each_run_keeps_its_own_record(world: &World) {
    let script = format!("{INNER} -- sh -c 'fixture tree own_session; exit 7'; exit 3");
    world.command(format!("{OUTER} --")).sh(script).run().exits(3);
    let (outer, inner) = (record(world, "outer"), record(world, "inner"));
    let expected = json!({"parent": null, "exit": {"code": 3}, "cleanup": {"ended": []}});
    assert_includes(&outer, expected);
    let expected = json!({"parent": outer["id"], "exit": {"code": 7}, "cleanup": {"ended": [{}]}});
    assert_includes(&inner, expected);
    world.assert_all_settled();
}

fn the_session_is_inherited_whatever_the_environment_says(world: &World) {
    for change in ["-u TENURE_SESSION -u TENURE_WORKLOAD", "TENURE_SESSION=other"] {
        world.run(format!("{OUTER} --session mine -- env {change} {INNER} -- true")).exits(0);
        let expected = json!({"session": "mine", "parent": record(world, "outer")["id"]});
        assert_includes(&record(world, "inner"), expected);
    }
}

fn a_signal_arrives_once_through_two_runs(world: &World) {
    let mut run = world.command(format!("{OUTER} -- {INNER} -- fixture signals")).start();
    run.ready();
    for send in [Running::signal, Running::signal_group] {
        send(&run, Signal::INT);
        run.expect("INT");
        run.signal(Signal::USR2);
        run.expect("USR2");
    }
    run.say("exit 5");
    assert_eq!(run.finish().exits(5).count("INT"), 2);
}

/// The inner grace period is the longer one, and the inner tree would sit it out.
fn an_outer_timeout_lets_the_inner_keeper_write_its_record(world: &World) {
    let outer = format!("{OUTER} --grace {}", seconds(millis(1_500)));
    let inner = format!("{INNER} --grace $FOREVER -- fixture tree ignores_term");
    let launch = |timeout: &str| world.command(format!("{outer} --timeout {timeout} -- {inner}"));
    world.run_into_timeout(launch).exits(124);
    world.assert_all_settled();
    assert_includes(&record(world, "outer"), json!({"outcome": "timed_out"}));
    assert_cut_short_and_clean(&record(world, "inner"));
}

#[track_caller]
fn assert_cut_short_and_clean(record: &Value) {
    assert!(matches!(text(&record["outcome"]), "interrupted" | "stopped"), "{record}");
    assert_includes(record, json!({"cleanup": {"state": "clean"}}));
}

fn an_inner_run_that_is_left_behind_still_writes_its_record(world: &World) {
    let script = format!("{INNER} -- fixture idle & read go");
    let mut run = world.command(format!("{OUTER} --grace $FOREVER --")).sh(script).start();
    run.ready();
    run.say("go");
    run.finish().exits(0);
    world.assert_all_settled();
    assert_cut_short_and_clean(&record(world, "inner"));
}

fn killing_the_outer_front_or_its_group_ends_both(world: &World) {
    for send in [Running::signal, Running::signal_group] {
        let command = "fixture tree double_fork deep_chain";
        let line = format!("{OUTER} --grace $FOREVER -- {INNER} --grace $FOREVER -- {command}");
        // The reader of a pipe that only the two runs and their trees can write to.
        let script = format!("mkfifo pipe$$; setsid sh -c \"cat pipe$$; echo closed\" & exec {line} >pipe$$ 2>&1");
        let mut run = world.sh(script).start();
        run.ready();
        send(&run, Signal::KILL);
        run.expect("closed");
        world.wait_until_nothing_left();
        eventually("both are recorded", || world.live().is_empty());
        let expected = json!({"outcome": "interrupted", "cleanup": {"state": "clean"}});
        assert_includes(&record(world, "outer"), expected);
        assert_ne!(record(world, "inner")["outcome"], "succeeded");
    }
}

fn the_outer_run_cleans_up_after_a_lost_inner_pair(world: &World) {
    let script = format!("{INNER} -- fixture tree double_fork; exit 3");
    let mut run = world.command(format!("{OUTER} --")).sh(script).start();
    let keeper = run.ready().parent();
    kill_pair(&keeper, &keeper.parent());
    let finished = run.finish();
    world.assert_nothing_left();
    finished.exits(3);
    world.assert_all_settled();
    assert_includes(&record(world, "inner"), json!({"outcome": "unknown"}));
}

fn stopping_the_inner_run_leaves_the_outer_one(world: &World) {
    let script = format!("{INNER} -- fixture idle; echo inner $?; read go; exit 3");
    let mut run = world.command(format!("{OUTER} --")).sh(script).start();
    run.ready();
    world.run("tenure stop inner").exits(0);
    world.assert_nothing_left();
    assert_eq!(run.expect("inner"), "143");
    run.say("go");
    run.finish().exits(3);
}

fn a_nested_session_ends_within_the_outer_grace(world: &World) {
    let serve = "tenure serve web --grace 1h --ready log:ready -- fixture signals && exec fixture idle";
    let script = format!("tenure session run --name inner -- sh -c '{serve}' & read _");
    let mut run = world.command(format!("{OUTER} --grace 1s --")).sh(script).start();
    run.ready();
    run.say("");
    run.finish().exits(0);
    assert_includes(&record(world, "inner"), json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
    world.assert_all_settled();
}
