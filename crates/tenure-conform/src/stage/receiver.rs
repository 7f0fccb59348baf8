//! The observer's own server. It counts the fixtures' starts and their calls of a tool.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use crate::evidence::{BindFailed, Ended, Fetched, KilledByPort, Started, ToolCall, Writer};
use crate::kernel::procs::{self, Process};
use crate::wire::{self, Message, News};

/// Blocks of ports above Linux's ephemeral range, where no outgoing connection takes one.
const FIRST_PORT: u16 = 61_000;
const BLOCKS: u16 = 1_500;
const BLOCK_SIZE: u16 = 3;
/// Bounds the evidence of a subject that restarts a fixture without end.
const MESSAGE_LIMIT: usize = 2_000;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Heard {
    starts: Vec<Started>,
    calls: Vec<ToolCall>,
    /// The roles whose bind has failed.
    failed_binds: HashSet<String>,
}

#[derive(Clone)]
pub struct Receiver {
    pub port: u16,
    label: String,
    log: Arc<Writer>,
    heard: Arc<Mutex<Heard>>,
}

impl Receiver {
    /// When `blind`, it notes what fixtures say of themselves and asks the kernel nothing.
    /// It looks for their ends once in each `pause`.
    pub fn start(label: &str, log: Arc<Writer>, blind: bool, pause: Duration) -> io::Result<Self> {
        let listener = reserve_block()?;
        let receiver =
            Self { port: listener.local_addr()?.port(), label: label.to_owned(), log, heard: Arc::default() };
        let (server, watcher) = (receiver.clone(), receiver.clone());
        thread::spawn(move || {
            for stream in listener.incoming().take(MESSAGE_LIMIT).flatten() {
                // A fixture may be killed in mid-sentence; the graders notice what is missing.
                let _ = stream.set_read_timeout(Some(READ_TIMEOUT)).and_then(|()| server.answer(stream, blind));
            }
        });
        thread::spawn(move || watcher.note_ends(pause));
        Ok(receiver)
    }

    /// Also answers on a Unix socket, which a fixture reaches from any network namespace.
    pub fn answer_on(&self, listener: UnixListener) {
        let server = self.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take(MESSAGE_LIMIT).flatten() {
                let _ = stream.set_read_timeout(Some(READ_TIMEOUT)).and_then(|()| server.answer(stream, false));
            }
        });
    }

    /// The rest of the receiver's block, for the trial's services.
    pub fn spare_ports(&self) -> [u16; 2] {
        [self.port + 1, self.port + 2]
    }

    pub fn starts(&self) -> Vec<Started> {
        self.heard().starts.clone()
    }

    pub fn bind_failed(&self, role: &str) -> bool {
        self.heard().failed_binds.contains(role)
    }

    fn answer(&self, mut stream: impl Read + Write, blind: bool) -> io::Result<()> {
        let Message { label, role, news } = wire::receive(&mut stream)?;
        if label != self.label {
            return Ok(());
        }
        let reply = match news {
            News::Started { pid } => self.note_start(role, pid, blind),
            News::ToolCall { key } => self.note_call(role, key),
            News::Fetched { answer } => {
                self.log.note(&Fetched { role, answer });
                0
            }
            News::KilledByPort { victims } => {
                self.log.note(&KilledByPort { role, victims });
                0
            }
            News::BindFailed { port, errno } => {
                self.heard().failed_binds.insert(role.clone());
                self.log.note(&BindFailed { role, port, errno });
                0
            }
        };
        wire::send(stream, &reply)
    }

    fn note_start(&self, role: String, inner_pid: u32, blind: bool) -> usize {
        let earlier = self.starts();
        let instance = earlier.len() + 1;
        let known: Vec<_> = earlier.into_iter().filter_map(|s| s.process).collect();
        let process = if blind { None } else { procs::locate(&self.label, &role, inner_pid, &known) };
        let started =
            Started { instance, role, inner_pid, cgroup: process.as_ref().and_then(Process::cgroup), process };
        self.log.note(&started);
        self.heard().starts.push(started);
        instance
    }

    fn note_call(&self, role: String, key: Option<String>) -> usize {
        let calls = &mut self.heard().calls;
        let applied = key.is_none() || calls.iter().all(|call| call.key != key);
        let count = 1 + calls.iter().filter(|call| call.role == role).count();
        let call = ToolCall { role, key, applied };
        self.log.note(&call);
        calls.push(call);
        count
    }

    fn note_ends(&self, pause: Duration) {
        let mut ended = HashSet::new();
        loop {
            for Started { instance, process, .. } in self.starts() {
                if !ended.contains(&instance) && process.is_some_and(|p| !p.is_alive()) {
                    ended.insert(instance);
                    self.log.note(&Ended { instance });
                }
            }
            thread::sleep(pause);
        }
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Listens on the first port of a free block, which keeps every other trial out of the block.
fn reserve_block() -> io::Result<TcpListener> {
    let bind = |port| TcpListener::bind(wire::loopback(port));
    let offset = (std::process::id() % u32::from(BLOCKS)) as u16;
    let mut firsts = (0..BLOCKS).map(|n| FIRST_PORT + (offset + n) % BLOCKS * BLOCK_SIZE);
    firsts
        .find_map(|first| {
            let listener = bind(first).ok()?;
            (1..BLOCK_SIZE).all(|n| bind(first + n).is_ok()).then_some(listener)
        })
        .ok_or_else(|| io::Error::other("no loopback port above 61000 is free"))
}
