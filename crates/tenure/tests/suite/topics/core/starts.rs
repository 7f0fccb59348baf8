//! Starts that meet with a missing program, a flood of output, or a user who has no home.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        restart_always_outlasts_a_missing_program,
        a_program_that_is_missing_at_the_first_start_is_reported,
        a_log_line_is_seen_in_a_flood,
    ]);
    suite.add(tests![a_user_needs_no_home_and_no_name].by(User::Root).needs(Need::Program("setpriv")));
}

fn restart_always_outlasts_a_missing_program(world: &World) {
    world.write("server", "exec fixture listener");
    symlink("/bin/sh", world.path("program")).unwrap();
    let first = world.serve("web --restart always --backoff 10ms -- ./program server");
    fs::remove_file(world.path("program")).unwrap();
    first.server.signal(Signal::KILL);
    eventually("a start has failed and the next has been tried", || {
        let record = world.show("web");
        assert!(record["outcome"] == "running", "it gave up: {record}");
        record["lease"]["generation"].as_u64() >= Some(3)
    });

    symlink("/bin/sh", world.path("program")).unwrap();
    eventually("it is ready again", || !world.show("web")["lease"]["url"].is_null());
    assert_eq!(Served::from(world.show("web")).id(), first.id());
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_program_that_is_missing_at_the_first_start_is_reported(world: &World) {
    world.run("tenure serve web --restart always -- ./program").exits(127).mentions("program");
    world.assert_all_settled();
}

/// The log keeps 8 MiB at most, so the line is soon gone from it.
fn a_log_line_is_seen_in_a_flood(world: &World) {
    let flood = format!("{}\n", "x".repeat(999)).repeat(20_000);
    world.write("output", format!("{flood}the-line\n{flood}"));
    // A reader of the log file would keep up now and then.
    for _ in 0..3 {
        let serve = world.command("tenure serve web --ready log:^the-line$ --");
        serve.sh("cat output; exec fixture idle").run().exits(0);
        world.run("tenure stop web").exits(0);
    }
    world.assert_all_settled();
}

fn a_user_needs_no_home_and_no_name(world: &World) {
    const NAMELESS: u32 = 54_321;
    assert!(!fs::read_to_string("/etc/passwd").unwrap().contains(&format!(":{NAMELESS}:")));
    for folder in ["..", "../tmp", "."] {
        chown(world.path(folder), Some(NAMELESS), Some(NAMELESS)).unwrap();
    }
    let tenure = |words: &str| {
        let line = format!("setpriv --reuid {NAMELESS} --regid {NAMELESS} --clear-groups tenure {words}");
        world.command(line).without_env("HOME").without_env("TENURE_HOME").run()
    };
    tenure("run -- echo ran").exits(0).prints("ran\n");
    assert_includes(&tenure("history --json").exits(0).json(), json!([{"outcome": "succeeded"}]));
}
