//! What an agent starts with `&`, where there are hooks and no `session run`.

use super::{Client, SERVE};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        an_orphan_is_the_agents_own,
        an_orphan_is_not_another_agents,
        the_clients_helpers_are_not_named,
        what_the_agents_supervisor_runs_may_be_anothers,
        a_task_runner_may_drop_the_id,
        a_release_spares_anothers_process_under_the_holder,
        a_client_that_is_the_first_process_adopts_the_orphans,
    ];
    suite.add(tests.by_each_user().needs(Need::Namespaces));
    suite.add(tests![what_has_a_terminal_may_be_a_persons]);
    let tmux = tests![what_runs_in_the_agents_tmux_may_be_a_persons, the_default_tmux_server_is_shared];
    suite.add(tmux.needs(Need::Namespaces).needs(Need::Program("tmux")));
}

/// With this before it, a server shows as Redis does, which writes its title over its variables.
pub(super) const NO_VARIABLES: &str = "env -u CLAUDE_CODE_SESSION_ID -u PATH";

/// Other tests use the same conversation, and must not meet these orphans. So the client gets a PID namespace.
pub(super) fn start_apart<'a>(world: &'a World, name: &'static str) -> Client<'a> {
    world.write("init", "\"$@\"; :");
    Client::start(world, "fixture with pid-namespace -- sh init", name)
}

/// Leaves a server behind as `PREFIX server &` in a shell call does. Returns its port, and its PID in the namespace.
pub(super) fn leave_server(client: &mut Client<'_>, prefix: &str) -> (u16, i32) {
    let port = spare_port();
    let fixture = if prefix.contains(NO_VARIABLES) { "\"$(command -v fixture)\"" } else { "fixture" };
    client.shell(&format!("({prefix} {fixture} listener port={port} >/dev/null &)"));
    let mut answer = None;
    eventually("the server listens", || {
        answer = ask(&format!("127.0.0.1:{port}"));
        answer.is_some()
    });
    (port, answer.unwrap().pid)
}

fn output(client: &mut Client<'_>, line: &str) -> Value {
    client.shell(&format!("{line} --json >output || test -s output"));
    client.world.read_json("output")
}

fn is_up(port: u16) -> bool {
    ask(&format!("127.0.0.1:{port}")).is_some()
}

fn an_orphan_is_the_agents_own(world: &World) {
    for name in ["claude", "codex"] {
        let mut client = start_apart(world, name);
        assert_eq!(client.hook("Stop", json!({})), Value::Null);
        client.shell(SERVE);
        let (port, pid) = leave_server(&mut client, "nohup");

        let expected = json!([{"owner": "mine", "session": format!("{name}@one"), "workload": null, "pid": pid}]);
        assert_includes(&output(&mut client, &format!("tenure port {port}"))["listeners"], expected);
        let left = json!([{"pid": pid, "command": format!("fixture listener port={port}")}]);
        assert_includes(&output(&mut client, "tenure report"), json!({"verdict": "pass", "left_running": left}));
        client.shell(&format!("tenure report | grep -q 'Left running.*(pid {pid})'"));

        let answer = client.hook("Stop", json!({}));
        let news = text(&answer["reason"]);
        assert!(news.matches("Left running").count() == 1 && news.contains(&format!("(pid {pid})")), "{news}");
        assert_eq!(client.hook("Stop", json!({})), Value::Null);

        for line in [format!("kill -9 {pid}"), format!("fuser -k {port}/tcp"), format!("pkill -f port={port}")] {
            assert_eq!(client.denial(&line), None, "{line}");
        }
        client.shell(&format!("tenure port {port} --release"));
        assert!(!is_up(port));
        assert_eq!(output(&mut client, "tenure report")["left_running"], json!([]));
        client.shell("tenure stop web");
    }
}

/// Tenure does not take the server for the agent's, and so leaves it running.
#[track_caller]
fn assert_not_released(client: &mut Client<'_>, port: u16) {
    let listeners = &output(client, &format!("tenure port {port}"))["listeners"];
    assert_includes(listeners, json!([{"owner": "unmanaged", "session": null}]));
    client.shell(&format!("tenure port {port} --release; test $? = 3"));
    assert!(is_up(port));
}

#[track_caller]
fn assert_not_claimed(client: &mut Client<'_>, port: u16) {
    assert_not_released(client, port);
    assert_eq!(output(client, "tenure report")["left_running"], json!([]));
    assert_eq!(client.hook("Stop", json!({})), Value::Null);
}

fn an_orphan_is_not_another_agents(world: &World) {
    let mut client = start_apart(world, "claude");
    for whose in ["env CLAUDE_CODE_SESSION_ID=two", "env -u CLAUDE_CODE_SESSION_ID"] {
        let (port, pid) = leave_server(&mut client, whose);
        assert_not_claimed(&mut client, port);
        let why = client.denial(&format!("kill -9 {pid}")).expect("a denial");
        assert!(why.contains(&format!("(pid {pid}), which is not known to be yours")), "{why}");
    }
}

fn the_clients_helpers_are_not_named(world: &World) {
    let mut client = start_apart(world, "claude");
    let (port, _) = leave_server(&mut client, "env AI_AGENT=claude-code_2-1-358_harness");
    assert_not_claimed(&mut client, port);
    assert!(client.denial("pkill tenure-watcher").is_some());
}

