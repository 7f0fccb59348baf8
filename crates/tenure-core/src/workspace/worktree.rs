//! Whether a git worktree has changed, for a service that does not say which files are its sources.
//!
//! A state is the commit and the content of each file that differs from it. Content is compared, so
//! committing or touching a file is no change. Of the files that git ignores, only `.env*` are seen.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::batch::is_absence;
use super::content::{self, Stamp};
use super::git::{self, Status};
use super::{marker, place, shared_status};
use crate::model::attribution::Build;
use crate::model::digest::Digest;
use crate::model::fresh::Files;
use crate::model::glob;
use crate::plan::StartGroup;
use crate::store::Store;

const MAX_UNCOMMITTED_FILES: usize = 10_000;
const MAX_UNCOMMITTED_BYTES: u64 = 1 << 30;
const MAX_SUBMODULE_DEPTH: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    commit: Option<String>,
    /// `None` for a file that has been deleted.
    uncommitted: BTreeMap<String, Option<Digest>>,
}

/// A worktree at one moment.
pub(crate) struct Worktree {
    root: PathBuf,
    /// Tenure's state folder, which a user may have put inside the worktree.
    state_folder: PathBuf,
    status: Status,
    depth: usize,
}

impl Worktree {
    pub fn look(root: &Path, state_folder: &Path) -> Result<Self, String> {
        Ok(Self { root: root.into(), state_folder: state_folder.into(), status: git::status(root)?, depth: 0 })
    }

    /// [`Self::look`] for a service that starts together with others.
    pub fn look_with(group: &StartGroup, root: &Path, store: &Store) -> Result<Self, String> {
        let status = shared_status::status(store, group, root)?;
        Ok(Self { root: root.into(), state_folder: store.home().into(), status, depth: 0 })
    }

    pub fn build(&self) -> Option<Build> {
        let is_clean = self.status.modified.is_empty() && self.status.untracked.is_empty();
        Some(Build { commit: self.status.commit.clone()?, dirty: Some(!is_clean) })
    }

    pub fn state(&self) -> Result<State, String> {
        // An untracked folder is another repository or worktree, and so another place.
        let untracked =
            self.status.untracked.iter().filter(|path| !path.as_os_str().as_encoded_bytes().ends_with(b"/"));
        let untracked = untracked.filter(|path| !self.is_placeholder(path));
        let paths = self.status.modified.iter().chain(untracked).chain(&self.status.env_files);
        let paths: Vec<&PathBuf> = paths.filter(|path| self.counts(path)).collect();
        if paths.len() > MAX_UNCOMMITTED_FILES {
            return Err(self.too_much(&format!("{MAX_UNCOMMITTED_FILES} files")));
        }
        let (mut uncommitted, mut bytes) = (BTreeMap::new(), 0);
        for path in paths {
            uncommitted.insert(content::name(path), self.content(path, &mut bytes)?);
        }
        Ok(State { commit: self.status.commit.clone(), uncommitted })
    }

    /// Leaves out the files that git does not track, among which are what steps and servers write.
    pub fn tracked_part(&self, state: &State) -> State {
        let mut tracked = state.clone();
        for path in self.status.untracked.iter().chain(&self.status.env_files) {
            tracked.uncommitted.remove(&content::name(path));
        }
        tracked
    }

    /// Adds to `other` what [`Self::tracked_part`] leaves out of `state`.
    pub fn copy_untracked_part(&self, state: &State, other: &mut State) {
        for path in self.status.untracked.iter().chain(&self.status.env_files) {
            if let Some((name, digest)) = state.uncommitted.get_key_value(&content::name(path)) {
                other.uncommitted.insert(name.clone(), digest.clone());
            }
        }
    }

    /// The files that differ between `before` and `now`, which is this worktree's own state.
    pub fn changes(&self, before: &State, now: &State) -> Result<Files, String> {
        let mut changed = BTreeSet::new();
        for path in git::paths_between(&self.root, before.commit.as_deref(), now.commit.as_deref())? {
            if self.counts(&path) {
                changed.insert(content::name(&path));
            }
        }
        changed.extend(now.uncommitted.keys().cloned());
        // Of a file that was uncommitted before, the earlier content is known, whatever git says now.
        let mut bytes = 0;
        for (path, earlier) in &before.uncommitted {
            let current = match now.uncommitted.get(path) {
                Some(current) => current.clone(),
                None => self.content(Path::new(path), &mut bytes)?,
            };
            if current == *earlier {
                changed.remove(path);
            } else {
                changed.insert(path.clone());
            }
        }
        let untracked: BTreeSet<String> = self.status.untracked.iter().map(|path| content::name(path)).collect();
        let mut files = Files::default();
        for path in &changed {
            files.add(path);
        }
        files.are_all_new =
            changed.iter().all(|path| untracked.contains(path) && !before.uncommitted.contains_key(path));
        Ok(files)
    }

