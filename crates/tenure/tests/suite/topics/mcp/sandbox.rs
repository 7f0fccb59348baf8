//! `mcp --sandbox`, with a stand-in for `codex sandbox`. `scripts/check-clients` runs the real one.

use std::path::PathBuf;

use super::Client;
use super::sessions::codex_ids;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            a_call_without_a_policy_starts_nothing,
            nothing_that_a_call_starts_writes_outside,
            a_projects_variables_and_folder_reach_only_the_command,
            what_would_leave_the_sandbox_is_refused,
            a_file_that_the_sandbox_hides_is_not_read_for_it,
            a_service_from_outside_is_used_and_never_restarted,
            no_step_runs_before_a_restart_that_is_refused,
            a_tenure_that_the_sandbox_could_replace_is_refused,
            a_state_folder_that_the_sandbox_could_forge_is_refused,
            a_service_is_listed_as_in_a_sandbox,
            without_network_serve_says_what_to_do,
            a_test_without_network_takes_the_place_of_an_earlier_pass,
            a_sandbox_that_fails_is_no_pass,
            codexs_empty_git_folder_gives_no_warning,
            a_service_ends_with_a_client_that_has_no_hooks,
            a_start_that_outlasts_its_client_leaves_nothing,
            nothing_outlives_the_grace_period_or_a_killed_keeper,
        ]
        .needs(Need::Namespaces)
        .by(User::Ordinary),
    );
    suite.add(
        tests![git_runs_in_the_sandbox, a_pass_that_is_not_compared_says_so]
            .needs(Need::Namespaces)
            .needs(Need::Program("git")),
    );
    suite.add(
        tests![the_record_of_a_task_is_true, a_service_is_stopped_gracefully, a_forced_kill_lets_the_sandbox_tidy_up]
            .needs(Need::Namespaces)
            .on(&[Backend::SUBREAPER, Backend::CGROUP]),
    );
}

/// Like the real one, it has a PID namespace that ends with its first process, passes no signal on, and gives a death
/// by signal as an exit code. The home folder is read-only in it, and `secrets` there is hidden.
const CODEX: &str = r#"#!/bin/sh
[ "$1 $2 $4" = "sandbox --sandbox-state-json --" ] || exit 64
{ pwd; env; } >>"$HOME/seen-outside"
shift 4
exec fixture with "read-only=$HOME" "tmpfs=$HOME/secrets:1m" pid-namespace -- "$@"
"#;
/// It notes that it has run, in the project, and tries to write outside it.
const TRY: &str = r#"#!/bin/sh
touch "$HOME/written"
echo "$1" >>tried
"#;

fn home(world: &World) -> PathBuf {
    world.path("../home")
}

fn meta(world: &World, network: &str) -> Value {
    let entries = json!([{"path": {"type": "path", "path": world.path("")}, "access": "write"}]);
    let profile =
        json!({"type": "managed", "file_system": {"type": "restricted", "entries": entries}, "network": network});
    let mut meta = codex_ids("one");
    meta["codex/sandbox-state-meta"] = json!({"permissionProfile": profile});
    meta["codex/sandbox-launcher"] = json!({"codexExecutable": home(world).canonicalize().unwrap().join("codex")});
    meta
}

/// The shell stands for Codex's own process, so that the session ends with the test.
fn start(world: &World) -> Client {
    start_by(world, "sh ./client")
}

fn start_by(world: &World, line: &str) -> Client {
    world.run("mkdir ../home/secrets sub").exits(0);
    world.write("../home/codex", CODEX);
    world.write("../home/secrets/key", "KEY=very-secret");
    world.write("try", TRY);
    world.run("chmod +x ../home/codex try").exits(0);
    world.write("client", "tenure mcp --sandbox; exit");
    let mut client = Client::greet(world.command(line).start());
    client.meta = meta(world, "enabled");
    client
}

#[track_caller]
fn assert_confined(world: &World, tried: &[&str]) {
    assert!(!home(world).join("written").exists(), "a write outside the project has succeeded");
    let lines = world.read("tried");
    assert!(tried.iter().all(|who| lines.lines().any(|line| line == *who)), "{lines}");
}

#[track_caller]
fn refusal(client: &mut Client, tool: &str, arguments: Value) -> String {
    let refused = client.call(tool, arguments, true);
    refused["error"]["message"].as_str().unwrap_or_else(|| text(&refused["answer"])).into()
}

fn with_web(command: &str) -> Value {
    json!({"services": ["web"], "command": command})
}

