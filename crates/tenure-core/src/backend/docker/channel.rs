//! What the relay and the container's init say to each other. The end of the connection is a
//! message too: it tells each that the other has died.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::fd;
use tenure_sys::log::LogFailure;

use super::notes::Notes;
use crate::model::caps::Limits;
use crate::model::names::{Name, SessionName};
use crate::model::place::Place;
use crate::model::process::Pid;
use crate::model::record::{Cleanup, Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::{OnExit, Spec};
use crate::model::verdict::Refusal;
use crate::net::private::Host;
use crate::wire::{self, Version};

/// Where init finds the relay's socket.
pub(super) const SOCKET: &str = "/.tenure/socket";

/// What the keeper tells the relay. The two are always the same program.
#[derive(Serialize, Deserialize)]
pub(super) struct RelayConfig {
    pub keeper: Pid,
    pub notes: Notes,
    pub session: SessionName,
    /// Where a service that `--network` names is looked for. `None` is the current folder's place.
    pub place: Option<Place>,
    pub spec: Spec,
    /// The way to the engine's ports, if the workload is in a private network.
    pub host: Option<Host>,
    /// The engine puts a container outside the cgroups of the workloads around it, so it gets their caps.
    pub outer_limits: Limits,
    /// What its entry in a `tenure.toml` needs, directly or not.
    #[serde(default)]
    pub needs: Vec<Name>,
}

/// The relay's first message. Neither command nor variables pass through the engine, which would store them.
#[derive(Serialize, Deserialize)]
pub(super) struct InitConfig {
    /// After an upgrade, init is the newer program and the relay is still the older one.
    #[serde(default)]
    pub version: Version,
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub signal: Signal,
    pub grace: Duration,
    pub on_exit: OnExit,
    /// After this long init ends the container by itself, in case the keeper is alive but stopped.
    pub lifetime: Option<Duration>,
    pub omit_arguments: bool,
}

/// What the relay asks of init.
#[derive(Serialize, Deserialize)]
pub(super) enum InitRequest {
    SignalCommand(Signal),
    SignalAll(Signal),
    /// The command has been asked to stop.
    WindDown,
}

/// What init reports to the relay.
#[derive(Serialize, Deserialize)]
pub(super) enum InitEvent {
    Here { net_namespace: u64 },
    Refused(Refusal),
    Exited { exit: Exit, out_of_memory: bool },
    Leftovers(Cleanup),
    Used(Usage),
}

pub(super) struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// If the other has gone, the next [`Self::receive`] says so.
    pub fn send(&self, message: &impl Serialize) {
        let line = wire::encode(message).log_failure().unwrap_or_default();
        let mut rest = &line[..];
        while !rest.is_empty() {
            let sent = retry_on_intr(|| rustix::net::send(self.0.get_ref(), rest, tenure_sys::sockets::NO_SIGNAL));
            let Some(sent) = sent.log_failure() else { return };
            rest = &rest[sent..];
        }
    }

    /// `None` once the other has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        wire::read(&mut self.0).ok()
    }

    /// Waits for a message or for one of the `others`, and says which are there.
    pub fn wait(&self, others: [Option<BorrowedFd<'_>>; 2], timeout: Option<Duration>) -> io::Result<[bool; 3]> {
        if self.0.buffer().is_empty() {
            fd::wait([Some(self.0.get_ref().as_fd()), others[0], others[1]], timeout)
        } else {
            Ok([true, false, false])
        }
    }
}
