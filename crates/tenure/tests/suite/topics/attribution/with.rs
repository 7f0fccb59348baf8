//! `with` binds a result to the generations and builds that stood behind the whole run.

use super::{Proxy, forger, lease, listener_of, log_of, serve};
use crate::support::http::{get, port_of};
use crate::support::{
    COMMIT, Finished, Need, Process, Running, Signal, Suite, Value, World, assert_includes, eventually, json, tests,
    text,
};

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![an_undisturbed_run_is_accepted, a_restart_fails_a_pass, a_listener_that_comes_and_goes_fails_a_pass]
            .on_each_backend(),
    );
    suite.add(tests![
        a_death_fails_a_pass,
        a_replaced_listener_fails_a_pass,
        the_commands_own_failure_comes_first,
        tests_are_not_sent_to_a_stranger,
        a_missing_service_takes_the_place_of_an_earlier_pass,
        missing_services_are_started_from_the_file,
        a_pinned_run_needs_a_request_of_its_own,
        a_marker_can_be_required,
        a_run_that_was_not_watched_is_unknown,
        bad_input_is_refused,
    ]);
    suite.add(tests![it_works_in_a_sandbox_that_hides_the_service].needs(Need::Namespaces).needs(Need::Seccomp));
    suite.add(tests![the_build_is_that_of_the_generations_start].needs(Need::Program("git")));
}

/// A run against session a's service that lasts until it is told its exit code.
fn begin(world: &World, options: &str) -> Running {
    let mut run =
        world.command(format!("tenure with web --session a --record r.json {options} -- fixture tree")).start();
    run.ready();
    run
}

fn end(mut run: Running, code: &str) -> Finished {
    run.say(code);
    run.finish()
}

fn attribution(world: &World) -> Value {
    world.read_json("r.json")["attribution"][0].take()
}

/// The command passes, and neither the status, the record nor the report says so.
#[track_caller]
fn assert_rejected(world: &World, run: Running, reason: &str) {
    end(run, "0").exits(1).mentions(reason);
    let attribution = json!([{"verdict": "rejected", "generation": 1}]);
    let expected = json!({"outcome": "failed", "exit": {"code": 0}, "tenure_exit": 1, "attribution": attribution});
    assert_includes(&world.read_json("r.json"), expected.clone());
    let failed = world.run("tenure report --session a --json").exits(1).json()["failed"].take();
    assert_includes(&failed[0], expected);
}

fn an_undisturbed_run_is_accepted(world: &World) {
    let url = serve(world, "a", "");
    let api = world.run("tenure serve my-api --session a -- fixture site name=api").exits(0).stdout.clone();
    serve(world, "b", "");
    let script = "echo $TENURE_URL_WEB $TENURE_PORT_WEB $TENURE_URL_MY_API";
    let run = world.command("tenure with web my-api web --session a --name e2e --").sh(script);
    run.run().exits(0).is_quiet().prints(&format!("{url} {} {api}", port_of(&url)));
    let accepted = |name| json!({"name": name, "session": "a", "generation": 1, "verdict": "accepted", "reason": null, "evidence": ["listener"]});
    assert_includes(&world.last_record(), json!({"name": "e2e", "attribution": [accepted("web"), accepted("my-api")]}));
    assert_eq!(log_of(world, "a-1"), "");
    world.run("tenure report --session a").exits(0);

    // What happens to another session's service of the same name does not count.
    let run = begin(world, "");
    world.run("tenure restart web --session b").exits(0);
    end(run, "0").exits(0);
}

fn a_restart_fails_a_pass(world: &World) {
    let url = serve(world, "a", "");
    let mut unbound = world.command("tenure run --session b -- fixture tree").start();
    unbound.ready();
    let run = begin(world, "");
    world.run("tenure restart web --session a").exits(0);
    get(&url, "/").has(200, "a-2");
    assert_rejected(world, run, "now at generation 2");
    // Without `with`, nothing notices.
    end(unbound, "0").exits(0);
}

