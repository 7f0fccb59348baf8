//! Listing the files that `sources` cover, each with its stamp.
//!
//! This runs before and after every `with`, over tens of thousands of files. So the folders are read
//! first, without a `stat`, and the files are then examined side by side, each relative to its folder.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;

use walkdir::cursor::{Cursor, Dir};

use super::content::Stamp;
use crate::model::glob::{self, Glob};

pub(super) const MAX_FILES: usize = 200_000;
/// Links can make a small tree look endless, even without a loop.
const MAX_ENTRIES: usize = 2_000_000;
/// Fewer files than this are not worth a thread.
const FILES_PER_THREAD: usize = 1000;
const MAX_THREADS: usize = 8;

/// Some of the covered files of one folder.
pub(super) struct Batch {
    /// Relative to the root of the globs.
    pub folder: PathBuf,
    /// The stamp is `None` until it is taken, and for what turns out to be no regular file.
    pub files: Vec<(OsString, Option<Stamp>)>,
    /// Why one of them could not be examined.
    error: Option<String>,
}

#[derive(Default)]
pub(super) struct Listing {
    pub batches: Vec<Batch>,
    /// The first reason to think that the list is not whole.
    pub doubt: Option<String>,
    files: usize,
    entries: usize,
}

impl Listing {
    /// It fails only if a limit is passed.
    pub fn of(root: &Path, globs: &[Glob], state_folder: &Path) -> Result<Self, String> {
        let (excluded, included): (Vec<&Glob>, Vec<&Glob>) = globs.iter().partition(|glob| glob.excludes);
        let mut listing = Self::default();
        for glob in included {
            let before = listing.files;
            listing.walk(root, glob, &excluded, state_folder)?;
            if listing.files == before {
                listing.doubt.get_or_insert(format!("the glob '{}' matches no file in {}", glob.text, root.display()));
            }
        }
        listing.take_stamps(root);
        Ok(listing)
    }

    fn walk(&mut self, root: &Path, glob: &Glob, excluded: &[&Glob], state_folder: &Path) -> Result<(), String> {
        let start = if glob.base.is_empty() { root.into() } else { root.join(&glob.base) };
        let relative = |path: &Path| Path::new(&glob.base).join(path.strip_prefix(&start).unwrap_or(path));
        let is_excluded = |path: &Path| !excluded.is_empty() && excluded.iter().any(|it| it.covers(&relative(path)));
        let mut cursor = Cursor::builder().follow_links(true).build(&start);
        // The depth of the files in the last batch, as long as the walk has not left their folder.
        let mut open_depth = None;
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
                    if is_wanted && !is_excluded(path) && !error.io_error().is_some_and(is_absence) {
                        self.doubt.get_or_insert(describe(glob, path, &error));
                    }
                    continue;
                }
            };
            let (name, depth, path) = (entry.file_name(), entry.depth(), entry.path());
            let is_wanted =
                (depth == 0 || !glob::is_scratch(name)) && glob.may_cover(name, depth) && !is_excluded(path);
            if entry.file_type().is_dir() {
                open_depth = None;
                if !is_wanted || path == state_folder {
                    cursor.skip_current_dir();
                }
            } else if is_wanted && (glob.covers_all_of_base() || glob.covers(&relative(path))) {
                if open_depth != Some(depth) || self.batches.last().is_some_and(Batch::is_full) {
                    let folder = relative(path).parent().unwrap_or(Path::new("")).into();
                    self.batches.push(Batch { folder, files: Vec::new(), error: None });
                    open_depth = Some(depth);
                }
                if let Some(batch) = self.batches.last_mut() {
                    batch.files.push((name.into(), None));
                }
                self.files += 1;
                if self.files > MAX_FILES {
                    return Err(format!("the glob '{}' covers more than {MAX_FILES} files; narrow it", glob.text));
                }
            }
        }
        Ok(())
    }

    fn take_stamps(&mut self, root: &Path) {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = (self.files / FILES_PER_THREAD).clamp(1, cores.min(MAX_THREADS));
        let queue = std::sync::Mutex::new(self.batches.iter_mut());
        let work = || {
            while let Some(batch) = queue.lock().ok().and_then(|mut queue| queue.next()) {
                batch.take_stamps(root);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // If no thread can be made, this one does all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        if self.doubt.is_none() {
            self.doubt = self.batches.iter().find_map(|batch| batch.error.clone());
        }
    }

    pub fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.batches.iter().flat_map(|batch| &batch.files).filter_map(|(_, stamp)| *stamp)
    }

    /// A number that changes when any file is added, removed, renamed or written to.
    pub fn signature(&self) -> u64 {
        let mut sum = 0u64;
        for batch in &self.batches {
            let mut in_folder = DefaultHasher::new();
            batch.folder.hash(&mut in_folder);
            for (name, stamp) in &batch.files {
                let mut hasher = in_folder.clone();
                (name, stamp.map(|stamp| stamp.hash)).hash(&mut hasher);
                // A sum, because a folder lists its files in any order.
                sum = sum.wrapping_add(hasher.finish());
            }
        }
        sum
    }
}

impl Batch {
    fn is_full(&self) -> bool {
        self.files.len() >= FILES_PER_THREAD
    }

    fn take_stamps(&mut self, root: &Path) {
        let path = root.join(&self.folder);
        let folder = Dir::open(&path);
        for (name, stamp) in &mut self.files {
            let found = match &folder {
                Ok(folder) => folder.metadata(&*name),
                // A folder that can't be opened may still let a known name through.
                Err(_) => walkdir::metadata(&path.join(&*name)),
            };
            match found {
                Ok(found) if found.is_file() => *stamp = Some(Stamp::of(&found)),
                Ok(_) => {}
                Err(error) if is_absence(&error) => {}
                Err(error) => self.error = Some(format!("cannot read {}: {error}", path.join(&*name).display())),
            }
        }
    }
}

/// A file that has just been removed, or a link that leads nowhere, is simply not there.
pub(super) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn describe(glob: &Glob, path: &Path, error: &walkdir::Error) -> String {
    let problem = match error.io_error() {
        Some(cause) => format!("cannot read {}: {cause}", path.display()),
        None => format!("{} is a loop of links", path.display()),
    };
    format!("{problem}; mend that, or take it out of '{}' with a glob that starts with '!'", glob.text)
}
