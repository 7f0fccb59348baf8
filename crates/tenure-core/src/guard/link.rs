//! The pipes between front and keeper. Each also learns from them that the other has died.

use std::io::{self, Read, Write};

use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::process::{self, Alone};

use crate::model::process::Pid;
use crate::model::record::Exit;
use crate::model::signal::Signal;

/// Fixed in size, so that a read never ends inside one.
type Packet = [i32; 3];
const PACKET: usize = size_of::<Packet>();

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Message {
    /// To the keeper: this witness stands, and all that came before it has been passed on. The
    /// first one lets the command run.
    Watching {
        witness: Option<Pid>,
    },
    /// To the keeper: the caller sent this.
    Signal {
        signal: Signal,
        sender: Pid,
        to_group: bool,
    },
    /// To front: pass on every signal that has arrived. With `last`, no command follows. With
    /// `answer`, the keeper waits for [`Self::Flushed`].
    Flush {
        last: bool,
        answer: bool,
    },
    Flushed,
    /// To front: the command has stopped, so stop too.
    Stopped {
        signal: Signal,
        leader: Option<Pid>,
    },
    Continued,
    /// To front: exit like this. With `staying`, the sender lives on to tend kept programs.
    Done {
        exit: Exit,
        staying: bool,
    },
}

impl Message {
    fn encode(self) -> Packet {
        match self {
            Self::Signal { signal, sender, to_group } => [to_group.into(), signal.number(), sender],
            Self::Flush { last, answer } => [2, last.into(), answer.into()],
            Self::Watching { witness } => [8, witness.unwrap_or(0), 0],
            Self::Flushed => [3, 0, 0],
            Self::Stopped { signal, leader } => [4, signal.number(), leader.unwrap_or(0)],
            Self::Continued => [5, 0, 0],
            Self::Done { exit: Exit { signal: Some(signal), .. }, staying } => [6, signal.number(), staying.into()],
            Self::Done { exit, staying } => [7, exit.status().cast_signed(), staying.into()],
        }
    }

    fn decode([tag, first, second]: Packet) -> Option<Self> {
        Some(match tag {
            0 | 1 => Self::Signal { signal: Signal::from_number(first), sender: second, to_group: tag == 1 },
            2 => Self::Flush { last: first != 0, answer: second != 0 },
            3 => Self::Flushed,
            4 => Self::Stopped { signal: Signal::from_number(first), leader: (second > 0).then_some(second) },
            5 => Self::Continued,
            6 => Self::Done { exit: Exit::by_signal(Signal::from_number(first)), staying: second != 0 },
            7 => Self::Done { exit: Exit::with_code(first.cast_unsigned()), staying: second != 0 },
            8 => Self::Watching { witness: (first > 0).then_some(first) },
            _ => return None,
        })
    }
}

pub(super) struct Sender(Pipe);
pub(super) struct Receiver(Pipe);

impl Sender {
    /// The other side may be dead or stopped, and neither may hold this one up.
    pub fn send(&self, message: Message) {
        let _ = (&self.0).write(message.encode().map(i32::to_ne_bytes).as_flattened());
    }
}

impl Receiver {
    /// Blocks until there is a message. `None` once the sender has gone.
    pub fn receive(&self) -> Option<Vec<Message>> {
        let mut buffer = [0; 32 * PACKET];
        let length = loop {
            match (&self.0).read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result.ok().filter(|length| *length > 0)?,
            }
        };
        let words: Vec<i32> = buffer[..length].as_chunks().0.iter().map(|word| i32::from_ne_bytes(*word)).collect();
        Some(words.as_chunks().0.iter().filter_map(|packet| Message::decode(*packet)).collect())
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn channel() -> io::Result<(Sender, Receiver)> {
    let (reader, writer) = fd::pipe()?;
    fd::set_nonblocking(&writer)?;
    Ok((Sender(writer), Receiver(reader)))
}

/// One end of the two-way link.
pub(super) struct End {
    pub to_other: Sender,
    pub from_other: Receiver,
}

pub(super) fn pair() -> io::Result<(End, End)> {
    let (there, back) = (channel()?, channel()?);
    Ok((End { to_other: there.0, from_other: back.1 }, End { to_other: back.0, from_other: there.1 }))
}

/// A child that says once how it ended. Its word, or its death, continues a stopped parent.
pub(super) struct Deputy {
    pub pid: Pid,
    pub verdict: Receiver,
}

pub(super) enum Forked {
    Parent(Deputy),
    Child(Sender),
}

#[cfg(unix)]
pub(super) fn fork_deputy(alone: Alone) -> io::Result<Forked> {
    let (sender, verdict) = channel()?;
    Ok(match alone.fork()? {
        None => Forked::Child(sender),
        Some(pid) => {
            // Without this, only a front that is stopped misses anything, and only until `fg`.
            let _ = fd::continue_on_event(&verdict.0);
            Forked::Parent(Deputy { pid, verdict })
        }
    })
}

#[cfg(unix)]
impl Deputy {
    /// Waits for its word and reaps it. `None` if it died without one.
    pub fn outcome(self) -> Option<Exit> {
        let word = self.verdict.receive().and_then(|messages| messages.first().copied());
        if !matches!(word, Some(Message::Done { staying: true, .. })) {
            // Its orphans are handed over only after its pipes have closed.
            process::reap(self.pid);
        }
        if let Some(Message::Done { exit, .. }) = word { Some(exit) } else { None }
    }
}
