//! The records of ended workloads: an append-only journal in bounded segments.
//!
//! An append is one `write` and takes no lock. Each record starts with a newline, so the torn
//! line of a killed writer spoils no other.

mod reader;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::ops::ControlFlow;
use std::path::PathBuf;

use tenure_sys::files;
use tenure_sys::lock;
use tenure_sys::log::LogFailure;

use self::reader::read_backwards;
pub(crate) use self::reader::{Location, Reader, Row};
use super::{Store, in_folder, names_in, open_or_create, publish, unless_missing};
use crate::model::error::Result;
use crate::model::names::{Id, SessionName};
use crate::model::record::Record;
use crate::model::shorten;
use crate::model::time::Timestamp;

const CURRENT: &str = "current.jsonl";
/// No record is longer. A longer line is damaged, and no reader holds all of it.
pub(super) const MAX_LINE: usize = 2 * shorten::STORED;

#[derive(Clone, Copy)]
struct Bounds {
    segment_bytes: u64,
    records: usize,
}

const BOUNDS: Bounds = Bounds { segment_bytes: 1 << 20, records: 100_000 };

/// A closed segment. Its name holds its count, so pruning reads none but the one that it drops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Segment {
    number: u64,
    records: usize,
}

impl Segment {
    fn file_name(self) -> String {
        format!("{:08}-{}.jsonl", self.number, self.records)
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let (number, records) = name.strip_suffix(".jsonl")?.split_once('-')?;
        Some(Self { number: number.parse().ok()?, records: records.parse().ok()? })
    }
}

impl Store {
    pub(super) fn journal_folder(&self) -> PathBuf {
        self.home.join("journal")
    }

    pub fn append(&self, record: &Record) -> io::Result<()> {
        self.append_within(record, BOUNDS)
    }

    /// Appends a record that the caller will not retry. A failure is noted in the session, so that a report knows of
    /// it.
    pub fn append_or_note_loss(&self, record: &Record) -> io::Result<()> {
        let appended = self.append(record);
        if appended.is_err() {
            self.note_loss(&record.session, Timestamp::now()).log_failure();
        }
        appended
    }

    /// Tries what a run must do to leave its record, and leaves nothing behind.
    pub fn check_appendable(&self) -> io::Result<()> {
        let path = self.journal_folder().join(CURRENT);
        if path.exists() {
            files::open_to_append(&path)?;
        }
        // Only a write shows that the disk is not full.
        publish(&path, b"\n", |_| Ok(()))
    }

    fn append_within(&self, record: &Record, bounds: Bounds) -> io::Result<()> {
        let path = self.journal_folder().join(CURRENT);
        let mut file = in_folder(&path, || files::open_to_append(&path))?;
        let line = [b"\n", &shorten::json_within(record, shorten::STORED)[..], b"\n"].concat();
        // The rest of a short write could land after another writer's record.
        if files::append(&file, &line)? < line.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        if file.stream_position().is_ok_and(|end| end >= bounds.segment_bytes) {
            // The record is safe, and the next writer tries again.
            self.rotate(bounds).log_failure();
        }
        Ok(())
    }

    /// A writer that opened the segment before the rename still appends to it, and is still read.
    fn rotate(&self, bounds: Bounds) -> io::Result<()> {
        let folder = self.journal_folder();
        let lock_file = open_or_create(&folder.join("lock"))?;
        if !lock::try_take(&lock_file, 0)? || fs::metadata(folder.join(CURRENT))?.len() < bounds.segment_bytes {
            return Ok(());
        }
        let mut segments = self.segments()?;
        let records = count_records(&File::open(folder.join(CURRENT))?)?;
        let closed = Segment { number: next_number(&segments), records };
        files::rename(&folder.join(CURRENT), &folder.join(closed.file_name()))?;
        segments.push(closed);

        let mut kept: usize = segments.iter().map(|segment| segment.records).sum();
        for oldest in segments {
            kept -= oldest.records;
            if kept < bounds.records {
                break;
            }
            let path = folder.join(oldest.file_name());
            self.note_losses(&File::open(&path)?)?;
            fs::remove_file(path)?;
        }
        Ok(())
    }

    /// A report must know that a session once had records which are now gone.
    fn note_losses(&self, segment: &File) -> io::Result<()> {
        let mut latest: BTreeMap<SessionName, Timestamp> = BTreeMap::new();
        read_backwards(segment, 0, &mut |row| {
            if let Some(session) = row.session() {
                latest.entry(session).or_insert_with(|| row.ended().unwrap_or_else(Timestamp::now));
            }
            ControlFlow::<()>::Continue(())
        })?;
        for (session, ended) in &latest {
            self.note_loss(session, *ended)?;
        }
        Ok(())
    }

