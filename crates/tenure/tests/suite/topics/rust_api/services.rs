//! Services, runs that are bound to them, and ports.

use std::fs;

use super::Harness;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![a_service_is_started_restarted_and_stopped, a_run_is_bound_to_its_server]
            .on_each_backend()
            .by_each_user(),
    );
    suite.add(tests![
        a_failed_start_has_the_log_and_leaves_nothing,
        a_service_has_its_own_folder_and_variables,
        a_restart_rejects_a_run_that_exits_0,
        a_run_is_refused_without_its_service,
        a_stale_service_is_restarted_for_a_run,
        the_programs_own_requests_can_be_bound,
        only_the_sessions_own_port_is_released,
        a_release_spares_the_program_itself,
        wrong_options_start_nothing,
        what_needs_the_executable_says_so,
        an_installed_executable_gives_pinned_urls,
    ]);
    suite.add(tests![a_run_starts_its_stack_and_leaves_the_host_alone].needs(Need::Linux));
    suite.add(tests![private_ports_leave_the_host_outside].needs(Need::PrivatePorts).by_each_user());
}

const ASK_WEB: &str = "fixture ask $TENURE_URL_WEB";

#[track_caller]
fn assert_reached(run: &Value, server: &Process) {
    assert_includes(run, json!({"verdict": "pass", "output": {"text": format!("{}\n", server.pid)}}));
}

fn a_service_is_started_restarted_and_stopped(world: &World) {
    let mut harness = Harness::start(world);
    let first = harness.serve();
    assert_eq!((harness.ask("url"), harness.ask("service-port")), (json!(first.url), json!(first.port)));
    assert_eq!(harness.serve().id(), first.id());
    assert_eq!(harness.ask("find web"), first.id());

    let second = Served::from(harness.ask("restart"));
    first.assert_gone();
    assert_includes(&second.record, json!({"id": first.id(), "session": harness.session, "lease": {"generation": 2}}));

    assert_includes(&harness.ask("stop"), json!({"outcome": "stopped", "verdict": "pass"}));
    second.assert_gone();
    assert!(text(&harness.ask("logs")).contains(&format!("ready {}\n", second.server.pid)));
    assert_includes(&harness.ask("record"), json!({"outcome": "stopped"}));
    harness.refuses("url", "Failed", "is not running");
    harness.end();
}

fn a_failed_start_has_the_log_and_leaves_nothing(world: &World) {
    let mut harness = Harness::start(world);
    let failed = harness.sh("serve web", "fixture tree own_session </dev/null; echo no database; exit 7");
    assert!(failed["error"] == "Failed" && text(&failed["message"]).ends_with("no database"), "{failed}");
    world.assert_nothing_left();
    assert_includes(&harness.ask("report"), json!({"verdict": "fail"}));
    harness.end();
}

fn a_service_has_its_own_folder_and_variables(world: &World) {
    world.run("mkdir site").exits(0);
    let mut harness = Harness::start(world);
    let web = Served::from(harness.sh("serve web folder=site own=1", "echo $OWN >>seen; exec fixture listener"));
    web.assert_untouched();
    let web = Served::from(harness.ask("restart"));
    assert_eq!(world.read("site/seen"), "1\n1\n");
    assert_reached(&harness.sh("output with own=2", &format!("[ $OWN = 2 ] && {ASK_WEB}")), &web.server);
    harness.refuses("serve other folder=missing -- fixture listener", "System", "missing");
    harness.end();
}

fn a_run_is_bound_to_its_server(world: &World) {
    let mut harness = Harness::start(world);
    let web = harness.serve();
    for service in ["with", "with=web"] {
        let run = harness.sh(&format!("output {service}"), ASK_WEB);
        assert_reached(&run, &web.server);
        assert_includes(&run["attribution"][0], json!({"name": "web", "generation": 1, "verdict": "accepted"}));
    }
    assert_includes(&harness.ask("report"), json!({"verdict": "pass", "passed": 1, "retained": 1}));
    harness.end();
}

