//! Linux's sockets as macOS would show them, for the tests of [`socket_search`].

use std::io;
use std::net::SocketAddr;

use rustix::io::Errno;

use super::procfs;
use super::sockets::Listener;
use crate::simulated::macos::{NO_BIND, NO_SOCKET_TABLE, OWN_SOCKETS};
use crate::socket_search::{self, Table};
use crate::{process, user_id};

pub(super) fn are_simulated() -> bool {
    OWN_SOCKETS.holds() || NO_SOCKET_TABLE.holds()
}

/// Those of `all` listeners that would be found.
pub(super) fn listeners(all: &[Listener]) -> io::Result<Vec<Listener>> {
    let held_by = |pid| {
        let inodes = procfs::socket_inodes(pid)?;
        let held = all.iter().filter(|listener| inodes.contains(&listener.inode));
        // macOS does not say in which cgroup a socket was made.
        Ok(held.map(|listener| Listener { cgroup: None, ..listener.clone() }).collect())
    };
    let table = if NO_SOCKET_TABLE.holds() {
        Err(Errno::PERM.into())
    } else {
        held_by(process::own_pid()).map(|listeners| Table { listeners, users: [user_id()].into() })
    };
    socket_search::listeners(table, held_by)
}

pub(super) fn is_in_use(port: u16, all: &[Listener]) -> io::Result<bool> {
    let has_listener = all.iter().any(|listener| listener.address.port() == port);
    socket_search::is_in_use(port, |address| {
        if NO_BIND.holds() {
            return Err(Errno::PERM);
        }
        match socket_search::bind(address) {
            // Unlike XNU, Linux also refuses the local port of a connection.
            Err(Errno::ADDRINUSE) if !has_listener => Ok(()),
            result => result,
        }
    })
}

/// Linux refuses every bind under a wildcard listener, so XNU's answer is worked out from `all` listeners.
pub(super) fn is_intercepted(address: SocketAddr, all: &[Listener]) -> bool {
    let is_taken = all.iter().any(|listener| listener.address == address);
    socket_search::is_intercepted(address, |_| if is_taken { Err(Errno::ADDRINUSE) } else { Ok(()) })
}
