//! What `--undo` can't tell from a file itself: which settings `init` added, and how the file was laid out.
//!
//! The notes are not in the state folder. A sandbox may be allowed to write there, and a forged note would have
//! `--undo` put anything into the settings.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenure_core::model::names::stable_hash;
use tenure_sys::files;
use tenure_sys::log::LogFailure;

use super::file;
use super::setting::Applied;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct UndoNote {
    pub settings: Vec<Applied>,
    /// Kept only where taking the changes out would give other bytes, since settings can hold secrets.
    pub original: Option<Original>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Original {
    text: String,
    /// The hash of what `init` made of it.
    changed: u64,
}

impl Original {
    pub fn new(text: String, changed: &str) -> Self {
        Self { text, changed: stable_hash(changed.bytes()) }
    }

    /// The text to put back, unless the file has been edited since.
    pub fn text_for(&self, current: &str) -> Option<&str> {
        (stable_hash(current.bytes()) == self.changed).then_some(&self.text)
    }
}

pub(super) fn folder() -> Option<PathBuf> {
    Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(".local/share/tenure/init"))
}

fn path_for(settings: &Path) -> Option<PathBuf> {
    let hash = stable_hash(file::resolve(settings).as_os_str().as_encoded_bytes().iter().copied());
    Some(folder()?.join(format!("{hash:016x}.json")))
}

impl UndoNote {
    /// A note that is missing or damaged reads as empty.
    pub fn read(settings: &Path) -> Self {
        let Some(path) = path_for(settings).filter(|path| path.is_file()) else { return Self::default() };
        let note = fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        note.log_failure().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.original.is_none()
    }

    /// An empty note is stored by removing its file.
    pub fn store(&self, settings: &Path) -> io::Result<()> {
        let path = path_for(settings);
        if self.is_empty() {
            return path.filter(|path| path.exists()).map_or(Ok(()), fs::remove_file);
        }
        let path = path.ok_or_else(|| io::Error::other("HOME is not set to an absolute path"))?;
        if let Some(folder) = path.parent() {
            files::private_folder().recursive(true).create(folder)?;
        }
        let draft = path.with_extension("draft");
        let mut file = files::private().write(true).create(true).truncate(true).open(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_data().and_then(|()| files::rename(&draft, &path))
    }
}