fn a_death_fails_a_pass(world: &World) {
    let server = listener_of(world, &serve(world, "a", ""));
    let run = begin(world, "");
    server.signal(Signal::KILL);
    eventually("the service is over", || world.live().len() == 1);
    assert_rejected(world, run, "has ended");
}

fn a_replaced_listener_fails_a_pass(world: &World) {
    let url = serve(world, "a", "");
    let run = begin(world, "");
    get(&url, "/reopen");
    get(&url, "/").has(200, "a-1");
    assert_rejected(world, run, "lost its listener");
}

fn lookout(run: &Running) -> Process {
    let mut found = None;
    eventually("the port is watched", || {
        let mut helpers = run.process.children().flat_map(|keeper| keeper.children().collect::<Vec<_>>());
        found = helpers.find(|helper| helper.read("comm") == "tenure-lookout\n");
        found.is_some()
    });
    found.unwrap()
}

/// Both ends of the run look the same, so a check at the ends alone would accept it.
fn a_listener_that_comes_and_goes_fails_a_pass(world: &World) {
    let url = serve(world, "a", "");
    let run = begin(world, "");
    let lookout = lookout(&run);
    let forger = forger(world, &format!("127.0.0.2:{}", port_of(&url)), &lease(world, "a")["marker"]);
    eventually("the lookout has written a report", || !lookout.read("io").contains("syscw: 0\n"));
    drop(forger);
    assert_rejected(world, run, "listened on 127.0.0.2");
}

fn the_commands_own_failure_comes_first(world: &World) {
    serve(world, "a", "");
    let run = begin(world, "");
    world.run("tenure restart web --session a").exits(0);
    end(run, "7").exits(7).mentions("rejected");
    assert_includes(&attribution(world), json!({"verdict": "rejected"}));
}

fn tests_are_not_sent_to_a_stranger(world: &World) {
    let url = serve(world, "a", "marked");
    get(&url, "/close");
    let _forger = forger(world, &url, &lease(world, "a")["marker"]);
    let run = world.run("tenure with web --session a --require-marker --record r.json -- touch ran");
    run.exits(1).mentions("outside every workload");
    assert_includes(
        &world.read_json("r.json"),
        json!({"outcome": "not_started", "attribution": [{"verdict": "rejected"}]}),
    );
    assert!(!world.path("ran").exists() && log_of(world, "forger").is_empty());
}

fn a_missing_service_takes_the_place_of_an_earlier_pass(world: &World) {
    serve(world, "a", "");
    let line = "tenure with web --session a --record r.json -- true";
    world.run(line).exits(0);
    world.run("tenure stop web --session a").exits(0);
    serve(world, "b", "");
    world.run(line).exits(1).mentions("web");
    assert_includes(&world.read_json("r.json"), json!({"outcome": "not_started", "tenure_exit": 1}));
    world.run("tenure report --session a").exits(1);
}

fn missing_services_are_started_from_the_file(world: &World) {
    let _proxy = Proxy(world);
    let file = r#"
        services.api = { command = "fixture site name=api" }
        services.web = { command = "fixture site", needs = ["api"] }
        services.broken = { command = "echo no database; exit 9" }
    "#;
    world.write("tenure.toml", file);
    let script = "echo at $TENURE_URL_WEB; grep SigBlk /proc/self/status; exec fixture tree";
    let mut run = world.command("tenure with web --pinned --session a --").sh(script).start();
    get(&run.expect("at"), "/").has(200, "a-1");
    assert_eq!(run.expect("SigBlk:"), "0".repeat(16));
    end(run, "0").exits(0);
    assert_includes(&world.live().into(), json!([{"name": "api"}, {"name": "web"}, {"name": "proxy"}]));
    world.run("tenure with web api --session a -- true").exits(0).is_quiet();
    assert_includes(&world.last_record(), json!({"attribution": [{"generation": 1}, {"generation": 1}]}));

    world.run("tenure with web broken --session a --record r.json -- touch ran").exits(1).mentions("no database");
    assert_includes(&world.read_json("r.json"), json!({"outcome": "not_started"}));
    assert!(!world.path("ran").exists());
}

