//! A process outside a starting service's tree that listens on its offered port.
//!
//! It may be a stranger that has won a race. Or the command may have asked a daemon to listen, as `docker run -p` does.

use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::sockets::Listener;

use crate::model::spec::{Ready, ServiceSpec};
use crate::model::verdict::Obstacle;
use crate::net::owner::{self, Holder};
use crate::store::Store;

/// A server that finds its port taken gets this long to listen on another, or a third of the ready timeout.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct PortHolder {
    port: u16,
    earlier: Option<Vec<u64>>,
    /// `None` if the readiness test needs a listener in the tree.
    patience: Option<Duration>,
    listeners: Vec<Listener>,
    since: Duration,
    pub obstacle: Option<Obstacle>,
}

impl PortHolder {
    /// `earlier` has the inodes of the listeners that were on the port just before the spawn, if those are known.
    pub fn new(spec: &ServiceSpec, earlier: Option<Vec<u64>>) -> Self {
        let mut patience = None;
        if matches!(spec.ready, Ready::Log(_) | Ready::Command(_)) {
            patience = Some(spec.ready_timeout.map_or(PATIENCE, |timeout| PATIENCE.min(timeout / 3)));
        }
        let (port, since) = (spec.port.unwrap_or(0), Duration::ZERO);
        Self { port, earlier, patience, listeners: Vec::new(), since, obstacle: None }
    }

    /// `foreign` is empty while the service has a listener of its own. Returns whether the holder has changed.
    pub fn update(&mut self, store: &Store, foreign: &[Listener], now: Duration) -> bool {
        let listeners: Vec<_> = foreign.iter().filter(|it| it.address.port() == self.port).cloned().collect();
        if listeners == self.listeners {
            return false;
        }
        let is_new = |it: &Listener| self.earlier.as_ref().is_some_and(|earlier| !earlier.contains(&it.inode));
        let are_new = listeners.iter().all(is_new);
        self.obstacle = listeners.first().map(|first| Obstacle::PortTaken {
            port: self.port,
            holder: owner::find_stranger(first.inode),
            may_be_for_it: are_new && !has_workload(store, &listeners),
        });
        (self.listeners, self.since) = (listeners, now);
        true
    }

    /// Whether the test may pass in spite of the holder. Nothing proves that it serves this generation, so the lease
    /// then gets no address.
    pub fn listens_for_service(&self, now: Duration) -> bool {
        matches!(self.obstacle, Some(Obstacle::PortTaken { may_be_for_it: true, .. }))
            && self.patience.is_some_and(|patience| now >= self.since + patience)
    }
}

fn has_workload(store: &Store, listeners: &[Listener]) -> bool {
    let Some(entries) = store.entries().log_failure() else { return true };
    owner::attribute(store, &entries, listeners).iter().any(|holder| matches!(holder, Holder::Workload { .. }))
}
