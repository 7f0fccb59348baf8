//! What the hook looks up on the disk to understand a line: its folders and its programs.

use std::path::{Path, PathBuf};

use tenure_core::api::caller::worktree_around;
use tenure_core::model::report::folders::OnDisk;
use tenure_core::model::shell::folder;

const HOME: [&str; 3] = ["~", "$HOME", "${HOME}"];
const WORKTREE: [&str; 2] = ["$(git rev-parse --show-toplevel)", "`git rev-parse --show-toplevel`"];

/// `path` is a result of [`folder::join`], so it may have parts that the shell expands.
pub(super) fn folder(path: &str) -> OnDisk {
    let Some(expanded) = expand(path) else { return OnDisk::NotKnown };
    // Looking up `.` in a folder needs the same search permission as `cd`.
    if !expanded.join(".").is_dir() {
        return OnDisk::Nothing;
    }
    match expanded.canonicalize() {
        // Windows would add a prefix that no other record has.
        Ok(real) if cfg!(unix) => OnDisk::Folder(real.to_string_lossy().into_owned()),
        _ => OnDisk::NotKnown,
    }
}

fn expand(path: &str) -> Option<PathBuf> {
    let mut expanded = PathBuf::new();
    for part in Path::new(path) {
        let part = part.to_str()?;
        if HOME.contains(&part) {
            expanded = std::env::home_dir()?;
        } else if WORKTREE.contains(&part) {
            expanded = worktree_around(&expanded.canonicalize().ok()?)?.into();
        } else if part != ".." && (folder::is_uncertain(part) || part.contains(['*', '?', '['])) {
            return None;
        } else {
            expanded.push(part);
        }
    }
    Some(expanded)
}

/// Whether a program of this name is in one of the folders of `PATH`.
pub(super) fn is_on_path(program: &str) -> bool {
    let Some(path) = std::env::var_os("PATH") else { return true };
    let with_suffix = format!("{program}{}", std::env::consts::EXE_SUFFIX);
    std::env::split_paths(&path).any(|folder| folder.join(program).exists() || folder.join(&with_suffix).exists())
}