fn a_restart_rejects_a_run_that_exits_0(world: &World) {
    let mut harness = Harness::start(world);
    harness.serve();
    harness.sh("spawn with", "fixture await restarted");
    harness.ask("restart");
    world.write("restarted", "");
    let run = harness.ask("wait max");
    assert_includes(&run, json!({"verdict": "fail", "exit": {"code": 0}}));
    assert_includes(&run["attribution"][0], json!({"generation": 1, "verdict": "rejected"}));
    assert_includes(&harness.ask("finish"), json!({"verdict": "fail", "failed": 1}));
    harness.end();
}

fn a_run_is_refused_without_its_service(world: &World) {
    world.write("tenure.toml", "services.broken.command = 'echo a secret; exit 7'");
    let mut harness = Harness::start(world);
    for (service, reason) in [("web", "no service named web"), ("broken", "broken did not start")] {
        let run = harness.sh(&format!("output with={service}"), ": >ran");
        assert_includes(&run, json!({"outcome": "not_started", "verdict": "fail", "output": {"text": ""}}));
        assert!(text(&run["reason"]).contains(reason) && !text(&run["reason"]).contains("secret"), "{run}");
    }
    assert!(!world.path("ran").exists());
    harness.end();
}

fn a_stale_service_is_restarted_for_a_run(world: &World) {
    world.write("code.txt", "old");
    let mut harness = Harness::start(world);
    let old = Served::from(harness.ask("serve web sources=*.txt -- fixture listener"));
    world.write("code.txt", "newer");
    let run = harness.sh("output with fresh", ASK_WEB);
    old.assert_gone();
    assert_reached(&run, &Served::from(harness.ask("record")).server);
    assert_includes(&run["attribution"][0], json!({"generation": 2, "fresh": true}));
    harness.end();
}

fn the_programs_own_requests_can_be_bound(world: &World) {
    let mut harness = Harness::start(world);
    harness.serve();
    assert_eq!(harness.ask("bind"), "bound");
    harness.ask("restart");
    harness.refuses("unbind", "Failed", "restarted");

    assert_eq!(harness.ask("bind"), "bound");
    assert_includes(&harness.ask("unbind")["attribution"][0], json!({"generation": 2, "verdict": "accepted"}));
    // The second watch is no repeat of the first, and does not make up for it.
    assert_includes(&harness.ask("report"), json!({"verdict": "fail", "passed": 1, "failed": 1}));

    harness.ask("stop");
    harness.refuses("bind", "Failed", "is not running");
    harness.end();
}

/// `up` catches signals and starts guards, so the host must not be the one that does it.
fn a_run_starts_its_stack_and_leaves_the_host_alone(world: &World) {
    world.write("tenure.toml", "services.web.command = 'exec fixture listener after=go'");
    let mut harness = Harness::start(world);
    let host = harness.running.process.pid;
    let read = |name: &str| fs::read_to_string(format!("/proc/{host}/task/{host}/{name}")).unwrap();
    let handlers = || read("status").lines().find(|line| line.starts_with("SigCgt")).unwrap().to_owned();
    let before = (handlers(), read("children"));

    harness.send("output with=web -- sh -c", Some(ASK_WEB));
    eventually("the service is starting", || world.is_anything_left());
    assert_eq!(handlers(), before.0);
    world.write("go", "");
    let run = harness.answer();
    harness.ask("find web");
    assert_reached(&run, &Served::from(harness.ask("record")).server);

    harness.ask("serve other -- fixture listener");
    harness.ask("restart");
    assert_eq!((handlers(), read("children")), before);
    harness.end();
}

