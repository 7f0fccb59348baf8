//! The file of `--events`: a line of JSON when a workload starts, and one when it ends or is refused.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use tenure_sys::log::LogFailure;
use tenure_sys::{fd, files};

use super::mailbox::ANSWER_TIMEOUT;
use super::record_file::named_descriptor;
use crate::model::error::{Error, Result};
use crate::model::record::Record;
use crate::model::shorten;

const VERSION: u32 = 1;

pub struct EventFile(File);

/// An error as programs get it, in an event and with `--json`.
#[derive(Serialize)]
pub struct ErrorJson {
    kind: &'static str,
    message: String,
}

impl From<&Error> for ErrorJson {
    fn from(error: &Error) -> Self {
        Self { kind: error.kind().name(), message: error.to_string() }
    }
}

impl EventFile {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = match named_descriptor(path) {
            Some(number) => fd::take_for_writing(number),
            #[cfg(unix)]
            None if is_fifo(path) => open_fifo(path, ANSWER_TIMEOUT),
            None => files::open_to_append(path),
        };
        opened.map(Self).map_err(|cause| Error::usage(format!("cannot write events to {}: {cause}", path.display())))
    }

    /// Tells of the workload's start, or of its end if the record has one.
    pub(crate) fn tell(&self, record: &Record) {
        // Neither an id nor a session's name can hold a character that JSON would escape.
        let id = &record.id;
        if record.ended.is_none() {
            return self.write("started", &format!(r#""id":"{id}","session":"{}""#, record.session));
        }
        let json = shorten::json_within(record, shorten::STORED);
        self.write("ended", &format!(r#""id":"{id}","record":{}"#, String::from_utf8_lossy(&json)));
    }

    pub fn tell_error(&self, error: &Error) {
        if let Some(json) = serde_json::to_string(&ErrorJson::from(error)).log_failure() {
            self.write("error", &format!(r#""error":{json}"#));
        }
    }

    /// A failure changes nothing for the workload. The reader has gone, or takes the missing line for `unknown`.
    fn write(&self, event: &str, fields: &str) {
        self.write_line(format!("{{\"version\":{VERSION},\"event\":\"{event}\",{fields}}}\n").as_bytes()).log_failure();
    }

    fn write_line(&self, line: &[u8]) -> io::Result<()> {
        if self.0.metadata()?.is_file() {
            // One write keeps the line whole where several runs share the file.
            return (&self.0).write_all(line);
        }
        // A reader that does not read must not hold up the keeper for good.
        for piece in line.chunks(fd::PIPE_ROOM) {
            if !fd::is_writable(&self.0, ANSWER_TIMEOUT) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            (&self.0).write_all(piece)?;
        }
        Ok(())
    }
}

#[cfg(unix)]
fn is_fifo(path: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    path.metadata().is_ok_and(|found| found.file_type().is_fifo())
}

/// A plain open would wait for a reader for ever. One that is started beside this process may come a moment later.
#[cfg(unix)]
fn open_fifo(path: &Path, timeout: std::time::Duration) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    use rustix::io::Errno;
    use tenure_sys::clock;

    let deadline = clock::awake() + timeout;
    loop {
        match rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
            Ok(fifo) => {
                let fifo = File::from(fifo);
                fd::set_blocking(&fifo)?;
                return Ok(fifo);
            }
            Err(Errno::NXIO) if clock::awake() < deadline => std::thread::sleep(std::time::Duration::from_millis(5)),
            Err(Errno::NXIO) => return Err(io::Error::other("it is a FIFO that nobody reads; start its reader first")),
            Err(errno) => return Err(errno.into()),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_fifo_needs_a_reader() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events");
        drop(fd::create_fifo(&path).unwrap());
        let refusal = open_fifo(&path, std::time::Duration::from_millis(20)).unwrap_err().to_string();
        assert!(refusal.contains("nobody reads"), "{refusal}");

        let reader = fd::open_fifo_to_read(&path).unwrap();
        fd::set_blocking(&reader).unwrap();
        EventFile::open(&path).unwrap().tell_error(&Error::usage("no"));
        assert!(io::read_to_string(reader).unwrap().contains(r#""event":"error""#));
    }
}
