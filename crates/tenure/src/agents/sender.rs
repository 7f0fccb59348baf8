//! Which client has sent an event. Copilot CLI and Cursor run the hooks in Claude Code's settings, so `hook claude`
//! gets their events too. Those are given Claude Code's names here, and stay in their own client's conversation.

use serde_json::Value;
use tenure_core::api::conversation;

use super::client::Client;
use super::client_process;
use super::event::Event;

/// `named` is the client in the hook's command line. `None` for an event that is of no concern here.
pub(super) fn event(named: Client, json: Value) -> Option<Event> {
    // A field can only be set in an object.
    if named != Client::Claude || !json.is_object() {
        Event::new(named, json)
    } else if json["cursor_version"].is_string() {
        from_cursor(json)
    } else if !json["timestamp"].is_null() && std::env::var_os("COPILOT_PROJECT_DIR").is_some() {
        // Copilot CLI sets this for hooks alone, so a Claude Code that its shell has started does not have it.
        from_copilot(json)
    } else {
        Event::new(named, json)
    }
}

fn from_copilot(mut json: Value) -> Option<Event> {
    if let Some(parent) = json["parent_agent_id"].as_str() {
        // The parent may be a subagent too. The client's process leads to the conversation, as it does for the shell.
        let current = client_process::find_client(Client::Copilot).and_then(conversation::current_of);
        let id = current.as_ref().and_then(|session| session.as_str().strip_prefix("copilot@")).unwrap_or(parent);
        json["session_id"] = id.into();
        match json["hook_event_name"].as_str() {
            None if json["agentName"].is_string() => json["hook_event_name"] = "SubagentStart".into(),
            // The news at a stop is told once, and is for the agent that answers the user.
            Some("Stop" | "SessionEnd") => return None,
            _ => {}
        }
    }
    Event::new(Client::Copilot, json)
}

fn from_cursor(mut json: Value) -> Option<Event> {
    let stated = json["hook_event_name"].as_str()?;
    let (name, _) = Client::Cursor.events().iter().find(|(name, _)| name.eq_ignore_ascii_case(stated))?;
    // Cursor takes no text for a subagent, and a turn that the user has cut off must not go on.
    if *name == "SubagentStart" || (*name == "Stop" && json["status"].as_str().is_some_and(|how| how != "completed")) {
        return None;
    }
    json["hook_event_name"] = (*name).into();
    if json["conversation_id"].is_string() {
        json["session_id"] = json["conversation_id"].clone();
    }
    if json["tool_name"] == "Shell" {
        json["tool_name"] = "Bash".into();
    }
    if json["loop_count"].as_u64().is_some_and(|count| count > 0) {
        json["stop_hook_active"] = true.into();
    }
    Event::new(Client::Cursor, json)
}