    fn open_segment(&self, name: &str) -> io::Result<Option<File>> {
        unless_missing(File::open(self.journal_folder().join(name)))
    }

    fn segments(&self) -> io::Result<Vec<Segment>> {
        let mut segments: Vec<_> =
            names_in(&self.journal_folder())?.iter().filter_map(|name| Segment::from_file_name(name)).collect();
        segments.sort_unstable();
        Ok(segments)
    }

    /// The number that the open segment will get. No later record is in a lower one.
    pub(super) fn journal_position(&self) -> io::Result<u64> {
        Ok(next_number(&self.segments()?))
    }

    /// The open segment, and the number and path of each closed one, as they were at one moment.
    pub(super) fn journal_snapshot(&self) -> io::Result<(Option<File>, BTreeMap<u64, PathBuf>)> {
        let folder = self.journal_folder();
        loop {
            let before = self.segments()?;
            let current = self.open_segment(CURRENT)?;
            if self.segments()? == before {
                return Ok((current, before.iter().map(|it| (it.number, folder.join(it.file_name()))).collect()));
            }
        }
    }

    /// [`Reader::scan`] for a caller that comes back to no row.
    pub fn scan<T>(&self, since: u64, visit: impl FnMut(Row<'_>) -> ControlFlow<T>) -> Result<Option<T>> {
        self.read_journal()?.scan(since, visit)
    }

    pub fn find_record(&self, id: &Id) -> Result<Option<Record>> {
        self.scan(0, |row| {
            if row.id().as_ref() == Some(id)
                && let Some(record) = row.record()
            {
                return ControlFlow::Break(record);
            }
            ControlFlow::Continue(())
        })
    }
}

/// If garbage were counted too, real records would be pruned too early.
fn count_records(segment: &File) -> io::Result<usize> {
    let mut count = 0;
    read_backwards(segment, 0, &mut |row| {
        if row.starts_like_a_record() {
            count += 1;
        }
        ControlFlow::<()>::Continue(())
    })?;
    Ok(count)
}

fn next_number(segments: &[Segment]) -> u64 {
    segments.last().map_or(1, |last| last.number + 1)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::model::record::Outcome;

    fn numbered(number: usize) -> Record {
        Record {
            command: vec!["x".repeat(number * 37 % 3000)],
            ..Record::sample(&format!("n{number}"), Outcome::Succeeded)
        }
    }

    fn read_all(store: &Store) -> Vec<Option<Record>> {
        let (mut rows, mut locations) = (Vec::new(), Vec::new());
        let visit = |row: Row<'_>| {
            locations.push(row.location);
            rows.push(row.record());
            ControlFlow::<()>::Continue(())
        };
        let journal = store.read_journal().unwrap();
        journal.scan(0, visit).unwrap();
        assert_eq!(Vec::from_iter(locations.into_iter().map(|location| journal.record_at(location))), rows);
        rows
    }

    #[test]
    fn the_journal_is_bounded_and_keeps_its_promised_count() {
        let (_folder, store) = crate::store::scratch();
        let session = numbered(0).session;
        store.register_session(&session, None).unwrap();
        for number in 0..600 {
            store.append_within(&numbered(number), Bounds { segment_bytes: 70_000, records: 200 }).unwrap();
            assert!(number > 200 || store.lost_until(&session).is_none());
        }
        let rows = read_all(&store);
        assert!((200..400).contains(&rows.len()), "{}", rows.len());
        assert!(rows.iter().zip((0..600).rev()).all(|(row, number)| *row == Some(numbered(number))));
        assert!(store.lost_until(&session).is_some());
    }

    #[test]
    fn writers_that_race_through_rotations_lose_nothing() {
        let (_folder, store) = crate::store::scratch();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let store = &store;
                scope.spawn(move || {
                    (0..100).for_each(|n| {
                        store
                            .append_within(&numbered(writer * 100 + n), Bounds { segment_bytes: 9000, ..BOUNDS })
                            .unwrap()
                    })
                });
            }
        });
        let names: std::collections::HashSet<_> = read_all(&store).into_iter().map(|row| row.unwrap().name).collect();
        assert_eq!(names.len(), 400);
    }

    #[test]
    fn a_torn_line_spoils_no_other_and_an_unfinished_one_is_not_yet_written() {
        let (_folder, store) = crate::store::scratch();
        store.append(&numbered(1)).unwrap();
        let mut file = File::options().append(true).open(store.journal_folder().join(CURRENT)).unwrap();
        file.write_all(b"\n{\"schema\":1,\"id").unwrap();
        assert_eq!(read_all(&store), [Some(numbered(1))]);
        store.append(&numbered(2)).unwrap();
        assert_eq!(read_all(&store), [Some(numbered(2)), None, Some(numbered(1))]);
    }
}
