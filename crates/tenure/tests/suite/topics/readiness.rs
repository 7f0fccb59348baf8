//! When `serve` returns, and what a start that fails leaves.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let everywhere = tests![a_failed_start_shows_its_log_and_leaves_nothing, a_strangers_answer_is_not_readiness];
    suite.add(everywhere.on_each_backend().by_each_user());
    suite.add(tests![a_timeout_says_what_was_missing, a_caller_that_gives_up_ends_the_start].on_each_backend());
    suite.add(tests![a_hidden_listener_is_known_by_its_cgroup].on(&[Backend::CGROUP]).by(User::Ordinary));
    suite.add(tests![
        exit_0_with_nothing_left_is_a_failed_start,
        http_waits_for_a_good_status,
        http_asks_as_curl_does,
        a_timeout_names_the_last_status,
        a_line_that_was_meant_for_a_shell_gets_advice,
        a_command_and_a_log_line_can_be_the_test,
        an_old_log_line_does_not_count,
        a_log_line_does_not_lease_a_strangers_port,
        a_daemon_may_hold_the_port_for_it,
        an_unproven_address_counts_also_for_what_needs_it,
        a_daemon_may_let_go_of_the_port_after_a_restart_has_begun,
        another_workload_never_holds_the_port_for_it,
        nor_does_a_program_that_held_it_before,
        a_service_needs_no_listener,
        the_lease_has_the_port_that_was_really_taken,
        a_taken_port_is_only_a_wish,
        a_strict_port_allows_no_other,
        a_long_wait_shows_progress_on_a_terminal,
    ]);
}

fn a_failed_start_shows_its_log_and_leaves_nothing(world: &World) {
    let script = "fixture tree double_fork </dev/null; seq 100; printf 'no \\033]0;x\\007database\\n' >&2; exit 7";
    let failed = world.command("tenure serve web --restart always --").sh(script).run();
    world.assert_all_settled();
    failed.exits(1).prints("").mentions("100\nno ").mentions("database");
    assert!(!failed.stderr.contains("\n50\n"));
    assert_printable(&failed.stderr);
    assert_includes(&world.show("web"), json!({"outcome": "failed", "exit": {"code": 7}, "attempts": [{}]}));
    world.run("tenure serve web -- no-such-program").exits(127).mentions("no-such-program");
    world.assert_all_settled();
}

fn a_strangers_answer_is_not_readiness(world: &World) {
    let port = spare_port();
    let other = world.serve(format!("web --session b --port {port} -- fixture listener"));
    for test in ["tcp", "http:/", "cmd:true", "log:ready"] {
        let options = format!("--port {port} --strict-port --ready {test} --ready-timeout 150ms");
        world.run(format!("tenure serve web {options} -- fixture idle")).exits(124).mentions("session b");
    }
    other.assert_untouched();
}

fn a_timeout_says_what_was_missing(world: &World) {
    world
        .run("tenure serve web --ready-timeout 50ms -- fixture idle")
        .exits(124)
        .mentions("listen")
        .mentions("--ready");
    let hanging = world.command("tenure serve web --ready-timeout 200ms --ready").arg("cmd:fixture idle");
    hanging.arg("--").sh("exec fixture listener").run().exits(124).mentions("--ready command");
    world.assert_all_settled();
}

fn a_caller_that_gives_up_ends_the_start(world: &World) {
    let caller = world.command("tenure serve web -- fixture idle").start();
    world.await_log("web", "ready");
    caller.signal_group(Signal::INT);
    caller.finish().dies_of(Signal::INT);
    world.wait_until_all_settled();
    assert_includes(&world.show("web"), json!({"outcome": "interrupted"}));
}

fn a_hidden_listener_is_known_by_its_cgroup(world: &World) {
    let web = world.serve("web -- fixture listener hidden");
    world.run(format!("tenure port {} --release --session b", web.port)).exits(3);
    world.run(format!("tenure port {} --release", web.port)).exits(0);
    world.assert_all_settled();
}

fn exit_0_with_nothing_left_is_a_failed_start(world: &World) {
    world.run("tenure serve web -- true").exits(1).mentions("before it was ready");
    assert_includes(&world.show("web"), json!({"outcome": "failed"}));
}

fn http_waits_for_a_good_status(world: &World) {
    let caller = world.command("tenure serve web --json --ready http:/health -- fixture listener healthy=up").start();
    world.await_log("web", "answered 503\nanswered 503");
    assert!(caller.process.is_alive());
    world.write("up", "");
    Served::from(caller.finish().exits(0).json());
}