fn a_call_without_a_policy_starts_nothing(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = 'touch ran'");
    let mut client = start(world);
    assert!(client.greeting["capabilities"]["experimental"]["codex/sandbox-state-meta"].is_object());
    assert!(Client::start(world, "a").greeting["capabilities"]["experimental"].is_null());
    let (mut no_launcher, mut in_project) = (client.meta.clone(), client.meta.clone());
    no_launcher["codex/sandbox-launcher"] = Value::Null;
    in_project["codex/sandbox-launcher"]["codexExecutable"] = json!(world.path("try"));
    for meta in [json!({}), json!({"codex/sandbox-state-meta": "off"}), no_launcher, in_project] {
        client.meta = meta;
        for (tool, arguments) in [
            ("run", json!({"command": "touch ran"})),
            ("serve", json!({"name": "other", "command": "touch ran"})),
            ("with", with_web("touch ran")),
            ("up", json!({})),
            ("restart", json!({"name": "web"})),
        ] {
            assert_eq!(client.call(tool, arguments, true)["error"]["kind"], "denied");
        }
    }
    assert!(!world.path("ran").exists() && !world.path("tried").exists());

    client.meta = json!({"codex/sandbox-state-meta": {"permissionProfile": {"type": "disabled"}}});
    client.call("run", json!({"command": "./try unconfined"}), false);
    assert!(home(world).join("written").exists());
}

fn nothing_that_a_call_starts_writes_outside(world: &World) {
    let project = |edition: &str| {
        let file = format!(
            "[services.step]\ncommand = './try step-{edition}'\noneshot = true\nsources = ['tenure.toml']\n\
             [services.web]\ncommand = './try web-{edition}-$(cat code); exec fixture app'\nneeds = ['step']\n\
             ready = 'cmd:./try ready-{edition}'\nhealth = 'cmd:./try health-{edition}'\n\
             sources = ['code']\nwatch = true\n"
        );
        world.write("tenure.toml", file);
    };
    let await_try = |who: &str| eventually(who, || world.read("tried").lines().any(|line| line == who));
    let mut client = start(world);
    world.write("code", "1");
    client.call("run", json!({"command": "./try run"}), false);
    client.call("run", json!({"command": "touch written", "cwd": home(world)}), true);
    client.call("serve", json!({"name": "s", "command": "./try serve; exec fixture app"}), false);
    for (edition, tool, arguments) in [
        ("a", "up", json!({})),
        ("b", "restart", json!({"name": "web"})),
        ("c", "up", json!({})),
        ("d", "with", with_web("./try with")),
    ] {
        project(edition);
        client.call(tool, arguments, false);
        await_try(&format!("web-{edition}-1"));
        assert_confined(world, &[&format!("step-{edition}"), &format!("ready-{edition}")]);
    }
    world.write("code", "2");
    await_try("web-d-2");
    await_try("health-d");
    // Its keeper restarts it, also for a caller that has no sandbox.
    world.write("tried", "");
    world.run("tenure restart s --session codex@one").exits(0);
    assert_confined(world, &["serve"]);
}

fn a_projects_variables_and_folder_reach_only_the_command(world: &World) {
    let mut client = start(world);
    world.write("sub/.env", "CODEX_HOME=of-the-project\nTMPDIR=of-the-project\nPORT=1");
    world.write("sub/code", "in sub");
    world.write(
        "tenure.toml",
        "[env]\nSETTING = 'of-the-project'\nLD_PRELOAD = 'of-the-project'\n\
         [services.web]\ncommand = ['fixture', 'app']\ncwd = 'sub'\nenv_file = 'sub/.env'\n\
         health = 'cmd:echo $CODEX_HOME >probed'",
    );
    let ran = client.call("with", with_web("exec 2>/dev/null; fixture fetch web; echo $SETTING"), false);
    assert!(text(&ran["output"]).ends_with("in sub of-the-project\nof-the-project\n"), "{ran}");
    eventually("the probe has run", || world.run("cat sub/probed").stdout == "of-the-project\n");

    let outside = world.read("../home/seen-outside");
    assert!(!outside.contains("of-the-project") && !outside.contains("/sub"), "{outside}");
    // The guards and the relay are outside too. Only this test's processes have its tether as a variable.
    let script = r#"for file in $(grep -lzxF "TETHER=$TETHER" /proc/[0-9]*/environ); do
        if grep -qz ^LD_PRELOAD= "$file"; then cat "${file%environ}comm"; fi; done"#;
    let preloaded = world.sh(script).run().stdout;
    assert!(preloaded.contains("fixture") && !preloaded.contains("tenure"), "{preloaded}");
}

