//! Requests to a keeper, through a FIFO beside its state file.
//!
//! A FIFO needs no socket, and works across PID namespaces and through a fence. Both guards hold
//! it open until the record is written, so a writer also learns from it when the workload is over.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::clock;
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};

use super::live::Live;
use super::{Store, in_folder};
use crate::model::names::{Id, SessionName};
use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;

/// The most that a pipe takes undivided, so that writers never interleave.
pub(super) const MAX_MESSAGE: usize = 4096;
/// How long a keeper may take over something that it does at once.
pub(crate) const PROMPTLY: Duration = Duration::from_secs(5);
const LOOK_AT_STATE: Duration = Duration::from_millis(250);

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
pub(crate) struct Letter {
    pub request: Request,
    /// Names the FIFO on which the sender waits.
    pub reply_to: Option<Id>,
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

/// Writes one message in one write.
pub(crate) fn send(mut pipe: &Pipe, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    if line.len() > MAX_MESSAGE {
        return Err(io::Error::other("the message is too long"));
    }
    pipe.write_all(&line)
}

/// The reading end of a pipe that carries one JSON message on each line.
pub(crate) struct Inbox {
    pipe: Pipe,
    unfinished: Vec<u8>,
}

impl Inbox {
    /// The pipe must not block.
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, unfinished: Vec::new() }
    }

    /// The messages of one read, or `None` once the last writer has gone. Garbage is dropped.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<Vec<T>> {
        let mut buffer = [0; MAX_MESSAGE];
        match self.pipe.read(&mut buffer) {
            Ok(0) => None,
            Ok(length) => Some(take_messages(&mut self.unfinished, &buffer[..length])),
            Err(_) => Some(Vec::new()),
        }
    }
}

pub(super) fn take_messages<T: DeserializeOwned>(unfinished: &mut Vec<u8>, more: &[u8]) -> Vec<T> {
    unfinished.extend_from_slice(more);
    let whole = unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let lines = unfinished[..whole].split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let messages = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    // Only a full read can end inside a message, since each was written whole.
    let keep = more.len() == MAX_MESSAGE && unfinished.len() - whole < MAX_MESSAGE;
    unfinished.drain(..if keep { whole } else { unfinished.len() });
    messages
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

pub(crate) struct Mailbox {
    pub inbox: Inbox,
    path: PathBuf,
}

impl Mailbox {
    pub(super) fn create(store: &Store, address: &Address) -> io::Result<Self> {
        Self::create_at(store.mailbox_path(address))
    }

    fn create_at(path: PathBuf) -> io::Result<Self> {
        Ok(Self { inbox: Inbox::new(in_folder(&path, || fd::create_fifo(&path))?), path })
    }

    pub fn letters(&mut self) -> Vec<Letter> {
        self.inbox.receive().unwrap_or_default()
    }

    pub(super) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// An open line to the guards of one workload.
pub(crate) struct Line<'a> {
    store: &'a Store,
    fifo: Pipe,
}

impl Line<'_> {
    pub fn tell(&self, request: Request) -> io::Result<()> {
        self.post(&Letter { request, reply_to: None })
    }

    fn post(&self, letter: &Letter) -> io::Result<()> {
        fd::is_writable(&self.fifo, PROMPTLY);
        // A broken pipe means that the workload ended first, which the next wait reports.
        send(&self.fifo, letter)
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }

    /// `None` if the workload ended without an answer.
    pub fn ask(&self, request: Request, patience: Option<Duration>) -> io::Result<Option<Reply>> {
        self.exchange(request, |replies| self.await_reply(replies, patience))
    }

    fn exchange(
        &self,
        request: Request,
        wait: impl FnOnce(&mut Inbox) -> io::Result<Option<Reply>>,
    ) -> io::Result<Option<Reply>> {
        let token = Id::from_random(tenure_sys::random());
        let mut replies = Mailbox::create_at(self.store.reply_path(&token))?;
        let reply = self.post(&Letter { request, reply_to: Some(token) }).and_then(|()| wait(&mut replies.inbox));
        replies.remove();
        reply
    }

    fn await_reply(&self, replies: &mut Inbox, patience: Option<Duration>) -> io::Result<Option<Reply>> {
        let deadline = patience.map(|patience| clock::awake() + patience);
        loop {
            let left = deadline.map(|deadline| deadline.saturating_sub(clock::awake()));
            let [_, gone] = fd::wait([Some(replies.as_fd()), Some(self.fifo.as_fd())], left)?;
            match replies.receive().unwrap_or_default().pop() {
                Some(reply) => return Ok(Some(reply)),
                None if gone => return Ok(None),
                None if left == Some(Duration::ZERO) => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "its keeper does not answer"));
                }
                None => {}
            }
        }
    }

    /// Waits until both guards are gone. `false` if they outlast `patience`.
    pub fn await_end(&self, patience: Option<Duration>) -> io::Result<bool> {
        let deadline = patience.map(|patience| clock::awake() + patience);
        loop {
            let left = deadline.map(|deadline| deadline.saturating_sub(clock::awake()));
            let [gone] = fd::wait([Some(self.fifo.as_fd())], left)?;
            if gone || left == Some(Duration::ZERO) {
                return Ok(gone);
            }
        }
    }
}

