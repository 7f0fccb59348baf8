//! The listeners of containers: those inside one, and those that the engine holds for it on the host.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

use super::owner;
use crate::backend::cgroupfs;
#[cfg(unix)]
use crate::backend::docker::engine::Engine;
use crate::backend::walk::{self, Member};
use crate::model::process::Pid;
use crate::store::live::{ContainerRef, Published};

const ENGINE_PATIENCE: Duration = Duration::from_secs(10);
const ENGINE_CGROUP: &str = "/system.slice/docker.service";
/// The engine's name server, which listens inside every container on a network with a name.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);

impl ContainerRef {
    /// Empty once it has ended, or if it can't be seen.
    pub fn members(&self) -> Vec<Member> {
        self.init.map_or_else(Vec::new, |init| walk::from_root(init, &mut |_| false))
    }

    fn running_init(&self) -> Option<Pid> {
        self.init.filter(|init| procfs::is_running(*init)).map(|init| init.pid)
    }

    /// The engine binds a published address for as long as the container runs, and no longer.
    fn publishing(&self, listener: &Listener) -> Option<&Published> {
        self.published.iter().find(|port| port.host == listener.address)
    }

    /// The process that holds a listener of this network namespace. Init stands for one that is hidden.
    pub fn holder_of(&self, listener: &Listener) -> Option<Pid> {
        let init = self.running_init()?;
        if self.net_namespace != procfs::realm().net_namespace {
            return self.publishing(listener).map(|_| init);
        }
        let found = owner::search(&self.members(), &[listener.inode]).found.first().map(|(_, pid)| *pid);
        found.or((self.cgroup.is_some() && self.cgroup == listener.cgroup).then_some(init))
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

/// A port that the engine forwards to a container.
pub(crate) struct Forwarded {
    pub address: Option<String>,
    pub container: String,
}

/// What a running engine forwards from `port`. It may do so by NAT alone, with no listener to see.
#[cfg(unix)]
pub(crate) fn forwarded(port: u16) -> Vec<Forwarded> {
    let running = Engine::if_running().and_then(|engine| engine.with_patience(ENGINE_PATIENCE).running().ok());
    let mut found = Vec::new();
    for container in running.unwrap_or_default() {
        let here =
            container.ports.into_iter().flatten().filter(|it| it.public_port == Some(port) && it.protocol == "tcp");
        found.extend(here.map(|it| Forwarded { address: it.address, container: container.id.clone() }));
    }
    found
}

/// Docker Desktop holds a listener for each port that it forwards.
#[cfg(windows)]
pub(crate) fn forwarded(_port: u16) -> Vec<Forwarded> {
    Vec::new()
}

/// For a caller whom the engine does not answer.
pub(crate) fn is_engines(listener: &Listener) -> bool {
    listener.cgroup.is_some() && listener.cgroup == cgroupfs::id_of(ENGINE_CGROUP)
}
