//! Reading and following a service's output.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod interleaved;
mod lines;
mod stack;

use std::io::{self, Read};
use std::time::Duration;

use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::log::LogFailure;

pub use self::interleaved::{Interleaved, Lines};
use super::caller::Caller;
use super::find::{self, Found, Target};
use crate::model::error::{Cannot, Error, Result};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Record};
use crate::store::log::{self, LogFolder, LogReader};
use crate::store::mailbox::{Address, Connection};

/// Used only where the system has no inotify, or no more of it to give.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How the lines begin with which a keeper opens and closes each generation in the log.
pub(super) const GENERATION_NOTE: &str = "tenure: generation ";

pub struct Log {
    reader: LogReader,
    changes: Option<Pipe>,
    /// `None` once the service has ended.
    guards: Option<Connection>,
}

/// Opens the log of a live service, or of the last one with that name.
pub fn open(caller: &Caller, target: &Target, follow: bool) -> Result<Log> {
    let (record, folder) = locate(caller, target)?;
    // The watch begins before the first read, so that no write between the two is missed.
    let changes = if follow { fd::watch_changes(&folder.path).log_failure() } else { None };
    let guards = if follow { connect(caller, &record)? } else { None };
    let reader = LogReader::from_start(&folder.path).map_err(|cause| no_log(target).caused_by(cause))?;
    Ok(Log { reader, changes, guards })
}

/// A one-shot step of `tenure up` is the one kind of task that has a log.
fn has_log(record: &Record) -> bool {
    record.kind == Kind::Service || record.labels.contains_key(CONFIG_LABEL)
}

fn locate(caller: &Caller, target: &Target) -> Result<(Record, LogFolder)> {
    let step = || find::find(caller, target, Some(Kind::Task)).ok().map(Found::record).filter(has_log);
    let found = find::find(caller, target, Some(Kind::Service)).map(Found::record);
    let record = found.or_else(|missing| step().ok_or(missing))?;
    match caller.store()?.log_folder_of(&record) {
        Some(folder) if has_log(&record) => Ok((record, folder)),
        _ => Err(no_log(target)),
    }
}

fn no_log(target: &Target) -> Error {
    Error::failed(format!("{target} has no log: only the output of `tenure serve` is kept, for 7 days after its end"))
}

/// `None` if the workload has ended.
fn connect(caller: &Caller, record: &Record) -> Result<Option<Connection>> {
    let address = Address { id: record.id.clone(), session: record.session.clone() };
    caller.store()?.connect(&address).cannot(format_args!("follow {}", record.title()))
}

/// A watch's events only wake its follower, so they are discarded. The descriptor does not block, and may have none.
fn discard_events(watch: Option<&Pipe>) {
    if let Some(mut watch) = watch
        && let Err(error) = watch.read(&mut [0; 4096])
        && error.kind() != io::ErrorKind::WouldBlock
    {
        tenure_sys::debug!("cannot read the log's change events: {error}");
    }
}

fn is_closing_line(line: &[u8]) -> bool {
    let Some(rest) = line.strip_prefix(GENERATION_NOTE.as_bytes()) else { return false };
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    rest[digits..].starts_with(b" ended at ")
}

impl Log {
    /// All that is kept so far, or its last lines. A closing line at the very end comes in addition to those.
    pub fn so_far(&mut self, lines: Option<usize>) -> io::Result<Vec<u8>> {
        let mut output = self.reader.read_new()?;
        if self.reader.was_cut() {
            output.splice(..0, log::CUT_NOTE.bytes());
        }
        let Some(lines) = lines else { return Ok(output) };
        let is_closed = lines > 0 && is_closing_line(log::tail(&output, 1));
        Ok(log::tail(&output, lines.saturating_add(is_closed.into())).to_vec())
    }

    /// The last lines without those that close a generation, for a script that looks for the program's last words.
    pub fn tail_for_script(&mut self, lines: usize) -> io::Result<Vec<u8>> {
        let output = self.so_far(None)?;
        let kept: Vec<_> = output.split_inclusive(|byte| *byte == b'\n').filter(|it| !is_closing_line(it)).collect();
        Ok(kept[kept.len().saturating_sub(lines)..].concat())
    }

    /// Waits for more. `None` once the service has ended, or nobody reads `sink` any more.
    pub fn more(&mut self, sink: Option<BorrowedFd<'_>>) -> io::Result<Option<Vec<u8>>> {
        let Some(guards) = &self.guards else { return Ok(None) };
        let timeout = if self.changes.is_none() { Some(POLL_INTERVAL) } else { None };
        let [_, ended, unread] =
            fd::wait([self.changes.as_ref().map(AsFd::as_fd), Some(guards.as_fd()), sink], timeout)?;
        if ended || unread {
            self.guards = None;
        }
        discard_events(self.changes.as_ref());
        self.reader.read_new().map(Some)
    }
}
