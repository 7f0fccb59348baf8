//! Listing the files that `sources` cover, each with its stamp.
//!
//! This runs before every `with`, over tens of thousands of files. So the folders are read without a
//! `stat`, and other threads examine the files meanwhile.

use std::path::{Path, PathBuf};

use walkdir::cursor::Cursor;

use super::batch::{self, Batch, is_absence};
use super::place;
use crate::model::glob::{self, Glob};

const MAX_FILES: usize = 200_000;
/// Links can make a small tree look endless, even without a loop.
pub(super) const MAX_ENTRIES: usize = 2_000_000;

pub(super) struct Listing {
    pub batches: Vec<Batch>,
    /// A reason to think that the list is not whole.
    pub doubt: Option<String>,
    /// A link has no target. The target may appear later, outside every folder that was read.
    pub has_dangling_link: bool,
}

struct Walk<'a> {
    root: &'a Path,
    excluded: Vec<&'a Glob>,
    state_folder: &'a Path,
    doubt: Option<String>,
    has_dangling_link: bool,
    /// Linked worktrees inside the folders that are walked. Each is another place, with code of its own.
    other_worktrees: Vec<PathBuf>,
    files: usize,
    entries: usize,
}

impl Listing {
    /// It fails only if a limit is passed.
    pub fn of(root: &Path, globs: &[Glob], state_folder: &Path) -> Result<Self, String> {
        let (excluded, included): (Vec<&Glob>, Vec<&Glob>) = globs.iter().partition(|glob| glob.excludes);
        let mut walk = Walk {
            root,
            excluded,
            state_folder,
            doubt: None,
            has_dangling_link: false,
            other_worktrees: Vec::new(),
            files: 0,
            entries: 0,
        };
        let (mut batches, walked) = batch::stamp_all(root, |hand_over| -> Result<(), String> {
            for glob in included {
                walk.follow(glob, hand_over)?;
            }
            Ok(())
        });
        walked?;
        batches.retain(|batch| !walk.other_worktrees.iter().any(|other| batch.folder.starts_with(other)));
        let doubt = walk.doubt.or_else(|| batches.iter().filter_map(|batch| batch.error.clone()).min());
        Ok(Self { batches, doubt, has_dangling_link: walk.has_dangling_link })
    }
}

impl Walk<'_> {
    fn follow(&mut self, glob: &Glob, hand_over: &mut dyn FnMut(Batch)) -> Result<(), String> {
        let start = if glob.base.is_empty() { self.root.into() } else { self.root.join(&glob.base) };
        let relative = |path: &Path| Path::new(&glob.base).join(path.strip_prefix(&start).unwrap_or(path));
        let excluded = &self.excluded;
        let is_excluded = |path: &Path| !excluded.is_empty() && excluded.iter().any(|it| it.covers(&relative(path)));
        let mut cursor = Cursor::builder().follow_links(true).build(&start);
        // The batch that is being filled, and the depth of its files.
        let mut open: Option<(Batch, usize)> = None;
        let files_before = self.files;
        while let Some(next) = cursor.next() {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return Err(format!("the glob '{}' has more than {MAX_ENTRIES} entries to search", glob.text));
            }
            let entry = match next {
                Ok(entry) => entry.into_dir_entry(),
                Err(error) => {
                    let path = error.path().unwrap_or(&start);
                    let is_wanted = glob.may_cover(path.file_name().unwrap_or_default(), error.depth());
                    if !is_wanted || is_excluded(path) {
                        continue;
                    }
                    if error.io_error().is_some_and(is_absence) {
                        self.has_dangling_link = true;
                    } else {
                        self.doubt.get_or_insert(describe(glob, path, &error));
                    }
                    continue;
                }
            };
            let (name, depth, path) = (entry.file_name(), entry.depth(), entry.path());
            let folder = || relative(path).parent().map(Path::to_path_buf).unwrap_or_default();
            let is_wanted =
                (depth == 0 || !glob::is_scratch(name)) && glob.may_cover(name, depth) && !is_excluded(path);
            if entry.file_type().is_dir() {
                if !is_wanted || path == self.state_folder {
                    cursor.skip_current_dir();
                } else if let Some((done, _)) = open.replace((Batch::new(relative(path), true), depth + 1)) {
                    hand_over(done);
                }
            } else if name == ".git" && depth > 1 && path.parent().is_some_and(place::is_linked_worktree) {
                self.other_worktrees.push(folder());
                cursor.skip_current_dir();
            } else if is_wanted && (glob.covers_all_of_base() || glob.covers(&relative(path))) {
                if let Some((done, _)) = open.take_if(|(batch, its_depth)| *its_depth != depth || batch.is_full()) {
                    hand_over(done);
                }
                let (batch, _) = open.get_or_insert_with(|| (Batch::new(folder(), false), depth));
                batch.files.push((name.into(), None));
                self.files += 1;
                if self.files > MAX_FILES {
                    return Err(format!("the glob '{}' covers more than {MAX_FILES} files; narrow it", glob.text));
                }
            }
        }
        if let Some((done, _)) = open {
            hand_over(done);
        }
        if self.files == files_before {
            self.doubt.get_or_insert(format!("the glob '{}' matches no file in {}", glob.text, self.root.display()));
        }
        Ok(())
    }
}

fn describe(glob: &Glob, path: &Path, error: &walkdir::Error) -> String {
    let problem = match error.io_error() {
        Some(cause) => format!("cannot read {}: {cause}", path.display()),
        None => format!("{} is a loop of links", path.display()),
    };
    format!("{problem}; mend that, or take it out of '{}' with a glob that starts with '!'", glob.text)
}