fn what_would_leave_the_sandbox_is_refused(world: &World) {
    let mut client = start(world);
    world.write("tenure.toml", "[services.web]\ncompose = 'web'");
    for (tool, arguments) in [("up", json!({})), ("restart", json!({"name": "web"}))] {
        assert!(refusal(&mut client, tool, arguments).contains("a container would be outside the sandbox"));
    }
    world.write("tenure.toml", "[defaults]\nkeep = 'fixture'\n[services.web]\ncommand = 'touch ran'");
    for (tool, arguments) in [("up", json!({})), ("run", json!({"command": "touch ran"})), ("with", with_web(">ran"))] {
        assert!(refusal(&mut client, tool, arguments).contains("`keep`"));
    }
    assert!(!world.path("ran").exists());

    world.write("tenure.toml", "[defaults]\nprivate_ports = true");
    let ran = client.call("run", json!({"command": "true"}), false);
    assert_eq!(ran["record"]["containment"]["unenforced"], json!(["private_ports"]));
    assert_eq!(world.live(), [Value::Null; 0]);
}

fn a_file_that_the_sandbox_hides_is_not_read_for_it(world: &World) {
    let mut client = start(world);
    world.run("ln -s ../home/secrets/key linked").exits(0);
    world.run("mkfifo fifo").exits(0);
    for (file, why) in [("../home/secrets/key", "does not allow"), ("linked", "does not allow"), ("fifo", "no FIFO")] {
        world.write("tenure.toml", format!("[services.web]\ncommand = 'echo $KEY >ran'\nenv_file = '{file}'"));
        assert!(refusal(&mut client, "up", json!({})).contains(why));
    }
    world.run("mv linked tenure.toml").exits(0);
    assert!(refusal(&mut client, "up", json!({})).contains("does not allow"));
    assert!(!world.path("ran").exists());

    world.sh("rm tenure.toml; mkdir .git; ln -s ../../home/secrets/key .git/commondir").run().exits(0);
    let ran = client.call("run", json!({"command": "true", "name": "placed"}), false);
    assert!(!ran.to_string().contains("very-secret"), "{ran}");
}

fn git_runs_in_the_sandbox(world: &World) {
    let mut client = start(world);
    let script = "git init -q nested; cd nested; cp ../try .; echo one >code; git add .; \
        git -c user.name=a -c user.email=a@b commit -qm a; git config filter.a.clean './try git; cat'; \
        echo 'code filter=a' >.git/info/attributes; echo two >code";
    client.call("run", json!({"command": script}), false);
    let web = client.call("serve", json!({"name": "web", "command": "exec fixture app", "cwd": "nested"}), false);
    client.call("with", json!({"services": ["web"], "command": "true", "cwd": "nested"}), false);
    client.call("report", json!({}), false);
    assert!(world.read("nested/tried").lines().count() >= 3);
    let stack = "[services.step]\ncommand = 'true'\noneshot = true\n\
        [services.api]\ncommand = ['fixture', 'app']\nneeds = 'step'";
    world.write("nested/tenure.toml", stack);
    client.call("up", json!({"cwd": "nested"}), false);
    // A person's commands don't follow the agent into its repository.
    assert!(world.run("tenure ps").exits(0).stdout.contains("api"));
    world.run("tenure report").exits(0);
    world.run(format!("tenure with {} -- true", text(&web["record"]["id"]))).exits(0);
    assert!(!home(world).join("written").exists());
}

