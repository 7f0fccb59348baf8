//! Waiting until a generation is ready. This blocks, so a helper of the keeper runs it.

use std::cell::LazyCell;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ::http::header::{ACCEPT, USER_AGENT};
use ::http::{HeaderMap, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::sockets::{self, Listener};
use tenure_sys::{clock, helper, process, procfs};

use super::port_holder::PortHolder;
use super::{address, http, owner};
use crate::backend::os::ProbeRunner;
use crate::backend::{self, Observer};
use crate::model::process::Pid;
use crate::model::spec::{Ready, ServiceSpec};
use crate::model::text::fill_port;
use crate::model::verdict::Obstacle;
use crate::store::Store;
use crate::store::live::{ContainerRef, Live};

/// The kernel sends no event when a socket begins to listen, so the listeners are polled.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A container's sockets are read from `/proc`, for which the kernel walks its whole table of connections.
const CONTAINER_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Tests that cost the server something are tried less often, and slow down to this.
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A port other than the offered one counts only after the listeners have stayed the same for this long. A server that
/// ignores the offered port may open a debugger's port before its own.
const SETTLE: Duration = Duration::from_millis(750);
/// Ephemeral listeners are mostly internal, so they count only when nothing else comes.
const SETTLE_EPHEMERAL: Duration = Duration::from_secs(3);
/// The default debugger ports of Node, debugpy, the JVM and Delve. Like ephemeral ports, they count only when nothing
/// else comes.
const DEBUGGER_PORTS: [u16; 4] = [9229, 5678, 5005, 2345];
/// How long a process that never sleeps must hold a wildcard listener before that counts as more than a test of the
/// port.
const SETTLE_BUSY: Duration = Duration::from_millis(100);
/// One try of a `cmd:` probe gets this long, or a third of the ready timeout if that is less.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no ready timeout, a request that has had no answer for this long is sent again.
const UNLIMITED_TRY: Duration = Duration::from_secs(600);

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
/// `earlier` is as for [`PortHolder::new`]. `on_change` gets each [`Finding::NotReady`]. `None` if the helper is dismissed first.
pub(crate) fn wait(
    store: &Store,
    spec: &ServiceSpec,
    live: &Live,
    probes: &ProbeRunner,
    earlier: Option<Vec<u64>>,
    logged: &Pipe,
    on_change: &dyn Fn(Finding),
) -> Option<Finding> {
    let timeout = spec.ready_timeout.map_or(PROBE_TIMEOUT, |timeout| PROBE_TIMEOUT.min(timeout / 3));
    let (not_before, pause) = (Duration::ZERO, POLL_INTERVAL);
    let check = Check { spec, probes, timeout, not_before, pause, obstacle: None, on_change };
    Generation::new(store, spec, live).wait(check, PortHolder::new(spec, earlier), logged)
}

pub(super) struct Generation<'a> {
    store: &'a Store,
    spec: &'a ServiceSpec,
    observer: Option<Observer>,
    cgroup: Option<u64>,
    container: Option<&'a ContainerRef>,
}

/// The machine's listeners, divided by whether this generation's tree holds them.
#[derive(Default)]
pub(super) struct View {
    pub own: Vec<Listener>,
    pub foreign: Vec<Listener>,
    /// Some of `foreign` may be the generation's own, because a process hides its descriptors and there is no cgroup to
    /// tell by.
    pub in_doubt: bool,
    /// The processes that hold a wildcard among `own`.
    on_wildcards: Vec<Pid>,
}

impl View {
    pub fn is_taken(&self, port: u16) -> bool {
        self.foreign.iter().any(|listener| listener.address.port() == port)
    }

    /// The service's address, given that its listeners have not changed for `steady`.
    fn address(
        &self,
        offered: u16,
        strict: bool,
        steady: Duration,
        ephemeral: &RangeInclusive<u16>,
    ) -> Option<SocketAddr> {
        let at = |port| address::best(&self.own, &self.foreign, port);
        let is_settled = |port: &u16| {
            if ephemeral.contains(port) || DEBUGGER_PORTS.contains(port) {
                return steady >= SETTLE_EPHEMERAL;
            }
            // Vite and others count upwards from a port that is taken.
            steady >= SETTLE || (self.is_taken(offered) && (offered..offered.saturating_add(100)).contains(port))
        };
        if let Some(address) = at(offered) {
            return Some(address);
        }
        if strict {
            return None;
        }
        at(self.own.iter().map(|listener| listener.address.port()).filter(is_settled).min()?)
    }
}

