//! Reading the journal from its end. It holds one record at a time.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io;
use std::ops::ControlFlow;

use tenure_sys::files::{self, FileExt};

use super::{CURRENT, MAX_LINE, Segment};
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::record::{Kind, Record};
use crate::model::time::Timestamp;
use crate::store::{Store, salvage};

const CHUNK: u64 = 32 * 1024;

/// One line of the journal. Its owner is found without parsing it, which keeps a search quick.
pub(crate) struct Row<'a> {
    line: &'a [u8],
    pub location: Location,
}

impl Row<'_> {
    pub fn id(&self) -> Option<Id> {
        salvage(self.line, "id")
    }

    pub fn session(&self) -> Option<SessionName> {
        salvage(self.line, "session")
    }

    pub fn kind(&self) -> Option<Kind> {
        salvage::<String>(self.line, "kind")?.parse().ok()
    }

    pub fn ended(&self) -> Option<Timestamp> {
        salvage(self.line, "ended")
    }

    pub(super) fn starts_like_a_record(&self) -> bool {
        self.line.starts_with(br#"{"schema""#)
    }

    /// `None` if the line is damaged.
    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(self.line).ok()
    }
}

/// Where one [`Reader`] finds a row again.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    /// 0 is the open segment, and 1 the newest closed one.
    file_number: u32,
    length: u32,
    offset: u64,
}

pub(crate) struct Reader<'a> {
    store: &'a Store,
    current: Option<File>,
    /// Newest first. They are listed after the open segment was opened. If that is closed meanwhile, it is met twice and
    /// not missed.
    closed: OnceCell<Vec<Segment>>,
    /// The closed segment that a row was last read from, with its number.
    last_opened: RefCell<Option<(u32, File)>>,
}

impl Store {
    pub fn read_journal(&self) -> Result<Reader<'_>> {
        let current = self.open_segment(CURRENT).map_err(|error| self.unreadable_journal(&error))?;
        Ok(Reader { store: self, current, closed: OnceCell::new(), last_opened: RefCell::default() })
    }

    fn unreadable_journal(&self, error: &io::Error) -> Error {
        Error::unknown(format!("cannot read the journal in {}: {error}", self.journal_folder().display()))
    }
}

impl Reader<'_> {
    /// Visits the rows from the newest back to segment `since`, until `visit` has found what it wants.
    pub fn scan<T>(&self, since: u64, mut visit: impl FnMut(Row<'_>) -> ControlFlow<T>) -> Result<Option<T>> {
        self.try_scan(since, &mut visit).map_err(|error| self.store.unreadable_journal(&error))
    }

    fn try_scan<T>(&self, since: u64, visit: &mut impl FnMut(Row<'_>) -> ControlFlow<T>) -> io::Result<Option<T>> {
        let mut already_read = None;
        if let Some(current) = &self.current {
            if let Some(found) = read_backwards(current, 0, visit)? {
                return Ok(Some(found));
            }
            already_read = Some(files::id(current)?);
        }
        let newest_first = self.store.segments()?.into_iter().rev().collect();
        let closed = self.closed.get_or_init(|| newest_first);
        for (file_number, segment) in (1..).zip(closed.iter().take_while(|segment| segment.number >= since)) {
            let Some(file) = self.store.open_segment(&segment.file_name())? else { continue };
            if Some(files::id(&file)?) != already_read
                && let Some(found) = read_backwards(&file, file_number, visit)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// `None` if it can't be read again, as when its segment has been dropped since the scan.
    pub fn record_at(&self, Location { file_number, length, offset }: Location) -> Option<Record> {
        let mut last_opened = self.last_opened.borrow_mut();
        let file = if file_number == 0 {
            self.current.as_ref()?
        } else {
            if last_opened.as_ref().is_none_or(|(number, _)| *number != file_number) {
                let segment = self.closed.get()?.get(file_number as usize - 1)?;
                let file = self.store.open_segment(&segment.file_name()).ok().flatten()?;
                *last_opened = Some((file_number, file));
            }
            &last_opened.as_ref()?.1
        };
        let mut line = vec![0; length as usize];
        file.read_exact_at(&mut line, offset).ok()?;
        serde_json::from_slice(&line).ok()
    }
}

/// A last line with no newline is not yet written, and is passed over.
pub(super) fn read_backwards<T>(
    file: &File,
    file_number: u32,
    visit: &mut impl FnMut(Row<'_>) -> ControlFlow<T>,
) -> io::Result<Option<T>> {
    let mut end = file.metadata()?.len();
    let mut carried = Vec::new();
    let mut in_tail = true;
    while end > 0 {
        let start = end.saturating_sub(CHUNK);
        let mut text = vec![0; (end - start) as usize];
        file.read_exact_at(&mut text, start)?;
        text.append(&mut carried);
        let mut line_end = text.len();
        let after_newlines = memchr::memrchr_iter(b'\n', &text).map(|newline| newline + 1);
        // Only the file's first chunk is sure to begin with a whole line.
        let file_start = if start == 0 { Some(0) } else { None };
        for line_start in after_newlines.chain(file_start) {
            let line = &text[line_start..line_end];
            let location = Location { file_number, length: line.len() as u32, offset: start + line_start as u64 };
            line_end = line_start.saturating_sub(1);
            if !std::mem::take(&mut in_tail)
                && !line.is_empty()
                && let ControlFlow::Break(found) = visit(Row { line, location })
            {
                return Ok(Some(found));
            }
        }
        text.truncate(line_end.min(MAX_LINE));
        (carried, end) = (text, start);
    }
    Ok(None)
}
