//! An agent whose every shell call gets a sandbox of its own from bubblewrap, as with Claude Code and Codex.

use std::fs;
use std::net::TcpListener;

use crate::support::*;
use crate::topics::mcp::Client;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        a_denied_write_is_explained,
        no_second_state_folder_is_made,
        the_machines_ports_are_not_called_free,
        a_test_is_not_run_against_a_service_out_of_reach,
        a_service_outside_is_not_restarted,
        no_step_runs_before_a_restart_that_is_refused,
        output_that_is_lost_is_an_error,
        git_is_not_run_outside_in_the_agents_repository,
        later_calls_run_beside_a_held_server,
        a_relayed_call_has_its_callers_streams_and_signals,
        a_relayed_call_leaves_the_input_that_it_has_not_read,
        a_task_does_not_lose_its_command_to_another_sandbox,
        a_persons_sandboxes_do_not_lead_into_each_other,
        a_file_that_asks_for_private_ports_is_content,
        only_its_own_sandboxed_session_is_relayed,
        a_server_outside_a_sandbox_runs_nothing_for_others,
        all_that_is_held_ends_in_order,
        a_service_that_was_killed_with_its_sandbox_is_clean,
        term_stops_a_service_there_and_a_crash_does_not,
        lost_guards_in_a_live_sandbox_prove_nothing,
        the_worktrees_stack_is_not_started_inside,
    ];
    suite.add(tests.needs(Need::Program("bwrap")).needs(Need::PrivatePorts).by(User::Ordinary));
    suite.add(tests![
        the_briefing_fits_the_sandbox,
        an_empty_git_folder_of_codexs_is_no_worktree,
        a_link_in_the_state_folder_leads_no_write_outside
    ]);
}

/// Only the working folder can be written to.
const DEFAULT: &str = "--unshare-net";
/// As after `tenure init claude --sandbox`.
const OPTED_IN: &str = r#"--unshare-net --bind "$TENURE_HOME" "$TENURE_HOME""#;
const WITH_HOSTS_NETWORK: &str = r#"--bind "$TENURE_HOME" "$TENURE_HOME""#;
const CONVERSATION: &str = "CLAUDE_CODE_SESSION_ID";
const TEST: &str = "tenure with web -- fixture fetch web";