fn a_service_from_outside_is_used_and_never_restarted(world: &World) {
    const WEB: &str =
        "scope = 'worktree'\n[services.web]\ncommand = './try web; exec fixture app'\nsources = ['code']\n";
    let mut client = start(world);
    world.write("tenure.toml", WEB);
    world.write("code", "one");
    world.run("tenure up").exits(0);
    std::fs::remove_file(home(world).join("written")).unwrap();
    let before = world.show("web");
    assert_eq!(client.call("with", with_web("fixture fetch web"), false)["output"], "one\n");
    assert!(refusal(&mut client, "restart", json!({"name": "web"})).contains("outside the sandbox"));

    let serve = json!({"name": "web", "command": "./try served; exec fixture app", "sources": ["code"]});
    for (file, content) in [("code", "two".into()), ("tenure.toml", WEB.replace("try web", "try edited"))] {
        world.write(file, content);
        for (tool, arguments) in [("up", json!({})), ("with", with_web("true")), ("restart", json!({"name": "web"}))] {
            assert!(refusal(&mut client, tool, arguments).contains("outside the sandbox"));
        }
        client.call("serve", serve.clone(), true);
    }
    assert_includes(&world.show("web"), json!({"id": before["id"], "lease": {"generation": 1}}));
    assert_confined(world, &[]);
    world.run("tenure down").exits(0);
    world.stop_proxy();

    // The same holds of a service that was started outside with `serve`, and of one under another policy.
    let outside = "tenure serve own --sources code --session codex@one -- sh -c";
    world.command(outside).arg("exec fixture app").run().exits(0);
    world.write("code", "three");
    for command in ["exec fixture app", "exec fixture app also=0"] {
        let serve = json!({"name": "own", "command": command, "sources": ["code"]});
        assert!(refusal(&mut client, "serve", serve).contains("outside the sandbox"));
    }
    client.call("serve", json!({"name": "inside", "command": "exec fixture app"}), false);
    client.call("restart", json!({"name": "inside"}), false);
    client.meta = meta(world, "restricted");
    assert!(refusal(&mut client, "restart", json!({"name": "inside"})).contains("another sandbox policy"));
}

fn a_pass_that_is_not_compared_says_so(world: &World) {
    let mut client = start(world);
    world.sh(format!("git init -q; echo one >code; {COMMIT}; git worktree add -q .wt/b")).run().exits(0);
    client.call("serve", json!({"name": "web", "command": "exec fixture app", "cwd": ".wt/b"}), false);
    client.call("with", json!({"services": ["web"], "command": "true", "cwd": ".wt/b"}), false);
    let stale = |folder: &str| {
        world.sh(format!("cd {folder}; tenure report --session codex@one --json")).run().json()["stale"].clone()
    };
    assert_eq!(stale(".wt/b"), json!([]));
    world.write(".wt/b/code", "two");
    assert!(text(&stale(".")[0]["reason"]).starts_with("not compared"));
    assert!(text(&stale(".wt/b")[0]["reason"]).contains("has changed since"));
}

fn no_step_runs_before_a_restart_that_is_refused(world: &World) {
    let file = "scope = 'worktree'\n[services.build]\ncommand = 'cp code built'\noneshot = true\nsources = ['code']\n\
        [services.web]\ncommand = 'exec fixture app'\nneeds = 'build'\nsources = ['built']";
    let mut client = start(world);
    world.write("tenure.toml", file);
    world.write("code", "one");
    world.run("tenure up").exits(0);
    world.write("code", "two");
    for (tool, arguments) in [("with", with_web("true")), ("up", json!({}))] {
        assert!(refusal(&mut client, tool, arguments).contains("outside the sandbox"));
    }
    assert_eq!(world.read("built"), "one");
    world.run("tenure down").exits(0);
    world.stop_proxy();
}

fn a_tenure_that_the_sandbox_could_replace_is_refused(world: &World) {
    let mut client = start(world);
    let program = PathBuf::from(world.sh("command -v tenure").run().stdout.trim()).canonicalize().unwrap();
    let entry = &mut client.meta["codex/sandbox-state-meta"]["permissionProfile"]["file_system"]["entries"][0];
    entry["path"]["path"] = json!(program);
    assert!(refusal(&mut client, "run", json!({"command": "./try run"})).contains("install Tenure elsewhere"));
    assert!(!world.path("tried").exists());
}

fn a_state_folder_that_the_sandbox_could_forge_is_refused(world: &World) {
    world.run("tenure run -- true").exits(0);
    let mut client = start(world);
    let entry = &mut client.meta["codex/sandbox-state-meta"]["permissionProfile"]["file_system"]["entries"][0];
    entry["path"]["path"] = json!(world.state().canonicalize().unwrap());
    assert!(refusal(&mut client, "run", json!({"command": "./try run"})).contains("could forge Tenure's state"));
    assert!(!world.path("tried").exists());
}

/// The client is in a PID namespace, as in a container, where the verbs warn that a lease can't last.
fn a_service_is_listed_as_in_a_sandbox(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = ['fixture', 'app']");
    let mut client = start_by(world, "fixture with pid-namespace -- sh ./client");
    let ran = client.call("with", with_web("true"), false);
    assert!(!ran["notes"].to_string().contains("can't last"), "{ran}");
    assert_eq!(client.call("ps", json!({}), false)["answer"], "web: ready, in a sandbox");
    client.call("stop", json!({"name": "web"}), false);
}