impl<'a> Generation<'a> {
    /// For a helper of the keeper.
    pub fn new(store: &'a Store, spec: &'a ServiceSpec, live: &'a Live) -> Self {
        let cgroup = live.cgroup.as_ref().and_then(|cgroup| cgroup.of_sockets());
        // The keeper's own helper is in the keeper's PID namespace, even where a sandbox hides which one that is.
        let observer = backend::observe_from_inside(live);
        Self { store, spec, observer, cgroup, container: live.container.as_ref() }
    }

    /// `None` if the listeners can't be listed.
    pub fn look(&self) -> Option<View> {
        Some(self.classify(&self.listeners()?))
    }

    fn wait(&self, mut check: Check<'_>, mut holder: PortHolder, logged: &Pipe) -> Option<Finding> {
        let (offered, strict) = (self.spec.port.unwrap_or(0), self.spec.strict_port);
        let ephemeral = sockets::ephemeral_ports();
        let (mut all, mut view) = (Vec::new(), View::default());
        let (mut classified_at, mut changed_at) = (Duration::ZERO, clock::awake());
        loop {
            // This is read before the listeners are listed, so that a listener which came before the log line is seen
            // with it.
            let logged = fd::is_ready(logged, Duration::ZERO);
            if let Some(container) = self.container.filter(|container| container.is_out_of_reach()) {
                // Nothing in this network namespace leads to the container, so a listener here is not its own, even on
                // its port.
                let listens = || self.spec.ready == Ready::Tcp && !container.listeners_inside().is_empty();
                if logged || listens() || check.passes(None, offered, false) {
                    return Some(Finding::Ready(None));
                }
                helper::pause(CONTAINER_POLL_INTERVAL)?;
                continue;
            }
            let busy = view.on_wildcards.iter().any(|pid| procfs::stat(*pid).is_some_and(|stat| stat.busy));
            let now = clock::awake();
            let listeners = self.listeners();
            if listeners.is_none() {
                check.report(Some(Obstacle::CannotList));
            } else if check.obstacle == Some(Obstacle::CannotList) {
                check.report(holder.obstacle);
            }
            // A `log:` or `cmd:` test can pass without them. The lease then has no address.
            let listeners = listeners.unwrap_or_default();
            // The holders are looked up now and then even without a change, because a socket can be missed while it
            // passes from one process to another.
            if listeners != all || now >= classified_at + MAX_RETRY_INTERVAL {
                let next = self.classify(&listeners);
                changed_at = if next.own == view.own { changed_at } else { now };
                (all, view, classified_at) = (listeners, next, now);
            }
            let steady = if logged { Duration::MAX } else { now - changed_at };
            let address = view.address(offered, strict, steady, &ephemeral);
            let is_taken = address.is_none() && view.is_taken(offered);
            if strict && is_taken && view.address(offered, false, steady, &ephemeral).is_some() {
                return Some(Finding::WrongPort);
            }
            if holder.update(self.store, if is_taken { &view.foreign } else { &[] }, now) {
                check.report(holder.obstacle);
            }
            let is_for_it = self.container.is_none() && holder.listens_for_service(now);
            // If this holds, whatever answers on the offered port is not this service.
            let is_taken_by_other = is_taken && !is_for_it;
            if logged && (!is_taken_by_other || view.in_doubt)
                || !is_taken_by_other && check.passes(address, offered, is_lasting(steady, busy))
            {
                // A `cmd:` test may have passed through a listener that came after the listing, so they are listed again.
                let (mut address, mut is_taken_now) = (address, false);
                if address.is_none() {
                    let latest = self.look().unwrap_or_default();
                    address = latest.address(offered, strict, Duration::MAX, &ephemeral);
                    is_taken_now = latest.is_taken(offered);
                }
                if is_for_it && address.is_none() {
                    return Some(Finding::ReadyWithUnprovenAddress);
                }
                if logged || address.is_some() || !is_taken_now {
                    return Some(Finding::Ready(address.or_else(|| self.container?.published_at(offered))));
                }
            }
            helper::pause(if self.container.is_some() { CONTAINER_POLL_INTERVAL } else { POLL_INTERVAL })?;
        }
    }

    fn listeners(&self) -> Option<Vec<Listener>> {
        let mut listeners = sockets::listeners(None).log_failure()?;
        listeners.retain(|listener| self.container.is_none_or(|container| !container.is_dead_end(listener)));
        Some(listeners)
    }

