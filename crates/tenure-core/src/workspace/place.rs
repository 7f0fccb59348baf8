//! From a path to the place that it is in. This reads a few files, and never runs git.

use std::fs;
use std::path::{Path, PathBuf};

use tenure_sys::files;

use super::marker;
use crate::model::error::{Error, Result};
use crate::model::names::SessionName;
use crate::model::place::{CONFIG_LABEL, Candidate, Checkout, Folder, Place};
use crate::model::record::{Kind, Record};
use crate::store::live::Live;

/// The root of the git worktree around `path`.
pub fn worktree_around(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| marker::is_worktree_root(folder))
}

/// The folder that is at `path` now. If it is missing or can't be examined, it has no inode, and so
/// is the same as no real folder.
pub(crate) fn folder_at(path: &Path) -> Folder {
    let (device, inode) = match files::folder_identity(path) {
        Ok((device, inode)) => (Some(device.to_string()), inode.to_string()),
        Err(_) => (None, String::new()),
    };
    Folder { path: path.to_string_lossy().into_owned(), inode, device }
}

/// Fails for a place whose folder is there, and yet could not be looked at. It would pass for another place.
pub(crate) fn check_identified(place: &Place) -> Result<()> {
    if place.folder.inode.is_empty() && Path::new(place.path()).exists() {
        return Err(Error::system(format!("cannot tell which folder is at {}; try again", place.path())));
    }
    Ok(())
}

/// Whether a folder is still at the path where it was seen.
pub(crate) fn is_in_place(folder: &Folder) -> bool {
    let path = Path::new(&folder.path);
    // A folder that was missing already has no inode either, and would be the same as itself.
    path.exists() && folder_at(path).is_same(folder)
}

/// The place whose folder is `path` itself.
pub(crate) fn at(path: &Path) -> Place {
    // A submodule has a git folder of its own in each worktree, so it goes by the worktree that has it.
    let innermost = worktree_around(path);
    let mut root = innermost;
    while let Some(submodule) = root
        && is_submodule(submodule)
    {
        root = submodule.parent().and_then(worktree_around);
    }
    let root = root.or(innermost);
    let git = root.map(|root| {
        let repository = shared_git_folder(root).unwrap_or_else(|| git_folder(root));
        let repository = files::canonical(&repository).unwrap_or(repository);
        Checkout { worktree: folder_at(root), repository: repository.to_string_lossy().into_owned() }
    });
    Place { folder: folder_at(path), git }
}

/// The worktree around `path`, or outside git that folder itself.
pub(crate) fn around(path: &Path) -> Place {
    at(worktree_around(path).unwrap_or(path))
}

/// What the worktree around `path` is in the repository's main worktree, or outside git that folder itself. `None` if
/// the repository is bare, or its git folder is not in a worktree.
pub(crate) fn main_worktree(path: &Path) -> Option<PathBuf> {
    let (Some(own), Some(checkout)) = (worktree_around(path), at(path).git) else { return Some(path.into()) };
    let outer = Path::new(&checkout.worktree.path);
    if !is_linked_worktree(outer) {
        return Some(own.into());
    }
    let repository = Path::new(&checkout.repository);
    if !repository.ends_with(".git") {
        return None;
    }
    // `own` and `outer` differ in a submodule.
    Some(repository.parent()?.join(own.strip_prefix(outer).ok()?))
}

/// In a linked worktree and in a submodule, `.git` is a file that names the git folder.
pub(super) fn git_folder(worktree: &Path) -> PathBuf {
    let own = worktree.join(".git");
    let text = if own.is_file() { fs::read_to_string(&own).unwrap_or_default() } else { String::new() };
    text.strip_prefix("gitdir:").map_or(own, |named| worktree.join(named.trim()))
}

/// The git folder of the main worktree. `None` unless this is a linked one.
fn shared_git_folder(worktree: &Path) -> Option<PathBuf> {
    let own = git_folder(worktree);
    let shared = own.join(fs::read_to_string(own.join("commondir")).ok()?.trim());
    // The path goes into records. If the file is a link to a secret, its text names no folder.
    if shared.is_dir() { Some(shared) } else { None }
}

pub(super) fn is_linked_worktree(folder: &Path) -> bool {
    shared_git_folder(folder).is_some()
}

fn is_submodule(worktree: &Path) -> bool {
    worktree.join(".git").is_file() && !is_linked_worktree(worktree)
}

/// The place of a workload. The first release recorded none, so its services are placed by their folder.
pub(crate) fn of_record(record: &Record) -> Option<Place> {
    if record.place.is_some() || record.session == SessionName::shared() {
        return record.place.clone();
    }
    if let Some(config) = record.labels.get(CONFIG_LABEL) {
        return Path::new(config).parent().map(at);
    }
    if record.kind == Kind::Service { record.cwd.as_ref().map(|cwd| around(Path::new(cwd))) } else { None }
}

/// A kept program, such as a compiler's daemon, serves every folder and so has no place.
pub(crate) fn of_live(live: &Live) -> Option<Place> {
    if live.kept { None } else { of_record(&live.record) }
}

/// What the rule for names needs to know of a workload. `live` is `None` if it has ended.
pub(crate) fn candidate(record: &Record, live: Option<&Live>) -> Candidate {
    let place = match live {
        Some(live) => of_live(live),
        None => of_record(record).map(Place::remembered),
    };
    Candidate {
        session: record.session.clone(),
        is_task: record.kind != Kind::Service && !record.labels.contains_key(CONFIG_LABEL),
        is_live: live.is_some(),
        place_is_gone: place.as_ref().is_some_and(|place| !is_in_place(&place.folder)),
        place,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Outcome;

    #[test]
    fn the_place_of_a_first_release_service_is_gone_with_its_folder() {
        let folder = tempfile::tempdir().unwrap();
        let mut record = Record { kind: Kind::Service, ..Record::sample("web", Outcome::Running) };
        record.labels.insert(CONFIG_LABEL.into(), folder.path().join("tenure.toml").display().to_string());
        let live = Live::new(record.clone());
        assert!(!candidate(&record, Some(&live)).place_is_gone);
        folder.close().unwrap();
        assert!(candidate(&record, Some(&live)).place_is_gone);
    }
}
