//! Claude Code's files of settings, from the one that counts most. One that can't be read is skipped.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::client::Client;

const MAX_FILE: u64 = 4 << 20;
const MANAGED: [&str; 3] = [
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
    r"C:\Program Files\ClaudeCode\managed-settings.json",
];

/// The administrator's.
pub(super) fn managed() -> Vec<(PathBuf, Value)> {
    MANAGED.into_iter().map(PathBuf::from).filter(|path| path.is_absolute()).filter_map(read).collect()
}

/// The administrator's, the project's and the user's.
pub(super) fn all(project: &Path) -> Vec<(PathBuf, Value)> {
    let folder = project.join(Client::Claude.folder());
    let mut files = vec![folder.join("settings.local.json"), folder.join("settings.json")];
    files.extend(Client::Claude.user_folder().map(|folder| folder.join("settings.json")));
    // In the home folder, the project's file is the user's.
    files.dedup();
    managed().into_iter().chain(files.into_iter().filter_map(read)).collect()
}

fn read(path: PathBuf) -> Option<(PathBuf, Value)> {
    // Only a regular file is read, because opening a FIFO would block.
    if !fs::metadata(&path).is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE) {
        return None;
    }
    let settings = serde_json::from_str(fs::read_to_string(&path).ok()?.trim_start_matches('\u{feff}')).ok()?;
    Some((path, settings))
}
