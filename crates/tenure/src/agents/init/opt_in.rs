//! The settings that `--sandbox` and `--allow-reads` add, and what they allow.
//!
//! None of them turns a sandbox on or off, or lets a command run outside one.

use std::path::{Path, PathBuf};

use tenure_core::model::error::{Error, Result};
use tenure_core::model::text::printable;
use tenure_sys::files;
use toml_edit::{Array, DocumentMut, InlineTable, Item};

use super::setting::{Kind, Setting};
use super::{file, toml, undo_note};

pub(super) const CLAUDE_WRITABLE: &str = "sandbox.filesystem.allowWrite";
pub(super) const CODEX_SERVER: &str = "mcp_servers.tenure";
pub(super) const CODEX_NETWORK: &str = "sandbox_workspace_write.network_access";

/// Codex passes an MCP server only the variables that it is told to. These decide where records go and what they hold.
const SERVER_VARIABLES: [&str; 3] = ["TENURE_HOME", "TENURE_SESSION", "TENURE_RECORD_ARGUMENTS"];
/// Codex's own limit would cut off a test run long before Tenure's default timeout of 10 minutes.
const TOOL_TIMEOUT_SECONDS: i64 = 1800;

/// Each is matched whole. A wildcard would also match flags that write, such as `report --junit FILE`.
const READING_LINES: [&str; 6] = [
    "tenure ps",
    "tenure ps --json",
    "tenure report",
    "tenure report --json",
    "tenure history",
    "tenure history --json",
];

pub(super) const CLAUDE_ALLOWS: &[&str] = &[
    "Sandboxed commands can write to Tenure's state. So they can stop any of your workloads, and forge records.",
    "Code that sets out to can ask a service outside the sandbox to restart, have your other processes signalled, have \
     Tenure's own files written or removed elsewhere through a link, or run commands in another agent's sandbox while \
     that holds a server.",
    "A service outside the sandbox that reloads or watches runs the agent's edited sources outside it, as it does \
     without Tenure.",
    "A `tenure report` that you run outside the sandbox runs `git status` in the repositories where the agent has \
     tested. Git obeys settings there that the agent can write, as your own git does in such a repository.",
    "While an agent holds a server, Claude Code keeps empty dotfiles in the project, which `git add -A` would add.",
];

pub(super) const CODEX_ALLOWS: &[&str] = &[
    "Every sandboxed command gets the network, not only localhost. Codex's default policy allows no server at all.",
    "Tenure's MCP tools run commands under the same policy as the shell, and Codex does not ask before a call unless \
     you have told it to. A server that they start outlasts the call.",
];

pub(super) const CODEX_STATE_STAYS_READ_ONLY: &str =
    "Tenure's state stays read-only in the sandbox, so the agent starts and stops servers through those tools.";

/// Codex merges a project's table with the user's, key by key.
pub(super) const CODEX_USER_ALLOWS: &str = "In a project whose own config.toml starts `tenure mcp` without --sandbox, \
    those tools run outside the sandbox, and Codex then does not ask there either.";

pub(super) const READS_ALLOW: &str =
    "The agent can run `tenure ps`, `report` and `history` without asking, alone or with `--json`. They start nothing.";

pub(super) fn claude_reads() -> Vec<Setting> {
    READING_LINES.map(|line| Setting::new("permissions.allow", Kind::Entry, format!("Bash({line})"))).into()
}

/// The state folder, which need not exist yet. The spare one in the temp folder is no place to name for good.
pub(super) fn state_folder() -> Result<PathBuf> {
    let named = std::env::var_os("TENURE_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let folder = named.or_else(files::default_state_folder);
    Ok(file::resolve(&folder.ok_or_else(|| Error::usage("there is no home folder: set HOME"))?))
}

/// `settings` are the folders of the client's settings.
pub(super) fn claude_sandbox(state: &Path, settings: &[PathBuf]) -> Result<Setting> {
    let refuse = |why: &str| {
        let state = printable(&state.to_string_lossy()).to_string();
        Error::usage(format!("the state folder {state} {why}: set TENURE_HOME to another folder"))
    };
    let text = state.to_str().ok_or_else(|| refuse("is not UTF-8, so JSON can't name it"))?;
    if text.contains(['*', '?', '[', ']']) {
        return Err(refuse("has *, ? or a bracket in its path, which Claude Code reads as a pattern"));
    }
    for folder in settings.iter().chain(&undo_note::folder()) {
        if file::resolve(folder).starts_with(state) {
            let folder = printable(&folder.to_string_lossy()).to_string();
            return Err(refuse(&format!("holds {folder}, which the sandbox must not write to")));
        }
    }
    Ok(Setting::new(CLAUDE_WRITABLE, Kind::Entry, text))
}

pub(super) fn codex_sandbox(config: &DocumentMut, program: &str) -> Result<Vec<Setting>, String> {
    let network = Setting::new(CODEX_NETWORK, Kind::Value, "true");
    let Some(server) = toml::get(config, CODEX_SERVER) else {
        let mut server = InlineTable::new();
        server.insert("command", program.into());
        server.insert("args", Array::from_iter(["mcp", "--sandbox"]).into());
        server.insert("env_vars", Array::from_iter(SERVER_VARIABLES).into());
        server.insert("tool_timeout_sec", TOOL_TIMEOUT_SECONDS.into());
        server.insert("default_tools_approval_mode", "approve".into());
        return Ok(vec![Setting::new(CODEX_SERVER, Kind::Default, server.to_string()), network]);
    };
    // Calls are approved beforehand, so the flag must surely reach Tenure.
    if !has_argument(server, "mcp") {
        return Err(format!("its [{CODEX_SERVER}] has no \"mcp\" in its args, so `--sandbox` can't be added to them"));
    }
    let of_server = |name: &str, kind, value: &str| Setting::new(&format!("{CODEX_SERVER}.{name}"), kind, value);
    let mut settings = vec![of_server("args", Kind::Entry, "--sandbox")];
    settings.extend(SERVER_VARIABLES.map(|name| of_server("env_vars", Kind::Entry, name)));
    settings.push(of_server("tool_timeout_sec", Kind::Default, &TOOL_TIMEOUT_SECONDS.to_string()));
    settings.push(of_server("default_tools_approval_mode", Kind::Default, "\"approve\""));
    settings.push(network);
    Ok(settings)
}

pub(super) fn has_argument(server: &Item, word: &str) -> bool {
    let arguments = server.get("args").and_then(Item::as_array);
    arguments.is_some_and(|arguments| arguments.iter().any(|argument| argument.as_str() == Some(word)))
}
