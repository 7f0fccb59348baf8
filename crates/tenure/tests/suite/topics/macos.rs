//! The `darwin` back end on Linux, with what macOS 27 and sandboxes refuse put in. Every other test of that back end
//! has macOS 27's too.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;

use rustix::net::{self, AddressFamily, SocketType};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        a_service_works_without_the_table_of_sockets,
        a_port_that_cannot_be_tried_is_not_called_free,
        a_sweep_works_into_and_out_of_a_sandbox,
        a_guard_that_cannot_rename_itself_still_binds_its_command,
        an_orphan_whose_environment_is_hidden_is_not_called_clean,
        a_sandbox_that_hides_the_workload_is_refused,
        a_service_is_not_moved_into_a_sandbox,
    ];
    suite.add(tests.on(&[Backend::DARWIN]).needs(Need::Linux).by_each_user());
    let tests = tests![a_sandbox_that_hides_outsiders_runs_tasks_and_refuses_services, nor_does_it_sweep_them];
    suite.add(tests.on(&[Backend::DARWIN]).needs(Need::Seccomp));
    let tests = tests![a_sweep_that_may_not_signal_leaves_the_work_to_another];
    suite.add(tests.on(&[Backend::DARWIN]).needs(Need::Fence));
    let tests = tests![
        another_users_port_is_never_free,
        nor_is_a_worker_accepted_while_they_have_its_port,
        nor_a_server_whose_connections_they_get,
    ];
    suite.add(tests.on(&[Backend::DARWIN]).needs(Need::Linux).needs(Need::ForeignCgroup).by(User::Ordinary));
    suite.add(tests![only_a_debug_build_simulates].needs(Need::Linux));
}

/// What the sandboxes of Codex and Claude Code refuse, where they allow a server at all.
const SANDBOX: &str = "no-socket-table,no-boot-id,no-rename";

fn with<'a>(world: &'a World, refusals: &str, line: impl AsRef<str>) -> Launch<'a> {
    world.command(line).env(SIMULATE, refusals)
}

fn a_service_works_without_the_table_of_sockets(world: &World) {
    for refusals in ["own-sockets", SANDBOX] {
        let run = |line: &str| with(world, refusals, line).run();
        let web = Served::from(run("tenure serve web --json -- fixture listener daemon").exits(0).json());
        let port = format!("tenure port {} --json", web.port);
        assert_includes(&run(&port).json()["listeners"], json!([{"owner": "mine", "pid": web.server.pid}]));
        run("tenure with web -- true").exits(0);
        run(&format!("{port} --release")).exits(0);
        web.assert_gone();
        assert_eq!(run(&port).json()["listeners"], json!([]));
    }
}

/// The listener is root's, so no descriptor of it can be read.
fn another_users_port_is_never_free(world: &World) {
    for (refusals, ip) in [("own-sockets", "127.0.0.1"), (SANDBOX, "127.0.0.2")] {
        let port = spare_port();
        let _listener = TcpListener::bind((ip, port)).unwrap();
        let run = |line: String| with(world, refusals, line).run();
        let found = run(format!("tenure port {port} --json")).json();
        assert_includes(&found["listeners"], json!([{"owner": "unknown", "address": null}]));
        run(format!("tenure port {port} --release")).exits(2);

        let kill = json!({"command": format!("fuser -k {port}/tcp")});
        let event =
            json!({"hook_event_name": "PreToolUse", "session_id": "a", "tool_name": "Bash", "tool_input": kill});
        world.write("event", event.to_string());
        let answer = world.sh("tenure hook claude <event").env(SIMULATE, refusals).run().json();
        assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "deny");
    }
}

fn nor_is_a_worker_accepted_while_they_have_its_port(world: &World) {
    let (port, run) = (spare_port(), |line: &str| with(world, "own-sockets", line).run());
    run(&format!("tenure serve web --port {port} --ready none -- fixture idle")).exits(0);
    run("tenure with web -- true").exits(0);
    let _listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    run("tenure with web -- true").exits(2).mentions("can't be seen");
    run("tenure stop web").exits(0);
}

fn nor_a_server_whose_connections_they_get(world: &World) {
    let (port, run) = (spare_port(), |line: &str| with(world, "own-sockets", line).run());
    run(&format!("tenure serve web --port {port} -- fixture listener at=0.0.0.0 reuse")).exits(0);
    run("tenure with web -- true").exits(0);
    // On macOS root may bind under anyone's wildcard. Linux asks that the socket have the same owner.
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC).unwrap();
    std::os::unix::fs::fchown(&socket, Some(world.path("").metadata().unwrap().uid()), None).unwrap();
    net::sockopt::set_socket_reuseport(&socket, true).unwrap();
    net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], port))).unwrap();
    net::listen(&socket, 1).unwrap();
    run("tenure with web -- true").exits(2).mentions("can't be seen");
    run("tenure stop web").exits(0);
}

fn a_service_is_not_moved_into_a_sandbox(world: &World) {
    let define = |word: &str| {
        world.write(
            "tenure.toml",
            format!("services.web = {{ command = 'exec fixture listener {word}', reloads = true }}"),
        );
    };
    define("first");
    let web = Served::from(world.run("tenure up --json").exits(0).json()[0].take());
    define("second");
    with(world, SANDBOX, "tenure with web -- true").run().exits(3).mentions("outside the sandbox");
    web.assert_untouched();
    world.run("tenure down").exits(0);
}

