//! A service's output: two files of bounded size, shared by all of its generations.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tenure_sys::fd::Pipe;
use tenure_sys::files;

use super::services::ServiceFolder;
use super::{log_unless_missing, private};

const FILE_LIMIT: u64 = 4 << 20;
const NEWER: &str = "log";
const OLDER: &str = "log.1";
/// Exists once output has been dropped.
const CUT: &str = "log.cut";
pub(crate) const CUT_NOTE: &str = "tenure: earlier output was cut; a log keeps its last 4 to 8 MiB\n";

pub(crate) struct LogWriter {
    folder: PathBuf,
    file: File,
    length: u64,
    at_line_start: bool,
    dropped: usize,
}

fn open_newer(folder: &Path) -> io::Result<File> {
    private().append(true).create(true).open(folder.join(NEWER))
}

impl LogWriter {
    pub fn open(folder: &ServiceFolder) -> io::Result<Self> {
        super::create_folder(folder.path())?;
        let file = open_newer(folder.path())?;
        Ok(Self { folder: folder.path().into(), length: file.metadata()?.len(), file, at_line_start: true, dropped: 0 })
    }

    /// Never fails: on a full disk the service runs on, and the gap is noted when there is room.
    pub fn write(&mut self, output: &[u8]) {
        if self.dropped > 0
            && self
                .append(format!("\ntenure: {} bytes of output could not be written\n", self.dropped).as_bytes())
                .is_ok()
        {
            self.dropped = 0;
        }
        if self.append(output).is_err() {
            self.dropped += output.len();
        }
    }

    /// One read, so that a program which prints without end can't starve the caller's loop. Returns what was read,
    /// which is nothing at the pipe's end.
    pub fn copy_from(&mut self, mut pipe: &Pipe) -> io::Result<Vec<u8>> {
        // The buffer is on the heap and short-lived, because an idle keeper would keep a touched stack for good.
        let mut buffer = vec![0; 64 * 1024];
        let length = pipe.read(&mut buffer)?;
        buffer.truncate(length);
        if length > 0 {
            self.write(&buffer);
        }
        Ok(buffer)
    }

    /// Takes what is left in a pipe, which holds at most 1 MiB, and ends the line.
    pub fn copy_rest(&mut self, pipe: &Pipe) {
        for _ in 0..16 {
            if self.copy_from(pipe).unwrap_or_default().is_empty() {
                break;
            }
        }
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
            if self.folder.join(OLDER).exists() {
                super::open_or_create(&self.folder.join(CUT))?;
            }
            // A log that someone deleted has nothing to keep.
            log_unless_missing(fs::rename(self.folder.join(NEWER), self.folder.join(OLDER)));
            self.file = open_newer(&self.folder)?;
            self.length = self.file.metadata()?.len();
        }
        // Only what was written counts. Otherwise a full disk would rotate the log until none of it was left.
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        self.at_line_start = bytes.ends_with(b"\n");
        Ok(())
    }
}

/// Reads a log onwards, through rotations.
pub(crate) struct LogReader {
    folder: PathBuf,
    file: File,
}

impl LogReader {
    pub fn from_start(folder: &ServiceFolder) -> io::Result<Self> {
        let file = File::open(folder.path().join(OLDER)).or_else(|_| File::open(folder.path().join(NEWER)))?;
        Ok(Self { folder: folder.path().into(), file })
    }

    pub fn from_end(folder: &ServiceFolder) -> io::Result<Self> {
        let mut file = File::open(folder.path().join(NEWER))?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self { folder: folder.path().into(), file })
    }

    pub fn was_cut(&self) -> bool {
        self.folder.join(CUT).exists()
    }

    /// What has been written since the last call: at most three files' worth.
    pub fn read_new(&mut self) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        // The current file is opened before the read. If it is not ours, then ours has been rotated and is complete.
        let newer = File::open(self.folder.join(NEWER));
        self.file.read_to_end(&mut output)?;
        if let Ok(newer) = newer
            && files::id(&newer).ok() != Some(files::id(&self.file)?)
        {
            if files::is_removed(&self.file, &self.file.metadata()?, &self.folder.join(OLDER)) {
                // The log was rotated at least twice since the last read.
                output.extend_from_slice(b"\ntenure: output may be cut here: it came faster than it was read\n");
                if let Ok(mut older) = File::open(self.folder.join(OLDER))
                    && files::id(&older).ok() != files::id(&newer).ok()
                {
                    older.read_to_end(&mut output)?;
                }
            }
            self.file = newer;
            self.file.read_to_end(&mut output)?;
        }
        Ok(output)
    }
}

/// The last `count` lines.
pub(crate) fn tail(output: &[u8], count: usize) -> &[u8] {
    let Some(skipped) = count.checked_sub(1) else { return &[] };
    let lines = output.strip_suffix(b"\n").unwrap_or(output);
    memchr::memrchr_iter(b'\n', lines).nth(skipped).map_or(output, |newline| &output[newline + 1..])
}

pub(super) fn remove_if(folder: &Path, is_old: impl Fn(&Path) -> bool) {
    if is_old(&folder.join(NEWER)) {
        for name in [OLDER, CUT, NEWER] {
            log_unless_missing(fs::remove_file(folder.join(name)));
        }
        super::services::remove_notes(folder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_counts_an_unfinished_line() {
        assert_eq!(tail(b"a\nb\nc\n", 2), b"b\nc\n");
        assert_eq!(tail(b"a\nb\nc", 1), b"c");
        assert_eq!(tail(b"a\nb\n", 9), b"a\nb\n");
        assert_eq!(tail(b"a\n", 0), b"");
    }
}
