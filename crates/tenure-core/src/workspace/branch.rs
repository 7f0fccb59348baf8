//! The branch that a worktree has checked out. This reads one file, and never runs git.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::place::git_folder;

const MAX_HEAD: u64 = 1024;
const SHORT_COMMIT: usize = 7;

/// With no branch checked out, this names the commit.
pub(crate) fn of(worktree: &Path) -> Option<String> {
    let path = git_folder(worktree).join("HEAD");
    // To open a FIFO would block.
    if !path.is_file() {
        return None;
    }
    let head = io::read_to_string(File::open(path).ok()?.take(MAX_HEAD)).ok()?;
    match head.trim().strip_prefix("ref: refs/heads/") {
        // A repository in the reftable format keeps the real name elsewhere.
        Some(".invalid") => None,
        Some(branch) => Some(branch.into()),
        // The file may be a link to any other, whose start must not be shown.
        None if !head.trim().bytes().all(|byte| byte.is_ascii_hexdigit()) => None,
        None => Some(format!("detached at {}", head.get(..SHORT_COMMIT)?)),
    }
}
