//! A `cmd:` readiness test is contained, timed, fenced, and no part of the service.
//!
//! The services here do not hold the tether, so whatever holds it came from the probe.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let contained = tests![
        what_a_try_that_passes_leaves_is_ended,
        what_a_try_that_fails_leaves_is_ended_before_the_next,
        a_service_does_not_live_on_through_its_probe,
        a_listener_of_the_probe_is_not_the_services,
        no_record_says_clean_while_a_probe_lives,
        a_probe_that_outlasts_its_service_is_no_survivor,
    ];
    suite.add(contained.on(&[Backend::SUBREAPER, Backend::CGROUP]));
    suite.add(tests![a_try_gets_a_third_of_a_short_ready_timeout, a_try_is_limited_without_a_ready_timeout]);
    suite.add(tests![a_probe_runs_inside_the_fence].needs(Need::Fence));
}

const LEAVE_A_DAEMON: &str = "fixture tree double_fork </dev/null";

/// `tenure serve web` with this probe, which gets the port as `$1`. `words` has the rest of the line.
fn serve<'a>(world: &'a World, probe: &str, words: &str) -> Launch<'a> {
    world.write("probe", probe);
    world.sh(format!("exec tenure serve web --json --ready 'cmd:exec sh probe {{port}}' {words}"))
}

fn stop(world: &World) {
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn what_a_try_that_passes_leaves_is_ended(world: &World) {
    serve(world, LEAVE_A_DAEMON, "-- sleep $FOREVER").run().exits(0);
    world.assert_nothing_left();
    assert_includes(&world.show("web"), json!({"outcome": "running"}));
    stop(world);
    assert_includes(&world.show("web"), json!({"cleanup": {"state": "clean", "ended_count": 0}}));
}

fn what_a_try_that_fails_leaves_is_ended_before_the_next(world: &World) {
    let probe = format!("if mkdir first; then {LEAVE_A_DAEMON}; else touch second; fi; [ -e pass ]");
    let caller = serve(world, &probe, "-- sleep $FOREVER").start();
    eventually("the second try has begun", || world.path("second").exists());
    world.assert_nothing_left();
    world.write("pass", "");
    caller.finish().exits(0);
    stop(world);
}

/// A command that exits 0 is taken for a launcher, and its service lives as long as any of its tree.
fn a_service_does_not_live_on_through_its_probe(world: &World) {
    sys::make_fifo(&world.path("quit"));
    serve(world, LEAVE_A_DAEMON, "-- timeout $FOREVER cat quit").run().exits(0);
    world.sh(": >quit").run().exits(0);
    world.run("tenure wait web").exits(0);
    world.wait_until_all_settled();
}

fn a_listener_of_the_probe_is_not_the_services(world: &World) {
    let probe = "fixture listener daemon port=$1 | grep -q listening";
    let record = serve(world, probe, "-- sleep $FOREVER").run().exits(0).json();
    assert_includes(&record, json!({"lease": {"url": null}}));
    world.run("tenure url web").exits(1);
    stop(world);
}

fn no_record_says_clean_while_a_probe_lives(world: &World) {
    world.write("server", "echo $PPID >keeper; exec sleep $FOREVER");
    world.write("keeper", "");
    let probe = format!("{LEAVE_A_DAEMON}; touch trying; exec fixture idle");
    let _caller = serve(world, &probe, "-- sh server").start();
    eventually("both run", || world.path("trying").exists() && world.read("keeper").ends_with('\n'));
    let keeper = Process::open(world.read("keeper").trim().parse().unwrap());
    kill_pair(&keeper, &keeper.parent());

    eventually("the service is settled", || world.live().is_empty());
    let record = world.show("web");
    if record["cleanup"]["state"] == "clean" {
        world.assert_nothing_left();
    } else {
        assert!(!world.backend().outlives_the_pair, "this back end can prove the cleanup: {record}");
    }
}

fn assert_a_hanging_try_is_ended(world: &World, ready_timeout: &str) {
    let probe = "if mkdir first; then exec fixture with ignore=TERM -- fixture idle; fi";
    serve(world, probe, &format!("--ready-timeout {ready_timeout} -- sleep $FOREVER")).run().exits(0);
    world.assert_nothing_left();
    stop(world);
}

/// The whole timeout is shorter than the limit of 10 s that a try has otherwise.
fn a_try_gets_a_third_of_a_short_ready_timeout(world: &World) {
    assert_a_hanging_try_is_ended(world, "9s");
}

fn a_try_is_limited_without_a_ready_timeout(world: &World) {
    assert_a_hanging_try_is_ended(world, "0");
}

fn a_probe_runs_inside_the_fence(world: &World) {
    let mut outsider = world.command("fixture signals").start();
    let probe = format!("kill -USR1 {}; echo $? >status", outsider.ready().pid);
    for (flag, status) in [("", "0\n"), ("--fence", "1\n")] {
        serve(world, &probe, &format!("{flag} -- sleep $FOREVER")).run().exits(0);
        assert_eq!(world.read("status"), status, "the status of `kill` with {flag:?}");
        world.run("tenure stop web").exits(0);
    }
}

fn a_probe_that_outlasts_its_service_is_no_survivor(world: &World) {
    sys::make_fifo(&world.path("quit"));
    serve(world, ": >quit; fixture idle; true", "-- timeout $FOREVER cat quit").run().exits(1);
    assert_includes(&world.show("web"), json!({"cleanup": {"state": "clean"}}));
    world.assert_all_settled();
}
