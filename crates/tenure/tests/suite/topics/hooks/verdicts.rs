//! What `report` and the hook before a stop make of the commands that a client ran.

use std::cell::{Cell, RefCell};
use std::time::{SystemTime, UNIX_EPOCH};

use super::CLIENTS;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            an_ordinary_day_passes_in_silence,
            a_failure_outside_the_tables_fails_in_silence,
            a_masked_status_is_unknown,
            a_test_before_a_verb_of_tenure_is_recorded,
            a_line_that_left_its_record_counts_once,
            a_missing_program_inside_a_test_is_a_failure,
            lines_count_without_their_arguments,
            claude_codes_folder_is_that_of_the_start,
            claude_codes_shell_ignores_errexit,
            a_test_in_the_background_is_unknown,
            geminis_folder_and_timeout_count,
            codex_without_a_status_is_no_pass,
            a_failure_that_codex_blames_on_its_sandbox_counts_once,
            half_a_character_loses_no_failure,
            a_failure_is_told_even_if_that_cannot_be_noted,
        ]
        .needs(Need::Program("bash")),
    );
    suite.add(tests![a_run_that_left_no_record_is_reported].needs(Need::Program("bash")).needs(Need::Namespaces));
}

/// Runs real lines in Bash, and sends the hook the events that its client would.
pub(super) struct Agent<'a> {
    world: &'a World,
    pub client: &'static str,
    transcript: RefCell<String>,
    /// What the shell runs under.
    sandbox: Cell<&'static str>,
    pub records_arguments: bool,
}

impl<'a> Agent<'a> {
    pub fn new(world: &'a World, client: &'static str) -> Self {
        // These test runners fail while the folder has a file named `broken`.
        let runner = "#!/bin/sh\n[ ! -e lacks-jest ] || exec jest-is-missing\n[ ! -e broken ]\n";
        let python = "#!/bin/sh\necho \"$0: No module named $2\"; exit 1\n";
        world.sh("mkdir -p bin; printf %s \"$0\" >bin/python").arg(python).run().exits(0);
        let write = "mkdir -p bin web; for name in bin/npm bin/pytest run-tests.sh; do printf %s \"$0\" >$name; done";
        world.sh(format!("{write}; chmod +x bin/* run-tests.sh")).arg(runner).run().exits(0);
        let agent =
            Self { world, client, transcript: RefCell::default(), sandbox: Cell::new(""), records_arguments: true };
        world.write("transcript", "");
        agent.hook("SessionStart", json!({}));
        agent
    }

