//! Copying a service's output to its log.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::fd::{self, Pipe};
use tenure_sys::log::LogFailure;

use super::times::{self, TimesWriter};
use super::{CUT, NEWER, OLDER};
use crate::store::services::ServiceFolder;
use crate::store::{create_folder, log_unless_missing, open_or_create, private};

const FILE_LIMIT: u64 = 4 << 20;
const READ_SIZE: usize = 64 * 1024;
/// This many reads empty a pipe, which holds at most 1 MiB.
const MAX_READS: usize = 16;
const LARGE_PIPE: usize = MAX_READS * READ_SIZE;
/// A program that writes as much as a large pipe holds within this time is busy, and gets such a pipe. Other pipes stay
/// small, because all of a user's pipes share an allowance of 64 MiB.
const BUSY_WITHIN: Duration = Duration::from_millis(100);
/// A busy program's output gathers for this long between two copies. A wake-up for each write would cost more than the
/// copy.
const GATHER_FOR: Duration = Duration::from_micros(250);

pub(crate) struct LogWriter {
    folder: PathBuf,
    file: File,
    /// `None` if it can't be opened. The log is kept all the same.
    times: Option<TimesWriter>,
    length: u64,
    at_line_start: bool,
    dropped: usize,
    /// When the latest count of bytes began, and how many have come since.
    counted_since: Duration,
    counted_bytes: usize,
    /// `None` until the program has been busy.
    has_large_pipe: Option<bool>,
    /// While the program is busy, when the next copy is due.
    next_copy: Option<Duration>,
}

fn open_newer(folder: &Path) -> io::Result<(File, Option<TimesWriter>)> {
    times::remove_unused(folder);
    let file = private().append(true).create(true).open(folder.join(NEWER))?;
    let times = TimesWriter::open(folder, &file).log_failure();
    Ok((file, times))
}

impl LogWriter {
    pub fn open(folder: &ServiceFolder) -> io::Result<Self> {
        create_folder(folder.path())?;
        let (file, times) = open_newer(folder.path())?;
        Ok(Self {
            folder: folder.path().into(),
            length: file.metadata()?.len(),
            file,
            times,
            at_line_start: true,
            dropped: 0,
            counted_since: Duration::ZERO,
            counted_bytes: 0,
            has_large_pipe: None,
            next_copy: None,
        })
    }

    /// Never fails: on a full disk the service runs on, and the gap is noted when there is room.
    fn write(&mut self, output: &[u8]) {
        if self.dropped > 0 {
            let note = format!("\ntenure: {} bytes of output could not be written\n", self.dropped);
            if self.append(note.as_bytes()).is_ok() {
                self.dropped = 0;
            }
        }
        if self.append(output).is_err() {
            self.dropped += output.len();
        }
    }

    /// Copies no more than a pipe holds, so that a program which prints without end can't starve the caller's loop.
    /// `on_output` sees each part. Returns `false` at the pipe's end.
    pub fn copy_from(&mut self, mut pipe: &Pipe, mut on_output: impl FnMut(&[u8])) -> bool {
        // The buffer is on the heap and short-lived, because an idle keeper would keep a touched stack for good.
        let (mut buffer, mut copied) = (vec![0; READ_SIZE], 0);
        for _ in 0..MAX_READS {
            // The pipe does not block, so an error means that it is empty.
            let Ok(length) = pipe.read(&mut buffer) else { break };
            if length == 0 {
                return false;
            }
            self.write(&buffer[..length]);
            on_output(&buffer[..length]);
            copied += length;
        }
        self.plan_next_copy(pipe, copied);
        true
    }

    fn plan_next_copy(&mut self, pipe: &Pipe, copied: usize) {
        let now = clock::awake();
        if now > self.counted_since + BUSY_WITHIN {
            self.counted_since = now;
            self.counted_bytes = 0;
        }
        self.counted_bytes += copied;
        self.next_copy = None;
        if self.counted_bytes >= LARGE_PIPE {
            let is_large = self.has_large_pipe.get_or_insert_with(|| fd::enlarge_pipe(pipe, LARGE_PIPE).is_ok());
            // A pipe that was over half full would hold the program up during a pause.
            if *is_large && copied < LARGE_PIPE / 2 {
                self.next_copy = Some(now + GATHER_FOR);
            }
        }
    }

    /// Until this time, if it is given, the pipe need not be read.
    pub fn paused_until(&self, now: Duration) -> Option<Duration> {
        self.next_copy.filter(|due| now < *due)
    }

    /// Takes what is left in a pipe, and ends the line.
    pub fn copy_rest(&mut self, pipe: &Pipe) {
        self.copy_from(pipe, |_| {});
        self.end_line();
    }

    /// Adds a line of Tenure's own to the log.
    pub fn note(&mut self, text: &str) {
        self.end_line();
        self.write(format!("tenure: {text}\n").as_bytes());
    }

    pub fn end_line(&mut self) {
        if !self.at_line_start {
            self.write(b"\n");
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.length + bytes.len() as u64 > FILE_LIMIT {
            self.rotate()?;
        }
        let is_line_start = self.at_line_start || self.length == 0;
        let first_line = if is_line_start { Some(0) } else { memchr::memchr(b'\n', bytes).map(|end| end + 1) };
        if let Some(times) = &mut self.times
            && let Some(start) = first_line.filter(|start| *start < bytes.len())
        {
            times.mark(self.length + start as u64, &bytes[start..]);
        }
        // Only what was written counts. Otherwise a full disk would rotate the log until none of it was left.
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        self.at_line_start = bytes.ends_with(b"\n");
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let (newer, older) = (self.folder.join(NEWER), self.folder.join(OLDER));
        // A log that someone deleted has nothing to keep.
        if newer.exists() {
            if older.exists() {
                open_or_create(&self.folder.join(CUT))?;
                // A rename over a file makes ext4 and Btrfs write the renamed one to disk at once. This way, output that
                // is cut soon after never leaves the page cache.
                log_unless_missing(fs::remove_file(&older));
            }
            log_unless_missing(fs::rename(newer, older));
        }
        (self.file, self.times) = open_newer(&self.folder)?;
        self.length = self.file.metadata()?.len();
        Ok(())
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        if let Some(times) = &mut self.times {
            times.mark_end(self.length);
        }
    }
}
