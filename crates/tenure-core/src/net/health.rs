//! Testing a ready generation again and again. This blocks, so a helper of the keeper runs it.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::{clock, helper};

use super::view::Viewer;
use super::{address, http_probe, presence};
use crate::backend::os::ProbeRunner;
use crate::model::spec::{Ready, ServiceSpec};
use crate::model::text::fill_port;
use crate::model::time::{format_duration, parse_duration};
use crate::store::Store;
use crate::store::live::Live;

const FAILURES_IN_A_ROW: u32 = 3;
/// From the start of one try to the start of the next. It is also the time limit of a try.
const INTERVAL: Duration = Duration::from_secs(5);
/// For Tenure's own tests, which would otherwise each wait 15 s: `INTERVAL,TIMEOUT`. It may change in any release.
const PACE_VARIABLE: &str = "TENURE_INTERNAL_HEALTH_PACE";

/// It is sent only when it differs from the one before, so the keeper of a healthy service does not wake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Finding {
    Healthy,
    /// With how the test has failed.
    Unhealthy(String),
    /// It can't be told whose listener would answer.
    Unknown,
}

/// The result of one try.
enum Try {
    Passed,
    Failed(String),
    Undecided,
}

/// Tests the generation in `live` until the helper is cancelled.
pub(crate) fn monitor(store: &Store, spec: &ServiceSpec, live: &Live, probes: &ProbeRunner, report: &dyn Fn(Finding)) {
    let Some(test) = &spec.health else { return };
    let (interval, timeout) = pace().unwrap_or((INTERVAL, INTERVAL));
    let (viewer, offered) = (Viewer::new(store, live), spec.port.unwrap_or(0));
    let known = presence::address_in_lease(live).map(|address| address.port());
    let mut check = Check { viewer, live, test, probes, timeout, offered, known };
    let mut tally = Tally::default();
    loop {
        let began = clock::awake();
        if let Some(finding) = tally.add(check.try_once()) {
            report(finding);
        }
        if helper::pause((began + interval).saturating_sub(clock::awake())).is_none() {
            return;
        }
    }
}

fn pace() -> Option<(Duration, Duration)> {
    let text = std::env::var(PACE_VARIABLE).ok()?;
    let (interval, timeout) = text.split_once(',')?;
    Some((parse_duration(interval).ok()?, parse_duration(timeout).ok()?))
}

/// Turns tries into findings.
#[derive(Default)]
struct Tally {
    failures: u32,
    latest: Option<Finding>,
}

impl Tally {
    /// Returns a finding only if it is a new one.
    fn add(&mut self, result: Try) -> Option<Finding> {
        let is_unhealthy = matches!(self.latest, Some(Finding::Unhealthy(_)));
        let finding = match result {
            Try::Passed => {
                self.failures = 0;
                Finding::Healthy
            }
            Try::Failed(_) | Try::Undecided if is_unhealthy => return None,
            Try::Undecided => Finding::Unknown,
            Try::Failed(how) => {
                self.failures += 1;
                if self.failures < FAILURES_IN_A_ROW {
                    return None;
                }
                Finding::Unhealthy(how)
            }
        };
        if self.latest.as_ref() == Some(&finding) {
            return None;
        }
        self.latest = Some(finding.clone());
        Some(finding)
    }
}

struct Check<'a> {
    viewer: Viewer<'a>,
    live: &'a Live,
    test: &'a Ready,
    probes: &'a ProbeRunner,
    timeout: Duration,
    offered: u16,
    /// The port that it has been seen to listen on. A debugger's port that outlasts the server does not replace it.
    known: Option<u16>,
}

impl Check<'_> {
    fn try_once(&mut self) -> Try {
        let address = match self.own_address() {
            Ok(address) => address,
            Err(result) => return result,
        };
        if let Err(how) = self.run_test(address) {
            return Try::Failed(how);
        }
        // Another process may have taken the port during the test, and given the answer.
        match self.own_address() {
            Ok(now) if address.is_some() && now != address => Try::Failed("it has closed its listener".into()),
            Ok(_) => Try::Passed,
            Err(result) => result,
        }
    }

    /// Where only this generation would answer, if it listens. It is an error if another process might answer instead.
    fn own_address(&mut self) -> Result<Option<SocketAddr>, Try> {
        let container = self.live.container.as_ref();
        if container.is_some_and(|container| container.is_out_of_reach()) {
            return Ok(None);
        }
        let view = self.viewer.look().ok_or(Try::Undecided)?;
        let lowest = view.own.iter().map(|listener| listener.address.port()).min();
        let ports = [Some(self.offered), self.known.or(lowest)];
        let own = ports.into_iter().flatten().find_map(|port| address::best(&view.own, &view.foreign, port));
        let is_contested = match own {
            Some(own) => view.foreign.iter().any(|other| address::accepts(other, own)),
            None => view.is_taken(self.known.unwrap_or(self.offered)),
        };
        let port = own.map(|own| own.port()).or(self.known);
        if is_contested && view.in_doubt {
            return Err(Try::Undecided);
        }
        if is_contested {
            return Err(Try::Failed(format!("another process listens on its port {}", port.unwrap_or(self.offered))));
        }
        self.known = port;
        // A container's port may be published by NAT, with no listener.
        Ok(own.or_else(|| container?.published_at(self.offered)))
    }

    /// The text of a failure leaves out the test's own text, which may hold a secret.
    fn run_test(&self, address: Option<SocketAddr>) -> Result<(), String> {
        let limit = format_duration(self.timeout);
        // A container's engine listens for as long as the container runs.
        let listens = self.live.container.as_ref().map_or(address.is_some(), |it| !it.listeners_inside().is_empty());
        match (self.test, address) {
            (Ready::Command(line), _) => {
                let port = address.map(|address| address.port()).or(self.known).unwrap_or(self.offered);
                let succeeds = self.probes.succeeds(&fill_port(line, &port.to_string()), self.timeout);
                if succeeds { Ok(()) } else { Err(format!("its health command did not succeed within {limit}")) }
            }
            (Ready::Http(path), Some(address)) => match http_probe::status_of(address, path, self.timeout) {
                Some(status) if http_probe::is_passing(status) => Ok(()),
                Some(status) => Err(format!("it answers with HTTP status {}", status.as_u16())),
                None => Err(format!("it gives no HTTP answer within {limit}")),
            },
            (Ready::Tcp, _) if listens => Ok(()),
            (Ready::Tcp | Ready::Http(_), _) => Err("it is not listening".into()),
            (Ready::Log(_) | Ready::None, _) => Err("its test is none that can be repeated".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `p` passes, `f` fails and `?` is undecided. Each gives the first letter of its finding, or a dot.
    fn findings(tries: &str) -> String {
        let (mut tally, mut letters) = (Tally::default(), String::new());
        for letter in tries.chars() {
            let result = match letter {
                'p' => Try::Passed,
                'f' => Try::Failed(String::new()),
                _ => Try::Undecided,
            };
            letters.push(match tally.add(result) {
                Some(Finding::Healthy) => 'h',
                Some(Finding::Unhealthy(_)) => 'u',
                Some(Finding::Unknown) => '?',
                None => '.',
            });
        }
        letters
    }

    #[test]
    fn three_failures_in_a_row_make_it_unhealthy_and_one_pass_healthy() {
        assert_eq!(findings("ppffpffffpff"), "h......u.h..");
        assert_eq!(findings("fff"), "..u");
    }

    #[test]
    fn a_try_that_shows_nothing_neither_fails_it_nor_clears_it() {
        assert_eq!(findings("p???fff?p"), "h?....u.h");
    }
}