    pub fn command(&self, line: &str) -> Launch<'a> {
        let launch = self.world.command(line).env("TENURE_SESSION", self.client);
        launch.env("TENURE_RECORD_ARGUMENTS", self.records_arguments.to_string())
    }

    #[track_caller]
    pub fn hook(&self, event: &str, fields: Value) -> String {
        let mut all = json!({"hook_event_name": event, "session_id": "one", "cwd": self.folder(),
            "transcript_path": self.world.path("transcript")});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.send(&all.to_string()).exits(0).is_quiet().stdout.clone()
    }

    fn send(&self, event: &str) -> Finished {
        self.world.write("event", event);
        self.command("sh -c").arg(format!("exec tenure hook {} <event", self.client)).run()
    }

    fn folder(&self) -> String {
        self.world.path("").canonicalize().unwrap().display().to_string()
    }

    pub fn tool(&self, line: &str) -> Value {
        let tool = if self.client == "gemini" { "run_shell_command" } else { "Bash" };
        json!({"tool_name": tool, "tool_input": {"command": line}})
    }

    #[track_caller]
    pub fn run(&self, line: &str, status: i32) {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        let mut fields = self.tool(line);
        self.hook(if self.client == "gemini" { "BeforeTool" } else { "PreToolUse" }, fields.clone());
        let started = now();
        let shell = self.command(&format!("{} bash -c", self.sandbox.get()));
        let script = if self.client == "claude" { "eval \"$1\" && pwd >/dev/null" } else { "eval \"$1\"" };
        let finished = shell.arg(format!("exec 2>&1; PATH=$PWD/bin:$PATH; {script}")).arg("bash").arg(line).run();
        let output = &finished.exits(status).stdout;
        let event = match (self.client, status) {
            ("claude", 0) => {
                fields["tool_response"] = json!({"stdout": output, "interrupted": false});
                "PostToolUse"
            }
            ("claude", _) => {
                fields["error"] = format!("Exit code {status}\n{output}").into();
                "PostToolUseFailure"
            }
            ("gemini", _) => {
                let code = if status == 0 { String::new() } else { format!("\nExit Code: {status}") };
                let content = format!("Output: {}{code}\nProcess Group PGID: 9", output.trim());
                fields["tool_response"] = json!({"llmContent": content});
                "AfterTool"
            }
            _ => {
                let item =
                    json!({"command": ["/bin/bash", "-lc", line], "exit_code": status, "aggregated_output": output});
                self.add_to_transcript(item, json!({"started_at_ms": started, "completed_at_ms": now()}));
                "PostToolUse"
            }
        };
        if self.client == "claude" {
            fields["duration_ms"] = (now() - started).into();
        }
        self.hook(event, fields);
    }

    pub fn add_to_transcript(&self, mut item: Value, mut payload: Value) {
        (item["type"], item["cwd"]) = ("CommandExecution".into(), format!("file://{}", self.folder()).into());
        (payload["type"], payload["item"]) = ("item_completed".into(), item);
        let mut transcript = self.transcript.borrow_mut();
        *transcript += &format!("{}\n", json!({"payload": payload}));
        self.world.write("transcript", &*transcript);
    }

    /// What it is told when it stops.
    #[track_caller]
    pub fn stop(&self) -> String {
        self.hook(if self.client == "gemini" { "AfterAgent" } else { "Stop" }, json!({}))
    }

    #[track_caller]
    pub fn report(&self, verdict: &str) -> Value {
        let report = self.command("tenure report --json").run().json();
        assert_eq!(report["verdict"], verdict, "{}: {report}", self.client);
        report
    }

    fn history(&self) -> Vec<Value> {
        self.command("tenure history --json").run().exits(0).list()
    }
}

pub(super) fn each_agent(world: &World) -> impl Iterator<Item = Agent<'_>> {
    CLIENTS.into_iter().map(|client| Agent::new(world, client))
}

fn an_ordinary_day_passes_in_silence(world: &World) {
    let looks_around = [
        ("ls -la", 0),
        ("which no-such-pnpm", 1),
        ("cat missing.json", 1),
        ("grep -rn no-such-text bin", 1),
        ("test -f .env", 1),
        ("ls web | head -5", 0),
        ("pyhton x.py", 127),
        ("./run-test.sh", 127),
        ("cd missing && npm test", 1),
        ("bin/python -m mypy app", 1),
        ("tenure url web", 1),
        ("tenure report", 2),
    ];
    let works = [
        ("touch broken web/broken", 0),
        ("npm test", 1),
        ("npm test 2>&1 | tail -20", 0),
        ("cd web && pytest -x", 1),
        ("npm run lint && npm test", 1),
        ("tenure report", 1),
        ("cat >notes.txt <<'END'\nnpm test | tail\nEND", 0),
        ("rm broken; rm web/broken", 0),
        ("cd \"$PWD\" && npm run test", 0),
        ("tenure run -- npm run lint | tail", 0),
        ("set -o pipefail; (cd web; CI=1 pytest -q) 2>&1 | tail -3", 0),
        ("tenure report", 0),
    ];
    for agent in each_agent(world) {
        for (line, status) in looks_around {
            agent.run(line, status);
        }
        assert!(text(&agent.report("unknown")["gaps"][0]).contains("only look-ups"));
        assert_eq!(agent.history().len(), looks_around.len() - 1);
        assert_eq!(agent.stop(), "");
        for (line, status) in works {
            agent.run(line, status);
        }
        agent.report("pass");
        assert_eq!(agent.stop(), "");
    }
}

fn a_failure_outside_the_tables_fails_in_silence(world: &World) {
    let agent = Agent::new(world, "claude");
    world.write("broken", "");
    agent.run("./run-tests.sh", 1);
    agent.report("fail");
    assert_eq!(agent.stop(), "");
    agent.run("pytest", 1);
    let news = agent.stop();
    assert!(news.contains("pytest") && !news.contains("run-tests"), "{news}");
}

