//! The folders that must be watched to see every change of some `sources`, and which of their entries matter.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tenure_sys::files;
use walkdir::cursor::Cursor;

use super::place;
use super::walk::MAX_ENTRIES;
use crate::model::error::Result;
use crate::model::glob::{self, Glob};

/// Installed packages and the caches of builds. They hold more folders than the rest of a project, and nobody edits them.
const NOT_EDITED: [&str; 6] = ["node_modules", ".next", ".nuxt", ".svelte-kit", ".turbo", ".tox"];
/// A folder with one of these is a Python environment, or a cache such as Cargo's `target`.
const MARKS_OF_NOT_EDITED: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

pub(crate) struct Folders {
    root: PathBuf,
    /// A build may remove the root and make it again, which only the folder above it shows.
    root_may_be_replaced: bool,
    globs: Vec<Glob>,
    state_folder: PathBuf,
    /// By the folder's path without links, which is how some systems report it.
    interests: HashMap<PathBuf, Vec<Interest>>,
}

/// Which entries of a folder matter.
#[derive(PartialEq)]
enum Interest {
    /// One that is on the way to a glob's start, or that a link leads to. It need not exist.
    Entry(OsString),
    /// Those that the glob at this index covers. The folder is `depth` levels under that glob's start.
    Covered { glob: usize, folder: PathBuf, depth: usize },
}

impl Folders {
    /// It knows no folder until [`Self::list`].
    pub fn new(root: &Path, root_may_be_replaced: bool, globs: &[String], state_folder: &Path) -> Result<Self> {
        let globs = globs.iter().map(|text| Glob::parse(text)).collect::<Result<_>>()?;
        let (root, state_folder) = (root.into(), state_folder.into());
        Ok(Self { root, root_may_be_replaced, globs, state_folder, interests: HashMap::new() })
    }

    /// Finds the folders as they are now. It fails only if a limit is passed.
    pub fn list(&mut self) -> Result<BTreeSet<PathBuf>, String> {
        let mut found = Vec::new();
        for (index, glob) in self.globs.iter().enumerate().filter(|(_, glob)| !glob.excludes) {
            let start = if glob.base.is_empty() { self.root.clone() } else { self.root.join(&glob.base) };
            // Each folder on the way may be missing now, or be replaced later.
            for path in start.ancestors() {
                let is_root = path == self.root;
                if !is_root || self.root_may_be_replaced {
                    found.extend(entry_at(path));
                }
                if is_root || (!path.starts_with(&self.root) && path.exists()) {
                    break;
                }
            }
            self.walk(index, &start, &mut found)?;
        }
        self.interests.clear();
        for (folder, interest) in found {
            let Ok(folder) = files::canonical(&folder) else { continue };
            let interests = self.interests.entry(folder).or_default();
            if !interests.contains(&interest) {
                interests.push(interest);
            }
        }
        Ok(self.interests.keys().cloned().collect())
    }

    fn walk(&self, index: usize, start: &Path, found: &mut Vec<(PathBuf, Interest)>) -> Result<(), String> {
        let glob = &self.globs[index];
        let (mut cursor, mut entries) = (Cursor::builder().follow_links(true).build(start), 0);
        while let Some(next) = cursor.next() {
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(format!("the glob '{}' has more than {MAX_ENTRIES} entries to search", glob.text));
            }
            let entry = match next {
                Ok(entry) => entry.into_dir_entry(),
                Err(error) => {
                    found.extend(error.path().into_iter().flat_map(targets_of_link));
                    continue;
                }
            };
            let (path, depth) = (entry.path(), entry.depth());
            let relative = Path::new(&glob.base).join(path.strip_prefix(start).unwrap_or(path));
            let is_folder = entry.file_type().is_dir();
            if !self.matters(glob, path, &relative, depth, is_folder) {
                if is_folder {
                    cursor.skip_current_dir();
                }
                continue;
            }
            if entry.path_is_symlink() {
                found.extend(targets_of_link(path));
            }
            if is_folder {
                found.push((path.into(), Interest::Covered { glob: index, folder: relative, depth }));
            }
        }
        Ok(())
    }

    /// Whether the entry at `path` is a covered file, or a folder that is worth watching for some.
    fn matters(&self, glob: &Glob, path: &Path, relative: &Path, depth: usize, is_folder: bool) -> bool {
        let name = path.file_name().unwrap_or_default();
        let is_excluded = self.globs.iter().any(|other| other.excludes && other.covers(relative));
        if is_excluded || !glob.may_cover(name, depth) || (depth > 0 && glob::is_scratch(name)) {
            return false;
        }
        if !is_folder {
            return glob.covers(relative);
        }
        // A glob that spells out a folder's name means that folder.
        path != self.state_folder && (depth == 0 || !is_not_edited(path) && !place::is_linked_worktree(path))
    }

    /// Whether a change at this path can be a change of the sources.
    pub fn is_affected_by(&self, path: &Path) -> bool {
        self.interests.contains_key(path)
            || self.interests_in(path).iter().any(|interest| match interest {
                Interest::Entry(name) => path.file_name() == Some(name),
                Interest::Covered { glob, folder, depth } => {
                    let relative = folder.join(path.file_name().unwrap_or_default());
                    self.matters(&self.globs[*glob], path, &relative, depth + 1, path.is_dir())
                }
            })
    }

    /// Whether the list of folders may be another after a change at this path.
    pub fn may_change_with(&self, path: &Path) -> bool {
        self.interests.contains_key(path) || path.is_dir() || path.is_symlink()
    }

    fn interests_in(&self, path: &Path) -> &[Interest] {
        path.parent().and_then(|folder| self.interests.get(folder)).map_or(&[], Vec::as_slice)
    }
}

fn is_not_edited(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    NOT_EDITED.iter().any(|known| name == *known) || MARKS_OF_NOT_EDITED.iter().any(|mark| folder.join(mark).exists())
}

/// The interest of a folder in this one entry.
fn entry_at(path: &Path) -> Option<(PathBuf, Interest)> {
    Some((path.parent()?.into(), Interest::Entry(path.file_name()?.into())))
}

/// What a link names, which may be missing, and where it leads in the end. A change there gives no notice at the link.
fn targets_of_link(link: &Path) -> Vec<(PathBuf, Interest)> {
    let Ok(named) = link.read_link() else { return Vec::new() };
    let targets = [Some(link.with_file_name(named)), files::canonical(link).ok()];
    targets.iter().flatten().filter_map(|target| entry_at(target)).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_folders_that_can_hold_an_edit_are_watched() {
        let temporary = tempfile::tempdir().unwrap();
        let root = files::canonical(temporary.path()).unwrap().join("root");
        for folder in ["web/src", "web/node_modules/a", "web/tests", "web/target/debug", "web/.git/refs", "docs"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        fs::write(root.join("web/target/CACHEDIR.TAG"), "").unwrap();
        let globs = ["web/**/*.ts", "!web/tests", "missing/deep/*.py", "uv.lock"].map(String::from);
        let mut folders = Folders::new(&root, true, &globs, &root.join("state")).unwrap();
        let expected = [root.parent().unwrap().into(), root.clone(), root.join("web"), root.join("web/src")];
        assert_eq!(folders.list().unwrap(), expected.into());

        let matters = |path: &str| folders.is_affected_by(&root.join(path));
        assert!(["web/src/a.ts", "web/src", "missing", "uv.lock"].into_iter().all(matters));
        assert!(!["web/src/a.log", "web/src/.#a.ts", "web/node_modules", "web/tests", "docs"].into_iter().any(matters));
    }
}
