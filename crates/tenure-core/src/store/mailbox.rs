//! Requests to a keeper, through a FIFO beside its state file.
//!
//! A FIFO needs no socket, and works across PID namespaces and through a fence. Both guards hold
//! it open until the record is written, so a writer also learns from it when the workload is over.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, debug, process, procfs};

use super::live::Live;
use super::{Store, in_folder};
use crate::model::names::{Id, SessionName};
use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;
use crate::wire::{self, Inbox, Version};

/// How long a keeper may take over something that it does at once.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a caller that is kept waiting looks at the workload's state.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A request with more than this would be too long for [`wire::send_shared`].
pub(crate) const INODES_PER_REQUEST: usize = 20;
pub(crate) const TARGETS_PER_REQUEST: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Address {
    pub id: Id,
    pub session: SessionName,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// End the workload, with no more grace than `within`.
    Stop {
        within: Option<Duration>,
    },
    /// The same, for a session's holder, if nobody has asked for that session's end. That is no orderly end of it.
    Abandon {
        within: Option<Duration>,
    },
    /// Let these guards, and all under them, outlive the workload. Once teardown has begun, a
    /// `binding` request is refused.
    Lease {
        id: Id,
        guards: Vec<Identity>,
        binding: bool,
    },
    Renew {
        ttl: Option<Duration>,
    },
    /// Answered when the next generation is ready.
    Restart,
    /// Answered when the service is ready.
    AwaitReady,
    /// Which of these sockets the workload holds, for a caller that can't look.
    Holders {
        inodes: Vec<u64>,
    },
    /// Signal these members, for a caller that has the authority and is behind a fence.
    Signal {
        targets: Vec<Identity>,
        signals: Vec<Signal>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    /// Teardown has begun.
    Ending,
    Refused(String),
    Holders {
        found: Vec<(u64, Pid)>,
        hidden: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope {
    #[serde(default)]
    pub version: Version,
    /// `None` if it is of a later release, and this one does not know it.
    #[serde(deserialize_with = "if_known")]
    pub request: Option<Request>,
    /// Names the FIFO on which the sender waits.
    pub reply_to: Option<Id>,
}

fn if_known<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Request>, D::Error> {
    Ok(Request::deserialize(serde_json::Value::deserialize(input)?).ok())
}

impl Address {
    /// The name holds the session, so that the owner is known even if the state file is destroyed.
    fn file_name(&self) -> String {
        format!("{}.{}.fifo", self.id, self.session)
    }

    pub(super) fn from_file_name(name: &str) -> Option<Self> {
        let (id, session) = name.strip_suffix(".fifo")?.split_once('.')?;
        Some(Self { id: id.parse().ok()?, session: session.parse().ok()? })
    }
}

/// A FIFO that this process has made, and reads.
pub(crate) struct Mailbox<T = Envelope> {
    pub inbox: Inbox<T>,
    path: PathBuf,
}

impl Mailbox {
    pub(super) fn create(store: &Store, address: &Address) -> io::Result<Self> {
        Self::create_at(store.mailbox_path(address))
    }
}

impl<T: DeserializeOwned> Mailbox<T> {
    fn create_at(path: PathBuf) -> io::Result<Self> {
        Ok(Self { inbox: Inbox::new(in_folder(&path, || fd::create_fifo(&path))?), path })
    }

    /// Returns the messages that have arrived, and does not wait for any.
    pub fn receive(&mut self) -> Vec<T> {
        self.inbox.receive().unwrap_or_default()
    }

    pub(super) fn remove(&self) {
        fs::remove_file(&self.path).log_failure();
    }
}

/// An open connection to the guards of one workload.
pub(crate) struct Connection {
    store: Store,
    workload: Id,
    fifo: Pipe,
}

impl Connection {
    /// Sends a request that needs no answer.
    pub fn tell(&self, request: Request) -> io::Result<()> {
        self.send(request, None)
    }

    fn send(&self, request: Request, reply_to: Option<Id>) -> io::Result<()> {
        debug!("sends {request:?} to workload {}", self.workload);
        fd::is_writable(&self.fifo, ANSWER_TIMEOUT);
        match wire::send_shared(&self.fifo, &Envelope { version: Version::CURRENT, request: Some(request), reply_to }) {
            // The workload has ended first, which the next wait reports.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            sent => sent,
        }
    }

    /// Sends a request and waits for its reply. `None` if the workload ended without one. `give_up` is asked now and
    /// then, and ends the wait with a result of its own.
    fn exchange(&self, request: Request, give_up: impl Fn() -> Option<io::Result<Reply>>) -> io::Result<Option<Reply>> {
        let token = Id::from_random(tenure_sys::random());
        let mut replies = Mailbox::create_at(self.store.reply_path(&token))?;
        let reply = self.send(request, Some(token)).and_then(|()| self.await_reply(&mut replies, give_up));
        replies.remove();
        reply
    }

    fn await_reply(
        &self,
        replies: &mut Mailbox<Reply>,
        give_up: impl Fn() -> Option<io::Result<Reply>>,
    ) -> io::Result<Option<Reply>> {
        loop {
            let [_, is_gone] = fd::wait([Some(replies.inbox.as_fd()), Some(self.fifo.as_fd())], Some(LOOK_EVERY))?;
            if let Some(reply) = replies.receive().pop() {
                return Ok(Some(reply));
            }
            if is_gone {
                return Ok(None);
            }
            if let Some(result) = give_up() {
                return result.map(Some);
            }
            self.continue_guards();
        }
    }

    /// Waits until both guards are gone. `false` if they outlast `timeout`.
    pub fn await_end(&self, timeout: Option<Duration>) -> io::Result<bool> {
        let deadline = timeout.map(|timeout| clock::awake() + timeout);
        let mut pause = LOOK_EVERY;
        loop {
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(clock::awake()));
            let [is_gone] = fd::wait([Some(self.fifo.as_fd())], Some(left.min(pause)))?;
            if is_gone || left.is_zero() {
                return Ok(is_gone);
            }
            self.continue_guards();
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// A keeper that someone has stopped with SIGSTOP would never answer. Its front continues it, unless that has been
    /// stopped too, or has ended.
    fn continue_guards(&self) {
        let Ok(Some(entry)) = self.store.entry(&self.workload) else { return };
        for guard in entry.live.guards() {
            // A task's front stops together with its command, as a shell expects.
            let should_run = Some(guard) == entry.live.keeper || entry.live.is_detached();
            if should_run && procfs::stat(guard.pid).is_some_and(|stat| stat.halted) {
                process::signal(guard, &[Signal::CONT]).log_failure();
            }
        }
    }
}

/// The descriptor becomes ready once both guards are gone.
impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}

impl Store {
    pub(super) fn mailbox_path(&self, address: &Address) -> PathBuf {
        self.live_folder().join(address.file_name())
    }

    fn reply_path(&self, token: &Id) -> PathBuf {
        self.live_folder().join(format!("{token}.reply"))
    }

    /// `None` if the workload has no guard any more.
    pub fn connect(&self, address: &Address) -> io::Result<Option<Connection>> {
        let fifo = fd::open_fifo(&self.mailbox_path(address))?;
        Ok(fifo.map(|fifo| Connection { store: self.clone(), workload: address.id.clone(), fifo }))
    }

    /// Asks one question. `None` if the workload has ended, or ends without an answer.
    pub fn ask(&self, address: &Address, request: Request, timeout: Option<Duration>) -> io::Result<Option<Reply>> {
        let Some(connection) = self.connect(address)? else { return Ok(None) };
        let deadline = timeout.map(|timeout| clock::awake() + timeout);
        connection.exchange(request, || {
            if deadline.is_some_and(|deadline| clock::awake() >= deadline) {
                return Some(Err(io::Error::new(io::ErrorKind::TimedOut, "its keeper does not answer")));
            }
            None
        })
    }

    /// For [`Request::AwaitReady`] and [`Request::Restart`], which have no time limit. A keeper that is
    /// out of descriptors can't answer, so its state is looked at too.
    pub fn ask_until_ready(
        &self,
        service: &Live,
        request: Request,
        is_cancelled: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>> {
        let Some(connection) = self.connect(&service.address())? else { return Ok(None) };
        let generation = |live: &Live| live.record.lease.as_ref().map(|lease| lease.generation);
        let replaced = if matches!(request, Request::Restart) { generation(service) } else { None };
        connection.exchange(request, || match self.entry(&service.record.id) {
            Ok(Some(now)) if now.live.ready && generation(&now.live) > replaced => Some(Ok(Reply::Done)),
            _ if is_cancelled() => Some(Err(io::ErrorKind::Interrupted.into())),
            _ => None,
        })
    }

    /// It never blocks. A sender that has gone gets nothing.
    pub fn reply(&self, token: Option<&Id>, reply: &Reply) {
        let Some(token) = token else { return };
        if let Some(Some(fifo)) = fd::open_fifo(&self.reply_path(token)).log_failure() {
            wire::send(&fifo, reply).log_failure();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_requests_fit_in_one_undivided_write_and_longer_ones_are_refused() {
        let (_reader, writer) = fd::pipe().unwrap();
        let fits = |request| {
            let reply_to = Some(Id::from_random(1));
            wire::send_shared(&writer, &Envelope { version: Version::CURRENT, request: Some(request), reply_to })
                .is_ok()
        };
        let targets = vec![Identity { pid: Pid::MAX, start: u64::MAX }; TARGETS_PER_REQUEST];
        assert!(fits(Request::Lease { id: Id::from_random(1), guards: targets[..2].to_vec(), binding: false }));
        assert!(fits(Request::Signal { targets, signals: vec![Signal::TERM, Signal::CONT] }));
        assert!(fits(Request::Holders { inodes: vec![u64::MAX; INODES_PER_REQUEST] }));
        assert!(!fits(Request::Holders { inodes: vec![u64::MAX; INODES_PER_REQUEST + 1] }));
    }

    #[test]
    fn a_request_of_the_first_release_is_read_and_one_of_a_later_release_can_be_answered() {
        let old: Envelope = wire::decode(br#"{"request":"Restart","reply_to":null}"#).unwrap();
        assert!(matches!(old, Envelope { version: Version(1), request: Some(Request::Restart), .. }));
        let new = br#"{"version":9,"request":{"Fly":{"to":"mars"}},"reply_to":"7jt2sagg1y7w","more":1}"#;
        let new: Envelope = wire::decode(new).unwrap();
        assert!(matches!(new, Envelope { version: Version(9), request: None, reply_to: Some(_) }));
    }
}
