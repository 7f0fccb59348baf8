//! When the lines of a log were written.
//!
//! A log holds only the service's bytes, so the times are in a file beside it. That file is named after the log file's
//! inode, because a keeper of an earlier release renames logs and knows nothing of times.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tenure_sys::files;
use tenure_sys::log::LogFailure;

use super::{NEWER, OLDER};
use crate::store::{log_unless_missing, names_in, private};

const PREFIX: &str = "times.";
const MARK_SIZE: usize = 16;
/// Lines that come this soon after a mark share its time.
const RESOLUTION: Duration = Duration::from_millis(1);
/// Past this size, a mark must be [`SPARSE_GAP`] bytes after the one before it. So very short lines can't make the
/// times much larger than their log.
const DENSE_LIMIT: u64 = 4 << 20;
const SPARSE_GAP: u64 = 256;

/// The line at `offset`, and all up to the next mark, were written at `time`.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Mark {
    offset: u32,
    /// The first bytes there, padded with zeroes. They differ if the log has been emptied, or its inode used again.
    first_bytes: [u8; 4],
    /// `None` where a writer has finished, since the next one may keep no times.
    time: Option<SystemTime>,
}

impl Mark {
    fn encode(self) -> [u8; MARK_SIZE] {
        let since_epoch = self.time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let micros = since_epoch.unwrap_or_default().as_micros() as u64;
        let mut bytes = [0; MARK_SIZE];
        bytes[..4].copy_from_slice(&self.offset.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.first_bytes);
        bytes[8..].copy_from_slice(&micros.to_le_bytes());
        bytes
    }

    fn decode(bytes: [u8; MARK_SIZE]) -> Self {
        let [a, b, c, d, e, f, g, h, micros @ ..] = bytes;
        let time = match u64::from_le_bytes(micros) {
            0 => None,
            micros => SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros)),
        };
        Self { offset: u32::from_le_bytes([a, b, c, d]), first_bytes: [e, f, g, h], time }
    }

    fn is_of(&self, output: &[u8]) -> bool {
        self.first_bytes.iter().zip(output).all(|(noted, found)| *noted == 0 || noted == found)
    }
}

fn path_for(folder: &Path, log: &File) -> io::Result<PathBuf> {
    Ok(folder.join(format!("{PREFIX}{}", files::id(log)?)))
}

/// Removes the times of log files that are gone.
pub(super) fn remove_unused(folder: &Path) {
    let in_use = [NEWER, OLDER].map(|name| File::open(folder.join(name)).and_then(|log| path_for(folder, &log)).ok());
    for name in names_in(folder).log_failure().unwrap_or_default() {
        let path = folder.join(&name);
        if name.starts_with(PREFIX) && !in_use.iter().flatten().any(|used| *used == path) {
            log_unless_missing(fs::remove_file(path));
        }
    }
}

pub(super) struct TimesWriter {
    file: File,
    size: u64,
    /// The offset and the time of the latest mark.
    latest: Option<(u64, SystemTime)>,
}

impl TimesWriter {
    pub fn open(folder: &Path, log: &File) -> io::Result<Self> {
        let path = path_for(folder, log)?;
        let mut size = fs::metadata(&path).map_or(0, |found| found.len());
        // The times of an empty log are those of an earlier file with its inode. After half a mark, none could be read.
        if size > 0 && (log.metadata()?.len() == 0 || !size.is_multiple_of(MARK_SIZE as u64)) {
            fs::remove_file(&path)?;
            size = 0;
        }
        Ok(Self { file: private().append(true).create(true).open(path)?, size, latest: None })
    }

    /// Notes that `lines` are about to be written at `offset`. The mark comes first, so that a reader which has seen the
    /// lines finds it.
    pub fn mark(&mut self, offset: u64, lines: &[u8]) {
        let now = SystemTime::now();
        if let Some((latest_offset, latest_time)) = self.latest {
            let is_soon = now.duration_since(latest_time).is_ok_and(|passed| passed < RESOLUTION);
            if is_soon || (self.size >= DENSE_LIMIT && offset < latest_offset + SPARSE_GAP) {
                return;
            }
        }
        let first_bytes = std::array::from_fn(|index| lines.get(index).copied().unwrap_or(0));
        self.append(Mark { offset: offset as u32, first_bytes, time: Some(now) });
        self.latest = Some((offset, now));
    }

    /// Notes that the latest mark holds no further than `offset`.
    pub fn mark_end(&mut self, offset: u64) {
        if self.latest.take().is_some() {
            self.append(Mark { offset: offset as u32, first_bytes: [0; 4], time: None });
        }
    }

    fn append(&mut self, mark: Mark) {
        self.file.write_all(&mark.encode()).log_failure();
        self.size += MARK_SIZE as u64;
    }
}

pub(super) struct TimesReader {
    path: PathBuf,
    /// `None` while there is no such file.
    file: Option<File>,
    /// The start of a mark that is not whole yet.
    unfinished: Vec<u8>,
    /// The marks of output that has not been read yet.
    ahead: VecDeque<Mark>,
}

impl TimesReader {
    pub fn open(folder: &Path, log: &File) -> io::Result<Self> {
        let path = path_for(folder, log)?;
        Ok(Self { file: File::open(&path).ok(), path, unfinished: Vec::new(), ahead: VecDeque::new() })
    }

    /// The places in `output` at which the time changes. `output` has just been read from the log, at `offset`.
    pub fn changes_in(&mut self, offset: u64, output: &[u8]) -> Vec<(usize, Option<SystemTime>)> {
        self.read_marks();
        let mut changes = Vec::new();
        while let Some(mark) = self.ahead.pop_front_if(|mark| u64::from(mark.offset) < offset + output.len() as u64) {
            if let Some(index) = u64::from(mark.offset).checked_sub(offset).map(|index| index as usize) {
                changes.push((index, if mark.is_of(&output[index..]) { mark.time } else { None }));
            }
        }
        changes
    }

    fn read_marks(&mut self) {
        if self.file.is_none() {
            self.file = File::open(&self.path).ok();
        }
        let Some(file) = &mut self.file else { return };
        file.read_to_end(&mut self.unfinished).log_failure();
        let (marks, rest) = self.unfinished.as_chunks();
        self.ahead.extend(marks.iter().copied().map(Mark::decode));
        self.unfinished = rest.to_vec();
    }
}
