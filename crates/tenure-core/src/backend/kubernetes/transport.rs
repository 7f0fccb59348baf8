//! Lets `ureq` make its requests on a Unix socket.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use ureq::config::Config;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport};
use ureq::{Agent, Error};

use crate::net::http::GivenAddresses;

const BUFFER_SIZE: usize = 32 * 1024;

/// The socket of a `kubectl proxy`.
#[derive(Clone)]
pub(super) struct ProxySocket {
    pub path: PathBuf,
    /// Makes that path lead to a running proxy again.
    pub revive: Arc<dyn Fn() + Send + Sync>,
}

impl ProxySocket {
    pub fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.path).or_else(|_| {
            (self.revive)();
            UnixStream::connect(&self.path)
        })
    }
}

impl fmt::Debug for ProxySocket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(formatter)
    }
}

pub(super) fn agent(socket: ProxySocket) -> Agent {
    let config = Config::builder().proxy(None).max_redirects(0).http_status_as_error(false).max_idle_connections(0);
    // `ureq` wants an address for each request. The connector does not use it.
    let unused = GivenAddresses(vec![SocketAddr::from((Ipv4Addr::LOCALHOST, 0))]);
    Agent::with_parts(config.build(), socket, unused)
}

impl Connector for ProxySocket {
    type Out = SocketTransport;

    fn connect(&self, _: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, Error> {
        let buffers = LazyBuffers::new(BUFFER_SIZE, BUFFER_SIZE);
        Ok(Some(SocketTransport { stream: Self::connect(self)?, buffers }))
    }
}

#[derive(Debug)]
pub(super) struct SocketTransport {
    stream: UnixStream,
    buffers: LazyBuffers,
}

impl Transport for SocketTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.set_write_timeout(timeout.not_zero().map(|time| *time))?;
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.set_read_timeout(timeout.not_zero().map(|time| *time))?;
        loop {
            match self.stream.read(self.buffers.input_append_buf()) {
                Ok(amount) => {
                    self.buffers.input_appended(amount);
                    return Ok(amount > 0);
                }
                // A read with a timeout is interrupted when the process is stopped and continued.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(Error::Timeout(timeout.reason)),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// No connection is used twice.
    fn is_open(&mut self) -> bool {
        false
    }
}
