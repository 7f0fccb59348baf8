//! The fuzz target for what `init` and `--undo` make of a client's settings.

use serde_json::Value;
use tenure_sys::testing::Target;

use super::edit::{self, Syntax, Wanted};
use super::undo_note::UndoNote;
use super::{file, opencode, opt_in, toml};
use crate::agents::client::Client;
use crate::agents::hook_line;

pub(crate) const SETTINGS: Target = Target {
    name: "settings",
    seeds: &[
        r#"{"permissions":{"allow":["a"]},"hooks":{"Stop":[{"hooks":[{"type":"command","command":"a"}]}]}}"#,
        r#"{"hooks":{"PreToolUse":[{"matcher":"Ba.*","hooks":[{"command":"tenure hook claude || true"}]}]}}"#,
        "\u{feff}// note\r\n{\r\n\t\"hooks\": { /* none */ }\r\n}",
        "# note\r\nmodel = 'a'\r\nsandbox_workspace_write = { network_access = false } # b\r\n[mcp_servers.a]\r\n",
        "mcp_servers.tenure.args = ['mcp']\nmcp_servers.tenure.env_vars = [\n  'A', # a\n]",
        "// Written by `tenure init opencode`\nconst PROGRAM = \"/a b\";\n",
    ],
    check: |input, _| {
        let Ok(text) = str::from_utf8(input) else { return };
        let with_hooks = |client, syntax, settings| Wanted { client, syntax, hooks: Some("tenure".into()), settings };
        if let Some(edited) = edit_and_undo(&with_hooks(Client::Claude, Syntax::Json, opt_in::claude_reads()), text) {
            check_json(text, &edited);
        }
        edit_and_undo(&with_hooks(Client::Gemini, Syntax::Json, Vec::new()), text);
        edit_and_undo(&with_hooks(Client::OpenCode, Syntax::Script, Vec::new()), text);
        opencode::is_edited(text);
        let config = toml::parse(file::split_mark(text).1);
        if let Ok(settings) = config.and_then(|config| opt_in::codex_sandbox(&config, "tenure")) {
            edit_and_undo(&Wanted { client: Client::Codex, syntax: Syntax::Toml, hooks: None, settings }, text);
        }
        as_a_program(text);
    },
};

/// A second edit changes nothing, and an undo gives back every byte. Returns the edited text.
fn edit_and_undo(wanted: &Wanted, original: &str) -> Option<String> {
    let earlier_hooks = edit::undo(wanted, original, &UndoNote::default()).ok()?.removed;
    // An edit would look on the disk for a program that a hook names by its path.
    if earlier_hooks.iter().any(|hook| hook.command.contains('/')) {
        return None;
    }
    let edited = edit::apply(wanted, Some(original), &UndoNote::default()).ok()?;
    assert!(edit::apply(wanted, Some(&edited.text), &edited.note).unwrap().changes_nothing());
    let undone = edit::undo(wanted, &edited.text, &edited.note).unwrap();
    if earlier_hooks.is_empty() && !edited.changes_nothing() {
        assert_eq!((undone.text.as_str(), undone.is_blank), (original, false));
    }
    Some(edited.text)
}

/// Another parser finds the hooks in the edited file, and all other settings as they were.
fn check_json(original: &str, edited: &str) {
    let Ok(Value::Object(before)) = serde_json::from_str(original) else { return };
    let after: Value = serde_json::from_str(edited).unwrap();
    assert!(Client::Claude.events().iter().all(|(event, _)| after["hooks"][event].is_array()));
    for (key, value) in before {
        assert!(after[&key] == value || key == "hooks" || key == "permissions");
    }
}

/// The path of the program reads back from a hook's line.
fn as_a_program(path: &str) {
    // Gemini CLI appends a statement with this variable to a line, and that is cut off again.
    if path.contains("$LASTEXITCODE") {
        return;
    }
    for is_for_windows in [false, true] {
        let line = hook_line::new(path, Client::Gemini, is_for_windows);
        assert_eq!(hook_line::program_of(&line, Client::Gemini).as_deref(), Some(path));
    }
}

#[test]
fn the_seeds_pass() {
    SETTINGS.check_seeds();
}
