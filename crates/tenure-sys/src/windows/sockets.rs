//! The TCP sockets that listen on this machine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use windows_sys::Win32::Foundation::{ERROR_INSUFFICIENT_BUFFER, ERROR_NOT_SUPPORTED, NO_ERROR};
use windows_sys::Win32::NetworkManagement::IpHelper::{
    GetExtendedTcpTable, MIB_TCP6ROW_OWNER_MODULE, MIB_TCPROW_OWNER_MODULE, TCP_TABLE_OWNER_MODULE_LISTENER,
};
use windows_sys::Win32::Networking::WinSock::{AF_INET, AF_INET6};

use super::procfs;
use crate::hash::stable_hash;
use crate::identity::Pid;
pub use crate::network_terms::Listener;

impl Listener {
    /// The `inode` is the PID of the process that bound it, and above that a hash of its address and of when that was.
    fn new(ip: IpAddr, port: u32, pid: u32, bound_at: i64) -> Self {
        let address = SocketAddr::new(ip.to_canonical(), u16::from_be(port as u16));
        let inode = stable_hash(format!("{address} {bound_at}").bytes()) << 32 | u64::from(pid);
        Self { address, inode, user: 0, cgroup: None, dual_stack: false }
    }
}

/// `Row` is that family's, and is all integers.
fn table<Row: Copy>(family: u16) -> io::Result<Vec<Row>> {
    // The count, and then rows that are aligned to eight bytes.
    let mut table = vec![0u64; 2048];
    loop {
        let (room, class) = (table.as_mut_ptr().cast(), TCP_TABLE_OWNER_MODULE_LISTENER);
        let mut size = size_of_val(&table[..]) as u32;
        // SAFETY: the pointer and size describe `table`.
        match unsafe { GetExtendedTcpTable(room, &raw mut size, 0, family.into(), class, 0) } {
            NO_ERROR => break,
            ERROR_INSUFFICIENT_BUFFER => table.resize(size as usize / 4, 0),
            // The machine has no IPv6.
            ERROR_NOT_SUPPORTED if family == AF_INET6 => return Ok(Vec::new()),
            code => return Err(io::Error::from_raw_os_error(code.cast_signed())),
        }
    }
    let count = (table[0] as u32 as usize).min(size_of_val(&table[1..]) / size_of::<Row>());
    // SAFETY: that many rows fit in what follows the count, which is aligned for them.
    Ok(unsafe { std::slice::from_raw_parts(table[1..].as_ptr().cast(), count) }.to_vec())
}

/// The listeners on one port, or on all.
pub fn listeners(port: Option<u16>) -> io::Result<Vec<Listener>> {
    let v4 = table::<MIB_TCPROW_OWNER_MODULE>(AF_INET)?.into_iter().map(|row| {
        Listener::new(row.dwLocalAddr.to_ne_bytes().into(), row.dwLocalPort, row.dwOwningPid, row.liCreateTimestamp)
    });
    let v6 = table::<MIB_TCP6ROW_OWNER_MODULE>(AF_INET6)?
        .into_iter()
        .map(|row| Listener::new(row.ucLocalAddr.into(), row.dwLocalPort, row.dwOwningPid, row.liCreateTimestamp));
    Ok(v4.chain(v6).filter(|listener| port.is_none_or(|port| listener.address.port() == port)).collect())
}

/// Whether the port is in use, given that [`listeners`] shows none on it. Here that list is whole.
pub fn has_unlisted_listener(_port: u16) -> io::Result<bool> {
    Ok(false)
}

/// Whether a socket that [`listeners`] leaves out would get the connections to `address`, ahead of a wildcard listener.
pub fn is_intercepted(_address: SocketAddr) -> bool {
    false
}

/// There is one network, and no process is in another.
pub fn listeners_beside(_pid: Pid) -> io::Result<Vec<Listener>> {
    listeners(None)
}

fn binder(inode: u64) -> Pid {
    inode as Pid
}

/// The listening sockets that `pid` has bound.
pub fn bound_by(pid: Pid) -> io::Result<Vec<u64>> {
    Ok(listeners(None)?.iter().map(|listener| listener.inode).filter(|inode| binder(*inode) == pid).collect())
}

/// A socket that was handed on still names the process that bound it. Once that has ended,
/// nothing tells who has it.
pub fn is_traceable(listener: &Listener) -> bool {
    let pid = binder(listener.inode);
    !procfs::open(pid, 0).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Whether a server would be refused the port, also because the system has set it aside. The trial
/// itself never listens, or a client that is waiting for the server would connect to it.
pub fn is_bound(port: u16) -> bool {
    let bound = tokio::net::TcpSocket::new_v4().map(|trial| trial.bind((Ipv4Addr::LOCALHOST, port).into()));
    matches!(bound, Ok(Err(error)) if [io::ErrorKind::AddrInUse, io::ErrorKind::PermissionDenied].contains(&error.kind()))
}

/// Only Linux has names that all users share and that go with their process, so nothing is claimed here.
pub fn claim_port(_: u16, _: &str) -> io::Result<Option<crate::fd::OwnedFd>> {
    Ok(None)
}

/// The ports that the system gives to outgoing connections, unless it was told otherwise.
pub fn ephemeral_ports() -> RangeInclusive<u16> {
    49_152..=u16::MAX
}
