//! `up --follow`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_signal_stops_only_what_the_call_started,
        output_shows_while_things_start,
        a_closed_pipe_stops_the_services,
        a_reader_that_is_stuck_does_not_hold_up_the_stop,
        it_goes_on_after_a_death_and_ends_with_the_last_service,
        down_ends_it_with_success,
        in_a_worktrees_stack_it_leaves_what_another_has_used,
        a_stdout_that_is_readable_is_no_closed_pipe,
        a_person_is_told_whose_run_the_stop_cuts,
    ]);
}

const STACK: &str = r#"
[services.db]
command = ["fixture", "listener"]

[services.migrate]
command = "echo migrated; until [ ! -e hold ]; do sleep 0.01; done"
oneshot = true
needs = ["db"]

[services.api]
command = "trap 'echo bye; exit' TERM; fixture listener & wait"
needs = ["migrate"]
"#;

/// Returns once all is up.
fn follow(world: &World) -> Running {
    world.write("tenure.toml", STACK);
    let mut up = world.command("tenure up --follow").start();
    up.expect("api  http");
    up
}

fn a_signal_stops_only_what_the_call_started(world: &World) {
    world.write("tenure.toml", STACK);
    world.run("tenure up db").exits(0);
    let db = Served::from(world.show("db"));
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let up = follow(world);
        let api = Served::from(world.show("api"));
        up.signal_group(signal);
        let output = up.finish();
        output.dies_of(signal).mentions("left running: db");
        api.assert_gone();
        db.assert_untouched();
        assert_eq!(["migrate | migrated", "api     | bye"].map(|line| output.count(line)), [1, 1], "{}", output.stdout);
        // An `answered` line from before the call can reach the log late. The lines of db's start can't.
        let of_db = output.stdout.lines().filter(|line| line.starts_with("db      |") && !line.contains("answered"));
        assert_eq!(of_db.count(), 0, "{}", output.stdout);
    }
}

fn output_shows_while_things_start(world: &World) {
    world.write("tenure.toml", STACK);
    world.write("hold", "");
    let mut up = world.command("tenure up --follow").start();
    up.expect("db      | listening");
    up.expect("migrate | migrated");
    up.signal(Signal::INT);
    assert!(up.finish().dies_of(Signal::INT).stdout.contains("db      | tenure: generation 1 ended"));
    world.wait_until_all_settled();

    world.write("tenure.toml", STACK.replace("echo migrated", "echo broken; exit 3"));
    let failed = world.run("tenure up --follow");
    assert_eq!(failed.exits(1).mentions("migrate: failed (exit 3)").count("migrate | broken"), 1);
    world.wait_until_all_settled();
    world.run("tenure up --follow --json").exits(125);
}

fn a_closed_pipe_stops_the_services(world: &World) {
    world.write("tenure.toml", STACK);
    world.sh("(tenure up --follow; echo $? >status) | grep -q 'api  http'").run().exits(0);
    assert_eq!(world.read("status"), "0\n");
    world.wait_until_all_settled();
}

/// Systemd gives a service such a stdout.
fn a_stdout_that_is_readable_is_no_closed_pipe(world: &World) {
    world.write("tenure.toml", STACK);
    let up = world.sh("mkfifo both; exec 3<>both; echo first >&3; exec tenure up --follow >&3 2>messages").start();
    eventually("it is up", || world.path("messages").exists() && world.read("messages").contains("api is ready"));
    world.run("tenure restart api").exits(0);
    assert!(!up.process.ends_within(millis(200)));
    up.signal(Signal::TERM);
    up.finish().dies_of(Signal::TERM);
}

fn a_reader_that_is_stuck_does_not_hold_up_the_stop(world: &World) {
    let flood = "yes | head -c 2000000; touch printed; exec fixture listener";
    world.write("tenure.toml", format!("[services.web]\ncommand = '{flood}'\n"));
    let up = world.sh("mkfifo stuck; exec tenure up --follow 1<>stuck 2>messages").start();
    eventually("it is up", || world.path("printed").exists() && world.read("messages").contains("web is ready"));
    up.signal(Signal::TERM);
    up.finish().dies_of(Signal::TERM);
    world.wait_until_all_settled();
}

fn it_goes_on_after_a_death_and_ends_with_the_last_service(world: &World) {
    let mut up = follow(world);
    Served::from(world.show("db")).server.signal(Signal::KILL);
    up.expect("db      | tenure: generation 1 ended");
    world.run("tenure wait db").exits(1);
    assert_eq!(world.live_names(), ["api"]);
    world.run("tenure restart api").exits(0);
    up.expect("api     | tenure: generation 2 started");
    world.run("tenure stop api").exits(0);
    up.finish().exits(1).mentions("db: failed (signal KILL)").mentions("no service is left");
}

fn down_ends_it_with_success(world: &World) {
    let up = follow(world);
    world.run("tenure down").exits(0);
    assert_eq!(up.finish().exits(0).count("api     | bye"), 1);
}

fn in_a_worktrees_stack_it_leaves_what_another_has_used(world: &World) {
    world.run("git init -q").exits(0);
    world.write("tenure.toml", format!("scope = 'worktree'\n{STACK}"));
    let agent = |id: &str, line: &str| world.command(line).env("CLAUDE_CODE_SESSION_ID", id);
    let mut up = agent("one", "tenure up --follow").start();
    up.expect("api     | listening");
    up.expect("api  http");
    let (db, api) = (Served::from(world.show("db")), Served::from(world.show("api")));
    agent("two", "tenure with db -- true").run().exits(0);
    up.signal(Signal::INT);
    up.finish().dies_of(Signal::INT).mentions("left running: db");
    db.assert_untouched();
    api.assert_gone();
    let logs = agent("three", "tenure logs").run();
    assert_eq!(["migrate | migrated", "api     | bye"].map(|line| logs.count(line)), [1, 1], "{}", logs.stdout);
}

fn a_person_is_told_whose_run_the_stop_cuts(world: &World) {
    world.run("git init -q").exits(0);
    world.write("tenure.toml", format!("scope = 'worktree'\n{STACK}"));
    let mut up = world.command("tenure up --follow").start();
    up.expect("api  http");
    let with = world.command("tenure with db --name tests -- fixture idle");
    let mut run = with.env("CLAUDE_CODE_SESSION_ID", "conversation").start();
    run.expect("ready");
    let session = world.live().into_iter().find(|record| record["name"] == "tests").unwrap()["session"].clone();
    up.signal(Signal::INT);
    let line = format!("stopping db has cut the run tests of session {}", text(&session));
    up.finish().dies_of(Signal::INT).mentions(&line);
    run.signal(Signal::TERM);
    run.finish().dies_of(Signal::TERM);
}
