//! A socket belongs for good to the network namespace that it was made in, whoever then uses it.

use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::checked;
use crate::network_terms::SocketKind;
use crate::sockets::{self, Listener};

const OWN_NAMESPACE: &str = "/proc/self/ns/net";

/// A new socket, or a namespace.
pub struct Descriptor(pub(super) OwnedFd);

impl Descriptor {
    /// A socket of this thread's own network.
    pub fn new_socket(kind: SocketKind) -> io::Result<Self> {
        let (is_ipv6, socket_type) = match kind {
            SocketKind::Tcp { is_ipv6 } => (is_ipv6, SocketType::STREAM),
            SocketKind::Udp { is_ipv6 } => (is_ipv6, SocketType::DGRAM),
            SocketKind::Diagnostics => return sockets::diagnostics_socket().map(Self),
        };
        let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
        Ok(Self(net::socket_with(family, socket_type, SocketFlags::CLOEXEC, None)?))
    }

    /// This process's network namespace. No process in a sandbox can open that of one outside, so this shows where it is.
    pub fn of_own_namespace() -> io::Result<Self> {
        Ok(Self(File::open(OWN_NAMESPACE)?.into()))
    }

    /// The inode of the namespace, or `None` if this is anything else.
    pub fn into_namespace(self) -> Option<u64> {
        let (found, own) = (File::from(self.0).metadata().ok()?, fs::metadata(OWN_NAMESPACE).ok()?);
        (found.dev() == own.dev()).then_some(found.ino())
    }

    pub fn listen(self, address: SocketAddr) -> io::Result<TcpListener> {
        sockopt::set_socket_reuseaddr(&self.0, true)?;
        net::bind(&self.0, &address)?;
        net::listen(&self.0, libc::SOMAXCONN)?;
        Ok(self.0.into())
    }

    pub fn bind_udp(self, address: SocketAddr) -> io::Result<UdpSocket> {
        net::bind(&self.0, &address)?;
        Ok(self.0.into())
    }

    pub fn connect(self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        // On Linux the time limit of a write is also that of `connect`.
        sockopt::set_socket_timeout(&self.0, Timeout::Send, Some(timeout))?;
        net::connect(&self.0, &address)?;
        sockopt::set_socket_timeout(&self.0, Timeout::Send, None)?;
        Ok(self.0.into())
    }

    /// For a socket of the kind [`SocketKind::Diagnostics`]: the listeners of its network, on one port or on all.
    pub fn listeners(&self, port: Option<u16>) -> io::Result<Vec<Listener>> {
        sockets::listeners_through(&self.0, port)
    }
}

/// Brings up the loopback interface, which is down in a new namespace.
pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = Descriptor::new_socket(SocketKind::Udp { is_ipv6: false })?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    (request.ifr_name[0], request.ifr_name[1]) = (b'l' as _, b'o' as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: the call reads `request`, which outlives it.
    checked(unsafe { libc::ioctl(socket.0.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })?;
    Ok(())
}
