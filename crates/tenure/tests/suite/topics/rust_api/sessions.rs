//! A session that ends with its program.

use super::Harness;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![it_ends_when_the_program_is_killed, it_ends_when_it_is_dropped].on_each_backend().by_each_user());
    suite.add(tests![
        a_start_ends_when_the_program_is_killed,
        a_signal_to_the_programs_group_does_not_end_it,
        its_verdict_covers_all_that_ran,
    ]);
}

/// A service, a process that was left to the session, and a task.
fn fill(harness: &mut Harness<'_>) -> Served {
    assert_includes(&harness.ask("output keep -- fixture tree own_session"), json!({"verdict": "pass"}));
    harness.ask("spawn capture=100 -- fixture tree double_fork ignores_term");
    eventually("the task has grown", || harness.ask("take")["length"] != 0);
    harness.serve()
}

fn it_ends_when_the_program_is_killed(world: &World) {
    let others = world.serve("--session other web -- fixture listener");
    let mut harness = Harness::start(world);
    let web = fill(&mut harness);
    harness.running.signal(Signal::KILL);
    eventually("only the other session's service is live", || world.live().len() == 1);
    web.assert_gone();
    others.assert_untouched();
    world.run("tenure session end other").exits(0);
    world.wait_until_all_settled();
}

fn it_ends_when_it_is_dropped(world: &World) {
    let mut harness = Harness::start(world);
    fill(&mut harness);
    harness.sh("serve slow patient", "trap ': >asked; fixture await go; : >done; exit' TERM; fixture listener & wait");
    harness.send("drop", None);
    eventually("the service is asked to stop", || world.path("asked").exists());
    world.write("go", "");
    harness.answer();
    world.assert_nothing_left();
    assert!(world.path("done").exists(), "the service had no grace period");
    harness.refuses("serve late -- fixture listener", "Denied", "ended");
    harness.end();
}

fn a_start_ends_when_the_program_is_killed(world: &World) {
    world.write("tenure.toml", "services.db.command = 'exec fixture listener after=never'");
    for order in [
        "serve web -- fixture listener after=never",
        "serve web unowned -- fixture listener after=never",
        "output with=db -- fixture idle",
    ] {
        let mut harness = Harness::start(world);
        harness.send(order, None);
        eventually("the service is starting", || world.is_anything_left());
        harness.running.signal(Signal::KILL);
        world.wait_until_all_settled();
    }
    // A server that has given up by itself would have failed.
    for service in world.history().iter().filter(|record| record["kind"] == "service") {
        assert!(matches!(text(&service["outcome"]), "interrupted" | "stopped"), "{service}");
    }
}

/// A program may catch Ctrl-C, and go on using its services.
fn a_signal_to_the_programs_group_does_not_end_it(world: &World) {
    let mut harness = Harness::start(world);
    let web = harness.serve();
    harness.ask("ignore-interrupts");
    harness.running.signal_group(Signal::INT);
    assert_includes(&harness.sh("output with", "true"), json!({"verdict": "pass"}));
    web.assert_untouched();
    harness.end();
}

fn its_verdict_covers_all_that_ran(world: &World) {
    let mut harness = Harness::start(world);
    assert_includes(&harness.ask("report"), json!({"verdict": "unknown", "running": 0}));
    harness.sh("output", "true");
    assert_includes(&harness.ask("report"), json!({"verdict": "pass", "passed": 1}));
    harness.ask("spawn -- cat");
    assert_includes(&harness.ask("report"), json!({"verdict": "unknown", "running": 1}));
    assert_includes(&harness.ask("finish"), json!({"verdict": "fail", "passed": 1, "failed": 1}));
    world.run(format!("tenure report --session {}", harness.session)).exits(1);
    harness.end();
}
