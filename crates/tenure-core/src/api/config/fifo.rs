//! An env file that is a FIFO, which a secrets manager fills for each reader.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tenure_sys::{clock, fd, files};

use super::source::{MAX_BYTES, Source};
use crate::api::caller::Caller;
use crate::model::error::{Error, Result};
use crate::model::spec::ServiceSpec;
use crate::model::time::format_duration;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A shorter wait is not worth a line.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// What one caller has read from each FIFO. Its writer may answer only once, or ask for a password each time.
#[derive(Clone, Default)]
pub(in crate::api) struct FifoContents(Arc<Mutex<HashMap<PathBuf, Vec<u8>>>>);

/// How long to wait for a FIFO's writer.
pub(crate) struct Wait<'a> {
    /// `None` is no limit.
    pub timeout: Option<Duration>,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Default for Wait<'_> {
    fn default() -> Self {
        Self { timeout: ServiceSpec::default().ready_timeout, is_cancelled: &|| false }
    }
}

pub(super) fn is_fifo(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| files::is_fifo(&found))
}

pub(super) fn read(caller: &Caller, path: &Path, wait: &Wait<'_>) -> Result<Source> {
    if crate::policy::current().is_some() {
        return Err(Error::denied(format!("cannot read {}: a call in Codex's sandbox reads no FIFO", path.display())));
    }
    let key = files::canonical(path).unwrap_or_else(|_| path.into());
    let mut contents = caller.fifo_contents.0.lock().unwrap_or_else(PoisonError::into_inner);
    if !contents.contains_key(&key) {
        let announce = || caller.warn(format!("waiting for a program to write {}, which is a FIFO", path.display()));
        let bytes = files::open_without_waiting(path)
            .and_then(|fifo| read_to_end(&fifo, wait, announce))
            .map_err(|why| Error::usage(format!("cannot read {}: {why}", path.display())).caused_by(why))?;
        contents.insert(key.clone(), bytes);
    }
    Source::decode(path, &contents[&key])
}

fn read_to_end(mut fifo: &File, wait: &Wait<'_>, announce: impl Fn()) -> io::Result<Vec<u8>> {
    let (began, mut bytes, mut buffer) = (clock::awake(), Vec::new(), [0; 8192]);
    loop {
        match fifo.read(&mut buffer) {
            // A FIFO also reads as ended before its writer has come.
            Ok(0) if bytes.is_empty() => std::thread::sleep(POLL_INTERVAL),
            Ok(0) => return Ok(bytes),
            Ok(length) => bytes.extend(&buffer[..length]),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                fd::is_ready(fifo, POLL_INTERVAL);
            }
            Err(error) => return Err(error),
        }
        let waited = clock::awake() - began;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        if (wait.is_cancelled)() {
            return Err(io::Error::other("the wait for its writer was interrupted"));
        }
        if let Some(timeout) = wait.timeout.filter(|timeout| waited >= *timeout) {
            let what = if bytes.is_empty() { "nothing was written to it" } else { "its writer did not close it" };
            return Err(io::Error::other(format!(
                "it is a FIFO, and {what} in {}; start or unlock the program that fills it",
                format_duration(timeout)
            )));
        }
        if waited >= QUIET_WAIT {
            announce();
        }
    }
}