    /// When a file was last written or removed, as far as that can be told without looking at them all. Each
    /// of `states` gives the files that were uncommitted at some time, and git's index stands for a checkout.
    pub fn last_edit(&self, states: &[&State]) -> Option<SystemTime> {
        let changed = |path: &Path| walkdir::symlink_metadata(path).ok().map(|found| Stamp::of(&found).changed);
        let mut latest = changed(&place::git_folder(&self.root).join("index"));
        for path in states.iter().flat_map(|state| state.uncommitted.keys()) {
            // A file that is gone has left its time on the folder.
            latest = latest.max(self.root.join(path).ancestors().find_map(changed));
        }
        latest
    }

    /// A `tenure.toml` is left out because each service is compared with its own entry in it.
    fn counts(&self, path: &Path) -> bool {
        // A state folder that is around the worktree, or is its root, must not hide the user's files.
        let holds_worktree = self.root.starts_with(&self.state_folder);
        let is_state = !holds_worktree && self.root.join(path).starts_with(&self.state_folder);
        !is_state && !path.iter().any(glob::is_scratch) && !path.ends_with("tenure.toml")
    }

    /// While one of its sandboxes lasts, Claude Code keeps files such as `.bashrc` in the project, to mount over. They are
    /// empty and read-only, or from inside `/dev/null`.
    fn is_placeholder(&self, path: &Path) -> bool {
        path.as_os_str().as_encoded_bytes().starts_with(b".")
            && std::fs::symlink_metadata(self.root.join(path))
                .is_ok_and(|found| found.len() == 0 && (found.permissions().readonly() || !found.is_file()))
    }

    /// `bytes` counts what has been read so far.
    fn content(&self, path: &Path, bytes: &mut u64) -> Result<Option<Digest>, String> {
        let full = self.root.join(path);
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", full.display());
        let found = match walkdir::symlink_metadata(&full) {
            Ok(found) => found,
            Err(error) if is_absence(&error) => return Ok(None),
            Err(error) => return Err(unreadable(error)),
        };
        if found.is_symlink() {
            let target = full.read_link().map_err(unreadable)?;
            return Ok(Some(Digest::of([target.as_os_str().as_encoded_bytes()])));
        }
        // Any other repository may be one that a sandboxed agent has made, with settings that have git run a program.
        if found.is_dir()
            && self.depth < MAX_SUBMODULE_DEPTH
            && marker::is_worktree_root(&full)
            && git::is_submodule(&self.root, path)?
        {
            let submodule = Worktree { depth: self.depth + 1, ..Worktree::look(&full, &self.state_folder)? };
            return Ok(Some(Digest::of([serde_json::to_vec(&submodule.state()?).unwrap_or_default()])));
        }
        if !found.is_file() {
            return Ok(None);
        }
        let stamp = Stamp::of(&found);
        *bytes += stamp.bytes_to_read();
        if *bytes > MAX_UNCOMMITTED_BYTES {
            return Err(self.too_much("1 GiB"));
        }
        match content::digest(&full, stamp) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            digest => digest.map(Some).map_err(unreadable),
        }
    }

    fn too_much(&self, limit: &str) -> String {
        format!("{} has more than {limit} uncommitted; have git ignore some, or declare `sources`", self.root.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_state_folder_inside_the_worktree_is_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("shop");
        let counted = |state_folder: PathBuf| {
            let status = Status { modified: vec!["app.py".into(), "state/format".into()], ..Status::default() };
            let worktree = Worktree { root: root.clone(), state_folder, status, depth: 0 };
            Vec::from_iter(worktree.state().unwrap().uncommitted.into_keys())
        };
        assert_eq!(counted(root.join("state")), ["app.py"]);
        assert_eq!(counted(root.clone()), ["app.py", "state/format"]);
        assert_eq!(counted(folder.path().into()), ["app.py", "state/format"]);
    }
}
