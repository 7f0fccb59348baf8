//! `report`: a session's truth.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_vanished_runner_is_unknown].on_each_backend());
    suite.add(tests![
        no_records_are_no_pass,
        the_latest_run_of_each_name_or_command_counts,
        a_lease_is_retained_and_a_running_task_is_unknown,
        a_service_that_crashed_fails_it,
        a_crash_loop_is_no_pass,
        children_count_and_other_sessions_do_not,
        a_lost_inventory_is_unknown,
        since_leaves_out_what_is_older,
    ]);
}

#[track_caller]
fn assert_report(world: &World, verdict: &str, expected: Value) {
    let code = ["pass", "fail", "unknown"].iter().position(|known| *known == verdict).unwrap();
    let report = world.run("tenure report --session a --json").exits(code as i32).json();
    assert_includes(&report, json!({"session": "a", "verdict": verdict}));
    assert_includes(&report, expected);
}

fn run(world: &World, words: &str) {
    let _ = world.run(format!("tenure run --session a {words}"));
}

fn no_records_are_no_pass(world: &World) {
    assert_report(world, "unknown", json!({"failed": [], "unknown": [], "running": [], "retained": []}));
    // The task that asks is no evidence either way.
    world.run("tenure session run -- tenure report").exits(2);
    world.command("tenure session run --").sh("tenure run -- true; tenure report").run().exits(0);
}

fn the_latest_run_of_each_name_or_command_counts(world: &World) {
    run(world, "--name unit --attempts 3 -- false");
    run(world, "-- test -e built");
    run(world, "-- true");
    assert_report(world, "fail", json!({"failed": [{"name": null}, {"name": "unit", "attempts": [{}, {}, {}]}]}));
    run(world, "--name unit -- true");
    assert_report(world, "fail", json!({"failed": [{"name": null}]}));
    world.write("built", "");
    run(world, "-- test -e built");
    assert_report(world, "pass", json!({"failed": []}));
}

fn a_lease_is_retained_and_a_running_task_is_unknown(world: &World) {
    run(world, "-- tenure serve web -- fixture listener");
    let lease = world.show("web --session a")["lease"].take();
    assert_report(world, "pass", json!({"retained": [{"name": "web", "lease": lease}], "running": []}));
    let mut task = world.command("tenure run --session a --name slow -- fixture tree").start();
    task.ready();
    assert_report(world, "unknown", json!({"running": [{"name": "slow"}]}));
    task.say("0");
    task.finish().exits(0);
    world.run("tenure stop web --session a").exits(0);
    assert_report(world, "pass", json!({"retained": []}));
}

fn a_service_that_crashed_fails_it(world: &World) {
    world.serve("web --session a -- fixture listener").server.signal(Signal::KILL);
    world.run("tenure wait web --session a").exits(1);
    assert_report(world, "fail", json!({"failed": [{"name": "web"}]}));
    world.serve("web --session a -- fixture listener");
    assert_report(world, "pass", json!({"failed": []}));
}

fn a_crash_loop_is_no_pass(world: &World) {
    world.serve("web --session a --restart always --backoff $FOREVER -- fixture listener").server.signal(Signal::KILL);
    eventually("the crash is on record", || !world.show("web --session a")["attempts"][0]["exit"].is_null());
    assert_report(world, "unknown", json!({"retained": [{"name": "web"}]}));
}

fn children_count_and_other_sessions_do_not(world: &World) {
    run(world, "-- true");
    world.run("tenure run --session b -- false").exits(1);
    assert_report(world, "pass", json!({}));
    world.run("env TENURE_SESSION=a tenure run --session child -- false").exits(1);
    assert_report(world, "fail", json!({"failed": [{"session": "child"}]}));
}

fn a_vanished_runner_is_unknown(world: &World) {
    run(world, "-- true");
    let mut task = world.command("tenure run --session a --name lost -- fixture idle").start();
    kill_pair(&task.ready().parent(), &task.process);
    assert_report(world, "unknown", json!({"unknown": [{"name": "lost"}], "running": []}));
}

fn a_lost_inventory_is_unknown(world: &World) {
    run(world, "-- true");
    assert_report(world, "pass", json!({}));
    std::fs::remove_dir(world.state().join("live")).unwrap();
    assert_report(
        world,
        "unknown",
        json!({"gaps": [world.run("tenure ps").stderr.trim().trim_start_matches("tenure: ")]}),
    );
}

fn since_leaves_out_what_is_older(world: &World) {
    run(world, "-- false");
    world.run("tenure report --session a --since 1h").exits(1);
    eventually("the failure is too old", || {
        world.run("tenure report --session a --since 50ms").status.code() == Some(2)
    });
}