fn a_masked_status_is_unknown(world: &World) {
    world.write("broken", "");
    for agent in each_agent(world) {
        assert!(agent.hook("SessionStart", json!({})).contains("pipefail"));
        agent.run("npm test 2>&1 | tail", 0);
        let id = agent.report("unknown")["unknown"][0]["id"].clone();
        agent.command(&format!("tenure wait {}", text(&id))).run().exits(2);
        assert_eq!(agent.stop(), "");
        agent.run("npm test", 1);
        agent.run("npm test || true", 0);
        assert_includes(&agent.report("fail"), json!({"failed": [{"command": ["npm", "test"]}]}));
    }
}

fn a_test_before_a_verb_of_tenure_is_recorded(world: &World) {
    let agent = Agent::new(world, "claude");
    agent.run("npm test", 0);
    world.write("broken", "");
    agent.run("npm test && tenure ps", 1);
    agent.report("fail");
    assert!(agent.stop().contains("npm test"));
}

fn a_line_that_left_its_record_counts_once(world: &World) {
    world.write("broken", "");
    for agent in each_agent(world) {
        agent.run("tenure run --name unit -- npm test 2>&1 | tail", 0);
        agent.run("cd web && tenure run --timeout 1m pytest && cd .. && tenure run -- pytest; echo $?", 0);
        agent.run("tenure serve web --ready log:ready -- fixture idle && tenure stop web", 0);
        assert!(agent.history().iter().all(|record| record["reported_by"].is_null()), "{:?}", agent.history());
        assert_includes(&agent.report("fail"), json!({"failed": [{}, {"name": "unit"}], "unknown": []}));
    }
}

fn a_run_that_left_no_record_is_reported(world: &World) {
    for agent in each_agent(world) {
        agent.run("rm -f broken; tenure run --name unit -- npm test", 0);
        world.write("broken", "");
        agent.sandbox.set("fixture with read-only=../state --");
        agent.run("tenure run --name unit -- npm test", 1);
        agent.run("tenure report --name unit", 1);
        assert_includes(&agent.report("fail"), json!({"failed": [{"reported_by": agent.client}]}));
        assert!(agent.stop().contains("npm test"));
        agent.run("rm broken; tenure run --name unit -- npm test", 0);
        agent.run("tenure report", 2);
        agent.report("pass");
    }
}

fn a_missing_program_inside_a_test_is_a_failure(world: &World) {
    world.write("lacks-jest", "");
    for agent in each_agent(world) {
        for line in ["npm test", "./run-tests.sh", "pytest >/dev/null 2>&1", "sh run-tests.sh a"] {
            agent.run(line, 127);
        }
        assert_includes(&agent.report("fail"), json!({"failed": [{}, {}, {}, {}]}));
    }
}

fn lines_count_without_their_arguments(world: &World) {
    let agent = Agent { records_arguments: false, ..Agent::new(world, "claude") };
    agent.run("npm test hunter2", 0);
    agent.run("grep hunter2 missing | sort -c && ls missing", 2);
    agent.run("hunter2-typo; hunter2-typo", 127);
    agent.report("pass");
    agent.run("npm test hunter2 | tail", 0);
    agent.report("unknown");
    assert_eq!(agent.stop(), "");
    agent.run("touch broken && npm test hunter2", 1);
    agent.run("rm broken && npm test other", 0);
    agent.report("fail");
    assert!(agent.stop().contains("Failed"));
    world.assert_state_lacks("hunter2");
}

/// Its shell keeps the folder of a line that succeeds, and the event after the line has that one.
fn claude_codes_folder_is_that_of_the_start(world: &World) {
    let agent = Agent::new(world, "claude");
    world.write("web/broken", "");
    agent.run("cd web && npm test", 1);
    let mut fields = agent.tool("cd web && npm test");
    agent.hook("PreToolUse", fields.clone());
    (fields["cwd"], fields["tool_response"]) = (format!("{}/web", agent.folder()).into(), json!({}));
    agent.hook("PostToolUse", fields);
    agent.report("pass");
}

