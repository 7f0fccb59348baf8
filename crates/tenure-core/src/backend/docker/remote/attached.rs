//! A container's input and output as one connection.

use std::io::{self, BufReader};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use crate::backend::container::remote::connection::Connection;
use crate::backend::container::remote::socket::Socket;
use crate::backend::docker::frames::{Origin, take_frames};

const MAX_COMPLAINT: usize = 4096;

pub(super) struct Attached {
    socket: Socket,
    /// The start of a frame that has not all arrived.
    unread: Vec<u8>,
    /// The first of what came on stderr, which only init itself or the runtime writes to.
    pub complaint: Vec<u8>,
}

impl Attached {
    pub fn new(attached: BufReader<UnixStream>) -> io::Result<Self> {
        let unread = attached.buffer().to_vec();
        Ok(Self { socket: Socket::new(attached.into_inner())?, unread, complaint: Vec::new() })
    }
}

impl Connection for Attached {
    fn read(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        let result = self.socket.read(&mut self.unread);
        take_frames(&mut self.unread, |origin, data| match origin {
            Origin::Stdout => output.extend_from_slice(data),
            Origin::Stderr => self.complaint.extend_from_slice(data),
        });
        self.complaint.truncate(MAX_COMPLAINT);
        result
    }

    fn write(&mut self, input: &[u8]) -> io::Result<usize> {
        self.socket.write(input)
    }

    fn interest(&self) -> (BorrowedFd<'_>, bool) {
        self.socket.interest()
    }
}
