//! `hook`, and conversations as sessions. The events have the shapes that the real clients send;
//! `scripts/check-clients` runs the clients themselves.

mod background;
mod calls;
mod corpus;
mod kills;
mod senders;
mod stops;
mod verdicts;

use std::fs;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_conversation_names_the_session,
        the_agent_is_briefed,
        only_a_kill_outside_the_session_is_denied,
        a_status_is_recorded_as_reported,
        codexs_statuses_come_from_its_transcript,
        the_agent_hears_of_each_thing_once,
        a_session_ends_with_its_killed_client,
        a_session_lasts_while_any_client_has_it_open,
        a_session_that_is_not_the_clients_outlives_it,
        bad_input_blocks_nothing,
    ]);
    suite.add(tests![a_session_ends_also_without_pidfds].needs(Need::Seccomp));
    background::register(suite);
    calls::register(suite);
    corpus::register(suite);
    kills::register(suite);
    senders::register(suite);
    stops::register(suite);
    verdicts::register(suite);
}

const CLIENTS: [&str; 3] = ["claude", "codex", "gemini"];
const SERVE: &str = "tenure serve web --ready log:ready -- fixture idle";

/// A shell under a client's name, which runs the lines that it is given and calls hooks as the client would.
struct Client<'a> {
    world: &'a World,
    name: &'static str,
    running: Running,
}

impl<'a> Client<'a> {
    fn start(world: &'a World, wrapper: &str, name: &'static str) -> Self {
        let variable = match name {
            "claude" => "CLAUDE_CODE_SESSION_ID=one",
            "codex" => "CODEX_THREAD_ID=one",
            "copilot" => "COPILOT_AGENT_SESSION_ID=one",
            "cursor" => "CURSOR_CONVERSATION_ID=one",
            _ => "GEMINI_CLI=1",
        };
        if !world.path(name).exists() {
            world.write(name, "while read -r line; do eval \"$line\" </dev/null; echo \"status $?\"; done");
        }
        Self { world, name, running: world.command(format!("{wrapper} env {variable} sh ./{name}")).start() }
    }

    #[track_caller]
    fn shell(&mut self, line: &str) {
        self.running.say(line);
        assert_eq!(self.running.expect("status"), "0", "{line}");
    }

    /// Null if the hook says nothing. It is read through a pipe, which a watcher must not keep open.
    #[track_caller]
    fn hook(&mut self, event: &str, mut fields: Value) -> Value {
        (fields["hook_event_name"], fields["session_id"]) = (event.into(), "one".into());
        self.world.write("event", fields.to_string());
        self.shell(&format!("sh -c 'tenure hook {} || true' <event 2>&1 | cat >answer", self.name));
        if self.world.read("answer").is_empty() { Value::Null } else { self.world.read_json("answer") }
    }

    fn tool(&self, line: &str) -> Value {
        let tool = if self.name == "gemini" { "run_shell_command" } else { "Bash" };
        json!({"tool_name": tool, "tool_input": {"command": line}, "cwd": "/project"})
    }

    /// The reason for a denial. Any other answer must be silence, which grants nothing.
    #[track_caller]
    fn denial(&mut self, line: &str) -> Option<String> {
        let answer = self.hook(if self.name == "gemini" { "BeforeTool" } else { "PreToolUse" }, self.tool(line));
        let (decision, reason) = match (self.name, &answer["hookSpecificOutput"]) {
            _ if answer.is_null() => return None,
            ("gemini", _) => (&answer["decision"], &answer["reason"]),
            (_, output) => (&output["permissionDecision"], &output["permissionDecisionReason"]),
        };
        assert_eq!(decision, "deny");
        Some(text(reason).into())
    }

    /// Does `work` as a shell call, between the two hooks. What starts before or after it has another start time.
    fn in_call<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        // Linux has start times in hundredths of a second.
        let next_tick =
            "start() { awk '{print $22}' /proc/self/stat; }; t=$(start); while [ $(start) = $t ]; do :; done";
        self.shell(next_tick);
        assert_eq!(self.denial("true"), None);
        let result = work(self);
        let mut fields = self.tool("true");
        fields["tool_response"] = json!({"llmContent": ""});
        self.hook(if self.name == "gemini" { "AfterTool" } else { "PostToolUse" }, fields);
        self.shell(next_tick);
        result
    }

    /// As Claude Code tells of it.
    fn ran(&mut self, line: &str, code: u32) {
        let mut fields = self.tool(line);
        let (event, field, value) = match code {
            0 => ("PostToolUse", "tool_response", json!({"stdout": "", "interrupted": false})),
            _ => ("PostToolUseFailure", "error", json!(format!("Exit code {code}\noutput"))),
        };
        fields[field] = value;
        assert_eq!(self.hook(event, fields), Value::Null);
    }

    fn kill(self) {
        self.running.signal(Signal::KILL);
        self.running.finish().dies_of(Signal::KILL);
    }
}

