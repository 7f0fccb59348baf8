//! Work that may block, done beside a guard's loop. Here a helper is a child process.

use std::ffi::CStr;
use std::io::{self, BufReader, BufWriter};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::process::{self, Alone};
use super::{fd, procfs};
use crate::identity::Pid;

/// [`process::end_child`] ends it.
pub fn start(alone: Alone, name: &CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Pid> {
    alone.fork_helper(name, work)
}

/// For the helper itself. `None` tells it to return, which a process that can be killed never needs.
pub fn pause(time: Duration) -> Option<()> {
    std::thread::sleep(time);
    Some(())
}

/// It must not have been reaped.
pub fn is_at_work(helper: Pid) -> bool {
    procfs::stat(helper).is_some_and(|stat| !stat.dying)
}

/// Waits for `work`, which may start threads, and leaves this process [`Alone`].
pub fn apart<T>(alone: Alone, name: &CStr, work: impl FnOnce() -> T) -> io::Result<T>
where
    T: Serialize + DeserializeOwned,
{
    let (reader, writer) = fd::pipe()?;
    let child = alone.fork_helper(name, move || drop(serde_json::to_writer(BufWriter::new(writer), &work())))?;
    let answer = serde_json::from_reader(BufReader::new(reader));
    process::reap(child);
    Ok(answer?)
}
