//! Events that reach two hooks, and those of subagents, Copilot CLI, Cursor and OpenCode.

use super::{Client, SERVE};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        two_hooks_for_one_event_act_once,
        a_failure_after_a_pass_is_no_copy,
        copilot_works_in_its_own_conversation,
        cursor_works_in_its_own_conversation,
        without_hooks_they_stay_in_the_worktrees_session,
        a_status_in_an_unknown_shape_is_no_pass,
        a_field_of_any_type_blocks_nothing,
    ]);
}

const AS_COPILOT: &str = "COPILOT_PROJECT_DIR=. tenure hook claude";

/// The answers of two hooks that get the event at the same time.
fn send_twice(client: &mut Client<'_>, hook: &str, event: Value) -> Vec<Value> {
    client.world.write("event", event.to_string());
    client.world.write("twice", format!("{hook} <event & {hook} <event; wait"));
    client.shell("sh twice 2>&1 | cat >answers");
    client.world.read("answers").lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn with(mut event: Value, fields: Value) -> Value {
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

fn two_hooks_for_one_event_act_once(world: &World) {
    let mut client = Client::start(world, "", "claude");
    let mut send = |name: &str, fields| {
        let event = with(json!({"hook_event_name": name, "session_id": "one"}), fields);
        send_twice(&mut client, "tenure hook claude", event)
    };
    assert_eq!(send("SessionStart", json!({"source": "startup"})).len(), 1);
    for id in ["a", "b"] {
        let answers = send("SubagentStart", json!({"agent_id": id}));
        assert_includes(&answers.into(), json!([{"hookSpecificOutput": {"hookEventName": "SubagentStart"}}]));
        let call = json!({"tool_name": "Bash", "tool_use_id": id, "tool_input": {"command": "npm test"}});
        send("PreToolUse", call.clone());
        send("PostToolUseFailure", with(call, json!({"error": "Exit code 7"})));
    }
    assert_eq!(world.history().len(), 2);
    assert_eq!(world.run("tenure report --json").json()["unknown"], json!([]));
    let kill = json!({"tool_name": "Bash", "tool_use_id": "c", "tool_input": {"command": "kill -9 -1"}});
    assert_eq!(send("PreToolUse", kill).len(), 2, "no copy lets a kill through");
    assert_eq!(send("Stop", json!({})).len(), 1);

    // Another process that takes up the conversation sends the same bytes.
    let start = json!({"hook_event_name": "SessionStart", "session_id": "one", "source": "startup"});
    assert_eq!(send_twice(&mut client, "CLAUDE_PID=$PPID tenure hook claude", start).len(), 1);
}

fn a_failure_after_a_pass_is_no_copy(world: &World) {
    let mut client = Client::start(world, "", "claude");
    let call =
        json!({"session_id": "one", "tool_name": "Bash", "tool_use_id": "0", "tool_input": {"command": "npm test"}});
    let failure = with(call.clone(), json!({"hook_event_name": "PostToolUseFailure", "error": "Exit code 7"}));
    let pass = with(call, json!({"hook_event_name": "PostToolUse", "tool_response": {}}));
    for event in [failure.clone(), pass, failure] {
        send_twice(&mut client, "tenure hook claude", event);
    }
    assert_eq!(world.history().len(), 3);
    world.run("tenure report").exits(1);
}

fn copilot_works_in_its_own_conversation(world: &World) {
    let mut client = Client::start(world, "", "copilot");
    let event = |name: &str| json!({"hook_event_name": name, "session_id": "one", "timestamp": "2030-01-01T00:00:00Z"});
    let answers = send_twice(&mut client, AS_COPILOT, event("SessionStart"));
    assert!(answers.len() == 1 && text(&answers[0]["additionalContext"]).contains("tenure serve"), "{answers:?}");
    client.shell(&format!("COPILOT_AGENT_SESSION_ID=of-a-subagent {SERVE}"));
    assert_includes(&world.live().into(), json!([{"session": "copilot@one"}]));

    let subagent = json!({"session_id": "three", "agent_id": "three", "parent_agent_id": "two"});
    let result =
        json!({"result_type": "success", "text_result_for_llm": "no\n<shellId: 1 completed with exit code 7>"});
    let test = with(with(event("PostToolUse"), client.tool("npm test")), json!({"tool_result": result}));
    send_twice(&mut client, AS_COPILOT, with(test, subagent.clone()));
    let expected = json!([{"session": "copilot@one", "reported_by": "copilot", "exit": {"code": 7}}]);
    assert_includes(&world.history().into(), expected);
    assert_eq!(send_twice(&mut client, AS_COPILOT, with(event("Stop"), subagent)).len(), 0);
    assert_eq!(send_twice(&mut client, AS_COPILOT, event("Stop")).len(), 1);
    client.kill();
    eventually("the service is recorded", || world.live().is_empty());
}

/// The shapes are from Cursor's documentation.
fn cursor_works_in_its_own_conversation(world: &World) {
    let mut client = Client::start(world, "", "cursor");
    let event = |name: &str, fields| {
        with(json!({"hook_event_name": name, "conversation_id": "one", "cursor_version": "3.0.0"}), fields)
    };
    let hook = "tenure hook claude";
    assert_eq!(send_twice(&mut client, hook, event("sessionStart", json!({}))).len(), 1);
    client.shell(SERVE);
    let test = json!({"tool_name": "Shell", "tool_use_id": "a", "tool_input": {"command": "npm test"}});
    send_twice(&mut client, hook, event("postToolUse", with(test, json!({"tool_output": r#"{"exitCode":7}"#}))));
    let expected = json!([{"session": "cursor@one", "reported_by": "cursor", "exit": {"code": 7}}]);
    assert_includes(&world.history().into(), expected);
    for (status, loop_count, answers) in [("aborted", 0, 0), ("completed", 1, 0), ("completed", 0, 1)] {
        let stop = event("stop", json!({"status": status, "loop_count": loop_count}));
        assert_eq!(send_twice(&mut client, hook, stop).len(), answers);
    }
    assert_includes(&world.live().into(), json!([{"session": "cursor@one"}]));
    // No ancestor has Cursor's name here, and a shell that runs the hook must not be taken for it.
    assert!(!world.state().join("sessions/cursor@one/watchers").exists());
    client.shell("tenure stop web");
}

fn without_hooks_they_stay_in_the_worktrees_session(world: &World) {
    world.run("tenure run -- true").exits(0);
    let session = world.last_record()["session"].clone();
    for variable in ["COPILOT_AGENT_SESSION_ID", "CURSOR_CONVERSATION_ID", "CURSOR_AGENT"] {
        world.command("tenure run -- true").env(variable, "one").run().exits(0);
        assert_eq!(world.last_record()["session"], session);
    }
}

/// A hook's command for each client, and an event of a test that has passed.
fn passes() -> [(&'static str, Value); 3] {
    let call = json!({"hook_event_name": "PostToolUse", "session_id": "one", "tool_input": {"command": "npm test"}});
    let result = json!({"text_result_for_llm": "<shellId: 1 completed with exit code 0>"});
    let cursor = json!({"tool_name": "Shell", "cursor_version": "3", "tool_output": r#"{"exitCode":0}"#});
    [
        (AS_COPILOT, with(call.clone(), json!({"tool_name": "Bash", "timestamp": 1, "tool_result": result}))),
        ("tenure hook claude", with(call.clone(), cursor)),
        ("tenure hook opencode", with(call, json!({"tool_name": "bash", "tool_response": {"exit": 0}}))),
    ]
}

fn send(world: &World, hook: &str, event: &Value) -> Finished {
    world.write("event", event.to_string());
    world.sh(format!("{hook} <event")).env("TENURE_SESSION", "ci").run()
}

fn a_status_in_an_unknown_shape_is_no_pass(world: &World) {
    let still_runs = "<shellId: 1 completed with exit code 0>\n<command with shellId: 2 is still running>";
    let changed = json!({
        "tool_result": {"result_type": "success", "text_result_for_llm": still_runs},
        "tool_output": r#"{"exitCode":4294967296}"#,
        "tool_response": {"exit": null},
    });
    for (hook, event) in passes() {
        for (event, outcome) in [(event.clone(), "succeeded"), (with(event, changed.clone()), "unknown")] {
            send(world, hook, &event).exits(0).is_quiet();
            assert_eq!(world.last_record()["outcome"], outcome, "{event}");
        }
    }
}

fn a_field_of_any_type_blocks_nothing(world: &World) {
    let fields = "hook_event_name session_id conversation_id parent_agent_id tool_input tool_result tool_output \
                  tool_response timestamp status";
    for (hook, event) in passes() {
        for name in ["PreToolUse", "PostToolUse"] {
            for (field, value) in fields.split(' ').flat_map(|field| [(field, json!([7])), (field, json!("?"))]) {
                let event = with(event.clone(), json!({"hook_event_name": name, field: value}));
                send(world, hook, &event).exits(0).prints("").is_quiet();
            }
        }
        send(world, hook, &json!("cursor_version")).exits(0).prints("");
    }
}