fn a_conversation_names_the_session(world: &World) {
    let as_agent = |variable, id, line: &str| world.command(line).env(variable, id).run();
    as_agent("CLAUDE_CODE_SESSION_ID", "one", SERVE).exits(0);
    let service = world.run("tenure ps --json").exits(0).list().pop().expect("the worktree's person sees it");
    assert_eq!(service["session"], "claude@one");
    as_agent("CODEX_THREAD_ID", "one", "tenure stop web --session claude@one").exits(3).mentions("codex@one");
    as_agent("CODEX_THREAD_ID", "../ x", "tenure run -- true").exits(0);
    world.command("tenure run -- true").env("CODEX_THREAD_ID", "one").env("TENURE_SESSION", "mine").run().exits(0);
    assert_eq!(world.last_record()["session"], "mine");
    as_agent("CLAUDE_CODE_SESSION_ID", "one", "tenure stop web").exits(0);
}

fn the_agent_is_briefed(world: &World) {
    for name in CLIENTS {
        let answer = Client::start(world, "", name).hook("SessionStart", json!({"novel": [1]}));
        let briefing = text(&answer["hookSpecificOutput"]["additionalContext"]);
        assert!(["tenure serve", "tenure with", "tenure port"].iter().all(|verb| briefing.contains(verb)));
    }
}

fn only_a_kill_outside_the_session_is_denied(world: &World) {
    let theirs = world.run("tenure serve api --session b --json -- fixture listener").exits(0).json();
    let port = &theirs["lease"]["port"];
    let pid = world.run(format!("tenure port {port} --json")).json()["listeners"][0]["pid"].clone();
    let stranger = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (name, wrapper) in CLIENTS.into_iter().zip(["tenure session run --", "", ""]) {
        let mut client = Client::start(world, wrapper, name);
        let why = client.denial(&format!("touch ran; lsof -ti:{port} | xargs kill -9")).expect("a denial");
        assert!(why.contains("session b") && why.contains("tenure serve"), "{why}");
        assert!(client.denial(&format!("kill {pid}")).is_some_and(|why| why.contains("session b")));
        assert!(client.denial("pkill -f 'fixture listener'").is_some_and(|why| why.contains("tenure stop")));
        assert!(client.denial(&format!("fuser -k {}/tcp", stranger.local_addr().unwrap().port())).is_some());
        assert!(client.denial(&format!("pkill -f 'sh ./{name}'")).is_some(), "the client itself");

        let mark = format!("only-{}", client.running.process.pid);
        client.shell(&format!("tenure serve web --json -- sh -c 'fixture listener; :' {mark} >own"));
        let own = world.read_json("own")["lease"]["port"].clone();
        for line in [format!("fuser -k {own}/tcp"), format!("pkill -f {mark}"), format!("echo 'fuser -k {port}/tcp'")] {
            assert_eq!(client.denial(&line), None, "{name}: {line}");
        }
        client.shell("tenure stop web");
    }
    assert!(!world.path("ran").exists());
}

fn a_status_is_recorded_as_reported(world: &World) {
    let mut client = Client::start(world, "", "claude");
    client.ran("npm test", 7);
    let expected = json!({"session": "claude@one", "command": ["npm", "test"], "cwd": "/project", "outcome": "failed",
        "exit": {"code": 7}, "reported_by": "claude", "cleanup": {"state": "unknown"}});
    assert_includes(&world.last_record(), expected);
    assert!(world.run("tenure report").exits(1).stdout.contains("failed (reported)"));
    client.ran("tenure report && echo fine", 1);
    client.ran("npm test", 0);
    world.run("tenure report").exits(0);

    let mut background = client.tool("npm run dev");
    (background["tool_input"]["run_in_background"], background["tool_response"]) = (true.into(), json!({}));
    client.hook("PostToolUse", background);
    assert_eq!(world.history().len(), 2);

    client.shell("export TENURE_RECORD_ARGUMENTS=false");
    client.ran("curl -u me:hunter2 x | jq .", 0);
    assert_includes(&world.last_record(), json!({"command": ["sh"], "arguments_omitted": true}));

    let mut gemini = Client::start(world, "", "gemini");
    let mut failure = gemini.tool("make check");
    failure["tool_response"] = json!({"llmContent": "Output: no\nExit Code: 2\nProcess Group PGID: 9"});
    gemini.hook("AfterTool", failure);
    assert_includes(&world.last_record(), json!({"session": "gemini@one", "exit": {"code": 2}}));
}

fn codexs_statuses_come_from_its_transcript(world: &World) {
    let entry = |line: &str, ended_ms: u64| {
        let item = json!({"type": "CommandExecution", "command": ["/bin/bash", "-lc", line], "exit_code": 7,
            "cwd": "file:///my%20project"});
        format!("{}\n", json!({"payload": {"type": "item_completed", "item": item, "completed_at_ms": ended_ms}}))
    };
    let transcript = entry("of an earlier session", 1) + &entry("npm test", 1 << 42);
    let mut client = Client::start(world, "", "codex");
    for written in [transcript.len() - 9, transcript.len(), transcript.len()] {
        world.write("transcript", &transcript[..written]);
        client.hook("SessionStart", json!({"transcript_path": world.path("transcript")}));
    }
    let expected = json!([{"command": ["npm", "test"], "cwd": "/my project", "exit": {"code": 7}}]);
    assert_includes(&world.history().into(), expected);
}