fn http_asks_as_curl_does(world: &World) {
    world.serve("web --ready http:/ -- fixture listener needs-accept");
}

fn a_timeout_names_the_last_status(world: &World) {
    let line = "tenure serve web --ready http:/ --ready-timeout 3s -- fixture listener healthy=never";
    world.run(line).exits(124).mentions("its last HTTP status was 503");
}

fn a_line_that_was_meant_for_a_shell_gets_advice(world: &World) {
    world.run("tenure serve -- npm run dev").exits(127).mentions("`tenure serve NAME -- npm run dev`");
    world.command("tenure serve web --").arg("npm run dev").run().exits(127).mentions("`-- sh -c 'npm run dev'`");
    world.run("tenure serve web -- A=1 npm start").exits(127).mentions("`-- env A=1 …`");
    assert!(!world.run("tenure serve absent -- absent").exits(127).stderr.contains("write `"));
}

fn a_command_and_a_log_line_can_be_the_test(world: &World) {
    world.write("test", "echo $1 >>tried; [ -e up ]");
    let launch = world.command("tenure serve db --json --ready").arg("cmd:sh test {port}");
    let caller = launch.arg("--").sh("exec fixture listener").start();
    eventually("the test has failed twice", || world.path("tried").exists() && world.read("tried").lines().count() > 2);
    eventually("it listens", || world.run("tenure logs db").stdout.contains("listening"));
    assert!(caller.process.is_alive());
    world.write("up", "");
    let db = Served::from(caller.finish().exits(0).json());
    assert!(world.read("tried").starts_with(&format!("{}\n", db.port)));
    world.serve(r"web --ready log:^listening\s\d+$ -- fixture listener");
}

fn an_old_log_line_does_not_count(world: &World) {
    world.run("tenure serve web --ready log:ready -- fixture idle").exits(0);
    world.run("tenure stop web").exits(0);
    // Nor does the line with which Tenure itself opens a generation.
    world.run("tenure serve web --ready log:ready|started --ready-timeout 200ms -- sleep $FOREVER").exits(124);
}

fn a_log_line_does_not_lease_a_strangers_port(world: &World) {
    let port = spare_port();
    let script = "echo waiting; until [ -e taken ]; do sleep 0.01; done; exec fixture listener next after=go";
    let caller =
        world.command(format!("tenure serve web --json --port {port} --ready log:^ready --")).sh(script).start();
    world.await_log("web", "waiting");
    let _person = stranger(world, &format!("port={port}"));
    world.write("taken", "");
    world.await_log("web", "ready");
    assert!(!caller.process.ends_within(millis(100)));
    world.write("go", "");
    assert_eq!(Served::from(caller.finish().exits(0).json()).port, port + 1);
}

/// Starts a service that, like `docker run -p`, has no listener of its own, and prints its line once `take_port` is done.
fn serve_through<T>(world: &World, options: &str, take_port: impl FnOnce(u16) -> T) -> (Finished, T) {
    let port = spare_port();
    let script = format!("echo asks {port}; until [ -e {port} ]; do sleep 0.01; done; exec fixture idle");
    let caller = world.command(format!("tenure serve web --json --port {port} {options} --")).sh(script).start();
    world.await_log("web", &format!("asks {port}"));
    let holder = take_port(port);
    world.write(&port.to_string(), "");
    (caller.finish(), holder)
}

fn a_daemon_may_hold_the_port_for_it(world: &World) {
    let daemon = |port| stranger(world, &format!("port={port}")).0;
    for options in ["--ready log:^ready", "--ready cmd:ls<{port} --strict-port"] {
        let (served, daemon) = serve_through(world, options, daemon);
        served.exits(0).mentions(&format!("pid {}", daemon.process.pid)).mentions("unproven");
        assert_includes(&served.json(), json!({"outcome": "running", "lease": {"url": null}}));
        assert!(!world.run("tenure with web -- true").status.success());
        assert_ne!(world.last_record()["attribution"][0]["verdict"], "accepted");
        assert!(daemon.process.is_alive());
        daemon.signal(Signal::KILL);
        daemon.finish().dies_of(Signal::KILL);
        world.run("tenure with web -- true").exits(2).mentions("outside its tree");
        world.run("tenure stop web").exits(0);
    }
    let (failed, daemon) = serve_through(world, "--ready-timeout 4s", daemon);
    failed.exits(124).mentions(&format!("held by pid {} outside its tree", daemon.process.pid)).mentions("cmd:");
}

