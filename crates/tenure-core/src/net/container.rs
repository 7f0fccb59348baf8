//! The listeners of containers: those inside one, and those that the engine holds for it on the host.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

use super::owner;
use crate::backend::walk::{self, Member};
use crate::model::process::Pid;
use crate::store::live::{ContainerRef, Published};

/// The engine's name server, which listens inside every container on a network with a name.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);

impl ContainerRef {
    /// The container's processes. The list is empty once it has ended, or if it can't be seen.
    pub fn members(&self) -> Vec<Member> {
        self.init.map_or_else(Vec::new, |init| walk::from_root(init, &mut |_| false))
    }

    fn running_init(&self) -> Option<Pid> {
        self.init.filter(|init| procfs::is_running(*init)).map(|init| init.pid)
    }

    /// The engine binds a published address for as long as the container runs, and no longer.
    fn publishing(&self, listener: &Listener) -> Option<&Published> {
        // For 0.0.0.0, Podman listens on `::` with a socket that takes both kinds of address.
        let on_all = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), listener.address.port());
        self.published.iter().find(|port| port.host == listener.address || (listener.dual_stack && port.host == on_all))
    }

    /// The process that holds a listener of this network namespace. If that is hidden, this returns the container's
    /// init.
    pub fn holder_of(&self, listener: &Listener) -> Option<Pid> {
        let init = self.running_init()?;
        if self.net_namespace != procfs::realm().net_namespace {
            return if self.publishing(listener).is_some() { Some(init) } else { None };
        }
        let found = owner::search(&self.members(), &[listener.inode]).found.first().map(|(_, pid)| *pid);
        if found.is_none() && self.cgroup.is_some() && self.cgroup == listener.cgroup { Some(init) } else { found }
    }

    /// Its own listeners, in whatever namespace it has.
    pub fn listeners_inside(&self) -> Vec<Listener> {
        let mut all = self.running_init().and_then(|init| sockets::listeners_beside(init).ok()).unwrap_or_default();
        if self.shares_network {
            let inodes: Vec<_> = all.iter().map(|listener| listener.inode).collect();
            let held = owner::search(&self.members(), &inodes).found;
            all.retain(|listener| held.iter().any(|(inode, _)| *inode == listener.inode));
        }
        all.retain(|listener| listener.address.ip() != RESOLVER);
        all
    }

    /// Whether this is a published port with no server behind it yet. The engine accepts there from
    /// the start, and forwards to the container's own address, never to its loopback.
    pub fn is_dead_end(&self, listener: &Listener) -> bool {
        self.publishing(listener).is_some_and(|port| {
            let takes_it =
                |inside: &Listener| inside.address.port() == port.inside && !inside.address.ip().is_loopback();
            !self.listeners_inside().iter().any(takes_it)
        })
    }

    /// Where `port` leads to it, whether or not its server listens yet.
    pub fn published_at(&self, port: u16) -> Option<SocketAddr> {
        let mut host = self.published.iter().find(|published| published.host.port() == port)?.host;
        if host.ip().is_unspecified() {
            host.set_ip(if host.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Some(host)
    }

    /// Whether nothing in this network namespace leads to it.
    pub fn is_out_of_reach(&self) -> bool {
        self.published.is_empty() && self.net_namespace != procfs::realm().net_namespace
    }
}