/// Ready once both guards are gone.
impl AsFd for Line<'_> {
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
    pub fn line_to(&self, address: &Address) -> io::Result<Option<Line<'_>>> {
        Ok(fd::open_fifo(&self.mailbox_path(address))?.map(|fifo| Line { store: self, fifo }))
    }

    /// Asks one question. `None` if the workload has ended, or ends without an answer.
    pub fn ask(&self, address: &Address, request: Request, patience: Option<Duration>) -> io::Result<Option<Reply>> {
        self.line_to(address)?.map_or(Ok(None), |line| line.ask(request, patience))
    }

    /// For [`Request::AwaitReady`] and [`Request::Restart`], which have no time limit. A keeper that is
    /// out of descriptors can't answer, so its state is looked at too.
    pub fn ask_until_ready(
        &self,
        service: &Live,
        request: Request,
        is_cancelled: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>> {
        let Some(line) = self.line_to(&service.address())? else { return Ok(None) };
        let generation = |live: &Live| live.record.lease.as_ref().map(|lease| lease.generation);
        let replaced = generation(service).filter(|_| matches!(request, Request::Restart));
        let is_ready = || matches!(self.entry(&service.record.id), Ok(Some(now)) if now.live.ready && generation(&now.live) > replaced);
        line.exchange(request, |replies| {
            loop {
                match line.await_reply(replies, Some(LOOK_AT_STATE)) {
                    Err(error) if error.kind() != io::ErrorKind::TimedOut => return Err(error),
                    Err(_) if is_ready() => return Ok(Some(Reply::Done)),
                    Err(_) if is_cancelled() => return Err(io::ErrorKind::Interrupted.into()),
                    Err(_) => {}
                    reply => return reply,
                }
            }
        })
    }

    /// Never blocks: a sender that has gone gets nothing.
    pub fn reply(&self, token: Option<&Id>, reply: &Reply) {
        if let Some(Ok(Some(fifo))) = token.map(|token| fd::open_fifo(&self.reply_path(token))) {
            let _ = send(&fifo, reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_straddle_two_reads() {
        let mut unfinished = Vec::new();
        let first = format!("1\n{}12", " ".repeat(MAX_MESSAGE - 4));
        assert_eq!(take_messages::<u32>(&mut unfinished, first.as_bytes()), [1]);
        assert_eq!(take_messages::<u32>(&mut unfinished, b"34\n"), [1234]);
    }

    #[test]
    fn garbage_spoils_no_later_message_and_is_not_kept() {
        let mut unfinished = Vec::new();
        for garbage in [&[b'x'; MAX_MESSAGE][..], b"{\"half"] {
            assert_eq!(take_messages::<u32>(&mut unfinished, garbage), [0; 0]);
            assert_eq!(take_messages::<u32>(&mut unfinished, b"7\n"), [7]);
        }
    }
}
