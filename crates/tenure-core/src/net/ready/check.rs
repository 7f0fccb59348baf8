//! The readiness test that the caller asked for, apart from who holds the port.

use std::net::SocketAddr;
use std::time::Duration;

use tenure_sys::clock;

use super::{Finding, MAX_RETRY_INTERVAL, POLL_INTERVAL};
use crate::backend::os::ProbeRunner;
use crate::model::spec::{Ready, ServiceSpec};
use crate::model::text::fill_port;
use crate::model::verdict::Obstacle;
use crate::net::http_probe::{is_passing, status_of};

/// One try of a `cmd:` probe gets this long, or a third of the ready timeout if that is less.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no ready timeout, a request that has had no answer for this long is sent again.
const UNLIMITED_TRY: Duration = Duration::from_secs(600);

pub(super) struct Check<'a> {
    spec: &'a ServiceSpec,
    probes: &'a ProbeRunner,
    /// The time limit for one try of a `cmd:` probe.
    timeout: Duration,
    not_before: Duration,
    pause: Duration,
    pub obstacle: Option<Obstacle>,
    on_change: &'a dyn Fn(Finding),
}

impl<'a> Check<'a> {
    pub fn new(spec: &'a ServiceSpec, probes: &'a ProbeRunner, on_change: &'a dyn Fn(Finding)) -> Self {
        let timeout = spec.ready_timeout.map_or(PROBE_TIMEOUT, |timeout| PROBE_TIMEOUT.min(timeout / 3));
        Self { spec, probes, timeout, not_before: Duration::ZERO, pause: POLL_INTERVAL, obstacle: None, on_change }
    }

    /// Tells the keeper what is in the way, if that has changed.
    pub fn report(&mut self, obstacle: Option<Obstacle>) {
        if obstacle != self.obstacle {
            self.obstacle = obstacle;
            (self.on_change)(Finding::NotReady(obstacle));
        }
    }

    pub fn passes(&mut self, address: Option<SocketAddr>, offered: u16, lasting: bool) -> bool {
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
        let Some(status) = status_of(address, path, timeout) else { return false };
        if !is_passing(status) {
            self.report(Some(Obstacle::Status(status.as_u16())));
        }
        is_passing(status)
    }
}
