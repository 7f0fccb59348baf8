//! A container's input and output as one connection.

use std::io::{self, BufReader};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use crate::backend::container::remote::exchange::Connection;
use crate::backend::container::remote::socket::Socket;

const HEAD: usize = 8;
const STDOUT: u8 = 1;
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
        take_frames(&mut self.unread, output, &mut self.complaint);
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

/// A frame is a byte for the stream, three of padding, four of length, and the data.
fn take_frames(unread: &mut Vec<u8>, output: &mut Vec<u8>, errors: &mut Vec<u8>) {
    let mut rest = unread.as_slice();
    while let Some((&[stream, _, _, _, length @ ..], body)) = rest.split_first_chunk::<HEAD>()
        && let Some((data, after)) = body.split_at_checked(u32::from_be_bytes(length) as usize)
    {
        if stream == STDOUT {
            output.extend_from_slice(data)
        } else {
            errors.extend_from_slice(data)
        }
        rest = after;
    }
    unread.drain(..unread.len() - rest.len());
}

#[test]
fn frames_are_the_same_wherever_a_read_ends() {
    let frames = b"\x01\0\0\0\0\0\0\x02ab\x02\0\0\0\0\0\0\x01x\x01\0\0\0\0\0\0\x01c";
    for size in 1..=frames.len() {
        let (mut unread, mut output, mut errors) = Default::default();
        for read in frames.chunks(size) {
            Vec::extend_from_slice(&mut unread, read);
            take_frames(&mut unread, &mut output, &mut errors);
        }
        assert_eq!((unread.len(), output, errors), (0, b"abc".to_vec(), b"x".to_vec()));
    }
}
