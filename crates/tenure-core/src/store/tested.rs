//! For each recent `with`, a note of the code that it ran against.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, age, log_unless_missing, names_in, read_json, replace};
use crate::model::names::{Id, SessionName};

/// A session that has more notes than this loses the older half.
const MAX_NOTES: usize = 1000;

impl Store {
    pub(super) fn tested_folder(&self, session: &SessionName) -> PathBuf {
        self.session_folder(session).join("tested")
    }

    pub fn note_tested(&self, session: &SessionName, run: &Id, code: &impl Serialize) -> io::Result<()> {
        let folder = self.tested_folder(session);
        let mut names = names_in(&folder)?;
        if names.len() >= MAX_NOTES {
            names.sort_by_cached_key(|name| age(&folder.join(name)).unwrap_or(Duration::ZERO));
            for name in &names[MAX_NOTES / 2..] {
                // Another run may have removed it first.
                log_unless_missing(fs::remove_file(folder.join(name)));
            }
        }
        replace(&folder.join(run.as_str()), &serde_json::to_vec(code)?)
    }

    /// `None` if the note is missing or damaged.
    pub fn tested<T: DeserializeOwned>(&self, session: &SessionName, run: &Id) -> Option<T> {
        read_json(&self.tested_folder(session).join(run.as_str()))
    }
}
