//! Finding listeners where the kernel's table of sockets can't be relied on.
//!
//! macOS 27 leaves other processes' sockets out of that table, with no error, and the agents' sandboxes deny it. Each
//! process's descriptors are then read instead. That shows only this user's listeners, so a port is called free only
//! after a trial bind. Linux gets here only in tests.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::sockets::Listener;
use super::{clock, lineage, procfs, user_id};
use crate::identity::Pid;
use crate::log::LogFailure;

/// A helper that polls pauses this many times as long as its search took, so that it takes about a tenth of a CPU.
const PAUSE_PER_COST: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_millis(250);
const MAX_ROUNDS: usize = 4;
const TRIAL_BINDS: usize = 3;
const TRIAL_PAUSE: Duration = Duration::from_millis(10);

/// How long the latest search took, in microseconds. It is 0 once a pause has followed it.
static LATEST_COST: AtomicU64 = AtomicU64::new(0);

/// What the kernel's table shows.
#[derive(Default)]
pub(crate) struct Table {
    pub listeners: Vec<Listener>,
    /// The owners of its listening and connected sockets.
    pub users: HashSet<u32>,
}

/// All listeners that can be seen. `held_by` reads those of one process.
pub(crate) fn listeners(
    table: io::Result<Table>,
    held_by: impl Fn(Pid) -> io::Result<Vec<Listener>>,
) -> io::Result<Vec<Listener>> {
    // Nothing marks a table that has been filtered. One that shows another user's socket has not been.
    let own_user = user_id();
    if let Some(table) = table.log_failure()
        && table.users.iter().any(|user| *user != own_user)
    {
        return Ok(table.listeners);
    }
    let began = clock::awake();
    let found = search(held_by);
    LATEST_COST.store((clock::awake() - began).as_micros() as u64, Relaxed);
    found
}

fn search(held_by: impl Fn(Pid) -> io::Result<Vec<Listener>>) -> io::Result<Vec<Listener>> {
    // Anyone may read the first process, unless a sandbox hides all that is outside it. A stranger of this user could
    // then take a service's connections unseen.
    if procfs::identity(1).is_none() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the sandbox hides other processes"));
    }
    // Failures are expected below. This one shows that no descriptor may be read at all.
    held_by(super::process::own_pid())?;
    let (mut searched, mut found) = (HashSet::new(), Vec::<Listener>::new());
    // A process can pass a socket to a new child and exit before it is read, so the newcomers are searched too.
    for _ in 0..MAX_ROUNDS {
        let searched_before = searched.len();
        for process in lineage::list()? {
            if searched.insert(process.pid) {
                // It is expected that a process has gone, or is another user's.
                found.extend(held_by(process.pid).unwrap_or_default());
            }
        }
        if searched.len() == searched_before {
            break;
        }
    }
    found.sort_by_key(|listener| listener.inode);
    found.dedup_by_key(|listener| listener.inode);
    Ok(found)
}

/// The shortest pause that should follow the latest search.
pub(super) fn take_pause() -> Duration {
    (Duration::from_micros(LATEST_COST.swap(0, Relaxed)) * PAUSE_PER_COST).min(MAX_PAUSE)
}

/// Whether a trial bind finds the port in use. It is an error if no trial could be made.
///
/// With `SO_REUSEADDR`, XNU refuses only the very same address, or any that overlaps with another user's (in_pcb.c). So
/// both loopback and the wildcard are tried. A sandbox may allow only the first, and below port 1024 an ordinary user
/// may bind only the second, so either will do. The trial never listens, or a client could connect to it.
pub(crate) fn is_in_use(port: u16, bind: impl Fn(SocketAddr) -> Result<(), Errno>) -> io::Result<bool> {
    let families: [[IpAddr; 2]; 2] = [
        [Ipv4Addr::LOCALHOST.into(), Ipv4Addr::UNSPECIFIED.into()],
        [Ipv6Addr::LOCALHOST.into(), Ipv6Addr::UNSPECIFIED.into()],
    ];
    let mut refusal = None;
    for family in families {
        match family.map(|ip| bind(SocketAddr::new(ip, port))) {
            [Err(Errno::ADDRINUSE), _] | [_, Err(Errno::ADDRINUSE)] => return Ok(true),
            [Ok(()), _] | [_, Ok(())] => {}
            [Err(Errno::AFNOSUPPORT), _] if family[0].is_ipv6() => {}
            [Err(cause), _] => refusal = Some(cause),
        }
    }
    match refusal {
        Some(cause) => Err(cause.into()),
        None => Ok(false),
    }
}

/// Whether a socket that the search can't see would get the connections to `address`, for which a server of this user
/// listens on the wildcard. XNU lets a trial bind pass that server, but not another user's or one at the very address.
pub(crate) fn is_intercepted(address: SocketAddr, bind: impl Fn(SocketAddr) -> Result<(), Errno>) -> bool {
    // Another caller's trial may be in the way for an instant.
    for _ in 0..TRIAL_BINDS {
        if bind(address) != Err(Errno::ADDRINUSE) {
            return false;
        }
        std::thread::sleep(TRIAL_PAUSE);
    }
    true
}

/// Binds a socket as a server would, and closes it.
pub(crate) fn bind(address: SocketAddr) -> Result<(), Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    rustix::net::bind(&socket, &address)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The results are for IPv4's loopback and wildcard, and then IPv6's.
    fn verdict(results: [Result<(), Errno>; 4]) -> Option<bool> {
        let place =
            |address: SocketAddr| 2 * usize::from(address.is_ipv6()) + usize::from(address.ip().is_unspecified());
        is_in_use(80, |address| results[place(address)]).ok()
    }

    #[test]
    fn a_port_is_free_only_after_a_bind_in_each_family() {
        let (bound, taken, denied) = (Ok(()), Err(Errno::ADDRINUSE), Err(Errno::PERM));
        assert_eq!(verdict([bound; 4]), Some(false));
        assert_eq!(verdict([bound, denied, denied, bound]), Some(false));
        assert_eq!(verdict([bound, bound, Err(Errno::AFNOSUPPORT), Err(Errno::AFNOSUPPORT)]), Some(false));
        assert_eq!(verdict([bound, bound, denied, denied]), None);
        assert_eq!(verdict([denied; 4]), None);
        for place in 0..4 {
            for other in [bound, denied] {
                let mut results = [other; 4];
                results[place] = taken;
                assert_eq!(verdict(results), Some(true));
            }
        }
    }

    #[test]
    fn the_table_is_believed_only_if_it_shows_another_user() {
        let listener =
            |inode| Listener { address: ([127, 0, 0, 1], 80).into(), inode, user: 0, cgroup: None, dual_stack: false };
        let with_user = |user| {
            let table = Table { listeners: vec![listener(1)], users: [user].into() };
            listeners(Ok(table), |_| Ok(vec![listener(2)])).unwrap()
        };
        assert_eq!(with_user(user_id() + 1), [listener(1)]);
        assert_eq!(take_pause(), Duration::ZERO);
        assert_eq!(with_user(user_id()), [listener(2)]);
        assert!(take_pause() > Duration::ZERO);
    }
}
