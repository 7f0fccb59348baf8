//! When and where a client's shell command began. The event at its end does not always say.

use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Store, replace};
use crate::model::names::SessionName;
use crate::model::time::Timestamp;

#[derive(Serialize, Deserialize)]
pub(crate) struct CallStart {
    pub time: Timestamp,
    pub folder: Option<String>,
}

impl Store {
    fn call_file(&self, session: &SessionName, call: u64) -> PathBuf {
        self.session_folder(session).join("calls").join(format!("{call:016x}"))
    }

    pub fn note_call_start(&self, session: &SessionName, call: u64, start: &CallStart) -> io::Result<()> {
        replace(&self.call_file(session, call), &serde_json::to_vec(start)?)
    }

    pub fn take_call_start(&self, session: &SessionName, call: u64) -> Option<CallStart> {
        let path = self.call_file(session, call);
        let text = fs::read(&path).ok()?;
        // A note that stays is replaced at the next start of the same call.
        let _ = fs::remove_file(path);
        serde_json::from_slice(&text).ok()
    }
}