fn the_agent_hears_of_each_thing_once(world: &World) {
    let mut client = Client::start(world, "tenure session run --", "claude");
    assert_eq!(client.hook("Stop", json!({})), Value::Null);
    client.shell(SERVE);
    client.shell("mkfifo up; (fixture idle >up &); read -r _ <up");
    client.ran("npm test", 1);
    assert_eq!(client.hook("Stop", json!({"stop_hook_active": true})), Value::Null);
    let answer = client.hook("Stop", json!({}));
    assert_eq!(answer["decision"], "block");
    let news = text(&answer["reason"]);
    assert!(news.contains("Failed: `npm test`") && news.matches("`fixture idle`").count() == 1, "{news}");
    assert_eq!(client.hook("Stop", json!({})), Value::Null);
    client.shell("! tenure run --name lint -- false");
    let answer = client.hook("Stop", json!({}));
    assert!(text(&answer["reason"]).contains("lint") && !text(&answer["reason"]).contains("npm"), "{answer}");
}

fn a_session_ends_with_its_killed_client(world: &World) {
    for name in CLIENTS {
        let mut client = Client::start(world, "", name);
        // Any event will do.
        client.denial("ls");
        client.shell(SERVE);
        assert_includes(&world.live().into(), json!([{"session": format!("{name}@one")}]));
        client.kill();
        eventually("the service is recorded", || world.live().is_empty());
        world.assert_nothing_left();
    }
}

fn a_session_ends_also_without_pidfds(world: &World) {
    for is_killed in [true, false] {
        let mut client = Client::start(world, "fixture with lack=pidfd_open --", "claude");
        client.denial("ls");
        client.shell(SERVE);
        if is_killed {
            client.kill();
        } else {
            client.hook("SessionEnd", json!({}));
            eventually("the service is recorded", || world.live().is_empty());
            client.kill();
        }
        eventually("the session has ended", || has_ended(world));
        world.wait_until_nothing_left();
    }
}

fn has_ended(world: &World) -> bool {
    !world.run("tenure session list --json").exits(0).stdout.contains("claude@one")
}

fn watchers(world: &World) -> usize {
    fs::read_dir(world.state().join("sessions/claude@one/watchers")).map_or(0, Iterator::count)
}

fn a_session_lasts_while_any_client_has_it_open(world: &World) {
    let [mut first, mut second] = [(); 2].map(|()| Client::start(world, "", "claude"));
    for _ in 0..2 {
        first.hook("SessionStart", json!({}));
        second.hook("SessionStart", json!({}));
    }
    assert_eq!(watchers(world), 2);
    first.shell(SERVE);
    first.kill();
    eventually("its watcher has left", || watchers(world) == 1);
    second.shell("tenure restart web");
    second.hook("SessionEnd", json!({"reason": "clear"}));
    eventually("the session has ended", || has_ended(world));
    world.assert_nothing_left();
}

fn a_session_that_is_not_the_clients_outlives_it(world: &World) {
    for wrapper in ["env TENURE_SESSION=ci", "env CODEX_THREAD_ID=outer"] {
        let mut client = Client::start(world, wrapper, "claude");
        client.shell(SERVE);
        client.hook("SessionEnd", json!({}));
        client.kill();
    }
    world.command("find").arg(world.state()).arg("-name").arg("watchers").run().exits(0).prints("");
    assert_eq!(world.live().len(), 2);
}

fn bad_input_blocks_nothing(world: &World) {
    let kill = json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "kill -9 -1"}});
    let with = |field: &str, value: Value| {
        let mut event = kill.clone();
        event[field] = value;
        event.to_string().into_bytes()
    };
    let inputs = [
        Vec::new(),
        b"{\"hook_event_name\": \"Sto".to_vec(),
        b"\xff\0".to_vec(),
        b"[1]".to_vec(),
        "[".repeat(100_000).into_bytes(),
        with("hook_event_name", "Novel".into()),
        with("tool_name", "Write".into()),
        with("tool_input", 5.into()),
        with("tool_input", json!({"command": "kill $(".repeat(20_000)})),
        with("tool_input", json!({"command": format!("{}kill", "if ".repeat(20_000))})),
    ];
    for (input, name) in inputs.iter().flat_map(|input| CLIENTS.map(|name| (input, name))) {
        world.write("event", input);
        world.sh(format!("exec tenure hook {name} <event")).run().exits(0).prints("");
    }
    world.write("event", kill.to_string());
    let hook = || world.sh("exec tenure hook claude <event");
    assert!(hook().run().exits(0).stdout.contains("deny"));
    hook().env("TENURE_HOME", "/dev/null/x").run().exits(0).prints("").mentions("state folder");
    hook().env("TENURE_SESSION", "no good").run().exits(0).prints("");
}
