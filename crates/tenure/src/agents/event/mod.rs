//! What a client sends to a hook. A field of an unexpected type reads as absent.

mod finished;

use serde_json::Value;
use tenure_core::model::names::stable_hash;
use tenure_core::model::shell::folder;

pub(super) use self::finished::{Finished, NO_END, NO_STATUS};
use super::client::{Client, EventKind};

pub(super) struct Event {
    pub client: Client,
    pub kind: EventKind,
    json: Value,
}

impl Event {
    /// `None` for an event that is of no concern here.
    pub fn new(client: Client, json: Value) -> Option<Self> {
        let (_, kind) = *client.events().iter().find(|(name, _)| json["hook_event_name"] == *name)?;
        if kind.is_about_a_tool() && json["tool_name"] != client.shell_tool() {
            return None;
        }
        Some(Self { client, kind, json })
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.json[field].as_str().filter(|text| !text.is_empty())
    }

    pub fn shell_line(&self) -> Option<&str> {
        self.json["tool_input"]["command"].as_str()
    }

    /// Whether the agent is stopping again, after a hook has blocked its earlier stop.
    pub fn was_stop_blocked(&self) -> bool {
        self.json["stop_hook_active"] == true
    }

    /// Whether a second hook may get this very event, and it can be told from a later one that looks the same.
    ///
    /// That is so with both the plugin and the settings, or with two files of settings. A stop and an end are left
    /// out, because answering them twice does no more than answering once.
    pub fn may_have_copies(&self) -> bool {
        let marks = ["tool_use_id", "agent_id", "timestamp", "source"];
        !matches!(self.client, Client::Codex | Client::Gemini)
            && !matches!(self.kind, EventKind::Stop | EventKind::End)
            && (self.client == Client::Cursor || marks.iter().any(|field| !self.json[field].is_null()))
    }

    /// A key that is the same in the events before and after one shell call. Calls that have no id may share a key.
    pub fn call(&self) -> u64 {
        let line = self.shell_line().unwrap_or_default();
        match self.text("tool_use_id") {
            // Codex's calls end in its transcript, where they are known by their line.
            Some(id) if self.client != Client::Codex => stable_hash(id.bytes()),
            _ => call_of_line(line, self.json["tool_input"]["dir_path"].as_str().unwrap_or_default()),
        }
    }

    /// Where the command is to run, if `cwd` is where its client is.
    pub fn folder(&self) -> Option<String> {
        let cwd = self.text("cwd");
        match self.json["tool_input"]["dir_path"].as_str() {
            Some(path) if self.client == Client::Gemini => Some(folder::join(cwd.unwrap_or_default(), path)),
            _ => cwd.map(String::from),
        }
    }
}

pub(super) fn call_of_line(line: &str, dir_path: &str) -> u64 {
    stable_hash(line.bytes().chain([0]).chain(dir_path.bytes()))
}
