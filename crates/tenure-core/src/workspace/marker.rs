//! Whether a folder's `.git` makes it the root of a worktree.
//!
//! While one of its sandboxes lives, Codex keeps an empty `.git` in each writable folder that has none, to mount over.
//! Every process sees that. But a person may mark a project with an empty `.git` too.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tenure_sys::files;

const OTHER_PLACEHOLDERS: [&str; 3] = [".agents", ".codex", ".aws"];

pub(crate) fn is_worktree_root(folder: &Path) -> bool {
    let Ok(found) = fs::metadata(folder.join(".git")) else { return false };
    is_repository(folder, &found) || !is_placeholder(folder)
}

/// Every `run` comes here several times. Most file systems need no system call for it, and the others need one in all.
fn is_repository(folder: &Path, git: &Metadata) -> bool {
    static FIRST_FOUND: OnceLock<PathBuf> = OnceLock::new();
    if !git.is_dir() || files::surely_has_entries(git) || FIRST_FOUND.get().is_some_and(|known| known == folder) {
        return true;
    }
    let has_head = folder.join(".git/HEAD").exists();
    if has_head {
        FIRST_FOUND.get_or_init(|| folder.into());
    }
    has_head
}

fn is_placeholder(folder: &Path) -> bool {
    if !is_empty_folder(&folder.join(".git")) {
        return false;
    }
    let has_repository = |outer: &Path| fs::metadata(outer.join(".git")).is_ok_and(|git| is_repository(outer, &git));
    folder == Path::new("/tmp")
        || folder == std::env::temp_dir()
        || OTHER_PLACEHOLDERS.iter().any(|name| is_empty_folder(&folder.join(name)))
        || folder.ancestors().skip(1).any(has_repository)
}

pub(crate) fn is_empty_folder(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}
