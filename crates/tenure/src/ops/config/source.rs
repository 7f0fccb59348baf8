//! The text of a file, however an editor saved it, and places in it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::model::error::{Error, Result};

const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Source {
    pub path: PathBuf,
    /// Without a byte order mark, and with LF at the end of each line.
    pub text: String,
}

/// A file, a line and a key, kept for an error that may come after the file was read.
#[derive(Debug, Clone)]
pub(crate) struct Place(String);

impl Place {
    pub fn error(&self, why: impl Display) -> Error {
        Error::usage(format!("{}: {why}", self.0))
    }
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_limited(path).map_err(|why| Error::usage(format!("cannot read {}: {why}", path.display())))?;
        Self::decode(path, &bytes)
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (text, is_whole) = match bytes {
            [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
            _ => {
                let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                (valid.to_owned(), valid.len() == bytes.len())
            }
        };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let source = Self { path: path.into(), text };
        match source.text.find('\0').or((!is_whole).then_some(source.text.len())) {
            Some(offset) => Err(source.place(offset, "").error("this is not UTF-8 text: save the file as UTF-8")),
            None => Ok(source),
        }
    }

    /// `key` may be empty.
    pub fn place(&self, offset: usize, key: &str) -> Place {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        Place(format!("{}:{line}{}{key}", self.path.display(), if key.is_empty() { "" } else { ": " }))
    }
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a FIFO would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(4096);
    match File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 1 MiB")),
    }
}

/// What Windows PowerShell writes with `>`. Returns the text up to a flaw, and whether there was none.
fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (pairs, odd) = bytes.as_chunks();
    let text: String = char::decode_utf16(pairs.iter().copied().map(unit)).map_while(|c| c.ok()).collect();
    let is_whole = odd.is_empty() && text.encode_utf16().count() == pairs.len();
    (text, is_whole)
}
