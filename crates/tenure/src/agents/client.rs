//! What differs between clients: their files, their events and their answers.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde_json::{Value, json};
use tenure_core::api::caller::worktree;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::text::printable;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Client {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    /// These two have no hooks of their own here. They run those in Claude Code's settings.
    Copilot,
    Cursor,
}

/// When a hook is called, whatever the client's word for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum EventKind {
    Start,
    SubagentStart,
    BeforeShell,
    AfterShell,
    Stop,
    End,
}

impl EventKind {
    pub fn is_about_a_tool(self) -> bool {
        matches!(self, Self::BeforeShell | Self::AfterShell)
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

impl Client {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::OpenCode => "opencode",
            Self::Copilot => "copilot",
            Self::Cursor => "cursor",
        }
    }

    pub(super) fn events(self) -> &'static [(&'static str, EventKind)] {
        use EventKind::*;
        match self {
            Self::Claude | Self::Copilot | Self::Cursor => &[
                ("SessionStart", Start),
                ("SubagentStart", SubagentStart),
                ("PreToolUse", BeforeShell),
                ("PostToolUse", AfterShell),
                ("PostToolUseFailure", AfterShell),
                ("Stop", Stop),
                ("SessionEnd", End),
            ],
            Self::Codex => &[
                ("SessionStart", Start),
                ("SubagentStart", SubagentStart),
                ("PreToolUse", BeforeShell),
                ("PostToolUse", AfterShell),
                ("Stop", Stop),
                ("SessionEnd", End),
            ],
            // Its plugin sends a start for each subagent too.
            Self::OpenCode => &[
                ("SessionStart", Start),
                ("PreToolUse", BeforeShell),
                ("PostToolUse", AfterShell),
                ("Stop", Stop),
                ("SessionEnd", End),
            ],
            Self::Gemini => &[
                ("SessionStart", Start),
                ("BeforeTool", BeforeShell),
                ("AfterTool", AfterShell),
                ("AfterAgent", Stop),
                ("SessionEnd", End),
            ],
        }
    }

    pub(super) fn shell_tool(self) -> &'static str {
        match self {
            Self::Claude | Self::Codex | Self::Copilot | Self::Cursor => "Bash",
            Self::OpenCode => "bash",
            Self::Gemini => "run_shell_command",
        }
    }

    /// How long the client is to wait for a hook, in its own unit.
    pub(super) fn timeout(self, kind: EventKind) -> u32 {
        // Codex allows no more than 3 seconds at the end of a session.
        let seconds = if kind == EventKind::End { 3 } else { 10 };
        if self == Self::Gemini { seconds * 1000 } else { seconds }
    }

    /// The folder of its settings, in a project or a home folder.
    pub(super) fn folder(self) -> String {
        format!(".{self}")
    }

    pub(super) fn user_folder(self) -> Option<PathBuf> {
        let moved = match self {
            Self::Claude | Self::Copilot | Self::Cursor | Self::Codex => self.named_folder(),
            Self::Gemini => path_in("GEMINI_CLI_HOME").map(|home| home.join(self.folder())),
            Self::OpenCode => {
                let config = path_in("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
                return Some(config?.join("opencode"));
            }
        };
        moved.or_else(|| Some(std::env::home_dir()?.join(self.folder())))
    }

    /// The user's folder, if a variable names that very folder.
    pub(super) fn named_folder(self) -> Option<PathBuf> {
        match self {
            Self::Claude | Self::Copilot | Self::Cursor => path_in("CLAUDE_CONFIG_DIR"),
            Self::Codex => path_in("CODEX_HOME"),
            Self::Gemini | Self::OpenCode => None,
        }
    }

    pub(super) fn settings_file(self) -> &'static str {
        match self {
            Self::Codex => "hooks.json",
            Self::OpenCode => "plugins/tenure.js",
            _ => "settings.json",
        }
    }

    /// The folders of its settings: the worktree's, and then the user's.
    pub(super) fn folders(self) -> Vec<PathBuf> {
        let mut folders = vec![worktree().join(self.folder())];
        folders.extend(self.user_folder());
        // In the home folder the two are the same.
        folders.dedup();
        folders
    }

    /// What the user must still do before the client runs new hooks.
    pub fn next_step(self) -> &'static str {
        match self {
            Self::Claude | Self::Copilot | Self::Cursor => "Claude Code loads them when it next starts.",
            Self::Codex => "Codex runs them once you have trusted them with /hooks.",
            Self::Gemini => "Gemini CLI loads them when it next starts, in a folder that you trust.",
            Self::OpenCode => "OpenCode loads them when it next starts.",
        }
    }

    // None of these answers says "allow", because Claude Code would then skip its own permission prompt.

    pub(super) fn tell(self, kind: EventKind, text: &str) -> Value {
        let event = if kind == EventKind::SubagentStart { "SubagentStart" } else { "SessionStart" };
        match self {
            Self::Copilot => json!({"additionalContext": text}),
            Self::Cursor => json!({"additional_context": text}),
            _ => json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}),
        }
    }

    pub(super) fn deny(self, reason: &str) -> Value {
        match self {
            Self::Gemini => json!({"decision": "deny", "reason": reason}),
            _ => json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
            }}),
        }
    }

    /// Gives the agent one more turn, with `reason` as its prompt.
    pub(super) fn block_stop(self, reason: &str) -> Value {
        json!({"decision": if self == Self::Gemini { "deny" } else { "block" }, "reason": reason})
    }
}

impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Client {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        for client in [Self::Claude, Self::Codex, Self::Gemini, Self::OpenCode] {
            if client.name() == text {
                return Ok(client);
            }
        }
        Err(Error::usage(format!(
            "there are no hooks for '{}': use claude, codex or gemini, or opencode. Copilot CLI runs those of claude, \
             and `tenure session run` works with any client",
            printable(text)
        )))
    }
}
