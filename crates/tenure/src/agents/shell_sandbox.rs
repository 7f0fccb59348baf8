//! Whether an agent's shell is in a sandbox. A hook runs outside it, and has to go by what the client has written down.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tenure_core::api::caller::{Caller, worktree};
use tenure_core::api::doctor;

use super::claude_settings;
use super::client::Client;
use super::event::Event;

/// Codex writes the context of a turn just before it calls the hook for the start.
const TRANSCRIPT_TAIL: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ShellSandbox {
    /// Also one that can't be told from the client's files.
    None,
    Claude {
        may_write_state: bool,
    },
    Codex {
        has_network: bool,
    },
}

pub(super) fn of(caller: &Caller, event: &Event) -> ShellSandbox {
    match event.client {
        Client::Claude => {
            let project = std::env::var_os("CLAUDE_PROJECT_DIR").map_or_else(worktree, PathBuf::from);
            let settings: Vec<_> = claude_settings::all(&project).into_iter().map(|(_, settings)| settings).collect();
            of_claude(&settings, doctor::state_folder(caller))
        }
        Client::Codex => {
            event.text("transcript_path").and_then(last_turn).map_or(ShellSandbox::None, |it| of_codex(&it))
        }
        _ => ShellSandbox::None,
    }
}

/// The settings that win come first.
fn of_claude(settings: &[Value], state: Option<&Path>) -> ShellSandbox {
    if settings.iter().find_map(|json| json["sandbox"]["enabled"].as_bool()) != Some(true) {
        return ShellSandbox::None;
    }
    let mut may_write_state = false;
    for list in settings.iter().filter_map(|json| json["sandbox"]["filesystem"]["allowWrite"].as_array()) {
        for path in list.iter().filter_map(Value::as_str) {
            let folder = match path.strip_prefix("~/") {
                Some(rest) => std::env::home_dir().unwrap_or_default().join(rest),
                None => path.into(),
            };
            may_write_state |= folder.is_absolute() && state.is_some_and(|state| state.starts_with(folder));
        }
    }
    ShellSandbox::Claude { may_write_state }
}

fn last_turn(transcript: &str) -> Option<Value> {
    let length = fs::metadata(transcript).ok().filter(fs::Metadata::is_file)?.len();
    let (mut file, mut tail) = (File::open(transcript).ok()?, Vec::new());
    file.seek(SeekFrom::Start(length.saturating_sub(TRANSCRIPT_TAIL))).ok()?;
    file.take(TRANSCRIPT_TAIL).read_to_end(&mut tail).ok()?;
    let is_turn = |line: &&[u8]| memchr::memmem::find(line, br#""type":"turn_context""#).is_some();
    serde_json::from_slice(tail.rsplit(|byte| *byte == b'\n').find(is_turn)?).ok()
}

fn of_codex(turn: &Value) -> ShellSandbox {
    let policy = &turn["payload"]["sandbox_policy"];
    match policy["type"].as_str() {
        Some("workspace-write" | "read-only") => ShellSandbox::Codex { has_network: policy["network_access"] == true },
        _ => ShellSandbox::None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_file_that_says_so_decides_and_all_may_allow_writes() {
        let state = std::env::temp_dir().join("state");
        let enabled = |is_on: bool| json!({"sandbox": {"enabled": is_on}});
        let allows = |path: &Path| json!({"sandbox": {"filesystem": {"allowWrite": [7, path]}}});
        let of = |settings: &[Value]| of_claude(settings, Some(&state));
        assert_eq!(of(&[json!([]), enabled(false), enabled(true)]), ShellSandbox::None);
        assert_eq!(of(&[allows(&state), enabled(true)]), ShellSandbox::Claude { may_write_state: true });
        assert_eq!(of(&[allows(&state.join("live")), enabled(true)]), ShellSandbox::Claude { may_write_state: false });
    }
}
