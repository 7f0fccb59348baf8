//! The shell commands that a client has begun, and whose end it has not reported.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{Store, names_in, open_locked, replace, unless_missing};
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::model::time::Timestamp;

/// The limit on open calls with one key. A call that is denied never ends, and may be retried without limit.
const MAX_ALIKE: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct OpenCall {
    /// The command's record until it ends. It has the start time and the folder.
    pub record: Record,
    /// The latest start of a call with the same key, while this one was open.
    pub latest_start: Timestamp,
    /// When the hook's process started. The processes of the command are no older.
    pub hook_start: u64,
    pub calls_report: bool,
}

impl Store {
    fn calls_folder(&self, session: &SessionName) -> PathBuf {
        self.session_folder(session).join("calls")
    }

    /// Calls that their client's events don't tell apart have the same `key`.
    pub fn open_call(&self, session: &SessionName, key: u64, mut call: OpenCall) -> io::Result<()> {
        self.change_calls(session, key, |calls| {
            // The order of starts decides which result counts, so no two may be equal.
            if let Some(previous) = calls.last() {
                call.record.started = call.record.started.max(previous.latest_start.plus(Duration::from_millis(1)));
            }
            let started = call.record.started;
            calls.drain(..calls.len().saturating_sub(MAX_ALIKE));
            calls.push(call);
            for call in calls {
                call.latest_start = started;
            }
        })
    }

    /// Takes the latest of the open calls with this key. If the end is reported late, `ended` is its time: a call
    /// that began after that time is a different one.
    pub fn close_call(
        &self,
        session: &SessionName,
        key: u64,
        ended: Option<Timestamp>,
    ) -> io::Result<Option<OpenCall>> {
        self.change_calls(session, key, |calls| {
            let place = calls.iter().rposition(|call| ended.is_none_or(|ended| call.record.started <= ended))?;
            Some(calls.remove(place))
        })
    }

    pub fn open_calls(&self, session: &SessionName) -> io::Result<Vec<OpenCall>> {
        let folder = self.calls_folder(session);
        let mut calls = Vec::new();
        for name in names_in(&folder)?.iter().filter(|name| name.ends_with(".json")) {
            calls.extend(read(&folder.join(name))?);
        }
        Ok(calls)
    }

    fn change_calls<T>(
        &self,
        session: &SessionName,
        key: u64,
        change: impl FnOnce(&mut Vec<OpenCall>) -> T,
    ) -> io::Result<T> {
        let folder = self.calls_folder(session);
        // The hooks of calls that overlap can run at the same time.
        let _lock = open_locked(&folder.join("lock"), 0)?;
        let path = folder.join(format!("{key:016x}.json"));
        let mut calls = match read(&path) {
            Ok(calls) => calls,
            // A damaged file is replaced, or it would keep every later call with its key from being noted.
            Err(error) => {
                // The error's own text may quote a command.
                tenure_sys::debug!("replaces {}, which can't be read: {}", path.display(), error.kind());
                // It may have held a test that never ended, so the report must keep a gap.
                self.note_loss(session, Timestamp::now())?;
                Vec::new()
            }
        };
        let result = change(&mut calls);
        if calls.is_empty() {
            unless_missing(fs::remove_file(&path))?;
        } else {
            replace(&path, &serde_json::to_vec(&calls)?)?;
        }
        Ok(result)
    }
}

fn read(path: &Path) -> io::Result<Vec<OpenCall>> {
    match unless_missing(fs::read(path))? {
        Some(text) => Ok(serde_json::from_slice(&text)?),
        None => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Outcome;

    #[test]
    fn replacing_a_damaged_file_counts_as_a_loss() {
        let (_folder, store) = crate::store::scratch();
        let record = Record::sample("", Outcome::Unknown);
        let session = record.session.clone();
        let call = OpenCall { latest_start: record.started, record, hook_start: 0, calls_report: false };
        store.open_call(&session, 1, call).unwrap();
        assert!(store.lost_until(&session).is_none());

        fs::write(store.calls_folder(&session).join("0000000000000001.json"), "[{").unwrap();
        assert!(store.close_call(&session, 1, None).unwrap().is_none());
        assert!(store.open_calls(&session).unwrap().is_empty() && store.lost_until(&session).is_some());
    }
}
