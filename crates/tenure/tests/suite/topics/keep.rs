//! Keep rules, and the daemons that sessions share.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_kept_program_is_leased_and_the_rest_is_ended].on_each_backend().by_each_user());
    suite.add(tests![a_kept_program_expires, a_kept_program_outlives_the_tasks_around_it].on_each_backend());
    let tmux = tests![tmux_outlives_the_session_that_started_it].on_each_backend().by_each_user();
    suite.add(tmux.needs(Need::Program("tmux")));
    let tmux = tests![a_plain_run_ends_tmux, tmux_lends_nobody_its_starters_session, a_kept_daemon_is_announced];
    suite.add(tmux.needs(Need::Program("tmux")));
    let sccache = tests![sccache_outlives_the_session_that_started_it].on_each_backend();
    suite.add(sccache.needs(Need::Program("sccache")));
}

/// Leaves `fixture listener` behind, and a `sleep` that holds the tether.
fn leave_a_server(world: &World, run: &str) -> (Process, u16) {
    let port = spare_port();
    let script = format!("fixture listener port={port} daemon; sleep $FOREVER 9>\"$TETHER\" & read go");
    let mut task = world.command(format!("{run} --record task --")).sh(script).start();
    let server = task.ready();
    task.expect("listening");
    task.say("go");
    task.finish().exits(0);
    (server, port)
}

fn a_kept_program_is_leased_and_the_rest_is_ended(world: &World) {
    let (server, port) = leave_a_server(world, "tenure run --session a --keep fixture");
    let retained = json!([{"name": "fixture", "session": "a"}]);
    assert_includes(
        &world.read_json("task"),
        json!({"retained": retained, "cleanup": {"state": "clean", "ended": [{}]}}),
    );
    assert_eq!(ask(&world.run("tenure url fixture --session a").exits(0).stdout).unwrap().pid, server.pid);
    world.run(format!("tenure port {port} --release --session b")).exits(3).mentions("session a");
    world.run("tenure restart fixture --session a").exits(1).mentions("kept");
    world.run("tenure session end a").exits(0);
    world.assert_all_settled();
}

fn a_kept_program_expires(world: &World) {
    leave_a_server(world, "tenure run --keep fixture=300ms");
    world.wait_until_nothing_left();
    world.wait_until_all_settled();
    assert_includes(&world.show("fixture"), json!({"kind": "service", "outcome": "expired"}));
}

fn a_kept_program_outlives_the_tasks_around_it(world: &World) {
    let (server, _) = leave_a_server(world, "tenure run --grace 0 --record outer -- tenure run --keep fixture");
    assert_includes(&world.read_json("outer"), json!({"retained": [{}], "cleanup": {"state": "clean", "ended": []}}));
    assert!(server.is_alive());
    world.run("tenure stop fixture").exits(0);
    world.assert_all_settled();
}

/// The server exits with its last pane, and each pane with the test.
const TMUX: &str = "tmux -f /dev/null -S tmux.socket";

/// Session A starts a daemon, B comes to use it, and A ends while B goes on.
fn share(world: &World, name: &str, start: &str, use_it: &str) {
    // A pipe, so that A returns only if the daemon's keeper has let go of its output.
    let script =
        format!("tenure session run --session a --record a -- sh -c '{start}; echo started; read go' 2>&1 | cat");
    let mut a = world.sh(script).start();
    a.expect("started");
    let script = format!("{use_it}; echo first $?; read go; {use_it}");
    let mut b = world.command("tenure session run --session b --").sh(script).start();
    assert_eq!(b.expect("first"), "0");
    a.say("go");
    a.finish().exits(0);
    let retained = json!([{"name": name, "session": "@shared"}]);
    assert_includes(&world.read_json("a"), json!({"retained": retained, "cleanup": {"state": "clean", "ended": []}}));
    b.say("go");
    b.finish().exits(0);
    world.run(format!("tenure run --session b -- tenure stop {name} --session @shared")).exits(3);
    world.sh(use_it).run().exits(0);
    world.run("tenure session end @shared").exits(0);
    assert!(!world.sh(use_it).run().status.success());
    world.assert_all_settled();
}

fn tmux_outlives_the_session_that_started_it(world: &World) {
    let pane = format!("{TMUX} has-session -t =b || {TMUX} -N new -d -s b fixture idle");
    share(world, "tmux", &format!("{TMUX} new -d fixture idle"), &format!("{{ {pane}; }}"));
}

fn sccache_outlives_the_session_that_started_it(world: &World) {
    let port = spare_port();
    let own = format!("SCCACHE_SERVER_PORT={port} SCCACHE_DIR=\"$PWD/cache\" SCCACHE_IDLE_TIMEOUT=120");
    let listens = format!("grep -q \":{port:04X} 00000000:0000 0A\" /proc/net/tcp");
    world.write("listens", format!("until {listens}; do :; done"));
    // `--start-server` of sccache 0.4 spawns the server before it opens the socket on which that reports, and so fails
    // now and then. This is how it runs the server.
    let start = format!("{own} SCCACHE_START_SERVER=1 sccache && timeout $FOREVER sh listens");
    // The listener is looked for first, because a client starts a server where it finds none.
    share(world, "sccache", &start, &format!("{listens} && {own} sccache --zero-stats"));
}

fn a_kept_daemon_is_announced(world: &World) {
    let start = format!("{TMUX} new -d 'fixture idle >up' && read -r _ <up");
    world.run("mkfifo up").exits(0);
    let said = world.command("tenure session run --").sh(&start).run();
    said.exits(0).mentions("kept tmux running for up to 7h59m").mentions("fixture idle (pid");
    assert!(world.is_anything_left());
    let (_, advice) = said.stderr.split_once("the user, but no agent, can end it: ").expect("advice");
    world.command(advice).env("CLAUDE_CODE_SESSION_ID", "one").run().exits(3);
    world.run(advice).exits(0);
    world.assert_all_settled();

    for silent in ["session run --quiet", "run --keep tmux"] {
        world.command(format!("tenure {silent} --record task --")).sh(&start).run().exits(0).is_quiet();
        let lease = &world.read_json("task")["retained"][0];
        world.run(format!("tenure stop {} --session {}", text(&lease["id"]), text(&lease["session"]))).exits(0);
    }
    let shim = world.command("tenure shim run --").sh(&start).run();
    assert!(!shim.exits(0).stderr.contains("kept"), "{}", shim.stderr);
    world.run("tenure stop tmux --session @shared").exits(0);
}

fn a_plain_run_ends_tmux(world: &World) {
    for verb in ["run", "session run --keep none"] {
        world.run(format!("tenure {verb} -- {TMUX} new -d fixture idle")).exits(0).mentions("tmux");
        world.assert_all_settled();
    }
}

fn tmux_lends_nobody_its_starters_session(world: &World) {
    world.run(format!("tenure session run --session a -- {TMUX} new -d fixture idle")).exits(0);
    world.run(format!("{TMUX} new -d tenure run --record pane -- true")).exits(0);
    eventually("the pane has run", || world.history().iter().any(|record| record["command"] == json!(["true"])));
    world.run("tenure run --record person -- true").exits(0);
    assert_eq!(world.read_json("pane")["session"], world.read_json("person")["session"]);
}