fn what_the_agents_supervisor_runs_may_be_anothers(world: &World) {
    let mut client = start_apart(world, "claude");
    world.write("supervisor", "\"$@\"; :");
    for whose in ["env CLAUDE_CODE_SESSION_ID=two", "env -u CLAUDE_CODE_SESSION_ID", NO_VARIABLES] {
        let (port, pid) = leave_server(&mut client, &format!("sh supervisor env pm_id=0 name=theirs {whose}"));
        assert_not_released(&mut client, port);
        for line in [format!("kill {pid}"), format!("fuser -k {port}/tcp"), "pm2 delete theirs".into()] {
            assert!(client.denial(&line).is_some(), "{whose}: {line}");
        }
    }
}

fn a_task_runner_may_drop_the_id(world: &World) {
    let mut client = start_apart(world, "claude");
    world.write("runner", "\"$@\"; :");
    let strict = "sh runner env -u CLAUDE_CODE_SESSION_ID";
    let (port, pid) = leave_server(&mut client, &format!("{strict} setsid sh runner"));
    for line in [format!("kill {pid}"), format!("fuser -k {port}/tcp"), format!("pkill -f port={port}")] {
        assert_eq!(client.denial(&line), None, "{line}");
    }
    client.shell(&format!("tenure port {port} --release"));
    assert!(!is_up(port));

    // Each of these may be what a person has asked the agent's supervisor for.
    for prefix in [
        format!("setsid {strict}"),
        format!("{strict} pm_id=0 sh runner env -u pm_id"),
        format!("{strict} TMUX=theirs"),
        format!("sh runner {NO_VARIABLES}"),
        format!("sh runner env CLAUDE_CODE_SESSION_ID=two {strict}"),
    ] {
        let (port, pid) = leave_server(&mut client, &prefix);
        assert_not_released(&mut client, port);
        assert!(client.denial(&format!("kill {pid}")).is_some(), "{prefix}");
    }
}

fn a_release_spares_anothers_process_under_the_holder(world: &World) {
    let (mut client, theirs) = (start_apart(world, "claude"), spare_port());
    world.write("supervisor", format!("CLAUDE_CODE_SESSION_ID=two fixture listener port={theirs} & exec \"$@\""));
    let (own, _) = leave_server(&mut client, "sh supervisor");
    eventually("their server listens", || is_up(theirs));
    client.shell(&format!("tenure port {own} --release"));
    assert!(is_up(theirs) && !is_up(own));
}

fn what_runs_in_the_agents_tmux_may_be_a_persons(world: &World) {
    let (mut client, port) = (start_apart(world, "claude"), spare_port());
    client.in_call(|client| client.shell("tmux -f /dev/null -S socket new -dP -F '#{pid}' fixture idle >server"));
    let server: i32 = world.read("server").trim().parse().unwrap();
    let ends_server = ["tmux -S socket kill-server".into(), format!("kill {server}")];
    for line in &ends_server {
        assert_eq!(client.denial(line), None, "{line}");
    }
    assert_includes(&output(&mut client, "tenure report")["left_running"], json!([{"pid": server}]));
    assert!(text(&client.hook("Stop", json!({}))["reason"]).contains(&format!("(pid {server})")));
    assert_eq!(client.hook("Stop", json!({})), Value::Null);

    // Unlike a pane, this has no terminal.
    client.shell(&format!("tmux -S socket run-shell -b 'fixture listener port={port}'"));
    eventually("the server listens", || is_up(port));
    assert_not_released(&mut client, port);
    let pid = ask(&format!("127.0.0.1:{port}")).unwrap().pid;
    let ends_theirs = [format!("fuser -k {port}/tcp"), format!("pkill -f port={port}"), format!("kill {pid}")];
    for line in ends_theirs.iter().chain(&ends_server) {
        assert!(client.denial(line).is_some_and(|why| why.contains("can't tell")), "{line}");
    }

    // A daemon leaves both the pane's terminal and the server's tree.
    let port = spare_port();
    client.shell(&format!("tmux -S socket run-shell 'setsid -f fixture listener port={port} <>/dev/null >&0 2>&0'"));
    eventually("the daemon listens", || is_up(port));
    assert_not_released(&mut client, port);
}

fn the_default_tmux_server_is_shared(world: &World) {
    let mut client = start_apart(world, "claude");
    client.shell("unset TMUX; export TMUX_TMPDIR=$PWD");
    assert_eq!(client.denial("tmux kill-server"), None);
    client.in_call(|client| client.shell("tmux -f /dev/null new -d -s dev fixture idle"));
    assert!(client.denial("tmux kill-server").is_some_and(|why| why.contains("kill-session -t")));
    assert_eq!(client.denial("tmux kill-session -t dev"), None);
}

fn what_has_a_terminal_may_be_a_persons(world: &World) {
    let marked = |line: String| world.command(line).env("CLAUDE_CODE_SESSION_ID", "with-an-editor");
    let (persons, agents) = (spare_port(), spare_port());
    let _in_the_editor = marked(format!("fixture listener port={persons}")).start_in_terminal();
    let _own = marked(format!("fixture listener port={agents}")).start();
    eventually("both listen", || is_up(persons) && is_up(agents));
    marked(format!("tenure port {persons} --release")).run().exits(3);
    marked(format!("tenure port {agents} --release")).run().exits(0);
    assert!(is_up(persons) && !is_up(agents));
}

fn a_client_that_is_the_first_process_adopts_the_orphans(world: &World) {
    let mut client = Client::start(world, "fixture with pid-namespace --", "claude");
    let (_, pid) = leave_server(&mut client, "");
    assert!(text(&client.hook("Stop", json!({}))["reason"]).contains(&format!("(pid {pid})")));
}
