//! The end of a service's log, for a line of progress or the report of a failed start.

use tenure_sys::log::LogFailure;

use crate::api::logs::GENERATION_NOTE;
use crate::model::record::Record;
use crate::store::Store;
use crate::store::log::{self, LogReader};

const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 8 * 1024;

/// The latest output of a service that is starting.
pub(in crate::api) struct Output {
    reader: Option<LogReader>,
    latest: Vec<u8>,
}

impl Output {
    pub fn new(reader: Option<LogReader>) -> Self {
        Self { reader, latest: Vec::new() }
    }

    /// Reads what a live service writes from now on.
    pub fn from_now(store: &Store, record: &Record) -> Self {
        Self::new(store.folder_of(record).and_then(|folder| LogReader::from_end(&folder).ok()))
    }

    /// Reads the log from its start, for a service that has ended already.
    pub fn of_ended(store: &Store, record: &Record) -> Self {
        Self::new(store.folder_of(record).and_then(|folder| LogReader::from_start(&folder).ok()))
    }

    pub fn latest_line(&mut self) -> String {
        self.tail().lines().next_back().unwrap_or_default().into()
    }

    pub fn tail(&mut self) -> String {
        if let Some(reader) = &mut self.reader
            && let Some(output) = reader.read_new().log_failure()
        {
            self.latest.extend(output);
        }
        self.latest.drain(..self.latest.len().saturating_sub(TAIL_BYTES));
        let text = String::from_utf8_lossy(&self.latest);
        let own: String = text.split_inclusive('\n').filter(|line| !line.starts_with(GENERATION_NOTE)).collect();
        String::from_utf8_lossy(log::tail(own.as_bytes(), TAIL_LINES)).into_owned()
    }
}
