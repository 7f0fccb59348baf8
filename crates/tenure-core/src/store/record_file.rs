//! The file of `--record` or `--junit`: written whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tenure_sys::fd;
use tenure_sys::files::{self, FileExt};

use super::{log_unless_missing, private};
use crate::model::error::{Error, Result};
use crate::model::record::Record;
use crate::model::shorten;

pub struct RecordFile {
    /// What the file holds, as an error message names it.
    what: &'static str,
    shown: PathBuf,
    target: Target,
}

enum Target {
    /// A draft is renamed over it.
    Replaced(PathBuf),
    /// A mounted file, or one in a folder that is not ours: emptied, then one write.
    Overwritten(File),
    /// A descriptor, pipe or device: one write.
    Stream(File),
}

/// Reopening such a path would start a redirected file over, and fails for a socket.
pub(super) fn named_descriptor(path: &Path) -> Option<i32> {
    match path.to_str()? {
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        other => other.strip_prefix("/dev/fd/").or_else(|| other.strip_prefix("/proc/self/fd/"))?.parse().ok(),
    }
}

fn create_draft(path: &Path) -> io::Result<(PathBuf, File)> {
    let draft = path.with_file_name(format!(".tenure-{:016x}", tenure_sys::random()));
    private().write(true).create_new(true).open(&draft).map(|file| (draft, file))
}

impl RecordFile {
    /// Proves that the path can be written, and changes nothing.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_for("the record", path)
    }

    pub fn open_for(what: &'static str, path: &Path) -> Result<Self> {
        let target = Self::find_target(path).map_err(|error| failure(what, path, &error))?;
        Ok(Self { what, shown: path.into(), target })
    }

    fn find_target(path: &Path) -> io::Result<Target> {
        if let Some(number) = named_descriptor(path) {
            return fd::duplicate_for_writing(number).map(Target::Stream);
        }
        let in_place = || File::options().write(true).open(path);
        let (path, exists) = match fs::metadata(path) {
            Ok(found) if !found.is_file() => return in_place().map(Target::Stream),
            // A link is followed, not replaced.
            Ok(_) => (fs::canonicalize(path)?, true),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            Err(_) => {
                // A link may lead to a file that is not there yet.
                let target = fs::read_link(path).map_or_else(|_| path.into(), |link| path.with_file_name(link));
                (std::path::absolute(target)?, false)
            }
        };
        if exists && (fd::is_mount_point(&path) || !fd::may_write(&path)) {
            return in_place().map(Target::Overwritten);
        }
        match create_draft(&path) {
            Ok((draft, _)) => fs::remove_file(draft).map(|()| Target::Replaced(path)),
            Err(_) if exists => in_place().map(Target::Overwritten),
            Err(error) => Err(error),
        }
    }

    /// Removes an earlier run's record, which would pass for this one's if no guard lived to write it.
    pub fn clear(&self) {
        log_unless_missing(match &self.target {
            Target::Replaced(path) => fs::remove_file(path),
            Target::Overwritten(file) => file.set_len(0),
            Target::Stream(_) => Ok(()),
        });
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        let limit = if matches!(self.target, Target::Replaced(_)) { usize::MAX } else { shorten::ONE_WRITE };
        self.write_bytes(&[&shorten::json_within(record, limit)[..], b"\n"].concat())
    }

    pub fn write_bytes(&self, content: &[u8]) -> Result<()> {
        let written = match &self.target {
            Target::Replaced(path) => replace(path, content),
            Target::Overwritten(file) => {
                let written = file.set_len(0).and_then(|()| file.write_all_at(content, 0));
                written.inspect_err(|_| self.clear())
            }
            Target::Stream(file) => {
                // The caller may have made the descriptor non-blocking.
                fd::is_writable(file, super::mailbox::ANSWER_TIMEOUT);
                (&*file).write_all(content)
            }
        };
        written.map_err(|error| failure(self.what, &self.shown, &error))
    }
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // The command may have cleaned the folder away, as `make clean` does.
    let (draft, mut file) = super::in_folder(path, || create_draft(path))?;
    let written = file.write_all(content).and_then(|()| file.sync_data()).and_then(|()| files::rename(&draft, path));
    if written.is_err() {
        log_unless_missing(fs::remove_file(&draft));
    }
    written
}

fn failure(what: &str, path: &Path, error: &io::Error) -> Error {
    Error::usage(format!("cannot write {what} to {}: {error}", path.display()))
}
