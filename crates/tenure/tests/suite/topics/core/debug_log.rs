//! `TENURE_LOG=FILE` appends a debug log of every Tenure process.

use std::fs;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_caller_and_both_guards_append_to_it,
        it_holds_no_argument_and_no_value_of_a_variable,
        nothing_is_logged_without_the_variable,
        a_log_that_cannot_be_written_stops_no_run,
    ]);
    suite.add(tests![the_command_does_not_inherit_it].needs(Need::Linux));
}

fn logged<'a>(world: &'a World, line: &str) -> Launch<'a> {
    world.command(line).env("TENURE_LOG", world.path("debug.log"))
}

#[track_caller]
fn assert_has_a_line_of(log: &str, who: &str, pid: i32) {
    let mut numbers = log.split(|letter: char| !letter.is_ascii_digit());
    assert!(numbers.any(|number| number == pid.to_string()), "nothing from {who}, pid {pid}, in:\n{log}");
}

fn the_caller_and_both_guards_append_to_it(world: &World) {
    world.write("debug.log", "an earlier line\n");
    let caller = logged(world, "tenure serve web --json -- fixture listener").start();
    let caller_pid = caller.process.pid;
    let web = Served::from(caller.finish().exits(0).json());
    let keeper = web.server.parent();
    let front = keeper.parent();
    world.run("tenure stop web").exits(0);

    let log = world.read("debug.log");
    assert!(log.starts_with("an earlier line\n"));
    assert_has_a_line_of(&log, "the caller", caller_pid);
    assert_has_a_line_of(&log, "front", front.pid);
    assert_has_a_line_of(&log, "the keeper", keeper.pid);
}

fn it_holds_no_argument_and_no_value_of_a_variable(world: &World) {
    let service = "command = 'fixture listener secret-in-line'\nready = 'cmd:true secret-in-probe'";
    let variables = "env = { KEY = 'secret-in-table' }\nenv_file = '.env'";
    world.write("tenure.toml", format!("[services.api]\n{service}\n{variables}"));
    world.write(".env", "OTHER_KEY=secret-in-file");
    world.write("leak", "sh -c 'sleep $FOREVER; true' secret-in-leftover &");
    for (line, status) in [
        ("tenure run -- true secret-argument", 0),
        ("tenure run --attempts 2 -- false secret-argument", 1),
        ("tenure run -- no-such-program secret-argument", 127),
        ("tenure run -- sh leak", 0),
        ("tenure serve web -- false secret-argument", 1),
        ("tenure up", 0),
        ("tenure restart api", 0),
        ("tenure down", 0),
    ] {
        world.write("debug.log", "");
        logged(world, line).env("TOKEN", "secret-variable").run().exits(status);
        let log = world.read("debug.log");
        assert!(!log.is_empty(), "`{line}` logged nothing");
        assert!(!log.contains("secret-"), "`{line}` logged a secret:\n{log}");
    }
}

fn nothing_is_logged_without_the_variable(world: &World) {
    let files = || world.sh("find . ../home ../tmp ../state -type f | sort").run().stdout;
    logged(world, "tenure run -- true").run().exits(0).is_quiet();
    assert!(!world.read("debug.log").is_empty());
    fs::remove_file(world.path("debug.log")).unwrap();
    let before = files();
    world.run("tenure run -- true").exits(0).prints("").is_quiet();
    world.command("tenure run -- true").env("TENURE_LOG", "").run().exits(0).prints("").is_quiet();
    assert_eq!(files(), before);
}

fn a_log_that_cannot_be_written_stops_no_run(world: &World) {
    sys::make_fifo(&world.path("unread"));
    for path in ["no/such/folder/debug.log", ".", "unread", "/dev/full"] {
        let run = world.command("tenure run --").env("TENURE_LOG", world.path(path));
        run.sh("echo ran; exit 7").run().exits(7).prints("ran\n");
        assert_includes(&world.last_record(), json!({"outcome": "failed", "cleanup": {"state": "clean"}}));
    }
}

fn the_command_does_not_inherit_it(world: &World) {
    let descriptors = logged(world, "tenure run -- ls -l /proc/self/fd").run();
    assert!(!world.read("debug.log").is_empty());
    assert!(!descriptors.exits(0).stdout.contains("debug.log"), "{}", descriptors.stdout);
}
