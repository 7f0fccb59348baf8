//! The TCP sockets that listen in this network namespace.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{UnixDatagram, UnixStream};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::macos_sockets;
use crate::identity::Pid;
pub use crate::network_terms::Listener;

/// A send to a closed socket fails without a SIGPIPE.
pub const NO_SIGNAL: SendFlags = SendFlags::NOSIGNAL;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const INET_DIAG_SKV6ONLY: u16 = 11;
const INET_DIAG_CGROUP_ID: u16 = 21;
/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const MESSAGE: usize = 72;

/// The listeners on one port, or on all.
pub fn listeners(port: Option<u16>) -> io::Result<Vec<Listener>> {
    let mut found = from_netlink(port).or_else(|_| from_proc())?;
    if macos_sockets::are_simulated() {
        found = macos_sockets::listeners(&found)?;
    }
    found.retain(|listener| port.is_none_or(|port| listener.address.port() == port));
    Ok(found)
}

/// Whether the port is in use, given that [`listeners`] shows none on it. Here that list is whole.
pub fn has_unlisted_listener(port: u16) -> io::Result<bool> {
    if macos_sockets::are_simulated() { macos_sockets::is_in_use(port, &from_proc()?) } else { Ok(false) }
}

/// Whether a socket that [`listeners`] leaves out would get the connections to `address`, ahead of a wildcard listener.
pub fn is_intercepted(address: SocketAddr) -> bool {
    macos_sockets::are_simulated() && macos_sockets::is_intercepted(address, &from_proc().unwrap_or_default())
}

fn from_netlink(port: Option<u16>) -> io::Result<Vec<Listener>> {
    listeners_through(&diagnostics_socket()?, port)
}

pub(crate) fn diagnostics_socket() -> io::Result<OwnedFd> {
    let protocol = Some(netlink::SOCK_DIAG);
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?)
}

/// The listeners of the network that the socket was made in.
pub(crate) fn listeners_through(socket: &OwnedFd, port: Option<u16>) -> io::Result<Vec<Listener>> {
    let mut found = Vec::new();
    // The kernel fills a batch up to the size of the buffer that it was last offered, and at least a page or two.
    let mut buffer = vec![0; 16 * 1024];
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut request = [0; HEADER + REQUEST];
        request[0..4].copy_from_slice(&((HEADER + REQUEST) as u32).to_ne_bytes());
        request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
        request[16..18].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
        request[20..24].copy_from_slice(&(1u32 << TCP_LISTEN).to_ne_bytes());
        request[24..26].copy_from_slice(&port.unwrap_or(0).to_be_bytes());
        rustix::net::send(socket, &request, SendFlags::empty())?;
        loop {
            let (length, _) = rustix::net::recv(socket, &mut buffer[..], RecvFlags::empty())?;
            if read_batch(&buffer[..length], &mut found)
                .ok_or_else(|| io::Error::other("sock_diag refused the request"))?
            {
                break;
            }
        }
    }
    Ok(found)
}

fn bytes<const N: usize>(from: &[u8], at: usize) -> Option<[u8; N]> {
    from.get(at..at + N)?.try_into().ok()
}

