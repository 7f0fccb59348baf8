//! The TCP sockets that listen on this machine.
//!
//! A socket has no inode here. Its number is the generation count of its control block, which the
//! kernel's table and libproc both report.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use rustix::net::{AddressFamily, SendFlags, SocketType};

use super::libproc::{self, bytes};
use crate::identity::Pid;

/// Offsets in `xtcpcb64` (tcp_var.h, in_pcb.h and socketvar.h, all packed to 4 bytes).
mod row {
    pub const PORT: usize = 22;
    pub const GENERATION: usize = 80;
    pub const FAMILIES: usize = 96;
    pub const ADDRESS: usize = 116;
    pub const USER: usize = 252;
    pub const STATE: usize = 292;
}

/// The size of `socket_fdinfo`, and offsets in it (proc_info.h).
mod info {
    pub const SIZE: usize = 792;
    pub const KIND: usize = 256;
    pub const GENERATION: usize = 272;
}

const PROC_PIDFDSOCKETINFO: libc::c_int = 3;
const SOCKINFO_TCP: i32 = 2;
const TCPS_LISTEN: i32 = 1;
const INP_IPV4: u8 = 1;
const INP_IPV6: u8 = 2;

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
    pub user: u32,
    pub cgroup: Option<u64>,
    /// Whether an IPv6 wildcard also takes IPv4 connections.
    pub dual_stack: bool,
}

/// The listeners on one port, or on all. Unlike libproc, this table has those of every user.
pub fn listeners(port: Option<u16>) -> io::Result<Vec<Listener>> {
    let table = libproc::sysctl_named(c"net.inet.tcp.pcblist64")?;
    let (mut rest, mut found) = (&table[..], Vec::new());
    // Each row starts with its length. The first and last are short, and only give counts (tcp_subr.c).
    while let Some(length) = bytes(rest, 0).map(u32::from_ne_bytes) {
        let (row, later) = match rest.split_at_checked(length as usize) {
            Some(parts) if length > 0 => parts,
            _ => return Err(io::Error::other("the kernel's table of sockets is malformed")),
        };
        if let Some(listener) = read_row(row)
            && port.is_none_or(|port| listener.address.port() == port)
        {
            found.push(listener);
        }
        rest = later;
    }
    Ok(found)
}

fn read_row(row: &[u8]) -> Option<Listener> {
    if bytes(row, row::STATE) != Some(TCPS_LISTEN.to_ne_bytes()) {
        return None;
    }
    let families = *row.get(row::FAMILIES)?;
    let ip = match families & INP_IPV6 {
        0 => IpAddr::from(bytes::<4>(row, row::ADDRESS + 12)?),
        _ => IpAddr::from(bytes::<16>(row, row::ADDRESS)?),
    };
    Some(Listener {
        address: SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(bytes(row, row::PORT)?)),
        inode: u64::from_ne_bytes(bytes(row, row::GENERATION)?),
        user: u32::from_ne_bytes(bytes(row, row::USER)?),
        cgroup: None,
        dual_stack: ip.is_ipv6() && ip.is_unspecified() && families & INP_IPV4 != 0,
    })
}

/// `None` if the descriptor is no TCP socket.
pub(super) fn number_of(pid: Pid, fd: RawFd) -> Option<u64> {
    let mut socket = [0u8; info::SIZE];
    // SAFETY: the pointer and size describe `socket`.
    unsafe { libc::proc_pidfdinfo(pid, fd, PROC_PIDFDSOCKETINFO, socket.as_mut_ptr().cast(), info::SIZE as _) };
    let is_tcp = bytes(&socket, info::KIND) == Some(SOCKINFO_TCP.to_ne_bytes());
    if !is_tcp {
        return None;
    }
    bytes(&socket, info::GENERATION).map(u64::from_ne_bytes)
}

/// Whether a server would find the port in use, also by a socket that does not listen. With
/// `SO_REUSEADDR` only the very same address conflicts here, so both are tried.
pub fn is_bound(port: u16) -> bool {
    [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED].into_iter().any(|ip| {
        let bound = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).and_then(|socket| {
            rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
            rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &SocketAddr::from((ip, port)))
        });
        bound == Err(rustix::io::Errno::ADDRINUSE)
    })
}

/// The ports that the kernel gives to outgoing connections.
pub fn ephemeral_ports() -> RangeInclusive<u16> {
    let end = |name| u16::try_from(i32::from_ne_bytes(bytes(&libproc::sysctl_named(name).ok()?, 0)?)).ok();
    end(c"net.inet.ip.portrange.first").unwrap_or(49_152)..=end(c"net.inet.ip.portrange.last").unwrap_or(65_535)
}

// These serve containers and systemd, which are refused before they get here.

pub const NO_SIGNAL: SendFlags = SendFlags::empty();

pub fn listeners_beside(_: Pid) -> io::Result<Vec<Listener>> {
    Err(super::lacks("network namespaces"))
}

pub fn is_peer_visible(_: &UnixStream) -> bool {
    false
}

pub fn peer(_: &UnixStream) -> Option<Pid> {
    None
}

/// Whether a listener that no process is seen to hold can be called nobody's. Here every holder can be found.
pub fn is_traceable(_listener: &Listener) -> bool {
    true
}
