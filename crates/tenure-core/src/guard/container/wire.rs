//! What the pilot and the container's init say to each other. The end of the connection is a
//! message too: it tells each that the other has died.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::fd;

use crate::model::record::{Cleanup, Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::model::verdict::Refusal;

/// Where init finds the pilot's socket.
pub(super) const SOCKET: &str = "/.tenure/socket";
/// Above the longest command line, with each byte written as a number.
const MAX_MESSAGE: u64 = 32 << 20;

/// The pilot's first message. Neither command nor variables pass through the engine, which would store them.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub signal: Signal,
    pub grace: Duration,
    pub on_exit: OnExit,
    /// When init ends the container by itself, for a keeper that is alive but stopped.
    pub lifetime: Option<Duration>,
    pub omit_arguments: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    SignalCommand(Signal),
    SignalAll(Signal),
    /// The command has been asked to stop.
    WindDown,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Here { net_namespace: u64 },
    Refused(Refusal),
    Exited { exit: Exit, out_of_memory: bool },
    Leftovers(Cleanup),
    Used(Usage),
}

pub(super) struct Wire(BufReader<UnixStream>);

impl Wire {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// If the other has gone, the next [`Self::receive`] says so.
    pub fn send(&self, message: &impl Serialize) {
        let line = serde_json::to_string(message).unwrap_or_default() + "\n";
        let mut rest = line.as_bytes();
        while let Ok(sent @ 1..) = rustix::net::send(self.0.get_ref(), rest, tenure_sys::sockets::NO_SIGNAL) {
            rest = &rest[sent..];
        }
    }

    /// `None` once the other has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_MESSAGE).read_until(b'\n', &mut line).ok()?;
        serde_json::from_slice(&line).ok()
    }

    /// Waits for a message or for `other`, and says which are there.
    pub fn wait(&self, other: BorrowedFd<'_>, timeout: Option<Duration>) -> io::Result<[bool; 2]> {
        if self.0.buffer().is_empty() {
            fd::wait([Some(self.0.get_ref().as_fd()), Some(other)], timeout)
        } else {
            Ok([true, false])
        }
    }
}
