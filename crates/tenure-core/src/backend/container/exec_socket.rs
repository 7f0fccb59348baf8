//! Where a service's relay takes the connections of `tenure exec`. It leads each to a new init in its container.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;
use tenure_sys::sockets;

use super::link::PROTOCOL;
use super::notes;
use crate::model::record::ContainerInfo;
use crate::wire;

const NAME: &str = "exec";

/// Each generation of a service has the same path, so its relay first says which container it leads to.
#[derive(Serialize, Deserialize)]
struct Greeting {
    protocol: u32,
    container: ContainerInfo,
}

pub(crate) struct ExecListener {
    listener: UnixListener,
    greeting: Vec<u8>,
}

impl ExecListener {
    /// `folder` is that of the service's notes, which is private.
    pub fn bind(folder: &Path, container: &ContainerInfo) -> io::Result<Self> {
        let listener = notes::listen(folder, NAME)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, greeting: wire::encode(&Greeting { protocol: PROTOCOL, container: container.clone() })? })
    }

    /// It does not block.
    pub fn accept(&self) -> Option<UnixStream> {
        let (mut stream, _) = self.listener.accept().ok().filter(|(stream, _)| !is_from_sandbox(stream))?;
        stream.write_all(&self.greeting).log_failure()?;
        Some(stream)
    }
}

impl AsFd for ExecListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// An agent's sandbox has a PID namespace under this one, and may see the socket. The container would be a way out.
/// A peer in a namespace above this one has no number here.
pub(crate) fn is_from_sandbox(stream: &UnixStream) -> bool {
    let Some(peer) = sockets::peer(stream).filter(|pid| *pid != 0) else { return false };
    fs::read_link(format!("/proc/{peer}/ns/pid")).ok() != fs::read_link("/proc/self/ns/pid").ok()
}

/// Returns the connection, the container, and the first bytes of its init. It waits for those, because a command that
/// was sent any sooner could lie in a backlog and start long after its caller has given up.
pub(crate) fn connect(folder: &Path, timeout: Duration) -> io::Result<(UnixStream, ContainerInfo, Vec<u8>)> {
    let stream = notes::connect(folder, NAME)?;
    stream.set_read_timeout(Some(timeout))?;
    let mut reader = BufReader::new(stream);
    let greeting: Greeting = wire::read(&mut reader)?;
    if greeting.protocol != PROTOCOL {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let received = reader.fill_buf()?.to_vec();
    if received.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((reader.into_inner(), greeting.container, received))
}