fn only_the_sessions_own_port_is_released(world: &World) {
    let (_stranger, strangers_port) = stranger(world, &format!("port={}", spare_port()));
    let others = world.serve("--session other web -- fixture listener");
    let mut harness = Harness::start(world);
    let own = harness.serve();
    for (port, owner) in [(strangers_port, "Unmanaged"), (others.port, "Other")] {
        assert_includes(&harness.ask(format!("port {port}"))[0], json!({"owner": owner}));
        harness.refuses(format!("release {port}"), "Denied", "cannot release");
        assert!(ask(&format!("127.0.0.1:{port}")).is_some());
    }
    let listeners = harness.ask(format!("port {}", own.port));
    assert_eq!(listeners, json!([{"owner": "Mine", "name": "web", "pid": own.server.pid}]));
    assert_eq!(harness.ask(format!("release {}", own.port)), "free");
    own.assert_gone();
    assert_eq!(harness.ask(format!("port {}", own.port)), json!([]));
    world.run("tenure session end other").exits(0);
}

/// Under `tenure run`, the program's own listener is one of its session's.
fn a_release_spares_the_program_itself(world: &World) {
    let mut harness = Harness::start_as(world, world.command("tenure run -- fixture harness"));
    let port = harness.ask("listen");
    harness.refuses(format!("release-as-current {port}"), "Failed", "which this command runs under");
    harness.end();
}

fn wrong_options_start_nothing(world: &World) {
    let mut harness = Harness::start(world);
    for (order, message) in [
        ("serve web ready=udp", "ready: 'udp' is not one of"),
        ("serve web port=0", "0 is no port"),
        ("serve web ttl=0", "a lease of 0"),
        ("serve web ttl=18446744073709551615", "3650 days"),
        ("serve web with=db", "only a task can be bound"),
        ("serve web keep", "a service has a lease already"),
        ("serve a/b", "a/b"),
        ("output with=a/b", "a/b"),
        ("output fresh", "need a service"),
    ] {
        harness.refuses(format!("{order} -- fixture listener"), "Usage", message);
    }
    harness.refuses("port 0", "Usage", "0 is no port");
    assert_eq!(world.history(), [] as [Value; 0]);
    harness.end();
}

fn what_needs_the_executable_says_so(world: &World) {
    world.write("code.txt", "");
    world.write("tenure.toml", "[services.web]\ncommand = 'exec fixture listener'\nsources = ['*.txt']\nwatch = true");
    let mut harness = Harness::start(world);
    let run = harness.sh("output with=web pinned", ": >ran");
    assert!(run["outcome"] == "not_started" && text(&run["reason"]).contains("install `tenure`"), "{run}");
    harness.ask("find web");
    assert!(text(&harness.ask("logs")).contains("install `tenure`"));
    harness.end();
}

fn an_installed_executable_gives_pinned_urls(world: &World) {
    let mut harness = Harness::start_as(world, world.command("fixture harness"));
    let web = harness.serve();
    harness.sh("spawn with pinned", "echo $TENURE_URL_WEB >draft; mv draft url; fixture await asked");
    eventually("the command has its URL", || world.path("url").exists());
    http::get(world.read("url").trim(), "/").has(200, &web.server.pid.to_string());
    world.write("asked", "");
    let run = harness.ask("wait max");
    assert_includes(&run["attribution"][0], json!({"verdict": "accepted", "evidence": ["listener", "proxy"]}));
    world.stop_proxy();
    harness.end();
}

fn private_ports_leave_the_host_outside(world: &World) {
    let (outside, port) = stranger(world, &format!("port={}", spare_port()));
    let ask_port = format!("fixture ask 127.0.0.1:{port}");
    let mut harness = Harness::start(world);
    let web = harness.ask(format!("serve web private port={port} -- fixture listener"));
    assert_includes(&web, json!({"containment": {"private_ports": true}, "lease": {"port": port}}));
    let logs = harness.ask("logs");
    let inside =
        Process::open(text(&logs).lines().find_map(|line| line.strip_prefix("ready ")).unwrap().parse().unwrap());

    assert_reached(&harness.sh("output private", &ask_port), &inside);
    assert_reached(&harness.sh("output with", ASK_WEB), &inside);
    assert_reached(&harness.sh("output", &ask_port), &outside.process);
    assert_eq!(harness.ask("service-port"), port);
    // The service's own URL would lead the program to the stranger.
    harness.refuses("url", "System", "install `tenure`");
    outside.signal(Signal::KILL);
    harness.end();
}
