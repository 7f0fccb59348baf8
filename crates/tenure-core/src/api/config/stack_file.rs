//! Which file the stack around a folder comes from: a `tenure.toml`, or else a Procfile or a `package.json`.
//!
//! Only the verbs for services come here. `tenure run` looks for `tenure.toml` alone.

use std::path::{Path, PathBuf};

use tenure_sys::log::LogFailure;

use super::source::Source;
use super::{FILE_NAME, Project, detect, find_project_from};
use crate::api::caller::Caller;
use crate::api::sharing;
use crate::model::error::{Error, Result};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Record;
use crate::model::text::shell_line;
use crate::store::Store;
use crate::workspace::place;

/// The file that `up` and `down` work on.
pub(in crate::api) fn around(here: &Path) -> Option<PathBuf> {
    find_project_from(here)
        .or_else(|| running(&Store::open().log_failure()?, here, |_| true))
        .or_else(|| detect::folders_from(here).find_map(detect::file_in))
}

pub(super) fn require() -> Result<PathBuf> {
    std::env::current_dir().ok().and_then(|here| around(&here)).ok_or_else(|| {
        Error::usage(format!(
            "there is no {FILE_NAME}, Procfile or `dev` script here or above in this worktree; `tenure init` writes a \
             {FILE_NAME}, and `tenure serve` needs none"
        ))
    })
}

/// The file that the other verbs may start services from, or take variables from. Many projects have a Procfile for
/// another purpose, so that counts only while some of it runs for this caller.
pub(in crate::api) fn in_use(caller: &Caller) -> Option<PathBuf> {
    let here = caller.folder();
    find_project_from(&here).or_else(|| {
        let store = caller.store().ok()?;
        let mut is_in_sight = sharing::is_in_sight_of(caller, store);
        running(store, &here, |record| detected_file(record).is_some() && is_in_sight(record))
    })
}

/// The file of the nearest folder at or above `here` from which `up` has started a live service. That folder has no
/// `tenure.toml`, or has none any more.
fn running(store: &Store, here: &Path, mut counts: impl FnMut(&Record) -> bool) -> Option<PathBuf> {
    let mut started = Vec::new();
    for entry in store.entries().log_failure()? {
        let record = entry.live.record;
        if record.labels.contains_key(CONFIG_LABEL) && counts(&record) {
            let name = name_of(&record);
            started.extend(record.place.map(|place| (place.folder, name)));
        }
    }
    if started.is_empty() {
        return None;
    }
    detect::folders_from(here).find_map(|folder| {
        let identity = place::folder_at(folder);
        let (_, name) = started.iter().find(|(theirs, _)| theirs.is_same(&identity))?;
        // `down` needs a path even if the file has been removed.
        Some(detect::file_in(folder).unwrap_or_else(|| folder.join(name)))
    })
}

/// The name of the file that a workload was started from, if that is no `tenure.toml`.
fn detected_file(record: &Record) -> Option<&'static str> {
    let path = Path::new(record.labels.get(CONFIG_LABEL)?);
    detect::FILE_NAMES.into_iter().find(|name| path.ends_with(name))
}

/// The name of the file that `up` has started a workload from.
pub(in crate::api) fn name_of(record: &Record) -> &'static str {
    detected_file(record).unwrap_or(FILE_NAME)
}

impl Project {
    /// `file` is a result of [`around`] or [`in_use`].
    pub(in crate::api) fn read(file: &Path) -> Result<Self> {
        if file.ends_with(FILE_NAME) { Self::parse(&Source::read(file)?) } else { detect::project(file) }
    }

    /// The project of the caller's `tenure.toml`, or of a Procfile or `dev` script that is running.
    pub fn in_use(caller: &Caller) -> Result<Option<Self>> {
        in_use(caller).map(|file| Self::read(&file)).transpose()
    }

    /// The project in the folder that a workload was started from. A Procfile does not stand in for a `tenure.toml`
    /// that has been removed.
    pub(in crate::api) fn of_record(folder: &Path, record: &Record) -> Result<Option<Self>> {
        match Self::in_folder(folder)? {
            None if detected_file(record).is_some() => detect::file_in(folder).map(|it| Self::read(&it)).transpose(),
            found => Ok(found),
        }
    }

    /// A sentence that says what stands in for `tenure.toml`, if anything does.
    pub fn describe_if_detected(&self, here: &Path) -> Option<String> {
        if !self.is_detected() {
            return None;
        }
        let file = if self.folder() == here { self.path.strip_prefix(here).ok()? } else { &self.path }.display();
        let what = match self.services.first().and_then(|service| service.spec.command.last()) {
            Some(line) if self.path.ends_with(detect::PACKAGE) => {
                format!("the dev script of {file}, as {}", shell_line(&[line.to_string_lossy()]))
            }
            _ => file.to_string(),
        };
        Some(format!("running {what}; there is no {FILE_NAME}, and `tenure init` writes one"))
    }
}