fn an_unproven_address_counts_also_for_what_needs_it(world: &World) {
    let port = spare_port();
    let db = format!("command = 'echo asks; exec fixture idle'\nport = {port}\nready = 'cmd:test -e taken'");
    let api = "command = 'exec fixture listener'\nneeds = 'web'";
    world.write("tenure.toml", format!("[services.web]\n{db}\n[services.api]\n{api}"));
    let up = world.command("tenure up").start();
    world.await_log("web", "asks");
    let _daemon = stranger(world, &format!("port={port}"));
    world.write("taken", "");
    up.finish().exits(0).mentions("unproven");
    world.run("tenure with api -- true").exits(2);
    assert_includes(&world.last_record(), json!({"attribution": [{}, {"name": "web", "verdict": "unknown"}]}));
    world.run("tenure down").exits(0);
}

fn a_daemon_may_let_go_of_the_port_after_a_restart_has_begun(world: &World) {
    let (served, old) = serve_through(world, "--ready log:^ready", |port| stranger(world, &format!("port={port}")));
    served.exits(0);
    let restart = world.command("tenure restart web").start();
    world.await_log("web", "generation 2 started");
    old.0.signal(Signal::KILL);
    old.0.finish().dies_of(Signal::KILL);
    let _new = stranger(world, &format!("port={}", old.1));
    restart.finish().exits(0);
    world.run("tenure stop web").exits(0);
}

fn another_workload_never_holds_the_port_for_it(world: &World) {
    let other = |port| world.serve(format!("web --session b --port {port} --strict-port -- fixture listener"));
    let (failed, other) = serve_through(world, "--ready log:^ready --ready-timeout 4s", other);
    assert!(!failed.exits(124).mentions("session b").stderr.contains("no line"));
    other.assert_untouched();
}

fn nor_does_a_program_that_held_it_before(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    let options = format!("--port {port} --strict-port --ready cmd:true --ready-timeout 2s");
    let failed = world.run(format!("tenure serve web {options} -- fixture idle"));
    failed.exits(124).mentions(&format!("pid {}", person.process.pid));
}

fn a_service_needs_no_listener(world: &World) {
    let record = world.run("tenure serve web --ready none --json -- fixture listener after=go").exits(0).json();
    assert_includes(&record, json!({"outcome": "running", "lease": {"url": null}}));
    world.run("tenure url web").exits(1).mentions("not listening");
    world.write("go", "");
    world.await_log("web", "listening");
    assert_eq!(ask(&world.run("tenure url web").exits(0).stdout).unwrap().marker, record["lease"]["marker"]);
}

fn the_lease_has_the_port_that_was_really_taken(world: &World) {
    let (_person, port) = stranger(world, &format!("port={}", spare_port()));
    assert_eq!(world.serve(format!("web --port {port} -- fixture listener port={port} next")).port, port + 1);
}

fn a_taken_port_is_only_a_wish(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    let served = world.run(format!("tenure serve web --json --port {port} -- fixture listener"));
    served.exits(0).mentions(&format!("pid {}", person.process.pid));
    assert_ne!(Served::from(served.json()).port, port);
}

fn a_strict_port_allows_no_other(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    for settings in ["plain", "next"] {
        let failed = world.run(format!("tenure serve web --port {port} --strict-port -- fixture listener {settings}"));
        failed.exits(1).mentions(&format!("pid {}", person.process.pid));
    }
    assert_eq!(ask(&format!("127.0.0.1:{port}")).unwrap().pid, person.process.pid);
    assert_eq!(world.live(), [] as [Value; 0]);
}

fn a_long_wait_shows_progress_on_a_terminal(world: &World) {
    world.write("server", "echo compiling; exec fixture listener after=go$TENURE_GENERATION >/dev/null");
    let line = "tenure serve web -- sh server";
    let (first, mut screen) = world.command(line).start_in_terminal();
    world.await_log("web", "compiling");
    let ((second, mut second_screen), piped) = (world.command(line).start_in_terminal(), world.command(line).start());
    screen.expect("waiting for web");
    screen.expect("compiling");
    second_screen.expect("waiting for web");
    world.write("go1", "");
    assert!(screen.expect("tenure: ").ends_with("\x1b[K"), "the line is erased");
    first.finish().exits(0);
    second.finish().exits(0);
    assert!(!piped.finish().exits(0).stderr.contains("waiting"));

    let (restart, mut screen) = world.command("tenure restart web").start_in_terminal();
    screen.expect("waiting for web");
    world.write("go2", "");
    restart.finish().exits(0);
}
