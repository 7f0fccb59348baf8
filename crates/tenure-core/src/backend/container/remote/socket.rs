//! A Unix socket as a connection.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use super::connection::Connection;

pub(crate) struct Socket {
    stream: UnixStream,
    is_backed_up: bool,
}

impl Socket {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, is_backed_up: false })
    }
}

impl Connection for Socket {
    fn read(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        match self.stream.read_to_end(output) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// A broken connection is left for the next read to find, since init's last messages may still be in it.
    fn write(&mut self, input: &[u8]) -> io::Result<usize> {
        let taken = match self.stream.write(input) {
            Ok(taken) => taken,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            Err(_) => input.len(),
        };
        self.is_backed_up = taken < input.len();
        Ok(taken)
    }

    fn interest(&self) -> (BorrowedFd<'_>, bool) {
        (self.stream.as_fd(), self.is_backed_up)
    }
}