fn claude_codes_shell_ignores_errexit(world: &World) {
    world.write("broken", "");
    for agent in each_agent(world) {
        let (status, verdict) = if agent.client == "claude" { (0, "unknown") } else { (1, "fail") };
        agent.run("set -e; npm test; echo done", status);
        agent.report(verdict);
    }
}

fn a_test_in_the_background_is_unknown(world: &World) {
    let agent = Agent::new(world, "claude");
    agent.run("npm test", 0);
    let mut moved = agent.tool("npm test");
    moved["tool_response"] = json!({"stdout": "", "interrupted": false, "backgroundTaskId": "b1"});
    agent.hook("PostToolUse", moved);
    agent.report("unknown");
    assert!(agent.stop().contains("background"));
    agent.run("npm test", 0);
    agent.report("pass");
}

fn geminis_folder_and_timeout_count(world: &World) {
    let agent = Agent::new(world, "gemini");
    let ran = |folder: &str, content: &str| {
        let mut fields = agent.tool("npm test");
        (fields["tool_input"]["dir_path"], fields["tool_response"]) = (folder.into(), json!({"llmContent": content}));
        agent.hook("AfterTool", fields);
    };
    ran("a", "Output: no\nExit Code: 1");
    ran("b", "Output: ok");
    assert_includes(&agent.report("fail"), json!({"failed": [{"cwd": format!("{}/a", agent.folder())}]}));
    ran(&format!("{}/a", agent.folder()), "Output: ok");
    agent.report("pass");
    ran("a", "Command was automatically cancelled because it exceeded the timeout of 5.0 minutes without output.");
    assert_includes(&agent.report("fail"), json!({"failed": [{"outcome": "timed_out"}]}));
}

fn codex_without_a_status_is_no_pass(world: &World) {
    let agent = Agent::new(world, "codex");
    agent.run("pytest", 0);
    let mut fields = agent.tool("pytest");
    fields["transcript_path"] = Value::Null;
    agent.hook("PostToolUse", fields);
    agent.report("unknown");
    agent.add_to_transcript(json!({"command": ["npm", "test"], "exit_code": -1}), json!({}));
    assert!(agent.stop().contains("Failed: `npm test`"));
}

fn a_failure_that_codex_blames_on_its_sandbox_counts_once(world: &World) {
    let agent = Agent::new(world, "codex");
    let add = |payload: Value| {
        let entry = json!({"timestamp": "2999-01-01T00:00:00Z", "payload": payload});
        *agent.transcript.borrow_mut() += &format!("{entry}\n");
        world.write("transcript", &*agent.transcript.borrow());
    };
    for (call, line, has_item) in [("c1", "npm test", false), ("c2", "pytest", true)] {
        add(json!({"type": "function_call", "call_id": call, "arguments": json!({"cmd": line}).to_string()}));
        agent.hook("PreToolUse", agent.tool(line));
        if has_item {
            agent.add_to_transcript(json!({"id": call, "command": ["sh", "-c", line], "exit_code": 1}), json!({}));
        }
        let output = "Wall time: 0.0000 seconds\nProcess exited with code 1\nOutput:\npermission denied\n";
        add(json!({"type": "function_call_output", "call_id": call, "output": output}));
    }
    assert!(agent.stop().contains("Failed: `npm test` (exit 1)"));
    assert_eq!(agent.history().len(), 2);
}

fn half_a_character_loses_no_failure(world: &World) {
    let agent = Agent::new(world, "claude");
    let mut fields = agent.tool("npm test");
    (fields["hook_event_name"], fields["error"]) = ("PostToolUseFailure".into(), "Exit code 1\nHALF".into());
    agent.send(&fields.to_string().replace("HALF", r"\ud83d")).exits(0);
    agent.report("fail");
}

fn a_failure_is_told_even_if_that_cannot_be_noted(world: &World) {
    let agent = Agent::new(world, "claude");
    agent.run("touch broken; npm test", 1);
    let notes = world.state().join("sessions/claude/notes");
    std::fs::remove_dir_all(&notes).unwrap();
    std::fs::write(notes, "").unwrap();
    let told = agent.send(r#"{"hook_event_name": "Stop"}"#);
    assert!(told.exits(0).mentions("what the agent was told").stdout.contains("npm test"));
}
