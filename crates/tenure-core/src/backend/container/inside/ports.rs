//! Init's side of the published ports: it sees which of them the command listens on, and connects to them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::{Errno, FdFlags};
use rustix::net::{AddressFamily, SocketType};
use tenure_sys::log::LogFailure;
use tenure_sys::sockets::{self, Listener};
use tenure_sys::{clock, procfs};

use crate::backend::cgroup::cgroupfs;
use crate::backend::container::link::{Link, Message};
use crate::backend::container::supervisor;
use crate::model::teardown::Time;

/// No event tells of a new listener. So they are listed often while a server starts, and after that only seldom.
const START_PERIOD: Duration = Duration::from_secs(120);
const START_INTERVAL: Duration = Duration::from_millis(50);
const STEADY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Ports {
    wanted: Vec<u16>,
    own: Vec<Listener>,
    started_at: Time,
    looked_at: Time,
}

impl Ports {
    pub fn new(wanted: Vec<u16>) -> Self {
        Self { wanted, started_at: clock::awake(), ..Self::default() }
    }

    fn listening(&self) -> Vec<u16> {
        let is_listening = |port: &u16| self.own.iter().any(|listener| listener.address.port() == *port);
        self.wanted.iter().copied().filter(is_listening).collect()
    }

    fn is_starting(&self) -> bool {
        self.looked_at < self.started_at + START_PERIOD && self.listening() != self.wanted
    }

    pub fn next_look(&self) -> Option<Time> {
        let interval = if self.is_starting() { START_INTERVAL } else { STEADY_INTERVAL };
        (!self.wanted.is_empty()).then_some(self.looked_at + interval)
    }

    /// During a start it looks at each turn, so that the relay hears of a listener before the line that announces it.
    pub fn look_if_due(&mut self, link: &mut Link) {
        if self.is_starting() || self.next_look().is_some_and(|at| clock::awake() >= at) {
            self.look(link);
        }
    }

    fn look(&mut self, link: &mut Link) {
        self.looked_at = clock::awake();
        let Some(mut found) = sockets::listeners(None).log_failure() else { return };
        found
            .retain(|it| self.wanted.contains(&it.address.port()) && (self.own.contains(it) || is_held_by_command(it)));
        let before = self.listening();
        self.own = found;
        if self.listening() != before {
            link.send(&Message::Listening(self.listening()));
        }
    }

    /// It does not wait for a server whose backlog is full. Until the socket is connected, reads and writes would block.
    pub fn connect(&mut self, port: u16, link: &mut Link) -> io::Result<OwnedFd> {
        self.look(link);
        let listener = self.own.iter().find(|listener| listener.address.port() == port);
        let listener = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
        let address = match listener.address {
            address if !address.ip().is_unspecified() => address,
            SocketAddr::V6(_) if !listener.dual_stack => (Ipv6Addr::LOCALHOST, port).into(),
            _ => (Ipv4Addr::LOCALHOST, port).into(),
        };
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
        rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
        match rustix::net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// The pod's network may also have the listeners of an `exec`, of a sidecar, or all of the node's. A process that hides
/// its descriptors is taken to hold a listener that was made in this container's cgroup, unless an `exec` could.
fn is_held_by_command(listener: &Listener) -> bool {
    let of_execs = supervisor::exec_trees();
    let (mut command_hides, mut exec_hides) = (false, false);
    for pid in procfs::all_pids().into_iter().filter(|pid| *pid != 1) {
        let is_commands = !of_execs.contains(&pid) && !supervisor::is_from_outside(pid);
        match procfs::socket_inodes(pid) {
            Ok(inodes) if inodes.contains(&listener.inode) => return is_commands,
            Ok(_) => {}
            Err(_) if procfs::stat(pid).is_none_or(|stat| stat.dying) => {}
            Err(_) if is_commands => command_hides = true,
            Err(_) => exec_hides = true,
        }
    }
    let own_cgroup = procfs::own_cgroup().and_then(|path| cgroupfs::id_of(&path));
    command_hides && !exec_hides && own_cgroup.is_some() && listener.cgroup == own_cgroup
}
