//! The streams of `attach` and `exec`. Each WebSocket message begins with the number of its stream.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tungstenite::client::ClientRequestBuilder;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use super::api::{Api, Failure};
use crate::backend::container::remote::connection::Connection;

const PROTOCOL: &str = "v4.channel.k8s.io";
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const CHUNK: usize = 32 * 1024;

/// The stdin and stdout of a process in a pod.
pub(super) struct PodStream {
    socket: WebSocket<UnixStream>,
    is_backed_up: bool,
    /// The first of what came on stderr, or from the runtime itself.
    pub complaint: Vec<u8>,
}

fn would_block(error: &Error) -> bool {
    matches!(error, Error::Io(cause) if cause.kind() == io::ErrorKind::WouldBlock)
}

impl PodStream {
    pub fn open(api: &Api, path: &str, timeout: Duration) -> io::Result<Self> {
        let stream = api.socket.connect()?;
        stream.set_read_timeout(Some(timeout))?;
        let uri = format!("ws://localhost{path}").parse().map_err(io::Error::other)?;
        let request = ClientRequestBuilder::new(uri).with_sub_protocol(PROTOCOL);
        let config = WebSocketConfig::default().read_buffer_size(2 * CHUNK).write_buffer_size(0);
        let (socket, _) = match tungstenite::client::client_with_config(request, stream, Some(config)) {
            Ok(opened) => opened,
            Err(HandshakeError::Interrupted(_)) => return Err(io::ErrorKind::TimedOut.into()),
            Err(HandshakeError::Failure(Error::Http(answer))) => {
                let body = answer.body().as_deref().unwrap_or_default();
                return Err(io::Error::other(Failure::of_answer(answer.status().as_u16(), body)));
            }
            Err(HandshakeError::Failure(error)) => return Err(io::Error::other(error)),
        };
        socket.get_ref().set_nonblocking(true)?;
        Ok(Self { socket, is_backed_up: false, complaint: Vec::new() })
    }
}

impl Connection for PodStream {
    fn read(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        loop {
            match self.socket.read() {
                Ok(Message::Binary(message)) => match message.split_first() {
                    Some((&STDOUT, data)) => output.extend_from_slice(data),
                    Some((_, text)) if self.complaint.len() < CHUNK => self.complaint.extend_from_slice(text),
                    _ => {}
                },
                Ok(Message::Close(_)) => return Err(io::Error::other("the connection was closed")),
                Ok(_) => {}
                Err(error) if would_block(&error) => return Ok(()),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }

    fn write(&mut self, input: &[u8]) -> io::Result<usize> {
        let (mut taken, mut result) = (0, self.socket.flush());
        while result.is_ok() && taken < input.len() {
            let chunk = &input[taken..input.len().min(taken + CHUNK)];
            taken += chunk.len();
            // A message that would block is kept for the next flush.
            result = self.socket.send(Message::binary([&[STDIN], chunk].concat()));
        }
        self.is_backed_up = result.is_err();
        match result {
            Err(error) if !would_block(&error) => Err(io::Error::other(error)),
            _ => Ok(taken),
        }
    }

    fn interest(&self) -> (BorrowedFd<'_>, bool) {
        (self.socket.get_ref().as_fd(), self.is_backed_up)
    }
}
