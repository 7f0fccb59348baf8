//! The machine's listeners as a helper of the keeper sees them, for the tests of readiness and health.

use std::cell::LazyCell;

use tenure_sys::log::LogFailure;
use tenure_sys::sockets::{self, Listener};
use tenure_sys::{process, procfs};

use super::owner;
use crate::backend::{self, Observer};
use crate::model::process::Pid;
use crate::store::Store;
use crate::store::live::{ContainerRef, Live};

/// The machine's listeners, divided by whether this generation's tree holds them.
#[derive(Default)]
pub(super) struct View {
    pub own: Vec<Listener>,
    pub foreign: Vec<Listener>,
    /// Some of `foreign` may be the generation's own, because a process hides its descriptors and there is no cgroup to
    /// tell by.
    pub in_doubt: bool,
    /// The processes that hold a wildcard among `own`.
    pub on_wildcards: Vec<Pid>,
}

impl View {
    pub fn is_taken(&self, port: u16) -> bool {
        self.foreign.iter().any(|listener| listener.address.port() == port)
    }
}

/// Makes a [`View`] whenever it is asked.
pub(super) struct Viewer<'a> {
    store: &'a Store,
    observer: Option<Observer>,
    cgroup: Option<u64>,
    container: Option<&'a ContainerRef>,
}

impl<'a> Viewer<'a> {
    /// For a helper of the keeper.
    pub fn new(store: &'a Store, live: &'a Live) -> Self {
        let cgroup = live.cgroup.as_ref().and_then(|cgroup| cgroup.of_sockets());
        // The keeper's own helper is in the keeper's PID namespace, even where a sandbox hides which one that is.
        let observer = backend::observe_from_inside(live);
        Self { store, observer, cgroup, container: live.container.as_ref() }
    }

    /// `None` if the listeners can't be listed.
    pub fn look(&self) -> Option<View> {
        Some(self.classify(&self.listeners()?))
    }

    /// All that may be the generation's or a stranger's. `None` if they can't be listed.
    pub fn listeners(&self) -> Option<Vec<Listener>> {
        let mut listeners = sockets::listeners(None).log_failure()?;
        listeners.retain(|listener| self.container.is_none_or(|container| !container.is_dead_end(listener)));
        Some(listeners)
    }

    pub fn classify(&self, listeners: &[Listener]) -> View {
        if let Some(container) = self.container {
            let (own, foreign) = listeners.iter().cloned().partition(|it| container.holder_of(it).is_some());
            return View { own, foreign, ..View::default() };
        }
        // Reading every workload's state takes milliseconds, and few trees hold a guard at all.
        let other_leases = LazyCell::new(|| {
            let entries = self.store.entries().log_failure().unwrap_or_default().into_iter();
            let leases = entries.filter(|entry| entry.guarded && entry.live.record.lease.is_some());
            leases.flat_map(|entry| entry.live.guards()).map(|guard| guard.pid).collect::<Vec<_>>()
        });
        let may_be_guard = |pid| procfs::stat(pid).is_some_and(|stat| stat.name.starts_with("tenure"));
        let mut skip = |pid| pid == process::own_pid() || (may_be_guard(pid) && other_leases.contains(&pid));
        let members = self.observer.as_ref().and_then(|observer| observer(&mut skip)).unwrap_or_default();
        let inodes: Vec<_> = listeners.iter().map(|listener| listener.inode).collect();
        let held = owner::search(&members, &inodes);
        let is_own = |listener: &Listener| {
            held.found.iter().any(|(inode, _)| *inode == listener.inode)
                || (held.hidden && self.cgroup.is_some() && listener.cgroup == self.cgroup)
        };
        let (own, foreign) = listeners.iter().cloned().partition(is_own);
        let is_wildcard = |inode| listeners.iter().any(|it| it.inode == inode && it.address.ip().is_unspecified());
        let on_wildcards = held.found.iter().filter(|(inode, _)| is_wildcard(*inode)).map(|(_, pid)| *pid).collect();
        View { own, foreign, in_doubt: held.hidden && self.cgroup.is_none(), on_wildcards }
    }
}