fn a_port_that_cannot_be_tried_is_not_called_free(world: &World) {
    let line = format!("tenure port {}", spare_port());
    for (refusals, words) in [
        ("no-socket-table", "is free"),
        ("no-socket-table,no-bind", "cannot try to bind"),
        ("no-socket-table,no-process-list", "cannot list the listening sockets"),
    ] {
        let said = with(world, refusals, &line).run().stdout;
        assert!(said.contains(words), "{refusals}: {said}");
    }
}

fn a_sweep_works_into_and_out_of_a_sandbox(world: &World) {
    for (of_run, of_sweep) in [(SANDBOX, SANDBOX), (SANDBOX, "own-sockets"), ("own-sockets", SANDBOX)] {
        let mut run = with(world, of_run, "tenure run -- fixture tree double_fork").start();
        let keeper = run.ready().parent();
        kill_pair(&keeper, &keeper.parent());
        assert!(world.is_anything_left());
        with(world, of_sweep, "tenure sweep").run().exits(0);
        world.assert_nothing_left();
        assert_includes(&world.last_record(), json!({"outcome": "unknown", "cleanup": {"state": "clean"}}));
    }
}

/// The fence stands for a sandbox, which denies signals to all that is outside it.
fn a_sweep_that_may_not_signal_leaves_the_work_to_another(world: &World) {
    let mut run = with(world, SANDBOX, "tenure run -- fixture tree double_fork").start();
    let keeper = run.ready().parent();
    kill_pair(&keeper, &keeper.parent());
    with(world, SANDBOX, "tenure run --fence -- tenure sweep").run().exits(2);
    assert!(world.is_anything_left());
    world.run("tenure sweep").exits(0);
    world.assert_nothing_left();
}

/// The copy stands for a program that uses the library.
fn a_guard_that_cannot_rename_itself_still_binds_its_command(world: &World) {
    let web = world.serve("web --session b -- fixture listener");
    world.sh(r#"cp "$(command -v tenure)" host"#).run().exits(0);
    with(world, SANDBOX, "./host run --session a -- env -u TENURE_SESSION tenure stop web --session b").run().exits(3);
    web.assert_untouched();
    world.run("tenure stop web --session b").exits(0);
}

fn an_orphan_whose_environment_is_hidden_is_not_called_clean(world: &World) {
    let script = "echo ready $$; read go; (fixture idle &); : >orphaned; read go";
    let mut run = with(world, "no-environments", "tenure run --").sh(script).start();
    let keeper = run.ready().parent();
    keeper.freeze_with_front();
    run.say("go");
    let orphan = run.ready();
    eventually("it is an orphan", || world.path("orphaned").exists());
    keeper.continue_with_front();
    run.say("go");
    run.finish().exits(0).mentions(&format!("pid {}", orphan.pid));
    assert_includes(&world.last_record()["cleanup"], json!({"state": "unknown", "suspects": [{"pid": orphan.pid}]}));
}

fn a_sandbox_that_hides_the_workload_is_refused(world: &World) {
    for refusals in ["no-process-list", "no-others"] {
        for verb in ["run", "serve web"] {
            with(world, refusals, format!("tenure {verb} -- touch ran")).run().exits(125).mentions("process-info*");
        }
    }
    assert!(!world.path("ran").exists());
    assert_eq!(world.live(), [] as [Value; 0]);
}

fn a_sandbox_that_hides_outsiders_runs_tasks_and_refuses_services(world: &World) {
    // The filter sets the flag that stands for being in the sandbox.
    let inside = |words: &str| {
        with(world, &format!("{SANDBOX},no-outsiders"), format!("fixture with deny=landlock -- tenure {words}")).run()
    };
    inside("run -- fixture tree double_fork").exits(0);
    world.assert_nothing_left();
    assert_includes(&world.last_record()["cleanup"], json!({"state": "clean", "ended_count": 1}));
    inside("serve web -- fixture listener").exits(125).mentions("hides other processes");
    assert_includes(
        &inside(&format!("port {} --json", spare_port())).json()["listeners"],
        json!([{"owner": "unknown"}]),
    );
}

fn nor_does_it_sweep_them(world: &World) {
    let mut run = with(world, SANDBOX, "tenure run -- fixture tree double_fork").start();
    let keeper = run.ready().parent();
    kill_pair(&keeper, &keeper.parent());
    with(world, &format!("{SANDBOX},no-outsiders"), "fixture with deny=landlock -- tenure sweep").run().exits(2);
    assert!(world.is_anything_left());
    world.run("tenure sweep").exits(0);
    world.assert_nothing_left();
}

fn only_a_debug_build_simulates(world: &World) {
    let is_debug_build = !world.run("tenure run --backend darwin -- true").stderr.contains("is for macOS");
    let said = with(world, "own-sockets,no-bind", format!("tenure port {}", spare_port())).run().stdout;
    assert_eq!(said.contains("is free"), !is_debug_build, "{said}");
}
