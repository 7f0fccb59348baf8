//! Reading the files of live workloads.

use std::fs::File;
use std::io::{self, Read};

use tenure_sys::log::LogFailure;
use tenure_sys::{fd, files};

use super::file::is_guarded;
use super::{Live, listing};
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::process::Realm;
use crate::model::record::{Outcome, Record};
use crate::model::time::{MAX_DURATION, Timestamp};
use crate::store::mailbox::Address;
use crate::store::{Store, names_in, salvage, unless_missing};

const MAX_FILE: u64 = 4 << 20;

/// A live file as a reader finds it.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// For a damaged file, a stand-in whose outcome is unknown.
    pub live: Live,
    /// Front or keeper is alive.
    pub guarded: bool,
    pub damaged: bool,
}

impl Entry {
    /// The record as far as it can be vouched for.
    pub fn record(&self) -> Record {
        let mut record = self.live.record.clone();
        if !self.guarded && !self.damaged {
            record.outcome = Outcome::Unknown;
            record.reason = Some("its front and keeper are gone".into());
        }
        record
    }
}

impl Store {
    fn unreadable(&self, error: &io::Error) -> Error {
        Error::unknown(format!("cannot read the live workloads in {}: {error}", self.live_folder().display()))
    }

    /// Every live workload, oldest first. A failure is an error, never an empty list.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = listing::read_all(|| self.live_ids(), |id| self.entry(id))?;
        entries.sort_by_key(|entry| entry.live.record.started);
        Ok(entries)
    }

    fn live_ids(&self) -> Result<Vec<Id>> {
        let names = files::list(&self.live_folder()).map_err(|error| self.unreadable(&error))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// A live workload, and the live ones that it was started in.
    pub fn with_enclosing(&self, id: Option<Id>) -> Result<Vec<Entry>> {
        let Some(id) = id else { return Ok(Vec::new()) };
        let Some(inner) = self.entry(&id)? else { return Ok(Vec::new()) };
        let outer = inner.live.enclosing.clone();
        let mut entries = vec![inner];
        for id in &outer {
            entries.extend(self.entry(id)?);
        }
        Ok(entries)
    }

    /// This is quicker than [`Self::entries`].
    pub fn has_entries(&self) -> bool {
        fd::has_entries(&self.live_folder())
    }

    pub fn entry(&self, id: &Id) -> Result<Option<Entry>> {
        self.read_entry(id).map_err(|error| self.unreadable(&error))
    }

    fn read_entry(&self, id: &Id) -> io::Result<Option<Entry>> {
        let path = self.live_path(id);
        let Some(file) = unless_missing(File::open(&path))? else { return Ok(None) };
        let guarded = is_guarded(&file)?;
        // This is checked after the locks, because a guard that ends normally removes the file before its lock goes.
        let metadata = file.metadata()?;
        if files::is_removed(&file, &metadata, &path) {
            return Ok(None);
        }
        let mut text = Vec::with_capacity(metadata.len().min(MAX_FILE) as usize + 1);
        // What can't be read is damage to this workload alone.
        (&file).take(MAX_FILE).read_to_end(&mut text).log_failure();
        // A grace beyond the limit would overflow the clock of whoever stops the workload.
        let is_sound = |live: &Live| live.record.id == *id && live.grace <= MAX_DURATION;
        let whole = text
            .rsplit(|byte| *byte == b'\n')
            .find_map(|line| serde_json::from_slice::<Live>(line).ok().filter(is_sound));
        let damaged = whole.is_none();
        let live = whole.unwrap_or_else(|| {
            self.placeholder(id, &text, metadata.modified().map_or_else(|_| Timestamp::now(), Timestamp::at))
        });
        Ok(Some(Entry { live, guarded, damaged }))
    }

    fn placeholder(&self, id: &Id, remains: &[u8], written: Timestamp) -> Live {
        let names = names_in(&self.live_folder()).log_failure().unwrap_or_default();
        let by_mailbox =
            names.iter().filter_map(|name| Address::from_file_name(name)).find(|address| address.id == *id);
        let session = by_mailbox
            .map(|address| address.session)
            .or_else(|| salvage(remains, "session"))
            .unwrap_or_else(SessionName::unknown);
        let record =
            Record { reason: Some("its state file is damaged".into()), ..Record::blank(id.clone(), session, written) };
        Live { realm: Realm::default(), ..Live::new(record) }
    }
}
