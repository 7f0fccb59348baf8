//! How long a client waits for a hook.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::Result;
use crate::measure::{Report, Target, median, time};
use crate::rig::{Rig, installed};

const ROUNDS: usize = 1000;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let shell = |event: &str, line: &str| json!({"hook_event_name": event, "tool_name": "Bash", "tool_input": {"command": line}, "tool_response": {}});
    let rows: [(&str, Value); 6] = [
        ("start", json!({"hook_event_name": "SessionStart"})),
        ("before a command", shell("PreToolUse", "cd web && npm test 2>&1 | tail -n 20")),
        ("before a kill by port", shell("PreToolUse", "lsof -ti:1 | xargs kill")),
        ("before a kill by name", shell("PreToolUse", "pkill -f 'no such server'")),
        // Before the next row, which fills the journal.
        ("stop", json!({"hook_event_name": "Stop"})),
        ("after a command", shell("PostToolUse", "cd web && npm test 2>&1 | tail -n 20")),
    ];
    let path = rig.folder.path().join("event");
    for (what, mut event) in rows {
        event["session_id"] = "bench".into();
        fs::write(&path, event.to_string())?;
        let (mut hooks, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            // This program stands for the client.
            let mut hook = rig.tenure("hook claude");
            hooks.push(time(hook.env("CLAUDE_PID", std::process::id().to_string()).stdin(File::open(&path)?))?);
            peers.push(time(&mut rig.command(&timeout, "10 /bin/true"))?);
        }
        report.ratio(&format!("hook, {what} / timeout"), median(hooks), median(peers), Target::AtMost(2.0));
    }
    fs::write(&path, json!({"hook_event_name": "SessionEnd", "session_id": "bench"}).to_string())?;
    let mut end = rig.tenure("hook claude");
    time(end.env("CLAUDE_PID", std::process::id().to_string()).stdin(File::open(&path)?)).map(drop)
}