    fn classify(&self, listeners: &[Listener]) -> View {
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

/// Whether a listener has lasted long enough to be the server's real one. Vite and others listen on the wildcard for an
/// instant, to learn whether a port is free. On a loaded machine that instant can span two polls, but the process does
/// not sleep during it.
fn is_lasting(steady: Duration, busy: bool) -> bool {
    steady >= if busy { SETTLE_BUSY } else { POLL_INTERVAL }
}

/// The test that the caller asked for, apart from who holds the port.
struct Check<'a> {
    spec: &'a ServiceSpec,
    probes: &'a ProbeRunner,
    /// The time limit for one try of a `cmd:` probe.
    timeout: Duration,
    not_before: Duration,
    pause: Duration,
    obstacle: Option<Obstacle>,
    on_change: &'a dyn Fn(Finding),
}

impl Check<'_> {
    fn report(&mut self, obstacle: Option<Obstacle>) {
        if std::mem::replace(&mut self.obstacle, obstacle) != obstacle {
            (self.on_change)(Finding::NotReady(obstacle));
        }
    }

    fn passes(&mut self, address: Option<SocketAddr>, offered: u16, lasting: bool) -> bool {
        match (&self.spec.ready, address) {
            (Ready::None, _) => true,
            (Ready::Tcp, Some(_)) => lasting,
            (Ready::Http(path), Some(address)) => self.with_backoff(|check| check.answers(address, path)),
            (Ready::Command(line), _) => {
                let line = fill_port(line, &address.map_or(offered, |address| address.port()).to_string());
                self.with_backoff(|check| check.probes.succeeds(&line, check.timeout))
            }
            (Ready::Tcp | Ready::Http(_), None) | (Ready::Log(_), _) => false,
        }
    }

    fn with_backoff(&mut self, test: impl FnOnce(&mut Self) -> bool) -> bool {
        if clock::awake() < self.not_before {
            return false;
        }
        let passed = test(self);
        self.not_before = clock::awake() + self.pause;
        self.pause = (self.pause * 3 / 2).min(MAX_RETRY_INTERVAL);
        passed
    }

    fn answers(&mut self, address: SocketAddr, path: &str) -> bool {
        // A first answer may wait for a build, so only the keeper cuts it short, at the ready timeout.
        let timeout = self.spec.ready_timeout.unwrap_or(UNLIMITED_TRY);
        let Some(status) = http_status(address, path, timeout) else { return false };
        if !is_passing(status) {
            self.report(Some(Obstacle::Status(status.as_u16())));
        }
        is_passing(status)
    }
}

/// The status of a GET. `None` if there is no answer in time.
pub(super) fn http_status(address: SocketAddr, path: &str, timeout: Duration) -> Option<StatusCode> {
    // Some servers answer only a request that has these, as curl's does.
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
    headers.insert(USER_AGENT, HeaderValue::from_static("tenure"));
    let request = http::Request {
        addresses: &[address],
        host: &address.to_string(),
        path,
        headers,
        connect_timeout: Duration::from_secs(2),
        timeout,
    };
    request.get().ok().map(|head| head.status)
}

/// Whether it is from 200 to 399.
pub(super) fn is_passing(status: StatusCode) -> bool {
    status.is_success() || status.is_redirection()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::address::listener;

    fn port(own: &[u16], foreign: &[u16], strict: bool, steady_millis: u64) -> Option<u16> {
        let listeners =
            |ports: &[u16]| ports.iter().map(|port| listener(&format!("127.0.0.1:{port}"), false)).collect();
        let view = View { own: listeners(own), foreign: listeners(foreign), ..View::default() };
        view.address(3000, strict, Duration::from_millis(steady_millis), &(32_768..=60_999))
            .map(|address| address.port())
    }

    #[test]
    fn a_listener_that_was_seen_briefly_may_be_a_trial() {
        assert!(!is_lasting(Duration::ZERO, false) && !is_lasting(POLL_INTERVAL, true));
        assert!(is_lasting(POLL_INTERVAL, false) && is_lasting(SETTLE_BUSY, true));
    }

    #[test]
    fn a_foreign_listener_is_never_the_address() {
        assert_eq!(port(&[], &[3000], false, 60_000), None);
    }

    #[test]
    fn the_offered_port_wins_and_another_has_to_settle() {
        assert_eq!(port(&[229, 3000], &[], false, 0), Some(3000));
        assert_eq!(port(&[5173], &[], false, 0), None);
        assert_eq!(port(&[9229], &[], false, 1000), None);
        assert_eq!(port(&[5173, 40_000], &[], false, 1000), Some(5173));
        assert_eq!(port(&[40_000], &[], false, 1000), None);
        assert_eq!(port(&[40_000], &[], false, 3000), Some(40_000));
    }

    #[test]
    fn the_next_port_counts_at_once_unless_the_port_is_strict() {
        assert_eq!(port(&[3001], &[3000], false, 0), Some(3001));
        assert_eq!(port(&[3001], &[3000], true, 60_000), None);
    }
}
