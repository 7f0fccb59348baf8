//! Reading the journal forwards, from where the last export stopped.
//!
//! A slow writer may append to a segment after it was closed, so the cursor is an offset for each
//! segment and not one position.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use tenure_sys::log::LogFailure;

use super::journal::MAX_LINE;
use super::{Store, open_locked, replace, unless_missing};
use crate::model::record::Record;

const FILE: &str = "export.json";
/// A batch ends with the record that takes it past this.
const BATCH_BYTES: u64 = 256 * 1024;

/// The sole right to move the cursor.
pub(crate) struct Cursor<'a> {
    store: &'a Store,
    offsets: BTreeMap<u64, u64>,
    _lock: File,
}

/// Records that the cursor has not passed.
#[derive(Default)]
pub struct Batch {
    pub records: Vec<Record>,
    /// Lines that can't be read.
    pub damaged: usize,
    /// The journal has dropped a segment that the cursor had not left.
    pub overtaken: bool,
    offsets: BTreeMap<u64, u64>,
}

impl Store {
    /// Waits for any other holder. A damaged cursor starts over, because exporting a span twice is better than
    /// losing it.
    pub fn cursor(&self) -> io::Result<Cursor<'_>> {
        let lock_file = open_locked(&self.journal_folder().join("export.lock"), 0)?;
        let offsets = match unless_missing(fs::read(self.journal_folder().join(FILE)))? {
            Some(text) => serde_json::from_slice(&text).log_failure().unwrap_or_default(),
            None => BTreeMap::new(),
        };
        Ok(Cursor { store: self, offsets, _lock: lock_file })
    }
}

impl Cursor<'_> {
    /// `None` at the end of the journal.
    pub fn next_batch(&self, max_records: usize) -> io::Result<Option<Batch>> {
        let (current, closed) = self.store.journal_snapshot()?;
        let open = closed.last_key_value().map_or(1, |(last, _)| last + 1);
        let oldest = closed.first_key_value().map_or(open, |(first, _)| *first);
        let mut batch = Batch {
            overtaken: self.offsets.last_key_value().is_some_and(|(reached, _)| *reached < oldest),
            offsets: self.offsets.range(oldest..=open).map(|(number, offset)| (*number, *offset)).collect(),
            ..Batch::default()
        };
        for (number, path) in closed {
            // If the segment was dropped just now, this fails, and the next export reports the loss.
            if batch.fill(number, &File::open(path)?, max_records)? {
                return Ok(Some(batch));
            }
        }
        if let Some(current) = current {
            batch.fill(open, &current, max_records)?;
        }
        Ok((batch.offsets != self.offsets).then_some(batch))
    }

    pub fn pass(&mut self, batch: Batch) -> io::Result<()> {
        replace(&self.store.journal_folder().join(FILE), &serde_json::to_vec(&batch.offsets)?)?;
        self.offsets = batch.offsets;
        Ok(())
    }
}

impl Batch {
    /// Reads on in one segment. `true` if there was anything to read.
    fn fill(&mut self, number: u64, mut file: &File, max_records: usize) -> io::Result<bool> {
        let length = file.metadata()?.len();
        let offset = self.offsets.entry(number).or_default();
        if *offset > length {
            // The segment is not the file that the offset was taken in.
            *offset = 0;
        }
        let start = file.seek(SeekFrom::Start(*offset))?;
        let mut lines = BufReader::new(file.take(length - start));
        let mut line = Vec::new();
        while *offset - start < BATCH_BYTES && self.records.len() < max_records {
            let Some(length) = read_line(&mut lines, &mut line)? else { break };
            *offset += length;
            match serde_json::from_slice(&line) {
                Ok(record) => self.records.push(record),
                Err(_) if line == b"\n" => {}
                Err(_) => self.damaged += 1,
            }
        }
        Ok(*offset > start)
    }
}

/// Returns the length of the next line, and puts it in `line`, which is left empty if it is too long for a record.
/// `None` at the end. A last line with no newline is not yet written.
fn read_line(lines: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<u64>> {
    let mut length = 0;
    loop {
        line.clear();
        if lines.by_ref().take(MAX_LINE as u64).read_until(b'\n', line)? == 0 {
            return Ok(None);
        }
        length += line.len() as u64;
        if line.ends_with(b"\n") {
            break;
        }
    }
    if length > line.len() as u64 {
        line.clear();
    }
    Ok(Some(length))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::model::record::Outcome;

    /// The names that were not passed yet, and whether any were lost.
    fn drain(store: &Store) -> (String, bool) {
        let (mut cursor, mut names, mut lost) = (store.cursor().unwrap(), String::new(), false);
        while let Some(batch) = cursor.next_batch(usize::MAX).unwrap() {
            names.extend(batch.records.iter().map(Record::title));
            lost |= batch.overtaken;
            cursor.pass(batch).unwrap();
        }
        (names, lost)
    }

    #[test]
    fn a_line_that_is_too_long_is_passed_over_without_being_held() {
        let text = [&vec![b' '; 20 * MAX_LINE][..], b"{}\nnext\nunfinished"].concat();
        let (mut lines, mut line) = (BufReader::new(&text[..]), Vec::new());
        assert_eq!(read_line(&mut lines, &mut line).unwrap(), Some(20 * MAX_LINE as u64 + 3));
        assert!(line.is_empty() && line.capacity() <= 2 * MAX_LINE);
        assert_eq!((read_line(&mut lines, &mut line).unwrap(), &line[..]), (Some(5), &b"next\n"[..]));
        assert_eq!(read_line(&mut lines, &mut line).unwrap(), None);
    }

    #[test]
    fn each_record_is_met_once_through_rotation_and_a_loss_is_told() {
        let (_folder, store) = crate::store::scratch();
        let add = |name| store.append(&Record::sample(name, Outcome::Failed)).unwrap();
        let path = |name: &str| store.journal_folder().join(name);
        let close = |name| fs::rename(path("current.jsonl"), path(name)).unwrap();
        assert_eq!(drain(&store), (String::new(), false));
        add("a");
        assert_eq!(drain(&store).0, "a");

        add("b");
        let mut slow = File::options().append(true).open(path("current.jsonl")).unwrap();
        let late = [b"\n", &Record::sample("late", Outcome::Failed).to_json()[..], b"\n"].concat();
        close("00000001-2.jsonl");
        add("c");
        slow.write_all(&late[..20]).unwrap();
        assert_eq!(drain(&store).0, "bc");
        slow.write_all(&late[20..]).unwrap();
        assert_eq!(drain(&store), ("late".into(), false));
        // On some file systems of Windows, an open file keeps its name after it is removed.
        drop(slow);

        add("dropped");
        close("00000002-2.jsonl");
        add("d");
        close("00000003-1.jsonl");
        ["00000001-2.jsonl", "00000002-2.jsonl"].iter().for_each(|name| fs::remove_file(path(name)).unwrap());
        assert_eq!(drain(&store), ("d".into(), true));
        assert_eq!(drain(&store), (String::new(), false));
    }
}
