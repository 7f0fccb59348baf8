//! `--on-exit session`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![what_is_left_runs_on_under_one_lease].on_each_backend().by_each_user());
    let tests = tests![
        a_daemon_that_forks_later_is_kept_too,
        the_lease_ends_with_its_last_process,
        a_timeout_an_interruption_or_a_further_attempt_ends_all,
        it_outlives_the_task_around_it,
        a_keep_rule_has_a_lease_of_its_own,
    ];
    suite.add(tests.on_each_backend());
    suite.add(tests![the_slot_is_freed_and_the_timeout_is_over, what_cannot_leave_anything_refuses_it]);
}

const STEP: &str = "tenure run --session a --on-exit session --record step";
/// Starts a process that does not hold the step's output open, and prints its `ready` line.
const LEAVE: &str = "{ fixture idle 2>/dev/null & } | head -n 1";

fn what_is_left_runs_on_under_one_lease(world: &World) {
    let port = spare_port();
    let server =
        format!("fixture listener port={port} daemon >out 2>&1; until grep -q listening out; do :; done; cat out");
    let script = format!("{server}; for _ in $(seq 40); do fixture idle >/dev/null 2>&1 & done; exit 7");
    let mut step = world.command(format!("{STEP} --fail-on-leak --")).sh(script).start();
    let server = step.ready();
    step.finish().exits(7).is_quiet();
    let retained = json!([{"name": "background", "session": "a"}]);
    assert_includes(
        &world.read_json("step"),
        json!({"retained": retained, "cleanup": {"state": "clean", "ended": []}}),
    );
    assert_eq!(ask(&format!("http://127.0.0.1:{port}")).unwrap().pid, server.pid);
    let listeners = world.run(format!("tenure port {port} --session a --json")).json();
    assert_includes(&listeners, json!({"listeners": [{"owner": "mine", "name": "background"}]}));
    world.run(format!("tenure port {port} --release --session b")).exits(3);
    world.run("tenure session end a").exits(0);
    world.assert_all_settled();
}

/// Each process that was there at the task's end has gone by the time that the daemon runs.
fn a_daemon_that_forks_later_is_kept_too(world: &World) {
    world.run("mkfifo go pid").exits(0);
    world.write("daemon", "echo $$ >pid; exec sleep $FOREVER 9>\"$TETHER\"");
    world.command(format!("{STEP} --")).sh("(read _ <go; sh daemon &) >/dev/null 2>&1 &").run().exits(0);
    let daemon = Process::open(world.sh("echo >go; cat pid").run().stdout.trim().parse().unwrap());
    world.run("tenure wait background --session a --timeout 300ms").exits(124);
    assert!(daemon.is_alive());
    world.run("tenure stop background --session a").exits(0);
    world.assert_all_settled();
}

/// Nobody waited for that process, so its status is no result.
fn the_lease_ends_with_its_last_process(world: &World) {
    world.command(format!("{STEP} -- true")).run().exits(0);
    assert_eq!(world.read_json("step")["retained"], json!([]));
    world.run("mkfifo go").exits(0);
    world.command(format!("{STEP} --")).sh("(read _ <go; exit 3) >/dev/null 2>&1 &").run().exits(0);
    world.sh("echo >go; tenure wait background --session a").run().exits(0);
    let record = world.run("tenure show background --session a --json").json();
    // On macOS an orphan is not the keeper's child, so its status is not known.
    if world.backend() != Backend::DARWIN {
        assert_includes(&record, json!({"outcome": "failed", "exit": {"code": 3}}));
    }
    assert!(world.run("tenure report --session a").exits(0).stdout.contains("2 passed"));
    world.wait_until_all_settled();
}

fn a_timeout_an_interruption_or_a_further_attempt_ends_all(world: &World) {
    world
        .run_into_timeout(|limit| world.command(format!("{STEP} --timeout {limit} -- fixture tree own_session")))
        .exits(124);
    world.assert_all_settled();
    let mut step = world.command(format!("{STEP} -- fixture tree own_session")).start();
    step.ready();
    step.signal(Signal::INT);
    step.finish().dies_of(Signal::INT);
    world.assert_all_settled();

    let mut step = world.command(format!("{STEP} --attempts 2 --")).sh(format!("{LEAVE}; read _; false")).start();
    let first = step.ready();
    step.say("");
    let second = step.ready();
    step.say("");
    step.finish().exits(1);
    assert!(!first.is_alive() && second.is_alive());
    world.run("tenure session end a").exits(0);
    world.assert_all_settled();
}

fn leave_one(world: &World, run: &str) -> Process {
    let mut step = world.command(format!("{run} --")).sh(format!("{LEAVE}; read _")).start();
    let left = step.ready();
    step.say("");
    step.finish().exits(0);
    left
}

fn it_outlives_the_task_around_it(world: &World) {
    let left = leave_one(world, &format!("tenure run --session a --grace 0 --fail-on-leak -- {STEP}"));
    assert!(left.is_alive());
    world.run("tenure session end a").exits(0);
    world.assert_all_settled();
    leave_one(world, "tenure session run -- tenure run --on-exit session");
    world.assert_nothing_left();
}

fn a_keep_rule_has_a_lease_of_its_own(world: &World) {
    let script = format!("{LEAVE}; sleep $FOREVER 9>\"$TETHER\" >/dev/null 2>&1 & echo $! >sleeper");
    let mut step = world.command(format!("{STEP} --keep fixture --")).sh(script).start();
    let kept = step.ready();
    step.finish().exits(0);
    assert_includes(&world.read_json("step"), json!({"retained": [{"name": "fixture"}, {"name": "background"}]}));
    let sleeper = Process::open(world.read("sleeper").trim().parse().unwrap());
    world.run("tenure stop background --session a").exits(0);
    assert!(kept.is_alive() && !sleeper.is_alive());
    world.run("tenure session end a").exits(0);
    world.assert_all_settled();
}

/// On a busy machine the step itself may run into a short timeout, so it is tried again with a longer one.
fn the_slot_is_freed_and_the_timeout_is_over(world: &World) {
    for limit in [500, 2_000, 8_000].map(millis) {
        let step = world.command(format!("{STEP} --slot one --timeout {} --", seconds(limit)));
        let step = step.sh("fixture idle >/dev/null 2>&1 & echo $!").run();
        if step.status.code() != Some(124) {
            let left = Process::open(step.exits(0).stdout.trim().parse().unwrap());
            world.run("tenure run --slot one -- true").exits(0);
            assert!(!left.ends_within(limit));
            return;
        }
    }
    panic!("the step has always timed out");
}

fn what_cannot_leave_anything_refuses_it(world: &World) {
    for verb in ["serve web", "session run", "run --image debian"] {
        world.run(format!("tenure {verb} --on-exit session -- touch ran")).exits(125).mentions("--on-exit session");
    }
    assert!(!world.path("ran").exists());
}
