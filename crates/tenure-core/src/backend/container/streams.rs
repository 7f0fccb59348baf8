//! Carries standard streams and connections over a [`Link`]. The relay and init both use it, and neither ever blocks here.
//!
//! A stream has a window of its own, so a reader who is slow holds up no signal, no heartbeat and no other stream.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd;
use tenure_sys::log::LogFailure;

use super::link::{Link, Message};

/// The most of one stream that is on its way, or waits for its reader.
const WINDOW: usize = 512 * 1024;
const CHUNK: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Input,
    Output,
    Errors,
    Connection(u64),
}

impl Stream {
    fn is_standard(self) -> bool {
        !matches!(self, Self::Connection(_))
    }
}

struct Source {
    stream: Stream,
    pipe: File,
    in_flight: usize,
}

struct Sink {
    stream: Stream,
    pipe: File,
    pending: Vec<u8>,
    has_ended: bool,
}

/// A pipe is dropped when its stream ends or its reader goes, which is how the other end learns of that.
#[derive(Default)]
pub(crate) struct Streams {
    sources: Vec<Source>,
    sinks: Vec<Sink>,
    buffer: Vec<u8>,
}

impl Streams {
    pub fn add_source(&mut self, stream: Stream, pipe: File) -> io::Result<()> {
        fd::set_nonblocking(&pipe)?;
        self.sources.push(Source { stream, pipe, in_flight: 0 });
        Ok(())
    }

    pub fn add_sink(&mut self, stream: Stream, pipe: File) -> io::Result<()> {
        fd::set_nonblocking(&pipe)?;
        self.sinks.push(Sink { stream, pipe, pending: Vec::new(), has_ended: false });
        Ok(())
    }

    pub fn add_connection(&mut self, number: u64, socket: OwnedFd) -> io::Result<()> {
        let socket = File::from(socket);
        self.add_sink(Stream::Connection(number), socket.try_clone()?)?;
        self.add_source(Stream::Connection(number), socket)
    }

    /// A connection that is open in one direction only counts as half.
    pub fn connections(&self) -> usize {
        let all = self.sources.iter().map(|source| source.stream).chain(self.sinks.iter().map(|sink| sink.stream));
        all.filter(|stream| !stream.is_standard()).count().div_ceil(2)
    }

    pub fn drop_connections(&mut self) {
        self.sources.retain(|source| source.stream.is_standard());
        self.sinks.retain(|sink| sink.stream.is_standard());
    }

    pub fn has_sources(&self) -> bool {
        !self.sources.is_empty()
    }

    pub fn has_sinks(&self) -> bool {
        !self.sinks.is_empty()
    }

    /// For when nothing more will arrive: each sink closes once it is empty.
    pub fn end_all(&mut self) {
        self.sources.clear();
        for sink in &mut self.sinks {
            sink.has_ended = true;
        }
    }

    /// Acts on a message about a stream, and gives any other back.
    pub fn handle(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Data(stream, data) => {
                if let Some(sink) = self.sinks.iter_mut().find(|sink| sink.stream == stream) {
                    sink.pending.extend(data);
                }
            }
            Message::End(stream) => {
                if let Some(sink) = self.sinks.iter_mut().find(|sink| sink.stream == stream) {
                    sink.has_ended = true;
                }
            }
            Message::Taken(stream, length) => {
                if let Some(source) = self.sources.iter_mut().find(|source| source.stream == stream) {
                    source.in_flight = source.in_flight.saturating_sub(length);
                }
            }
            Message::Closed(stream) => self.sources.retain(|source| source.stream != stream),
            other => return Some(other),
        }
        None
    }

    /// Reads and writes what it can.
    pub fn pump(&mut self, link: &mut Link) {
        self.buffer.resize(CHUNK, 0);
        self.sources.retain_mut(|source| source.read(&mut self.buffer, link));
        self.sinks.retain_mut(|sink| sink.write(link));
    }

    /// Waits until [`Self::pump`] has something to do, or one of `others` is ready. Each of those comes with whether
    /// there is something to write to it.
    pub fn wait(&self, others: &[(BorrowedFd<'_>, bool)], timeout: Duration) -> io::Result<()> {
        let (mut readable, mut writable) = (Vec::new(), Vec::new());
        for (other, has_output) in others {
            readable.push(*other);
            if *has_output {
                writable.push(*other);
            }
        }
        readable
            .extend(self.sources.iter().filter(|source| source.in_flight < WINDOW).map(|source| source.pipe.as_fd()));
        writable.extend(self.sinks.iter().filter(|sink| !sink.pending.is_empty()).map(|sink| sink.pipe.as_fd()));
        fd::wait_for_any(&readable, &writable, timeout)
    }
}

impl Source {
    /// Returns whether it is still open.
    fn read(&mut self, buffer: &mut [u8], link: &mut Link) -> bool {
        if self.in_flight >= WINDOW {
            return true;
        }
        match self.pipe.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => true,
            Ok(0) | Err(_) => {
                link.send(&Message::End(self.stream));
                false
            }
            Ok(length) => {
                self.in_flight += length;
                link.send(&Message::Data(self.stream, buffer[..length].to_vec()));
                true
            }
        }
    }
}

impl Sink {
    /// Returns whether it is still open.
    fn write(&mut self, link: &mut Link) -> bool {
        if !self.pending.is_empty() {
            match self.pipe.write(&self.pending) {
                Ok(length) => {
                    self.pending.drain(..length);
                    link.send(&Message::Taken(self.stream, length));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => {
                    link.send(&Message::Closed(self.stream));
                    return false;
                }
            }
        }
        let is_done = self.has_ended && self.pending.is_empty();
        if is_done && !self.stream.is_standard() {
            // The socket stays open for the other direction, so closing this copy would not tell its peer.
            rustix::net::shutdown(&self.pipe, rustix::net::Shutdown::Write).log_failure();
        }
        !is_done
    }
}
