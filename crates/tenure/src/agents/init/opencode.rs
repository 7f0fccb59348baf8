//! OpenCode has no hooks in its settings, so it gets a plugin that calls `tenure hook opencode`.

use super::{Hook, file};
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

/// Whether it began as Tenure's, and now differs from what this release writes. Git may have changed the line ends.
pub(super) fn is_edited(text: &str) -> bool {
    let (_, text) = file::split_mark(text);
    is_ours(text) && !script(&program_in(text)).lines().eq(text.lines())
}

fn program_in(text: &str) -> String {
    let quoted = text.lines().find_map(|line| line.strip_prefix(BEFORE_PROGRAM)?.strip_suffix(';'));
    quoted.and_then(|quoted| serde_json::from_str(quoted).ok()).unwrap_or("tenure".into())
}

/// The events that a plugin of Tenure's sends.
pub(super) fn hooks_in(text: &str) -> Vec<Hook> {
    let program = program_in(text);
    let hook = |event: &str| Hook { event: event.into(), command: format!("{program} hook opencode") };
    Client::OpenCode.events().iter().map(|(event, _)| hook(event)).collect()
}
