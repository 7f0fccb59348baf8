//! The TCP sockets that listen on this machine.
//!
//! A socket has no inode here. Its number is the generation count of its control block, which the
//! kernel's table and libproc both report.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;

use super::libproc::{self, bytes};
use super::procfs;
use crate::identity::Pid;
pub use crate::network_terms::Listener;
use crate::socket_search::{self, Table};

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
    pub const PORT: usize = 268;
    pub const GENERATION: usize = 272;
    pub const FAMILIES: usize = 288;
    pub const ADDRESS: usize = 312;
    pub const STATE: usize = 344;
}

const PROC_PIDFDSOCKETINFO: libc::c_int = 3;
const SOCKINFO_TCP: i32 = 2;
const TCPS_LISTEN: i32 = 1;
const TCPS_ESTABLISHED: i32 = 4;
const INP_IPV4: u8 = 1;
const INP_IPV6: u8 = 2;

impl Listener {
    /// The table and libproc both give these fields of the control block as they are.
    fn new(families: u8, address: [u8; 16], port: [u8; 2], generation: [u8; 8], user: u32) -> Self {
        let [.., a, b, c, d] = address;
        let ip = if families & INP_IPV6 == 0 { IpAddr::from([a, b, c, d]) } else { IpAddr::from(address) };
        Self {
            address: SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(port)),
            inode: u64::from_ne_bytes(generation),
            user,
            cgroup: None,
            dual_stack: ip.is_ipv6() && ip.is_unspecified() && families & INP_IPV4 != 0,
        }
    }
}

/// The listeners on one port, or on all. Those of other users may be missing: see [`has_unlisted_listener`].
pub fn listeners(port: Option<u16>) -> io::Result<Vec<Listener>> {
    let mut found = socket_search::listeners(read_table(), held_by)?;
    found.retain(|listener| port.is_none_or(|port| listener.address.port() == port));
    Ok(found)
}

/// Whether the port is in use, given that [`listeners`] shows none on it. Do not poll this: a server that binds the
/// port during the trial is refused.
pub fn has_unlisted_listener(port: u16) -> io::Result<bool> {
    socket_search::is_in_use(port, socket_search::bind)
}

/// Whether a socket that [`listeners`] leaves out would get the connections to `address`, ahead of a wildcard listener.
/// Do not poll this: a connection that comes during the trial is lost.
pub fn is_intercepted(address: SocketAddr) -> bool {
    socket_search::is_intercepted(address, socket_search::bind)
}

fn read_table() -> io::Result<Table> {
    let rows = libproc::sysctl_named(c"net.inet.tcp.pcblist64")?;
    let (mut rest, mut table) = (&rows[..], Table::default());
    // Each row starts with its length. The first and last are short, and only give counts (tcp_subr.c).
    while let Some(length) = bytes(rest, 0).map(u32::from_ne_bytes) {
        let (row, later) = match rest.split_at_checked(length as usize) {
            Some(parts) if length > 0 => parts,
            _ => return Err(io::Error::other("the kernel's table of sockets is malformed")),
        };
        match read_row(row) {
            Some((TCPS_LISTEN, listener)) => {
                table.users.insert(listener.user);
                table.listeners.push(listener);
            }
            Some((TCPS_ESTABLISHED, connection)) => _ = table.users.insert(connection.user),
            _ => {}
        }
        rest = later;
    }
    Ok(table)
}

/// The socket's state, and its local end.
fn read_row(row: &[u8]) -> Option<(i32, Listener)> {
    let socket = Listener::new(
        *row.get(row::FAMILIES)?,
        bytes(row, row::ADDRESS)?,
        bytes(row, row::PORT)?,
        bytes(row, row::GENERATION)?,
        u32::from_ne_bytes(bytes(row, row::USER)?),
    );
    Some((i32::from_ne_bytes(bytes(row, row::STATE)?), socket))
}

fn held_by(pid: Pid) -> io::Result<Vec<Listener>> {
    Ok(procfs::socket_descriptors(pid)?.into_iter().filter_map(|fd| listener_at(pid, fd)).collect())
}

fn listener_at(pid: Pid, fd: RawFd) -> Option<Listener> {
    let socket = read_socket(pid, fd)?;
    if bytes(&socket, info::STATE) != Some(TCPS_LISTEN.to_ne_bytes()) {
        return None;
    }
    Some(Listener::new(
        socket[info::FAMILIES],
        bytes(&socket, info::ADDRESS)?,
        // The port is in network order, in the low half of a little-endian `int`.
        bytes(&socket, info::PORT)?,
        bytes(&socket, info::GENERATION)?,
        // libproc does not say whose a socket is.
        procfs::real_user(pid)?,
    ))
}

/// `None` if the descriptor is no TCP socket.
fn read_socket(pid: Pid, fd: RawFd) -> Option<[u8; info::SIZE]> {
    let mut socket = [0u8; info::SIZE];
    // SAFETY: the pointer and size describe `socket`.
    unsafe { libc::proc_pidfdinfo(pid, fd, PROC_PIDFDSOCKETINFO, socket.as_mut_ptr().cast(), info::SIZE as _) };
    (bytes(&socket, info::KIND) == Some(SOCKINFO_TCP.to_ne_bytes())).then_some(socket)
}

/// `None` if the descriptor is no TCP socket.
pub(super) fn number_of(pid: Pid, fd: RawFd) -> Option<u64> {
    bytes(&read_socket(pid, fd)?, info::GENERATION).map(u64::from_ne_bytes)
}

/// Whether a server would find the port in use, also by a socket that does not listen.
pub fn is_bound(port: u16) -> bool {
    matches!(has_unlisted_listener(port), Ok(true))
}

/// Only Linux has names that all users share and that go with their process, so nothing is claimed here.
pub fn claim_port(_: u16, _: &str) -> io::Result<Option<crate::fd::OwnedFd>> {
    Ok(None)
}

/// The ports that the kernel gives to outgoing connections.
pub fn ephemeral_ports() -> RangeInclusive<u16> {
    let end = |name| u16::try_from(i32::from_ne_bytes(bytes(&libproc::sysctl_named(name).ok()?, 0)?)).ok();
    end(c"net.inet.ip.portrange.first").unwrap_or(49_152)..=end(c"net.inet.ip.portrange.last").unwrap_or(65_535)
}

// macOS has no systemd, no PID namespaces and no containers on its own kernel, which most of these are for.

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

/// macOS can't connect to a socket through a descriptor.
pub const IS_REACHED_BY_DESCRIPTOR: bool = false;

pub fn keep_without_name(_: &std::path::Path, _: &mut crate::fd::OwnedFd) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
