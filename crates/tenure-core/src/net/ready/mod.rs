//! Waiting until a generation is ready. This blocks, so a helper of the keeper runs it.

mod check;
mod port_holder;
mod settling;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, Pipe};
use tenure_sys::sockets::{self, Listener};
use tenure_sys::{clock, helper, procfs};

use self::check::Check;
use self::port_holder::PortHolder;
use super::view::{View, Viewer};
use crate::backend::os::ProbeRunner;
use crate::model::spec::{Ready, ServiceSpec};
use crate::model::verdict::Obstacle;
use crate::store::Store;
use crate::store::live::{ContainerRef, Live};

/// The kernel sends no event when a socket begins to listen, so the listeners are polled.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A container's sockets are read from `/proc`, for which the kernel walks its whole table of connections.
const CONTAINER_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Tests that cost the server something are tried less often, and slow down to this.
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(250);
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Finding {
    Ready(Option<SocketAddr>),
    /// The test has passed, but only a process outside the tree listens on the offered port.
    ReadyWithUnprovenAddress,
    WrongPort,
    /// What keeps it from passing has changed. The test goes on.
    NotReady(Option<Obstacle>),
}

/// Waits until the generation in `live` is ready. `logged` becomes readable once the line of `--ready log:` has come.
/// `earlier` is as for [`PortHolder::new`]. `on_change` gets each [`Finding::NotReady`]. `None` if the helper is
/// cancelled first.
pub(crate) fn wait(
    store: &Store,
    spec: &ServiceSpec,
    live: &Live,
    probes: &ProbeRunner,
    earlier: Option<Vec<u64>>,
    logged: &Pipe,
    on_change: &dyn Fn(Finding),
) -> Option<Finding> {
    let mut wait = Wait {
        store,
        spec,
        container: live.container.as_ref(),
        viewer: Viewer::new(store, live),
        check: Check::new(spec, probes, on_change),
        holder: PortHolder::new(spec, earlier),
        offered: spec.port.unwrap_or(0),
        ephemeral: sockets::ephemeral_ports(),
        listeners: Vec::new(),
        view: View::default(),
        classified_at: Duration::ZERO,
        changed_at: clock::awake(),
    };
    loop {
        // This is read before the listeners are listed, so that a listener which came before the log line is seen with it.
        let has_logged = fd::is_ready(logged, Duration::ZERO);
        let finding = match wait.container {
            Some(container) if container.is_out_of_reach() => wait.try_without_address(container, has_logged),
            _ => wait.try_once(has_logged),
        };
        if finding.is_some() {
            return finding;
        }
        helper::pause(if wait.container.is_some() { CONTAINER_POLL_INTERVAL } else { POLL_INTERVAL })?;
    }
}

struct Wait<'a> {
    store: &'a Store,
    spec: &'a ServiceSpec,
    container: Option<&'a ContainerRef>,
    viewer: Viewer<'a>,
    check: Check<'a>,
    holder: PortHolder,
    offered: u16,
    ephemeral: RangeInclusive<u16>,
    /// The listing that `view` was made from, at `classified_at`.
    listeners: Vec<Listener>,
    view: View,
    classified_at: Duration,
    /// When the generation's own listeners last changed.
    changed_at: Duration,
}

impl Wait<'_> {
    /// Nothing in this network namespace leads to the container, so a listener here is not its own, even on its port.
    fn try_without_address(&mut self, container: &ContainerRef, has_logged: bool) -> Option<Finding> {
        let is_ready = has_logged
            || (self.spec.ready == Ready::Tcp && !container.listeners_inside().is_empty())
            || self.check.passes(None, self.offered, false);
        is_ready.then_some(Finding::Ready(None))
    }

    fn try_once(&mut self, has_logged: bool) -> Option<Finding> {
        let (offered, strict) = (self.offered, self.spec.strict_port);
        let busy = self.view.on_wildcards.iter().any(|pid| procfs::stat(*pid).is_some_and(|stat| stat.busy));
        let now = clock::awake();
        self.update_view(now);
        let steady = if has_logged { Duration::MAX } else { now - self.changed_at };
        let address = settling::address(&self.view, offered, strict, steady, &self.ephemeral);
        let is_taken = address.is_none() && self.view.is_taken(offered);
        if strict && is_taken && settling::address(&self.view, offered, false, steady, &self.ephemeral).is_some() {
            return Some(Finding::WrongPort);
        }
        if self.holder.update(self.store, if is_taken { &self.view.foreign } else { &[] }, now) {
            self.check.report(self.holder.obstacle);
        }
        let is_held_for_service = self.container.is_none() && self.holder.listens_for_service(now);
        let has_passed = if is_taken && !is_held_for_service {
            // Whatever answers on the offered port is not known to be this service, so no test is sent there.
            has_logged && self.view.in_doubt
        } else {
            has_logged || self.check.passes(address, offered, settling::is_lasting(steady, busy))
        };
        if !has_passed {
            return None;
        }
        if address.is_some() {
            return Some(Finding::Ready(address));
        }

        // A `cmd:` test may have passed through a listener that came after the listing, so they are listed again.
        let latest = self.viewer.look().unwrap_or_default();
        if let Some(address) = settling::address(&latest, offered, strict, Duration::MAX, &self.ephemeral) {
            Some(Finding::Ready(Some(address)))
        } else if is_held_for_service {
            Some(Finding::ReadyWithUnprovenAddress)
        } else if has_logged || !latest.is_taken(offered) {
            Some(Finding::Ready(self.container.and_then(|container| container.published_at(offered))))
        } else {
            None
        }
    }

    fn update_view(&mut self, now: Duration) {
        let listeners = self.viewer.listeners();
        if listeners.is_none() {
            self.check.report(Some(Obstacle::CannotList));
        } else if self.check.obstacle == Some(Obstacle::CannotList) {
            self.check.report(self.holder.obstacle);
        }
        // A `log:` or `cmd:` test can pass without them. The lease then has no address.
        let listeners = listeners.unwrap_or_default();
        // The holders are looked up now and then even without a change, because a socket can be missed while it passes
        // from one process to another.
        if listeners != self.listeners || now >= self.classified_at + MAX_RETRY_INTERVAL {
            let view = self.viewer.classify(&listeners);
            if view.own != self.view.own {
                self.changed_at = now;
            }
            (self.listeners, self.view, self.classified_at) = (listeners, view, now);
        }
    }
}