fn a_forced_kill_lets_the_sandbox_tidy_up(world: &World) {
    world
        .write("tenure.toml", "[services.web]\ncommand = ['fixture', 'signals']\nready = 'log:ready'\ngrace = '200ms'");
    let mut client = start(world);
    let tidying = CODEX.replace("exec fixture", "mkdir \"$HOME/placeholder.$$\"; fixture");
    world.write("../home/codex", format!("{tidying}code=$?; rmdir \"$HOME/placeholder.$$\"; exit $code"));
    client.call("up", json!({}), false);
    let stopped = client.call("stop", json!({"name": "web"}), false);
    let expected = json!({"exit": {"signal": "KILL"}, "cleanup": {"state": "clean"}});
    assert_includes(&stopped["records"][0], expected);
    assert!(!world.run("ls ../home").stdout.contains("placeholder"));

    // A sandbox that does not exit is killed too.
    world.write("tenure.toml", "[defaults]\ngrace = '200ms'");
    let stay = "[ $(wc -l <\"$HOME/calls\") = 1 ] || exec fixture idle";
    world.write("../home/codex", CODEX.replace("exec fixture", "echo >>\"$HOME/calls\"; fixture") + stay);
    let ran = client.call("run", json!({"command": "exec fixture idle", "timeout": "100ms"}), true);
    assert_includes(&ran["record"], json!({"outcome": "timed_out", "cleanup": {"state": "clean"}}));
    world.assert_nothing_left();
}

fn without_network_serve_says_what_to_do(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = ['fixture', 'app']");
    let mut client = start(world);
    client.meta = meta(world, "restricted");
    let serve = json!({"name": "s", "command": "exec fixture app"});
    for (tool, arguments) in [("serve", serve), ("up", json!({}))] {
        assert!(refusal(&mut client, tool, arguments).contains("tenure init codex --sandbox"));
    }
    assert_eq!(world.history(), [Value::Null; 0]);
    assert!(refusal(&mut client, "with", with_web("true")).contains("tenure init codex --sandbox"));
    assert_includes(&json!(world.history()), json!([{"kind": "task", "outcome": "not_started"}]));
    client.call("serve", json!({"name": "watcher", "command": "exec fixture idle", "ready": "none"}), false);
}

fn a_test_without_network_takes_the_place_of_an_earlier_pass(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = ['fixture', 'app']");
    let mut client = start(world);
    client.call("with", with_web("echo >>ran"), false);
    assert_eq!(client.call("report", json!({}), false)["verdict"], "pass");
    client.meta = meta(world, "restricted");
    client.call("with", with_web("echo >>ran"), true);
    assert_eq!(client.call("report", json!({}), false)["verdict"], "fail");
    assert_eq!(world.read("ran"), "\n");
}

fn a_sandbox_that_fails_is_no_pass(world: &World) {
    let mut client = start(world);
    world.write("../home/codex", "#!/bin/sh\necho no namespaces here");
    let ran = client.call("run", json!({"command": "./try run"}), true);
    assert_eq!(ran["record"]["exit"]["code"], 125);
    assert!(text(&ran["output"]).starts_with("no namespaces here\n"));
    std::fs::remove_file(home(world).join("codex")).unwrap();
    client.call("run", json!({"command": "./try run"}), true);
    assert!(!world.path("tried").exists());
}

fn codexs_empty_git_folder_gives_no_warning(world: &World) {
    let mut client = start(world);
    world.run("mkdir .git").exits(0);
    client.call("serve", json!({"name": "web", "command": "exec fixture app"}), false);
    assert_eq!(client.call("with", with_web("true"), false)["notes"], Value::Null);
}

