//! The records of a session that may have too many to hold in memory.

use std::borrow::Cow;

use crate::model::record::Record;
use crate::model::report::Records;
use crate::store::journal::{Location, Reader};

/// Further records are read again whenever they are needed.
const MAX_HELD: usize = 1000;

/// The records in the order of these three lists.
#[derive(Default)]
pub(super) struct Ended<'a> {
    held: Vec<Record>,
    in_journal: Vec<Location>,
    /// Those of its commands that have no end yet.
    pub others: Vec<Record>,
    pub journal: Option<Reader<'a>>,
}

impl Ended<'_> {
    pub fn of(held: Vec<Record>) -> Self {
        Self { held, ..Self::default() }
    }

    pub fn add(&mut self, record: Record, location: Location) {
        if self.held.len() < MAX_HELD {
            self.held.push(record);
        } else {
            self.in_journal.push(location);
        }
    }
}

impl Records for Ended<'_> {
    fn count(&self) -> usize {
        self.held.len() + self.in_journal.len() + self.others.len()
    }

    fn at(&self, index: usize) -> Option<Cow<'_, Record>> {
        let Some(index) = index.checked_sub(self.held.len()) else { return Some(Cow::Borrowed(&self.held[index])) };
        match self.in_journal.get(index) {
            Some(location) => self.journal.as_ref()?.record_at(*location).map(Cow::Owned),
            None => self.others.get(index - self.in_journal.len()).map(Cow::Borrowed),
        }
    }
}
