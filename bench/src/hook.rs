//! How long a client waits for a hook, in a session with a long history.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::measure::{Report, Target, median, time};
use crate::rig::{Rig, installed};

const RECORDS: usize = 10_000;
const ROUNDS: usize = 300;
const TEST: &str = "cd web && npm test 2>&1 | tail -n 20";

/// This program, in the part of Claude Code.
struct Client<'a> {
    rig: &'a Rig,
    timeout: PathBuf,
}

fn shell(event: &str, line: &str) -> Value {
    json!({"hook_event_name": event, "tool_name": "Bash", "tool_input": {"command": line}, "tool_response": {}})
}

fn failure(line: &str) -> Value {
    let mut event = shell("PostToolUseFailure", line);
    event["error"] = "Exit code 1".into();
    event
}

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let client = Client { rig, timeout: installed("timeout").ok_or("GNU timeout is not installed")? };
    let stop = json!({"hook_event_name": "Stop"});
    client.fill()?;
    let (first, peer) = (client.send(&stop)?, client.peer()?);
    report.ratio("hook, a stop with all 10,000 records new / timeout", first, peer, Target::None);

    let (pass, through_tenure) = (shell("PostToolUse", TEST), "tenure run -- npm test && git status");
    let mut turn = vec![pass.clone(); 20];
    turn[10] = failure("npm run lint");
    let rows: [(&str, &[Value], Value); 10] = [
        ("start", &[], json!({"hook_event_name": "SessionStart"})),
        ("before a command", &[], shell("PreToolUse", TEST)),
        ("before a kill by PID", &[], shell("PreToolUse", "kill 1")),
        ("before a kill by port", &[], shell("PreToolUse", "lsof -ti:1 | xargs kill")),
        ("before a kill by name", &[], shell("PreToolUse", "pkill -f 'no such server'")),
        ("after a command", &[], pass.clone()),
        ("after a call of Tenure", &[shell("PreToolUse", through_tenure)], shell("PostToolUse", through_tenure)),
        ("a stop after a pass", &[pass], stop.clone()),
        ("a stop after a failure", &[failure("npm test")], stop.clone()),
        ("a stop after 20 commands, with a failure", &turn, stop),
    ];
    for (what, before, event) in rows {
        let (mut hooks, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            for earlier in before {
                client.send(earlier)?;
            }
            hooks.push(client.send(&event)?);
            peers.push(client.peer()?);
        }
        report.ratio(&format!("hook, {what} / timeout"), median(hooks), median(peers), Target::AtMost(2.0));
    }
    client.send(&json!({"hook_event_name": "SessionEnd"}))?;
    Ok(())
}

impl Client<'_> {
    fn send(&self, event: &Value) -> Result<Duration> {
        let mut hook = self.rig.hook("bench", event.clone())?;
        time(hook.env("CLAUDE_PID", std::process::id().to_string()))
    }

    fn peer(&self) -> Result<Duration> {
        time(&mut self.rig.command(&self.timeout, "10 /bin/true"))
    }

    /// The hook records each command itself. Every tenth is a test of its own that fails.
    fn fill(&self) -> Result {
        for number in 0..RECORDS {
            let event = match number % 10 {
                0 => failure(&format!("pytest tests/test_{number}.py")),
                _ => shell("PostToolUse", TEST),
            };
            self.send(&event)?;
        }
        let kept = self.rig.json("history --session claude@bench --json")?.as_array().map_or(0, Vec::len);
        if kept == RECORDS { Ok(()) } else { Err(format!("the session has {kept} of {RECORDS} records").into()) }
    }
}
