//! The state folder: plain files, private to the user, with no global lock.
//!
//! `docs/internals/state.md` describes the layout.

pub(crate) mod calls;
pub(crate) mod clients;
pub(crate) mod cursor;
pub(crate) mod event_file;
pub(crate) mod events;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
#[cfg(target_os = "linux")]
pub(crate) mod held_sandbox;
pub(crate) mod journal;
pub(crate) mod live;
pub(crate) mod log;
pub(crate) mod mailbox;
pub(crate) mod panics;
mod pruning;
pub(crate) mod record_file;
pub(crate) mod routes;
pub(crate) mod services;
pub(crate) mod sessions;
pub(crate) mod slots;
mod stacks;
pub(crate) mod state;
mod tested;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tenure_sys::files::{self, private};
use tenure_sys::lock;
use tenure_sys::log::LogFailure;

use crate::model::error::{Error, Result};
use crate::sandbox;

const FORMAT: &str = "1";
const FOLDERS: [&str; 4] = ["live", "journal", "sessions", "cgroups"];

#[derive(Debug, Clone)]
pub(crate) struct Store {
    home: PathBuf,
}

impl Store {
    /// The state folder of this user and environment, made if it is missing.
    pub fn open() -> Result<Self> {
        if let Some(home) = std::env::var_os("TENURE_HOME").filter(|home| !home.is_empty()) {
            return Self::open_at(Path::new(&home));
        }
        let default = files::default_state_folder();
        // Under sudo, HOME may still be another user's: a folder made there would lock them out.
        let is_own = |path: &Path| {
            path.ancestors().find_map(|part| fs::metadata(part).ok()).is_some_and(|found| files::is_own(&found))
        };
        if let Some(default) = default
            && is_own(&default)
        {
            match Self::open_at(&default) {
                Ok(store) => return Ok(store),
                // Moving elsewhere would hide the workloads that are recorded there.
                Err(error) if default.join("format").exists() => return Err(error),
                // Outside a sandbox the usual folder can be made, so nobody there would look in another.
                Err(error) if sandbox::current().is_some() && !files::spare_state_folder().exists() => {
                    return Err(error);
                }
                Err(error) => tenure_sys::debug!("falls back to a temporary state folder: {error}"),
            }
        }
        Self::open_in_temp()
    }

    fn open_in_temp() -> Result<Self> {
        let home = files::spare_state_folder();
        if let Err(error) = files::private_folder().create(&home)
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            tenure_sys::debug!("cannot make {}: {error}", home.display());
        }
        // Anyone can plant a folder or a link of this name.
        match fs::symlink_metadata(&home) {
            Ok(found) if found.is_dir() && files::is_private(&found) => Self::open_at(&home),
            Ok(_) => Err(unusable(&home, "it is not a private folder of this user")),
            Err(error) => Err(unusable(&home, error)),
        }
    }

    pub fn open_at(home: &Path) -> Result<Self> {
        let store = Self { home: std::path::absolute(home).map_err(|error| unusable(home, error))? };
        store.check_format().map_err(|error| unusable(home, error))?;
        Ok(store)
    }

    fn check_format(&self) -> io::Result<()> {
        let Some(mut file) = unless_missing(File::open(self.home.join("format")))? else { return self.initialise() };
        if !files::is_own(&file.metadata()?) {
            return Err(io::Error::other("it belongs to another user"));
        }
        let mut text = [0; 16];
        let length = file.read(&mut text)?;
        match std::str::from_utf8(&text[..length]).unwrap_or_default().trim() {
            FORMAT => Ok(()),
            later if later.parse::<u32>().is_ok() => {
                Err(io::Error::other(format!("it has format {later}, from a later release of Tenure")))
            }
            _damaged => self.initialise(),
        }
    }

    fn initialise(&self) -> io::Result<()> {
        create_folder(&self.home)?;
        // An empty folder was made for Tenure, so it is made private. One with other things in it keeps its
        // permissions.
        if fs::read_dir(&self.home)?.next().is_none() {
            files::make_private(&self.home).log_failure();
        }
        for name in FOLDERS {
            let folder = self.home.join(name);
            create_folder(&folder)?;
            if !files::is_own(&fs::symlink_metadata(&folder)?) {
                return Err(io::Error::other("it belongs to another user"));
            }
        }
        replace(&self.home.join("format"), format!("{FORMAT}\n").as_bytes())
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    fn live_folder(&self) -> PathBuf {
        self.home.join("live")
    }
}

fn unusable(home: &Path, cause: impl std::fmt::Display) -> Error {
    Error::system(format!(
        "cannot use the state folder {}: {cause}; set TENURE_HOME to a folder of your own",
        home.display()
    ))
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    files::private_folder().recursive(true).create(path)
}

/// Opens a file for its locks or to change it in place.
pub(crate) fn open_or_create(path: &Path) -> io::Result<File> {
    in_folder(path, || private().read(true).write(true).create(true).truncate(false).open(path))
}

/// Opens a file and waits for the lock on one of its bytes. The lock is held while the file is open.
fn open_locked(path: &Path, byte: u32) -> io::Result<File> {
    let file = open_or_create(path)?;
    lock::take(&file, byte)?;
    Ok(file)
}

/// Turns the error for a missing file into `None`, and passes on any other.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// `None` if the file is missing, damaged or can't be read.
fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Runs `create` again after making the folder of `path`, if that was missing.
fn in_folder<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (create(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            create_folder(folder).and_then(|()| create())
        }
        (result, _) => result,
    }
}

/// Writes a draft beside `path` and has `put_in_place` publish it, so that no reader sees a part.
pub(crate) fn publish(
    path: &Path,
    content: &[u8],
    put_in_place: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_extension(format!("{:016x}.draft", tenure_sys::random()));
    let published = in_folder(path, || private().write(true).create_new(true).open(&draft))
        .and_then(|mut file| file.write_all(content))
        .and_then(|()| put_in_place(&draft));
    log_unless_missing(fs::remove_file(&draft));
    published
}

pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    publish(path, content, |draft| files::rename(draft, path))
}

/// The names in a folder. One that is missing is empty.
pub(crate) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    Ok(unless_missing(files::list(folder))?.unwrap_or_default())
}

/// Logs the failure of a removal or a rename, unless the file was not there.
#[track_caller]
pub(crate) fn log_unless_missing(result: io::Result<()>) {
    unless_missing(result).log_failure();
}

/// How long ago a file was last written to.
fn age(path: &Path) -> Option<std::time::Duration> {
    fs::symlink_metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

/// The text of a top-level field in JSON that is cut short or otherwise can't be parsed.
fn salvage<T: TryFrom<String>>(json: &[u8], field: &str) -> Option<T> {
    let key = format!("\"{field}\":\"");
    let value = &json[memchr::memmem::find(json, key.as_bytes())? + key.len()..];
    std::str::from_utf8(&value[..memchr::memchr(b'"', value)?]).ok()?.to_owned().try_into().ok()
}

#[cfg(test)]
pub(crate) fn scratch() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open_at(folder.path()).unwrap();
    (folder, store)
}
