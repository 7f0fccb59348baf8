//! The relay's listeners. A published port is open only while the command listens inside, so readiness and attribution
//! work as for a server on this machine. Each connection goes through the link, and so to that container alone.

use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use tenure_sys::log::LogFailure;

use crate::backend::container::exec_socket::ExecListener;
use crate::backend::container::link::{Destination, Link, Message};
use crate::backend::container::streams::Streams;
use crate::store::live::Published;

/// Each takes two descriptors, here and in init. Further ones wait in the backlog.
const MAX_CONNECTIONS: usize = 256;

pub(super) struct Ports {
    published: Vec<(Published, Option<TcpListener>)>,
    /// The ports that the command listens on.
    listening: Vec<u16>,
    /// A service has this.
    for_exec: Option<ExecListener>,
    last_connection: u64,
}

impl Ports {
    pub fn new(published: Vec<Published>, for_exec: Option<ExecListener>) -> Self {
        let published = published.into_iter().map(|port| (port, None)).collect();
        Self { published, listening: Vec::new(), for_exec, last_connection: 0 }
    }

    pub fn inside(&self) -> Vec<u16> {
        self.published.iter().map(|(port, _)| port.inside).collect()
    }

    pub fn set_listening(&mut self, listening: Vec<u16>) {
        self.listening = listening;
        self.bind();
    }

    /// A port that another process holds is tried again at the next call. The readiness test names that process.
    pub fn bind(&mut self) {
        for (port, listener) in &mut self.published {
            if !self.listening.contains(&port.inside) {
                *listener = None;
            } else if listener.is_none() {
                *listener =
                    TcpListener::bind(port.host).and_then(|it| it.set_nonblocking(true).map(|()| it)).log_failure();
            }
        }
    }

    /// The listeners that [`Self::accept`] would take a connection from.
    pub fn event_sources(&self, streams: &Streams) -> Vec<BorrowedFd<'_>> {
        if streams.connections() >= MAX_CONNECTIONS {
            return Vec::new();
        }
        let ports = self.published.iter().filter_map(|(_, listener)| Some(listener.as_ref()?.as_fd()));
        ports.chain(self.for_exec.as_ref().map(AsFd::as_fd)).collect()
    }

    pub fn accept(&mut self, streams: &mut Streams, link: &mut Link) {
        if streams.connections() >= MAX_CONNECTIONS {
            return;
        }
        let mut accepted: Vec<(OwnedFd, Destination)> = Vec::new();
        for (port, listener) in &self.published {
            if let Some(Ok((socket, _))) = listener.as_ref().map(TcpListener::accept) {
                socket.set_nodelay(true).log_failure();
                accepted.push((socket.into(), Destination::Port(port.inside)));
            }
        }
        if let Some(socket) = self.for_exec.as_ref().and_then(ExecListener::accept) {
            accepted.push((socket.into(), Destination::Exec));
        }
        for (socket, to) in accepted {
            self.last_connection += 1;
            if streams.add_connection(self.last_connection, socket).log_failure().is_some() {
                link.send(&Message::Connect { number: self.last_connection, to });
            }
        }
    }
}
