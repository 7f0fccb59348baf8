//! The one format in which Tenure's processes talk to each other: each message is a line of JSON.
//!
//! A keeper outlives an upgrade, so the two ends may be of different releases. The message that opens an exchange
//! therefore carries a [`Version`]. A reader ignores fields that it does not know, so a later version may add fields
//! and requests, but must not change or remove any.

use std::io::{self, BufRead, Read};
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};

/// The most that an [`Inbox`] takes as one message, and reads at once.
pub(crate) const MAX_SHORT_MESSAGE: usize = 4096;
/// The most that every system's pipes take undivided, so that the messages of several writers never interleave. This
/// is `PIPE_BUF` of macOS.
const MAX_SHARED_MESSAGE: usize = 512;
/// This is above the longest command line, with each of its bytes written as a number.
const MAX_MESSAGE: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version(pub u32);

impl Version {
    pub const CURRENT: Self = Self(2);
}

/// The first release sent no version.
impl Default for Version {
    fn default() -> Self {
        Self(1)
    }
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub(crate) fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    // The parser's own message can quote the input, which may hold a secret.
    serde_json::from_slice(line).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "the message can't be read"))
}

/// Writes a message of any length, to a pipe that has no other writer.
pub(crate) fn write(pipe: &Pipe, message: &impl Serialize) -> io::Result<()> {
    fd::write_to_pipe(pipe, &encode(message)?)
}

/// Waits for a message of any length. It is an error if the writer goes first.
pub(crate) fn read<T: DeserializeOwned>(reader: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    if reader.take(MAX_MESSAGE).read_until(b'\n', &mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    decode(&line)
}

/// Writes a short message in one write, for an [`Inbox`] that has one writer at a time.
pub(crate) fn send(pipe: &Pipe, message: &impl Serialize) -> io::Result<()> {
    send_at_most(MAX_SHORT_MESSAGE, pipe, message)
}

/// [`send`] for a pipe that others may be writing to.
pub(crate) fn send_shared(pipe: &Pipe, message: &impl Serialize) -> io::Result<()> {
    send_at_most(MAX_SHARED_MESSAGE, pipe, message)
}

fn send_at_most(limit: usize, pipe: &Pipe, message: &impl Serialize) -> io::Result<()> {
    let line = encode(message)?;
    if line.len() > limit {
        return Err(io::Error::other("the message is too long"));
    }
    fd::write_to_pipe(pipe, &line)
}

/// The reading end of a pipe that carries short messages.
pub(crate) struct Inbox<T> {
    pipe: Pipe,
    unfinished: Vec<u8>,
    message: PhantomData<T>,
}

impl<T: DeserializeOwned> Inbox<T> {
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, unfinished: Vec::new(), message: PhantomData }
    }

    /// The messages of one read, or `None` once the last writer has gone. Lines that can't be read are dropped.
    /// It waits only if the pipe is empty and is one that blocks.
    pub fn receive(&mut self) -> Option<Vec<T>> {
        let mut buffer = [0; MAX_SHORT_MESSAGE];
        match self.pipe.read(&mut buffer) {
            Ok(0) => None,
            Ok(length) => Some(take_messages(&mut self.unfinished, &buffer[..length])),
            Err(_) => Some(Vec::new()),
        }
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

/// Adds the bytes of one read to `unfinished`, and takes the whole lines out of it.
pub(crate) fn take_messages<T: DeserializeOwned>(unfinished: &mut Vec<u8>, more: &[u8]) -> Vec<T> {
    let mut messages = Vec::new();
    for part in more.split_inclusive(|byte| *byte == b'\n') {
        unfinished.extend_from_slice(part);
        if part.ends_with(b"\n") {
            // What an earlier read has left is either the start of this message, or garbage.
            messages.extend(decode(unfinished).or_else(|_| decode(part)).ok());
            unfinished.clear();
        }
    }
    if unfinished.len() >= MAX_SHORT_MESSAGE {
        unfinished.clear();
    }
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_straddle_two_reads() {
        let mut unfinished = Vec::new();
        let first = format!("1\n{}12", " ".repeat(MAX_SHORT_MESSAGE - 4));
        assert_eq!(take_messages::<u32>(&mut unfinished, first.as_bytes()), [1]);
        assert_eq!(take_messages::<u32>(&mut unfinished, b"34\n"), [1234]);
    }

    /// On macOS a write of more than 512 bytes can arrive in parts.
    #[test]
    fn a_message_may_arrive_in_short_parts() {
        let mut unfinished = Vec::new();
        let reads = [&b"[1,"[..], b"2,", b"3]\n[4]\n"].map(|read| take_messages::<Vec<u8>>(&mut unfinished, read));
        assert_eq!(reads.concat(), [vec![1, 2, 3], vec![4]]);
    }

    #[test]
    fn garbage_spoils_no_later_message_and_is_not_kept() {
        let mut unfinished = Vec::new();
        for garbage in [&[b'x'; MAX_SHORT_MESSAGE][..], b"{\"half"] {
            assert_eq!(take_messages::<u32>(&mut unfinished, garbage), [0; 0]);
            assert_eq!(take_messages::<u32>(&mut unfinished, b"7\n"), [7]);
        }
    }
}
