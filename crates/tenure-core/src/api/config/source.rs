//! The decoded text of a configuration file, and locations in it for error messages.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::model::error::{Error, Result};
use crate::model::text;
use crate::policy;

pub(super) const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Source {
    pub path: PathBuf,
    /// Without a byte order mark, and with LF at the end of each line.
    pub text: String,
    /// The text was made from the file, so its lines are not the file's.
    is_generated: bool,
}

/// A file, a line and a key, kept for an error that may come after the file was read.
#[derive(Debug, Clone)]
pub(crate) struct Location(String);

impl Location {
    pub fn error(&self, why: impl Display) -> Error {
        Error::usage(self.describe(why))
    }

    pub fn describe(&self, what: impl Display) -> String {
        format!("{}: {what}", self.0)
    }
}

impl Source {
    /// For a file that a project has or names. Under a sandbox's policy, it is read from inside that sandbox.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, if policy::current().is_some() { policy::read } else { read_directly })
    }

    /// For the user's own file, which holds for an agent whether or not that may read it.
    pub fn read_users(path: &Path) -> Result<Self> {
        Self::read_with(path, read_directly)
    }

    fn read_with(path: &Path, reader: Reader) -> Result<Self> {
        let bytes = read_limited(path, reader)
            .map_err(|why| Error::usage(format!("cannot read {}: {why}", path.display())).caused_by(why))?;
        Self::decode(path, &bytes)
    }

    pub fn generated(path: &Path, text: String) -> Self {
        Self { path: path.into(), text, is_generated: true }
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (text, is_whole) = text::decode(bytes);
        let source = Self { path: path.into(), text, is_generated: false };
        let invalid_at = if is_whole {
            None
        } else {
            Some(source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(source.text.len()))
        };
        match invalid_at.or(source.text.find('\0')) {
            Some(offset) => Err(source.location(offset, "").error("this is not UTF-8 text: save the file as UTF-8")),
            None => Ok(source),
        }
    }

    /// `key` may be empty.
    pub fn location(&self, offset: usize, key: &str) -> Location {
        if self.is_generated {
            return Location(self.path.display().to_string());
        }
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        Location(format!("{}:{line}{}{key}", self.path.display(), if key.is_empty() { "" } else { ": " }))
    }
}

/// Reads no more than that many bytes of a file.
type Reader = fn(&Path, u64) -> io::Result<Vec<u8>>;

fn read_directly(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_limited(path: &Path, reader: Reader) -> io::Result<Vec<u8>> {
    // Opening a FIFO would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let bytes = reader(path, MAX_BYTES + 1)?;
    if bytes.len() as u64 > MAX_BYTES { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(bytes) }
}
