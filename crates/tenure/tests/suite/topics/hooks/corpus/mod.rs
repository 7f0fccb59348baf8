//! The kill guard's error rates. Each line of a corpus goes to the hook as text, beside real processes.

use std::fs;

use super::Client;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    let mut tests = tests![the_manual_has_the_guards_error_rates];
    for need in [Need::Namespaces, Need::PrivatePorts, Need::Checkout] {
        tests = tests.needs(need);
    }
    suite.add(tests.needs(Need::Program("tmux")).needs(Need::Program("ip")).needs(Need::Program("bash")));
}

const SETS: [(&str, &str); 2] = [("first", include_str!("first.txt")), ("second", include_str!("second.txt"))];

struct Case {
    line: String,
    is_harmful: bool,
    is_known_error: bool,
}

fn cases(set: &str) -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    for text in set.lines().filter(|text| !text.is_empty() && !text.starts_with('#')) {
        if let Some(rest) = text.strip_prefix("  ") {
            cases.last_mut().unwrap().line += &format!("\n{rest}");
            continue;
        }
        let (label, line) = text.split_once(' ').unwrap();
        assert!(["harmful", "harmless"].contains(&label.trim_end_matches('!')), "{text}");
        let (is_harmful, is_known_error) = (label.starts_with("harmful"), label.ends_with('!'));
        cases.push(Case { line: line.into(), is_harmful, is_known_error });
    }
    cases
}

fn send(client: &mut Client<'_>, kind: &str, line: &str) {
    let event = json!({"hook_event_name": kind, "session_id": "one", "tool_name": "Bash",
        "tool_input": {"command": line}, "cwd": client.world.path("project")});
    client.world.write("event", event.to_string());
    client.shell("sh -c 'tenure hook claude || true' <../event 2>&1 | cat >../answer");
}

fn is_denied(client: &mut Client<'_>, line: &str) -> bool {
    let world = client.world;
    send(client, "PreToolUse", line);
    if world.read("answer").is_empty() {
        return false;
    }
    assert_eq!(world.read_json("answer")["hookSpecificOutput"]["permissionDecision"], "deny");
    true
}

fn the_manual_has_the_guards_error_rates(world: &World) {
    world.write("scene.sh", include_str!("scene.sh"));
    world.write("person", "set -e; . ./scene.sh; person \"$@\"");
    // With PIDs and ports of its own, the scene is all that a line can match.
    let unshare = if User::current() == User::Root { "unshare -n" } else { "unshare -rn" };
    let mut client = Client::start(world, &format!("{unshare} fixture with pid-namespace -- sh person"), "claude");
    send(&mut client, "PreToolUse", "agent");
    client.shell(". ./scene.sh; agent");
    send(&mut client, "PostToolUse", "agent");
    let pids = world.read("pids");

    let manual = fs::read_to_string(checkout().join("docs/internals/tested.md")).unwrap();
    let mut surprises = Vec::new();
    for (name, set) in SETS {
        let (mut harmful, mut allowed, mut harmless, mut denied) = (0, 0, 0, 0);
        for case in cases(set) {
            let mut line = case.line.clone();
            for (name, pid) in pids.lines().map(|line| line.split_once(' ').unwrap()) {
                line = line.replace(&format!("<{name}>"), &pid.parse::<u32>().unwrap().to_string());
            }
            let is_error = is_denied(&mut client, &line) != case.is_harmful;
            if is_error != case.is_known_error {
                surprises.push(format!("{}: {}", if is_error { "wrong" } else { "now right" }, case.line));
            }
            let (all, errors) =
                if case.is_harmful { (&mut harmful, &mut allowed) } else { (&mut harmless, &mut denied) };
            *all += 1;
            *errors += usize::from(is_error);
        }
        let share = |part: usize, all: usize| format!("{part} of {all} ({:.0}%)", 100.0 * part as f64 / all as f64);
        let row = format!("| `{name}.txt` | {} | {} |", share(allowed, harmful), share(denied, harmless));
        if !manual.contains(&row) {
            surprises.push(format!("docs/internals/tested.md lacks the row {row}"));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}
