//! Taking the stamps of many files in parallel. Each file is examined relative to its open folder.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::{io, thread};

use tenure_sys::log::LogFailure;
use walkdir::cursor::Dir;

use super::content::Stamp;

/// Fewer files than this are not worth a thread.
const FILES_PER_THREAD: usize = 1000;
const MAX_THREADS: usize = 8;

/// Some of the covered files of one folder.
pub(super) struct Batch {
    /// Relative to the root of the globs.
    pub folder: PathBuf,
    /// The folder has been read, so its own stamp is taken too: that changes when it gets a new entry.
    pub is_listed: bool,
    /// A stamp is `None` until it is taken, and for what turns out to be no regular file.
    pub files: Vec<(OsString, Option<Stamp>)>,
    folder_stamp: Option<Stamp>,
    /// A hash of all of its names and stamps.
    signature: u64,
    /// Why one of the files could not be examined.
    pub error: Option<String>,
}

impl Batch {
    pub fn new(folder: PathBuf, is_listed: bool) -> Self {
        Self { folder, is_listed, files: Vec::new(), folder_stamp: None, signature: 0, error: None }
    }

    pub fn is_full(&self) -> bool {
        self.files.len() >= FILES_PER_THREAD
    }

    pub fn file_stamps(&self) -> impl Iterator<Item = Stamp> {
        self.files.iter().filter_map(|(_, stamp)| *stamp)
    }

    pub fn all_stamps(&self) -> impl Iterator<Item = Stamp> {
        self.file_stamps().chain(self.folder_stamp)
    }

    fn take_stamps(&mut self, root: &Path) {
        let path = root.join(&self.folder);
        let folder = Dir::open(&path);
        if self.is_listed {
            self.folder_stamp = folder.as_ref().ok().and_then(|it| it.self_metadata().ok()).map(|it| Stamp::of(&it));
        }
        let mut in_folder = DefaultHasher::new();
        (&self.folder, self.folder_stamp.map(|stamp| stamp.hash)).hash(&mut in_folder);
        self.signature = in_folder.finish();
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
            let mut hasher = in_folder.clone();
            (name, stamp.map(|stamp| stamp.hash)).hash(&mut hasher);
            // The hashes are summed, because a folder lists its files in any order.
            self.signature = self.signature.wrapping_add(hasher.finish());
        }
    }
}

/// Takes the stamps of each batch that `find` hands over, while it goes on looking. They come back in any order.
pub(super) fn stamp_all<T>(root: &Path, find: impl FnOnce(&mut dyn FnMut(Batch)) -> T) -> (Vec<Batch>, T) {
    let (sender, receiver) = mpsc::channel::<Batch>();
    let (waiting, done) = (Mutex::new(receiver), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).recv();
    let work = || {
        while let Ok(mut batch) = next() {
            batch.take_stamps(root);
            done.lock().unwrap_or_else(PoisonError::into_inner).push(batch);
        }
    };
    let most_threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let found = thread::scope(|scope| {
        let (mut files, mut threads) = (0, 1);
        let found = find(&mut |batch| {
            files += batch.files.len();
            if threads < most_threads && files > threads * FILES_PER_THREAD {
                // If no thread can be made, this one does the work afterwards.
                thread::Builder::new().spawn_scoped(scope, work).log_failure();
                threads += 1;
            }
            // This can't fail, because the receiver outlives the sender.
            sender.send(batch).log_failure();
        });
        drop(sender);
        work();
        found
    });
    (done.into_inner().unwrap_or_else(PoisonError::into_inner), found)
}

/// A number that changes when any file is added, removed, renamed or written to.
pub(super) fn signature(batches: &[Batch]) -> u64 {
    batches.iter().map(|batch| batch.signature).fold(0, u64::wrapping_add)
}

/// A file that has just been removed, or a link that leads nowhere, is simply not there.
pub(super) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
