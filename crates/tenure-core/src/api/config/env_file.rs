//! One entry of an `env_file` key: where the file is, and whether it has to be there.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::dotenv;
use super::fifo::{self, Wait};
use super::item::Item;
use super::source::{Location, Source};
use crate::api::caller::Caller;
use crate::model::digest::{Digest, Hasher};
use crate::model::error::Result;
use crate::workspace::place;

pub(super) const KEYS: &[&str] = &["path", "required"];
const MAIN: &str = "{main}";

#[derive(Debug)]
pub(super) struct EnvFile {
    /// `None` if it is under `{main}`, and the repository has no main worktree.
    path: Option<PathBuf>,
    is_required: bool,
    location: Location,
}

impl EnvFile {
    /// `folder` holds the `tenure.toml`.
    pub fn parse(item: &Item<'_>, folder: &Path) -> Result<Self> {
        let (text, is_required) = if item.entries().is_ok() {
            item.check_keys(KEYS)?;
            let path = item.optional("path", Item::text)?.ok_or_else(|| item.error("there is no `path`"))?;
            (path, item.optional("required", Item::boolean)?.unwrap_or(true))
        } else {
            (item.text()?, true)
        };
        let path = match text.strip_prefix(MAIN) {
            Some(rest) if rest.starts_with(['/', '\\']) => {
                place::main_worktree(folder).map(|main| main.join(rest.trim_start_matches(['/', '\\'])))
            }
            _ if text.contains(MAIN) => return Err(item.error("{main} is a folder: write it as in \"{main}/.env\"")),
            _ => Some(folder.join(text)),
        };
        // A folder may have braces in its name. Otherwise they are a mistake, which must not pass for a missing file.
        if !is_required && text.trim_start_matches(MAIN).contains('{') && !path.as_deref().is_some_and(Path::exists) {
            return Err(item.error("only {main} is filled in to this path, as in \"{main}/.env\""));
        }
        Ok(Self { path, is_required, location: item.location() })
    }

    pub fn is_fifo(&self) -> bool {
        self.path.as_deref().is_some_and(fifo::is_fifo)
    }

    /// `None` if the file is optional and missing. One that is there and can't be read is always an error.
    fn path_to_read(&self) -> Result<Option<&Path>> {
        let is_missing = |path: &Path| {
            path.metadata().is_err_and(|why| matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
        };
        match self.path.as_deref() {
            None if self.is_required => Err(self.location.error(
                "this repository is bare or keeps its git folder apart, so {main} is not known; give the path itself",
            )),
            Some(path) if self.is_required || !is_missing(path) => Ok(Some(path)),
            _ => Ok(None),
        }
    }

    /// `None` if the file is optional and missing.
    pub fn read(&self, caller: &Caller, wait: &Wait<'_>) -> Result<Option<Source>> {
        let Some(path) = self.path_to_read()? else { return Ok(None) };
        let source = if fifo::is_fifo(path) { fifo::read(caller, path, wait) } else { Source::read(path) };
        source.map(Some).map_err(|why| self.location.error(why))
    }
}

/// A digest of what the files say now. The caller's own variables must not count, since each caller has others.
/// `None` if the files can't be read.
pub(super) fn digest(files: &[EnvFile]) -> Option<Digest> {
    let mut hasher = Hasher::default();
    let mut variables = dotenv::Variables::new();
    for file in files {
        let Some(path) = file.path_to_read().ok()? else { continue };
        // Reading a FIFO could wait for ever, or take what was meant for a start.
        if fifo::is_fifo(path) {
            hasher.add_field("\0FIFO");
            continue;
        }
        let source = Source::read(path).ok()?;
        // A default that no caller has needed yet may be malformed. Every edit of such a file counts.
        if dotenv::read_for_comparison(&source, &mut variables).is_err() {
            hasher.add_field(&source.text);
        }
    }
    for (name, value) in &variables {
        hasher.add_field(name);
        hasher.add_field(value);
    }
    Some(hasher.finish())
}
