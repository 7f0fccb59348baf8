//! The connection between the relay and the container's init. Its end is a message
//! too: it tells each that the other has died.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_sys::log::LogFailure;
use tenure_sys::{fd, sockets};

use crate::backend::container::descriptors;
use crate::wire;

/// Where init finds the relay's socket.
pub(super) const SOCKET: &str = "/.tenure/socket";

pub(super) struct Channel(BufReader<Socket>);

/// A plain read would discard the descriptors that come with its bytes.
struct Socket {
    stream: UnixStream,
    descriptors: VecDeque<OwnedFd>,
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, descriptor) = descriptors::receive_with_descriptor(&self.stream, buffer)?;
        self.descriptors.extend(descriptor);
        Ok(length)
    }
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(Socket { stream, descriptors: VecDeque::new() }))
    }

    fn stream(&self) -> &UnixStream {
        &self.0.get_ref().stream
    }

    /// If the other has gone, the next [`Self::receive`] says so.
    pub fn send(&self, message: &impl Serialize) {
        self.send_bytes(&wire::encode(message).log_failure().unwrap_or_default());
    }

    fn send_bytes(&self, mut rest: &[u8]) {
        while !rest.is_empty() {
            let sent = retry_on_intr(|| rustix::net::send(self.stream(), rest, sockets::NO_SIGNAL));
            let Some(sent) = sent.log_failure() else { return };
            rest = &rest[sent..];
        }
    }

    pub fn send_with_descriptor(&self, message: &impl Serialize, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let line = wire::encode(message)?;
        let sent = descriptors::send_with_descriptor(self.stream(), &line, descriptor)?;
        self.send_bytes(&line[sent..]);
        Ok(())
    }

    /// `None` once the other has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        wire::read(&mut self.0).ok()
    }

    /// The one that came with the message which was just received.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.0.get_mut().descriptors.pop_front()
    }

    /// Waits for a message or for one of the `others`, and says which are there.
    pub fn wait(&self, others: [Option<BorrowedFd<'_>>; 3], timeout: Option<Duration>) -> io::Result<[bool; 4]> {
        if self.0.buffer().is_empty() {
            fd::wait([Some(self.stream().as_fd()), others[0], others[1], others[2]], timeout)
        } else {
            Ok([true, false, false, false])
        }
    }
}