fn a_pinned_run_needs_a_request_of_its_own(world: &World) {
    let (proxy, direct) = (Proxy(world), serve(world, "a", ""));
    let script = "echo at $TENURE_URL_WEB; exec fixture tree";
    let mut run =
        world.command("tenure with web --pinned --session a --name e2e --record r.json --").sh(script).start();
    let url = run.expect("at");
    assert_eq!(url, proxy.url("pinned", "a"));
    get(&url, "/").has(200, "a-1");
    end(run, "0").exits(0);
    assert_includes(&attribution(world), json!({"verdict": "accepted", "evidence": ["listener", "proxy"]}));

    let run = begin(world, "--pinned --name e2e");
    get(&direct, "/").has(200, "a-1");
    get(&proxy.url("stable", "a"), "/").has(200, "a-1");
    end(run, "0").exits(2).mentions("no request");
    assert_includes(&attribution(world), json!({"verdict": "unknown", "evidence": ["listener"]}));
    world.run("tenure report --session a").exits(2);
    // Here the status is the command's own, and so tells nothing.
    end(begin(world, "--pinned --name e2e --ok-codes 2"), "2").exits(2);
    world.run("tenure report --session a").exits(2);
}

fn a_marker_can_be_required(world: &World) {
    for (session, settings, code, expected) in [
        ("a", "marked", 0, json!({"verdict": "accepted", "evidence": ["listener", "marker"]})),
        ("b", "", 2, json!({"verdict": "unknown", "evidence": ["listener"]})),
    ] {
        serve(world, session, settings);
        world.run(format!("tenure with web --require-marker --session {session} --record r.json -- true")).exits(code);
        assert_includes(&attribution(world), expected);
    }
}

fn a_run_that_was_not_watched_is_unknown(world: &World) {
    serve(world, "a", "");
    let run = begin(world, "");
    let helper = lookout(&run);
    helper.signal(Signal::KILL);
    helper.wait_until_gone();
    end(run, "0").exits(2).mentions("not watched");

    let run = begin(world, "");
    lookout(&run).parent().signal(Signal::KILL);
    run.finish().exits(2);
    assert_includes(&attribution(world), json!({"name": "web", "verdict": "unknown"}));
}

fn it_works_in_a_sandbox_that_hides_the_service(world: &World) {
    let url = serve(world, "a", "");
    let sandboxed = "fixture with pid-namespace deny=socket -- tenure with web --session a --record r.json --";
    world.run(format!("{sandboxed} true")).exits(0);
    assert_includes(&attribution(world), json!({"verdict": "accepted", "evidence": ["listener"]}));
    let mut run = world.command(format!("{sandboxed} fixture tree")).start();
    run.expect("ready");
    get(&url, "/reopen");
    assert_rejected(world, run, "lost its listener");
}

fn bad_input_is_refused(world: &World) {
    world.run("tenure with web true").exits(125).mentions("-- <COMMAND>");
    world.run("tenure with -- true").exits(125).mentions("NAME");
    world.run("tenure with a-b a_b -- true").exits(125).mentions("TENURE_URL_A_B");
    let many: String = (0..33).map(|number| format!("s{number} ")).collect();
    world.run(format!("tenure with {many} -- true")).exits(125).mentions("at most 32");
}

fn the_build_is_that_of_the_generations_start(world: &World) {
    let commit = || {
        let script = format!("git init -q && {COMMIT} && git rev-parse HEAD");
        world.sh(script).run().exits(0).stdout.trim().to_owned()
    };
    let build = || {
        end(begin(world, ""), "0").exits(0);
        attribution(world)["build"].take()
    };
    let restart = || _ = world.run("tenure restart web --session a").exits(0);
    serve(world, "a", "");
    world.write(".gitignore", "*.log\nr.json\n");
    let first = commit();
    assert_eq!(build(), Value::Null);
    restart();
    world.write("source", "1");
    assert_eq!(build(), json!({"commit": first, "dirty": false}));
    restart();
    let second = commit();
    assert_eq!(build(), json!({"commit": first, "dirty": true}));
    restart();
    assert_eq!(text(&build()["commit"]), second);
}
