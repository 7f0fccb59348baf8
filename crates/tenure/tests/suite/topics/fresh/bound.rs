//! What `with` binds besides the named listener, and addresses that come and go.

use std::fs;
use std::net::{TcpListener, TcpStream};

use super::{Shell, answer, end};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_restart_of_what_it_needs_rejects_the_run,
        it_waits_for_a_listener_that_a_reloader_has_closed,
        a_server_that_has_closed_its_listener_is_not_given_out,
        the_offered_port_wins_once_it_listens,
        serve_says_when_the_offered_port_was_ignored,
        a_worker_is_bound_by_its_generation,
        a_worker_that_has_crashed_does_not_live_on_through_its_child,
        a_server_that_is_not_listening_is_no_worker,
        a_server_that_could_not_have_its_port_is_no_worker,
        a_stranger_on_the_port_of_what_it_needs_refuses_the_run,
        what_it_only_refers_to_is_named_if_stale_or_replaced,
        an_inherited_address_of_what_it_needs_is_corrected,
    ]);
    suite.add(tests![a_lease_is_held_until_the_run_ends].on_each_backend());
    suite.add(tests![no_generation_runs_unrecorded_on_a_full_disk].needs(Need::Namespaces));
}

fn a_restart_of_what_it_needs_rejects_the_run(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let file = r#"
        services.db.command = "exec fixture app"
        services.api = { command = "exec fixture app", needs = "db" }
        services.web = { command = "exec fixture site marked", needs = "api" }
        services.other.command = "exec fixture app""#;
    shell.write("tenure.toml", file);
    shell.run("tenure up").exits(0);
    // Only web sends a marker.
    let run = shell.begin("web --require-marker");
    shell.run("tenure restart other").exits(0);
    end(run).exits(0);
    let names: Vec<Value> = shell.attribution().as_array().unwrap().iter().map(|it| it["name"].clone()).collect();
    assert!(names.len() == 3 && names[0] == "web" && !names.contains(&json!("other")), "{names:?}");

    for need in ["api", "db"] {
        let run = shell.begin("web");
        shell.run(format!("tenure restart {need}")).exits(0);
        end(run).exits(1).mentions(&format!("against {need}"));
    }
}

const RELOADER: &str = "-- fixture app closed=closed";

