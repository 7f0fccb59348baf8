//! OpenCode has no hooks in its settings, so it gets a plugin that calls `tenure hook opencode`.

use super::Hook;
use crate::agents::client::Client;

const SCRIPT: &str = include_str!("opencode.js");
const FIRST_WORDS: &str = "// Written by `tenure init opencode`";
const BEFORE_PROGRAM: &str = "const PROGRAM = ";

pub(super) fn script(program: &str) -> String {
    let line = |program: &str| format!("{BEFORE_PROGRAM}{};", serde_json::Value::from(program));
    SCRIPT.replacen(&line("tenure"), &line(program), 1)
}

pub(super) fn is_ours(text: &str) -> bool {
    text.starts_with(FIRST_WORDS)
}

/// The events that a plugin of Tenure's sends.
pub(super) fn hooks_in(text: &str) -> Vec<Hook> {
    let quoted = text.lines().find_map(|line| line.strip_prefix(BEFORE_PROGRAM)?.strip_suffix(';'));
    let program: String = quoted.and_then(|quoted| serde_json::from_str(quoted).ok()).unwrap_or("tenure".into());
    let hook = |event: &str| Hook { event: event.into(), command: format!("{program} hook opencode") };
    Client::OpenCode.events().iter().map(|(event, _)| hook(event)).collect()
}