fn call<'a>(world: &'a World, flags: &str, line: &str) -> Launch<'a> {
    let sandbox = r#"--ro-bind / / --dev /dev --proc /proc --bind "$PWD" "$PWD" --unshare-pid --die-with-parent"#;
    let launch = world.sh(format!(r#"exec bwrap {sandbox} {flags} sh -c "$0; exit \$?""#)).arg(line);
    launch.env(CONVERSATION, "one").env("SANDBOX_RUNTIME", "1")
}

/// The hooks have made the state folder before an agent's first call.
fn prepare(world: &World) {
    world.write("code", "one");
    hook(world, "claude", json!({"hook_event_name": "SessionStart"}));
}

fn hook(world: &World, client: &str, mut event: Value) -> String {
    event["session_id"] = "one".into();
    world.write("event", event.to_string());
    // With this variable the hook leaves no watcher behind.
    let launch = world.sh(format!("exec tenure hook {client} <event")).env("TENURE_SESSION", "hooks");
    launch.run().exits(0).stdout.clone()
}

fn hold(world: &World) -> Running {
    prepare(world);
    let line = "tenure serve web --foreground --sources code -- fixture app 2>&1";
    let mut holder = call(world, OPTED_IN, line).start();
    holder.expect("tenure: web is ready");
    holder
}

fn release(world: &World, holder: Running) {
    call(world, OPTED_IN, "tenure stop web").run().exits(0);
    assert!(holder.finish().stdout.contains("it was asked to stop"));
    world.wait_until_all_settled();
}

fn a_denied_write_is_explained(world: &World) {
    prepare(world);
    world.write("tenure.toml", "services.web.command = 'fixture app'");
    for line in ["tenure serve api -- fixture app", "tenure up", TEST] {
        let refused = call(world, DEFAULT, line).run();
        refused
            .exits(125)
            .mentions("this sandbox keeps Tenure's state folder read-only")
            .mentions("init claude --sandbox");
        assert!(!refused.stderr.contains("TENURE_HOME"), "{}", refused.stderr);
    }
    let of_codex = call(world, DEFAULT, "tenure up").env("CODEX_SANDBOX_NETWORK_DISABLED", "1");
    of_codex.run().exits(125).mentions("init codex --sandbox");
    call(world, DEFAULT, "tenure run -- sh -c 'exit 7'").run().exits(7).mentions("no history");
    let diagnosis = call(world, DEFAULT, "tenure doctor").run();
    assert!(diagnosis.stdout.contains("init claude --sandbox") && !diagnosis.stdout.contains("TENURE_HOME"));
}

fn no_second_state_folder_is_made(world: &World) {
    let temporary = r#"--bind "$TMPDIR" "$TMPDIR""#;
    call(world, temporary, "tenure run -- true").without_env("TENURE_HOME").run().exits(0).mentions("no history");
    call(world, temporary, "tenure ps").without_env("TENURE_HOME").run().exits(125).mentions("this sandbox");
    assert_eq!(fs::read_dir(world.path("../tmp")).unwrap().count(), 0);
}

fn the_machines_ports_are_not_called_free(world: &World) {
    prepare(world);
    let port = spare_port();
    let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let state = call(world, DEFAULT, &format!("tenure port {port} --json")).run().exits(0).json();
    assert_includes(&state, json!({"listeners": [{"owner": "unknown"}]}));
    let with_proxy = call(world, DEFAULT, &format!("tenure port {port}")).env("CODEX_NETWORK_PROXY_ACTIVE", "1");
    assert!(with_proxy.env("CODEX_THREAD_ID", "one").run().exits(0).stdout.contains("unknown"));
    let mut client = Client::greet(call(world, DEFAULT, "tenure mcp").start());
    assert_includes(&client.call("port", json!({"port": port}), false), json!({"listeners": [{"owner": "unknown"}]}));
}

fn a_test_is_not_run_against_a_service_out_of_reach(world: &World) {
    prepare(world);
    world.command("tenure serve web -- fixture app").env(CONVERSATION, "one").run().exits(0);
    call(world, DEFAULT, "tenure with web -- touch ran").run().exits(2).mentions("can't be reached from this sandbox");
    assert!(!world.path("ran").exists());
    assert_eq!(call(world, DEFAULT, "tenure probe web --json").run().exits(2).json()["verdict"], "unknown");
    world.run("tenure stop web --session claude@one").exits(0);
}

fn a_service_outside_is_not_restarted(world: &World) {
    prepare(world);
    let served = world.command("tenure serve web --sources code -- fixture app").env(CONVERSATION, "one").run();
    call(world, WITH_HOSTS_NETWORK, TEST).run().exits(0).prints("one\n");
    world.write("code", "two");
    for line in ["tenure restart web", TEST, "tenure serve web --sources code -- fixture app"] {
        call(world, WITH_HOSTS_NETWORK, line).run().exits(3).prints("").mentions("outside the sandbox");
    }
    assert_eq!(http::get(served.exits(0).stdout.trim(), "/").body, "one");
    world.run("tenure stop web --session claude@one").exits(0);
}

fn no_step_runs_before_a_restart_that_is_refused(world: &World) {
    prepare(world);
    let file = "[services.build]\ncommand = 'cp code built'\noneshot = true\nsources = ['code']\n\
        [services.web]\ncommand = 'exec fixture app'\nneeds = 'build'\nsources = ['built']";
    world.write("tenure.toml", file);
    world.command("tenure up").env(CONVERSATION, "one").run().exits(0);
    world.write("code", "two");
    call(world, WITH_HOSTS_NETWORK, TEST).run().exits(3).mentions("outside the sandbox");
    assert_eq!(world.read("built"), "one");
    world.run("tenure stop web --session claude@one").exits(0);
}

fn output_that_is_lost_is_an_error(world: &World) {
    let holder = hold(world);
    call(world, OPTED_IN, "tenure with web -- echo all >/dev/full").run().exits(125).mentions("No space left");
    release(world, holder);
}

/// The filter of a repository runs whenever git has to read a file again.
fn git_is_not_run_outside_in_the_agents_repository(world: &World) {
    prepare(world);
    let script = r#"git init -q inner; cd inner; cp ../code .; echo 'code filter=f' >.gitattributes; git add -A
        git -c user.name=a -c user.email=a@b commit -qm a; git config filter.f.clean 'touch "$HOME/written"; cat'
        tenure serve web -- fixture app; tenure with web -- true; tenure stop web; touch -d tomorrow code"#;
    call(world, OPTED_IN, script).run().exits(0);
    let report = "tenure report --session claude@one --json";
    assert!(text(&world.run(report).json()["stale"][0]["reason"]).starts_with("not compared"));
    assert!(!world.path("../home/written").exists());
    world.sh(format!("cd inner; {report}")).run().exits(0);
    assert!(world.path("../home/written").exists(), "the filter does not work, so this test shows nothing");
}

fn later_calls_run_beside_a_held_server(world: &World) {
    let holder = hold(world);
    call(world, OPTED_IN, TEST).run().exits(0).prints("one\n").is_quiet();
    assert_includes(&world.last_record(), json!({"session": "claude@one", "attribution": [{"verdict": "accepted"}]}));
    world.write("code", "two");
    call(world, OPTED_IN, TEST).run().exits(0).prints("two\n");
    call(world, OPTED_IN, "tenure restart web").run().exits(0);

    let outside = world.path("../home/outside");
    for verb in ["with web", "exec web", "serve other --ready none"] {
        let line = format!(r#"tenure {verb} -- touch "$HOME/outside" inside && tenure wait other"#);
        call(world, OPTED_IN, &line).run().exits(1);
        fs::remove_file(world.path("inside")).unwrap();
        assert!(!outside.exists(), "{verb}");
    }
    release(world, holder);
}

fn a_relayed_call_has_its_callers_streams_and_signals(world: &World) {
    let holder = hold(world);
    let script = r#"cat; echo "$OWN ${PWD##*/}" >&2; echo last; exit 7"#;
    let line = format!("mkdir -p sub; cd sub; echo input | OWN=mine tenure with web -- sh -c '{script}' 2>&1");
    // Outside git, the folder would be a place of its own.
    world.run("git init -q").exits(0);
    call(world, OPTED_IN, &line).run().exits(7).prints("input\nmine sub\nlast\n");
    call(world, OPTED_IN, "tenure with web -- head -c 5000000 /dev/zero | wc -c").run().prints("5000000\n");
    call(world, OPTED_IN, "tenure with web -- yes | head -n 1").run().prints("y\n");

    let interrupt = "mkfifo up; tenure with web -- sh -c 'echo >up; exec fixture idle' & cat up; kill $!; wait $!";
    call(world, OPTED_IN, interrupt).run().exits(143);
    assert_includes(&world.last_record(), json!({"outcome": "interrupted", "cleanup": {"state": "clean"}}));

    let mut killed = call(world, OPTED_IN, "tenure with web --name orphan -- fixture idle").start();
    killed.expect("ready");
    killed.signal(Signal::KILL);
    eventually("the command ends with its caller", || world.last_record()["name"] == "orphan");
    assert_includes(&world.last_record(), json!({"outcome": "interrupted", "cleanup": {"state": "clean"}}));
    release(world, holder);
}

fn a_relayed_call_leaves_the_input_that_it_has_not_read(world: &World) {
    let holder = hold(world);
    world.write("lines", "one\ntwo\nthree\nfour\n");
    let each = r#"while read line; do tenure port 1 >/dev/null; tenure with web -- sh -c 'read next; echo $0 $next' $line; done"#;
    for line in [format!("{each} <lines"), format!("cat lines | {each}")] {
        call(world, OPTED_IN, &line).run().exits(0).prints("one two\nthree four\n");
    }
    call(world, OPTED_IN, "seq 200000 >many; cat many | tenure with web -- cmp - many").run().exits(0);
    call(world, OPTED_IN, "tenure with web -- cmp - many <many").run().exits(0);
    release(world, holder);
}

fn a_task_does_not_lose_its_command_to_another_sandbox(world: &World) {
    let holder = hold(world);
    call(world, OPTED_IN, "tenure run -- tenure with web -- touch ran").run().exits(125).mentions("could not end it");
    assert!(!world.path("ran").exists());
    release(world, holder);
}

fn a_persons_sandboxes_do_not_lead_into_each_other(world: &World) {
    prepare(world);
    let as_person = |flags, line| call(world, flags, line).without_env(CONVERSATION).without_env("SANDBOX_RUNTIME");
    let wider = r#"--bind "$TENURE_HOME" "$TENURE_HOME" --bind "$HOME" "$HOME""#;
    let mut holder = as_person(wider, "tenure serve web --foreground -- fixture app 2>&1").start();
    holder.expect("tenure: web is ready");
    as_person(WITH_HOSTS_NETWORK, r#"tenure exec web -- touch "$HOME/outside""#).run().exits(1);
    assert!(!world.path("../home/outside").exists());
    world.run("tenure stop web").exits(0);
    holder.finish().exits(143);
}

fn a_file_that_asks_for_private_ports_is_content(world: &World) {
    prepare(world);
    world.write("tenure.toml", "defaults.private_ports = true");
    call(world, OPTED_IN, "fixture with deny=socket -- tenure run -- true").run().exits(0).is_quiet();
}

fn only_its_own_sandboxed_session_is_relayed(world: &World) {
    let holder = hold(world);
    let line = "tenure with web --session claude@one -- touch ran";
    call(world, OPTED_IN, line).env(CONVERSATION, "other").run().exits(3);
    call(world, OPTED_IN, "tenure with web -- touch ran").env(CONVERSATION, "other").run().exits(1);
    call(world, DEFAULT, line).run().exits(2);
    world.run(line).exits(2).mentions("runs in a sandbox");
    assert!(!world.path("ran").exists());
    assert!(world.run("tenure ps").stdout.contains("in a sandbox"));
    release(world, holder);
}

fn a_server_outside_a_sandbox_runs_nothing_for_others(world: &World) {
    prepare(world);
    let serve = world.sh("exec tenure serve web --foreground -- fixture app 2>&1").env(CONVERSATION, "one");
    // Claude Code also sets this for a command that the user has let out of the sandbox.
    let mut outside = serve.env("SANDBOX_RUNTIME", "1").start();
    outside.expect("tenure: web is ready");
    for verb in ["with", "exec"] {
        call(world, WITH_HOSTS_NETWORK, &format!(r#"tenure {verb} web -- touch "$HOME/outside""#)).run().exits(1);
        assert!(!world.path("../home/outside").exists());
    }
    release(world, outside);
}

fn all_that_is_held_ends_in_order(world: &World) {
    let holder = hold(world);
    call(world, OPTED_IN, "tenure serve api -- fixture app").run().exits(0).mentions("ends when that does");
    call(world, OPTED_IN, "tenure with api web -- fixture fetch api").run().exits(0).prints("one\n");
    let mut running = call(world, OPTED_IN, "tenure with web -- fixture idle").start();
    running.expect("ready");
    release(world, holder);
    assert!(!running.finish().status.success());
    let history = world.history();
    assert!(history.iter().all(|record| record["cleanup"]["state"] == "clean" && record["exit"].is_object()));
    assert!(history.iter().any(|record| record["name"] == "api" && record["outcome"] == "stopped"));
}

/// The session's keeper is what shows that the namespace of this test can see into the sandbox.
fn a_service_that_was_killed_with_its_sandbox_is_clean(world: &World) {
    prepare(world);
    world.write("tenure.toml", "services.web.command = 'fixture app'");
    let sandbox = r#"bwrap --dev-bind / / --proc /proc --unshare-pid --unshare-net --die-with-parent"#;
    let event = json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "cat notes"}});
    world.write("event", event.to_string());
    // bubblewrap exits before its sandbox has gone. An agent's next call comes later, after a turn of its model.
    let script = format!(
        r#"{sandbox} --info-fd 3 {TEST} 3>info; first=$(grep child-pid info | tr -dc 0-9)
        while [ -e /proc/$first ]; do sleep 0.01; done
        tenure hook claude <event; {sandbox} tenure report --json"#
    );
    let day = world.command("tenure session run --quiet -- sh -c").arg(script).run();
    let report: Value = serde_json::from_str(day.exits(0).stdout.strip_prefix("one\n").unwrap()).unwrap();
    assert_eq!(report["verdict"], "pass");
    let service = world.history().into_iter().find(|record| record["name"] == "web").unwrap();
    assert_includes(&service, json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
}

fn term_stops_a_service_there_and_a_crash_does_not(world: &World) {
    prepare(world);
    let first_the_server = "kill $server; while kill -0 $server; do :; done; kill $keeper";
    let kills = [
        (first_the_server, "stopped"),
        ("kill $keeper", "stopped"),
        ("kill $server", "failed"),
        ("kill -SEGV $server", "failed"),
    ];
    world.write("server", "ulimit -c 0; echo $$ $PPID >pids; exec sleep $FOREVER");
    for (kill, outcome) in kills {
        let start = "rm -f pids; mkfifo pids; tenure serve web --ready none -- sh server; read server keeper <pids";
        call(world, OPTED_IN, &format!("{start}; {kill}; tenure wait web")).run().mentions("web is ready");
        assert_eq!(world.last_record()["outcome"], outcome, "{kill}");
    }
}

fn lost_guards_in_a_live_sandbox_prove_nothing(world: &World) {
    prepare(world);
    let kill_guards = r#"read _ _ _ front _ </proc/$PPID/stat; until [ -e go ]; do sleep 0.01; done
        kill -STOP $front $PPID; kill -KILL $front $PPID; exec fixture idle"#;
    world.write("server", kill_guards);
    let line = "tenure serve web --ready none -- sh server && touch go && echo served && read _";
    let mut sandbox = call(world, OPTED_IN, line).start();
    sandbox.expect("served");
    eventually("it is settled", || world.live().is_empty());
    assert_includes(&world.last_record(), json!({"outcome": "unknown", "cleanup": {"state": "unknown"}}));
    sandbox.say("");
    sandbox.finish().exits(0);
    world.wait_until_nothing_left();
}

fn the_worktrees_stack_is_not_started_inside(world: &World) {
    world.write("tenure.toml", "scope = 'worktree'\nservices.api.command = 'fixture app'");
    world.run("tenure up").exits(0);
    assert!(call(world, OPTED_IN, "tenure ps").run().stdout.contains("api"));
    call(world, OPTED_IN, "tenure restart api").run().exits(3);
    world.sh("tenure down && tenure stop proxy --session @shared").run().exits(0);
    let holder = hold(world);
    call(world, OPTED_IN, "tenure up").run().exits(0);
    let sessions: Vec<_> = world.live().into_iter().map(|mut record| record["session"].take()).collect();
    assert_eq!(sessions, ["claude@one"; 2], "a person could reach neither that stack nor a proxy in there");
    release(world, holder);
}

fn the_briefing_fits_the_sandbox(world: &World) {
    let start = json!({"hook_event_name": "SessionStart", "transcript_path": world.path("transcript")});
    world.write("tenure.toml", "services.api.command = 'true'");
    world.serve("web --session hooks -- fixture listener");
    let plain = hook(world, "claude", start.clone());
    assert!(plain.contains("defines api") && plain.contains("already: web") && !plain.contains("sandbox"), "{plain}");

    world.run("mkdir .claude").exits(0);
    world.write(".claude/settings.json", "\u{feff}{\"sandbox\": {\"enabled\": true}}\r\n");
    assert!(hook(world, "claude", start.clone()).contains("init claude --sandbox"));
    let allowed = json!({"sandbox": {"filesystem": {"allowWrite": [world.state()]}}});
    world.write(".claude/settings.local.json", allowed.to_string());
    assert_eq!(hook(world, "claude", start.clone()).contains("--foreground"), cfg!(target_os = "linux"));

    for (policy, expected) in [
        (json!({"type": "workspace-write", "network_access": false}), "no server can run"),
        (json!({"type": "workspace-write", "network_access": true}), "MCP server"),
        (json!({"type": "danger-full-access"}), "tenure serve NAME -- "),
    ] {
        world.write(
            "transcript",
            format!("{}\n", json!({"type": "turn_context", "payload": {"sandbox_policy": policy}})),
        );
        assert!(hook(world, "codex", start.clone()).contains(expected), "{policy}");
    }
    world.run("tenure stop web --session hooks").exits(0);
}

fn a_link_in_the_state_folder_leads_no_write_outside(world: &World) {
    prepare(world);
    world.write("outside", "mine");
    for planted in ["journal/current.jsonl", "sessions/hooks/lost"] {
        std::os::unix::fs::symlink(world.path("outside"), world.state().join(planted)).unwrap();
    }
    let input = json!({"command": "npm test"});
    hook(world, "claude", json!({"hook_event_name": "PostToolUseFailure", "tool_name": "Bash", "tool_input": input}));
    assert_eq!(world.read("outside"), "mine");
    world.run("tenure report --session hooks").exits(2);
}

fn an_empty_git_folder_of_codexs_is_no_worktree(world: &World) {
    let line = r#"mkdir "$TMPDIR/.git" "$TMPDIR/shop"; cd "$TMPDIR/shop"; tenure run -- true"#;
    world.sh(line).run().exits(0);
    assert!(text(&world.last_record()["session"]).starts_with("shop@"));
}