/// It stays closed until the file `closed` is removed.
fn close_listener(shell: Shell<'_>, url: &str) {
    shell.write("closed", "");
    eventually("the listener is closed", || !is_listening(http::port_of(url)));
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

fn it_waits_for_a_listener_that_a_reloader_has_closed(world: &World) {
    let shell = Shell::in_folder(world, "one");
    close_listener(shell, shell.run(format!("tenure serve web {RELOADER}")).exits(0).stdout.trim());
    let mut run = shell.command("exec tenure with web -- fixture fetch web 2>&1").start();
    run.expect("tenure: waiting for web to listen");
    shell.remove("closed");
    assert_eq!(run.finish().exits(0).count("one"), 1);
}

fn a_server_that_has_closed_its_listener_is_not_given_out(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let url = shell.serve_with_short_timeout(RELOADER);
    close_listener(shell, &url);
    let verbs = [&format!("serve web {RELOADER}"), "url web"];
    let asking = verbs.map(|verb| shell.command(format!("tenure {verb}")).start());
    shell.run("tenure with web -- true").exits(2);
    for run in asking {
        run.finish().exits(1).prints("").mentions("not listening");
    }
    assert_includes(&world.live()[0], json!({"lease": {"health": "not_listening", "url": null}}));
    assert!(shell.run("tenure ps").exits(0).stdout.contains("not listening"));
    shell.run("tenure env").exits(0).prints("");
    let report = shell.run("tenure report --name web --json").exits(2).json();
    assert!(text(&report["gaps"][0]).contains("not listening"), "{report}");

    shell.remove("closed");
    eventually("it listens again", || is_listening(http::port_of(&url)));
    assert_eq!(shell.ask("web"), "one");
    assert_includes(&world.live()[0], json!({"lease": {"health": null, "url": url}}));
}

fn the_offered_port_wins_once_it_listens(world: &World) {
    let (shell, debugger) = (Shell::in_folder(world, "one"), spare_port());
    shell.write("closed", "");
    let line = format!("tenure serve web --port {} -- fixture app also={debugger} closed=closed", debugger + 1);
    shell.run(&line).exits(0).prints(&format!("http://127.0.0.1:{debugger}\n"));
    shell.remove("closed");
    eventually("it listens on the offered port", || is_listening(debugger + 1));
    let url = format!("http://127.0.0.1:{}", debugger + 1);
    for verb in [&line, "tenure url web", "tenure with web -- sh -c 'echo $TENURE_URL_WEB'"] {
        shell.run(verb).exits(0).prints(&format!("{url}\n"));
    }
    assert_eq!((&shell.show("web")["lease"]["url"], &world.live()[0]["lease"]["url"]), (&json!(url), &json!(url)));
    assert_eq!(answer(&url), "one");
}

fn serve_says_when_the_offered_port_was_ignored(world: &World) {
    let port = spare_port();
    let served = world.run(format!("tenure serve web -- fixture listener port={port}"));
    served.exits(0).mentions("web ignored port").mentions(&format!("listens on {port}"));
}

fn a_worker_is_bound_by_its_generation(world: &World) {
    let (shell, port) = (Shell::in_folder(world, "one"), spare_port());
    shell.run(format!("tenure serve jobs --port {port} --ready log:ready -- fixture idle")).exits(0);
    shell.run("tenure with jobs -- sh -c 'echo ${TENURE_URL_JOBS-unset}'").exits(0).is_quiet().prints("unset\n");
    assert_includes(&shell.attribution(), json!([{"verdict": "accepted", "evidence": []}]));
    shell.run("tenure with jobs --require-marker -- true").exits(2);
    shell.run("tenure with jobs -- tenure restart jobs").exits(1).mentions("it was restarted");

    // With somebody on its port, it may be a server that could not bind.
    let _stranger = TcpListener::bind(("127.0.0.1", port)).unwrap();
    shell.run("tenure with jobs -- echo ran").exits(1).prints("");
}

fn a_worker_that_has_crashed_does_not_live_on_through_its_child(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let file = r#"
        services.jobs = { command = "echo $$ > pid; fixture idle & cat crash; exit 3", ready = "log:ready" }
        services.web = { command = "exec fixture app", needs = "jobs" }"#;
    shell.write("tenure.toml", file);
    shell.write("crash.sh", "echo > crash; while kill -0 $(cat pid) 2>/dev/null; do :; done");
    shell.run("mkfifo crash && tenure up").exits(0);
    shell.test("").exits(0);
    shell.run("tenure with web -- sh crash.sh").exits(1).mentions("its command has failed (exit 3)");
    shell.run("tenure with jobs -- true").exits(1).mentions("its command has failed (exit 3)");
    let report = shell.run("tenure report --name jobs").exits(2).stdout.clone();
    assert!(report.contains("the command of service jobs has failed"), "{report}");
    shell.run("tenure restart jobs").exits(0);
    shell.test("").exits(0);
}

fn a_server_that_is_not_listening_is_no_worker(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve_with_short_timeout("--ready none -- sh -c 'exec fixture idle' {port}");
    shell.run("tenure with web -- true").exits(2);
}

fn a_lease_is_held_until_the_run_ends(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let url = shell.serve("");
    let run = shell.begin("web");
    // The second lease shows when the first has long run out.
    shell.run("tenure renew web --ttl 10ms && tenure serve clock --ttl 1s --ready none -- fixture idle").exits(0);
    shell.run("tenure wait clock").exits(0);
    assert_eq!(answer(&url), "one");
    end(run).exits(0);
    shell.run("tenure wait web").exits(0);
    assert_eq!(shell.show("web")["outcome"], "expired");
}

/// The state file may have room for more lines in its last block, so it can take several restarts to meet the limit.
fn no_generation_runs_unrecorded_on_a_full_disk(world: &World) {
    fs::create_dir(world.path("disk")).unwrap();
    let script = r#"
        tenure serve web -- sh -c 'echo $TENURE_GENERATION > code; exec fixture app' >&2 || exit 9
        cat /dev/zero >disk/filler 2>/dev/null
        recorded() { tenure show web --json | sed 's/.*"generation":\([0-9]*\).*/\1/'; }
        recorded > recorded
        while tenure restart web >&2; do recorded >> recorded; [ $(tail -n1 recorded) = $(cat code) ] || break; done
        recorded >> recorded"#;
    let launch = world.command("fixture with tmpfs=disk:256k --").sh(script);
    launch.env("TENURE_HOME", world.path("disk/state")).run().exits(0);
    assert_eq!(world.read("recorded").lines().last(), Some(world.read("code").trim()));
}

fn a_server_that_could_not_have_its_port_is_no_worker(world: &World) {
    let (shell, port) = (Shell::in_folder(world, "one"), spare_port());
    let _stranger = TcpListener::bind(("127.0.0.1", port)).unwrap();
    shell.run(format!("tenure serve web --port {port} --ready log:ready -- fixture idle")).exits(0);
    shell.run("tenure with web -- echo ran").exits(1).prints("");
}

/// Brings up `web` and `api`, and returns the port of `api`.
fn web_and_api(shell: Shell<'_>, web_keys: &str) -> u16 {
    let port = spare_port();
    let api = format!("[services.api]\ncommand = 'exec fixture app closed=closed'\nport = {port}\nsources = 'code'");
    shell.write("tenure.toml", format!("{api}\n[services.web]\ncommand = 'exec fixture app'\n{web_keys}"));
    shell.run("tenure up").exits(0);
    port
}

fn a_stranger_on_the_port_of_what_it_needs_refuses_the_run(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let port = web_and_api(shell, "needs = 'api'");
    close_listener(shell, &format!("http://127.0.0.1:{port}"));
    let _stranger = TcpListener::bind(("127.0.0.1", port)).unwrap();
    shell.test("").exits(1).prints("").mentions(&format!("somebody else has its port {port}"));
}

fn what_it_only_refers_to_is_named_if_stale_or_replaced(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let port = web_and_api(shell, "env.SETTING = '{api.port}'");
    shell.write("code", "two");
    shell.test("").exits(0).mentions("api is stale");
    shell.run("tenure stop api").exits(0);
    let _stranger = TcpListener::bind(("127.0.0.1", port)).unwrap();
    shell.test("").exits(0).mentions("web is stale: the address of api has changed");
    assert_eq!(shell.fresh(), Some(false));
    assert!(!shell.test("--fresh").exits(0).stdout.contains(&port.to_string()));
}

fn an_inherited_address_of_what_it_needs_is_corrected(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let port = web_and_api(shell, "needs = 'api'");
    let line = "tenure with web -- sh -c 'echo ${TENURE_URL_API-unset}'";
    shell.run(line).exits(0).prints("unset\n");
    let inherited = shell.command(line).env("TENURE_URL_API", "http://127.0.0.1:1").run();
    inherited.exits(0).prints(&format!("http://127.0.0.1:{port}\n"));
}