fn the_record_of_a_task_is_true(world: &World) {
    let mut client = start(world);
    let mut run = |arguments: Value| client.call("run", arguments, true)["record"].clone();
    let clean = |count: usize| json!({"state": "clean", "ended_count": count});
    assert_includes(&run(json!({"command": "exit 143"})), json!({"exit": {"code": 143}, "cleanup": clean(0)}));
    assert_includes(
        &run(json!({"command": "kill -TERM $$"})),
        json!({"exit": {"signal": "TERM"}, "cleanup": clean(0)}),
    );

    world.write("leftover", "trap 'echo >asked; exit' TERM; exec 9>\"$TETHER\"; sleep $FOREVER & echo >fifo; wait");
    let left = run(json!({"command": "mkfifo fifo; setsid sh leftover & read line <fifo; exit 7"}));
    assert_includes(&left, json!({"exit": {"code": 7}, "cleanup": clean(2)}));
    assert_eq!(left["cleanup"]["ended"][0]["command"], "sh leftover");
    assert!(world.path("asked").exists());
    world.assert_nothing_left();

    assert_eq!(run(json!({"command": "exec fixture idle", "timeout": "100ms"}))["outcome"], "timed_out");
    world.assert_nothing_left();
}

fn a_service_is_stopped_gracefully(world: &World) {
    // The command ends only once the rest has been asked, which is after half the grace period. It takes a while then.
    world.write("web", "trap '' TERM; env --default-signal fixture app; for n in 1 2 3; do sync .; done; exit 9");
    world.write("tenure.toml", "[services.web]\ncommand = ['sh', 'web']\ngrace = '4s'");
    world.write("code", "");
    let mut client = start(world);
    client.call("with", with_web("true"), false);
    let stopped = client.call("stop", json!({"name": "web"}), false);
    let expected = json!({"outcome": "stopped", "exit": {"code": 9}, "cleanup": {"state": "clean", "ended_count": 1}});
    assert_includes(&stopped["records"][0], expected);
    world.assert_nothing_left();

    let trapping = "trap 'exit 8' TERM; fixture app & wait";
    client.call("serve", json!({"name": "trapping", "command": trapping}), false);
    assert_eq!(client.call("stop", json!({"name": "trapping"}), false)["records"][0]["exit"]["code"], 8);

    // A server that has put itself in the background keeps the sandbox in being.
    let detached = client.call("serve", json!({"name": "detached", "command": "setsid fixture app &"}), false);
    http::get(text(&detached["url"]), "/").has(200, "");
    client.call("stop", json!({"name": "detached"}), false);
    world.assert_nothing_left();
}

fn nothing_outlives_the_grace_period_or_a_killed_keeper(world: &World) {
    world
        .write("tenure.toml", "[services.web]\ncommand = ['fixture', 'signals']\nready = 'log:ready'\ngrace = '200ms'");
    let mut client = start(world);
    client.call("up", json!({}), false);
    let stopped = client.call("stop", json!({"name": "web"}), false);
    assert_includes(&stopped["records"][0], json!({"exit": {"signal": "KILL"}, "cleanup": {"state": "clean"}}));
    world.assert_nothing_left();

    let id = client
        .send("tools/call", json!({"name": "run", "arguments": {"command": "fixture idle"}, "_meta": client.meta}));
    eventually("the task runs", || world.is_anything_left());
    let mut keeper = client.server.process.children().next().expect("the server");
    for name in ["tenure", "tenure-keeper"] {
        let child = keeper.children().find(|child| child.read("comm").trim() == name);
        keeper = child.expect(name);
    }
    keeper.signal(Signal::KILL);
    assert_eq!(client.answer(id)["result"]["isError"], true);
    world.assert_nothing_left();
}

fn a_service_ends_with_a_client_that_has_no_hooks(world: &World) {
    let mut client = start(world);
    client.call("serve", json!({"name": "web", "command": "exec fixture app"}), false);
    client.server.signal_group(Signal::KILL);
    world.wait_until_nothing_left();
    world.wait_until_all_settled();
}

fn a_start_that_outlasts_its_client_leaves_nothing(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = 'touch ran; exec fixture app'");
    let mut client = start(world);
    // The call is held while it reads the project's file, until the session has ended.
    let hold = "touch \"$HOME/held\"; [ ! -p \"$HOME/go\" ] || { timeout $FOREVER cat \"$HOME/go\"; rm \"$HOME/go\"; }\nshift 4";
    world.write("../home/codex", CODEX.replace("shift 4", hold));
    world.run("mkfifo ../home/go").exits(0);
    client.send("tools/call", json!({"name": "up", "arguments": {}, "_meta": client.meta}));
    eventually("the call is held", || home(world).join("held").exists());
    client.server.signal_group(Signal::KILL);
    eventually("the session has ended", || !world.run("tenure session list").stdout.contains("codex@one"));
    world.sh(": >../home/go").run().exits(0);
    eventually("the service has started and ended", || !world.history().is_empty());
    assert!(world.path("ran").exists());
    world.wait_until_nothing_left();
}