/// Whether this batch was the last. `None` for an error or a malformed batch.
pub(super) fn read_batch(mut batch: &[u8], found: &mut Vec<Listener>) -> Option<bool> {
    while !batch.is_empty() {
        let length = u32::from_ne_bytes(bytes(batch, 0)?) as usize;
        let body = batch.get(HEADER..length)?;
        match u16::from_ne_bytes(bytes(batch, 4)?) {
            SOCK_DIAG_BY_FAMILY => found.push(read_listener(body)?),
            // A dump that failed half-way also ends with DONE, which then carries an errno.
            kind => return (i32::from(kind) == libc::NLMSG_DONE && bytes(body, 0) == Some([0; 4])).then_some(true),
        }
        batch = batch.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(false)
}

fn read_listener(message: &[u8]) -> Option<Listener> {
    let ip = match i32::from(*message.first()?) {
        libc::AF_INET => IpAddr::from(bytes::<4>(message, 8)?),
        _ => IpAddr::from(bytes::<16>(message, 8)?),
    };
    let mut listener = Listener {
        address: SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(bytes(message, 4)?)),
        user: u32::from_ne_bytes(bytes(message, 64)?),
        inode: u32::from_ne_bytes(bytes(message, 68)?).into(),
        cgroup: None,
        dual_stack: false,
    };
    let mut attributes = message.get(MESSAGE..)?;
    while let Some(length) = bytes(attributes, 0).map(u16::from_ne_bytes).map(usize::from).filter(|length| *length >= 4)
    {
        match u16::from_ne_bytes(bytes(attributes, 2)?) {
            INET_DIAG_CGROUP_ID => listener.cgroup = bytes(attributes, 4).map(u64::from_ne_bytes),
            INET_DIAG_SKV6ONLY => listener.dual_stack = ip.is_unspecified() && bytes(attributes, 4) == Some([0]),
            _ => {}
        }
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(listener)
}

/// This is slower than netlink and gives no cgroups, but it needs no socket, which a sandbox may deny.
fn from_proc() -> io::Result<Vec<Listener>> {
    from_tables("/proc/net")
}

/// The listeners in the network namespace of `pid`, which any user may read.
pub fn listeners_beside(pid: Pid) -> io::Result<Vec<Listener>> {
    from_tables(&format!("/proc/{pid}/net"))
}

fn from_tables(folder: &str) -> io::Result<Vec<Listener>> {
    let v6 = match std::fs::read_to_string(format!("{folder}/tcp6")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text?,
    };
    Ok(std::fs::read_to_string(format!("{folder}/tcp"))?.lines().chain(v6.lines()).filter_map(parse_row).collect())
}

pub(super) fn parse_row(row: &str) -> Option<Listener> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    // State 0A is TCP_LISTEN.
    if fields.get(3) != Some(&"0A") {
        return None;
    }
    let (address, port) = fields.get(1)?.split_once(':')?;
    // The address is printed as 32-bit words in the machine's byte order.
    let word = |at: usize| Some(u32::from_str_radix(address.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match address.len() {
        8 => IpAddr::V4(Ipv4Addr::from(word(0)?)),
        _ => Ipv6Addr::from(bytes::<16>(&[word(0)?, word(1)?, word(2)?, word(3)?].concat(), 0)?).to_canonical(),
    };
    let address = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
    Some(Listener {
        address,
        user: fields.get(7)?.parse().ok()?,
        inode: fields.get(9)?.parse().ok()?,
        cgroup: None,
        dual_stack: false,
    })
}

/// Whether a server would find the port in use, also by a socket that does not listen. The trial
/// itself never listens, or a client that is waiting for the server would connect to it.
pub fn is_bound(port: u16) -> bool {
    let trial = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    let bound = trial.and_then(|socket| {
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
    });
    bound == Err(rustix::io::Errno::ADDRINUSE)
}

/// Claims a port against every other Tenure in this network namespace, whatever its user and state folder, until the result
/// is dropped. An abstract name belongs to that namespace, as a port does. Only `AddrInUse` says that another has it
/// for the same `purpose`.
pub fn claim_port(port: u16, purpose: &str) -> io::Result<Option<OwnedFd>> {
    let name = std::os::unix::net::SocketAddr::from_abstract_name(format!("tenure port {port} {purpose}"))?;
    Ok(Some(UnixDatagram::bind_addr(&name)?.into()))
}

/// The ports that the kernel gives to outgoing connections.
pub fn ephemeral_ports() -> RangeInclusive<u16> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ends = text.split_whitespace().filter_map(|end| end.parse().ok());
    ends.next().unwrap_or(32_768)..=ends.next().unwrap_or(60_999)
}

/// Whether the process at the other end of a Unix socket is in this PID namespace, or under it.
pub fn is_peer_visible(stream: &UnixStream) -> bool {
    peer(stream).is_some()
}

/// The process that made the other end, if it can be seen from this PID namespace.
pub fn peer(stream: &UnixStream) -> Option<Pid> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let fd = stream.as_raw_fd();
    // SAFETY: the call writes at most `size` bytes to `peer`, and both outlive it. rustix's wrapper
    // can't hold a PID of 0.
    unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut size) };
    (peer.pid > 0).then_some(peer.pid)
}

/// Whether a listener that no process is seen to hold can be called nobody's. Here every holder can be found.
pub fn is_traceable(_listener: &Listener) -> bool {
    true
}

/// Whether `/proc/self/fd` can lead to a Unix socket, or to its folder.
pub const IS_REACHED_BY_DESCRIPTOR: bool = true;

/// Makes `handle` refer to the Unix socket at `path`, and removes that name. The socket can then be reached only as
/// `/proc/self/fd/` and the handle's number.
pub fn keep_without_name(path: &std::path::Path, handle: &mut OwnedFd) -> io::Result<()> {
    use rustix::fs::{Mode, OFlags};
    let opened = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::dup3(opened, handle, rustix::io::DupFlags::CLOEXEC)?;
    std::fs::remove_file(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sources_find_a_listener_and_not_its_connections() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let _connection = (std::net::TcpStream::connect(address).unwrap(), server.accept().unwrap());
        let inode = rustix::fs::fstat(&server).unwrap().st_ino;
        for found in [from_netlink(Some(address.port())).unwrap(), from_proc().unwrap()] {
            let here: Vec<_> =
                found.iter().filter(|listener| listener.address == address).map(|listener| listener.inode).collect();
            assert_eq!(here, [inode]);
        }
    }
}
