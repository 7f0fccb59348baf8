//! A service as it was when a run began, and what has changed since.

mod generation;
mod port;

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use self::generation::check_command;
pub(crate) use self::generation::check_lease;
use super::marker;
use super::presence::{self, Presence};
use crate::model::attribution::{self, Acceptance, Attribution, Evidence, Objection};
use crate::model::error::Result;
use crate::model::fresh::{Change, Files, Findings};
use crate::model::names::{Id, Name};
use crate::model::record::Record;
use crate::store::Store;
use crate::store::live::Live;
use crate::workspace::sources::Baseline;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// Its verdict is unknown until the run has ended.
    pub attribution: Attribution,
    /// Its declared sources and those of its steps, as they were at the start.
    pub sources: Vec<Baseline>,
    subject: Subject,
    id: Id,
    marker: String,
    /// Its listeners, all of which must last. A socket that is opened again has another inode.
    inodes: Vec<u64>,
    /// A pinned route's label, and its count of requests before the run.
    pinned: Option<(String, u64)>,
    must_be_fresh: bool,
    /// How often the service had been unhealthy before the run.
    times_unhealthy: u64,
    objection: Option<Objection>,
}

/// What must last besides the generation.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Subject {
    /// Its listeners at this address. `None` if it should have some and has none.
    Server(Option<SocketAddr>),
    /// It does not listen, and nobody else may do so on the port that it asked for or was offered.
    Worker(Option<u16>),
    /// Nothing else must last, because the service is only needed by one that was named.
    Needed,
}

impl Binding {
    /// Binds a run to the generation that `service` shows, and to its listeners.
    pub fn named(store: &Store, name: Name, service: &Live) -> Self {
        let is_meant_to_listen = service.origin.as_ref().is_none_or(|origin| origin.uses_port);
        // A server whose port is written into its code tries to bind that one, whichever it is offered. So the wanted
        // port is the one to watch.
        let own_port = service.origin.as_ref().and_then(|origin| origin.wanted_port.or(origin.offered_port));
        let subject = match presence::of(store, service) {
            Presence::Silent if !is_meant_to_listen => Subject::Worker(own_port),
            presence => Subject::Server(presence.last_address()),
        };
        let mut binding = Self { subject, ..Self::needed(name, service) };
        let objection = binding.check_port(store).or_else(|| binding.check_unlisted());
        binding.object(objection);
        if !binding.inodes.is_empty() {
            binding.attribution.evidence.push(Evidence::Listener);
        }
        binding
    }

    /// Binds a run to the generation alone.
    pub fn needed(name: Name, service: &Live) -> Self {
        let lease = service.record.lease.clone().unwrap_or_default();
        let attribution = Attribution {
            name,
            session: service.record.session.clone(),
            generation: lease.generation,
            verdict: Acceptance::Unknown,
            reason: Some("the end of the run has not been observed".into()),
            build: service.build.clone(),
            evidence: Vec::new(),
            fresh: None,
            warning: None,
        };
        Self {
            attribution,
            sources: Vec::new(),
            subject: Subject::Needed,
            id: service.record.id.clone(),
            marker: lease.marker,
            inodes: Vec::new(),
            pinned: None,
            must_be_fresh: false,
            times_unhealthy: service.monitoring.times_unhealthy,
            objection: service.monitoring.unhealthy.as_ref().map(|how| {
                let title = service.record.title();
                Objection::rejected(format_args!("it is unhealthy: {how}; `tenure restart {title}` starts it again"))
            }),
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        if let Subject::Server(address) = self.subject { address } else { None }
    }

    pub fn watches_port(&self) -> bool {
        !matches!(self.subject, Subject::Needed)
    }

    /// Records how the service compared with the disk at the start of the run.
    pub fn set_freshness(&mut self, findings: &Findings, must_be_fresh: bool) {
        self.attribution.fresh = findings.fresh();
        self.must_be_fresh = must_be_fresh;
        if must_be_fresh && findings.fresh() == Some(false) {
            self.object(findings.describe_changes().map(Objection::rejected));
        } else if must_be_fresh && let Some(why) = findings.doubt_about_sources() {
            self.object(Some(Objection::unknown(format_args!("it is not known to be fresh: {why}"))));
        }
    }

    /// Records how the service's sources have changed during the run.
    pub fn record_source_changes(&mut self, changes: Result<Option<Files>, String>) {
        let (fresh, objection) = match changes {
            Ok(None) => return,
            Ok(Some(files)) => {
                (Some(false), Objection::rejected(format_args!("during the run, {}", Change::Sources(files))))
            }
            // A known change stands. A service that was not called fresh at the start needs no further warning.
            Err(_) if self.attribution.fresh == Some(false) => return,
            Err(_) if self.attribution.fresh.is_none() && !self.must_be_fresh => return,
            Err(why) => (None, Objection::unknown(format_args!("it is not known to be fresh: {why}"))),
        };
        self.attribution.fresh = fresh;
        if self.must_be_fresh {
            self.object(Some(objection));
        } else {
            let name = &self.attribution.name;
            self.attribution.warning = Some(format!("the result against {name} may be stale: {}", objection.reason));
        }
    }

    pub fn object(&mut self, objection: Option<Objection>) {
        self.objection = Objection::gravest([self.objection.take(), objection].into_iter().flatten());
    }

    /// Why no result could be accepted, if that is plain already.
    pub fn rejection(&self) -> Option<&str> {
        let objection = self.objection.as_ref()?;
        (objection.verdict == Acceptance::Rejected).then_some(&objection.reason)
    }

    /// Checks the server's marker. One check is enough, because the run is rejected unless the same sockets answer
    /// until its end.
    pub fn require_marker(&mut self) {
        if self.rejection().is_some() {
            return;
        }
        let Some(address) = self.address() else {
            return self.object(Some(Objection::unknown("it listens on no port")));
        };
        let objection = match marker::ask(address, &address.to_string(), "/") {
            Ok(answer) => {
                if !answer.markers.is_empty() {
                    self.attribution.evidence.push(Evidence::Marker);
                }
                attribution::check_markers(&self.marker, &answer.markers)
            }
            Err(cause) => Some(Objection::unknown(format_args!("the server gave no marker: {cause}"))),
        };
        self.object(objection);
    }

    pub fn require_request(&mut self, store: &Store, label: String) {
        let count = store.request_count(&label);
        self.pinned = Some((label, count));
    }

    /// What the record says until the run has ended, and for good if the keeper is killed. The sources may yet change.
    pub fn unconcluded(&self) -> Attribution {
        let fresh = if self.attribution.fresh == Some(false) { Some(false) } else { None };
        Attribution { fresh, ..self.attribution.clone() }
    }

    /// The verdict at the end of a run, or on one that is refused.
    pub fn conclude(mut self, store: &Store) -> Attribution {
        let at_port = self.check_port(store).or_else(|| self.check_unlisted());
        if self.address().is_none() && check_lease(store, &self.id, &self.marker).is_none() {
            let objection = self.ask_keeper(store);
            self.object(objection);
            // The keeper has answered, so it has saved any exit that came before the question.
            self.object(check_command(store, &self.id));
        }
        // The lease is read after the sockets. Its objection and that of the health test are listed first, because they
        // explain best why the sockets changed.
        let of_health = self.check_health(store);
        let mut objections = vec![of_health, check_lease(store, &self.id, &self.marker), self.objection, at_port];
        match &self.pinned {
            Some((label, before)) if store.request_count(label) > *before => {
                self.attribution.evidence.push(Evidence::Proxy)
            }
            Some(_) => objections.push(Some(Objection::unknown("no request reached it through its pinned URL"))),
            None => {}
        }
        let (verdict, reason) = match Objection::gravest(objections.into_iter().flatten()) {
            Some(objection) => (objection.verdict, Some(objection.reason)),
            None => (Acceptance::Accepted, None),
        };
        Attribution { verdict, reason, ..self.attribution }
    }
}

/// The live `with` runs that are bound to the current generation of `service`. One that the service
/// itself has started is left out, or the service would wait for itself.
pub(crate) fn runs_bound_to(store: &Store, service: &Live) -> Result<Vec<Record>> {
    let record = &service.record;
    let generation = record.lease.as_ref().map(|lease| lease.generation);
    let is_to_it = |bound: &Attribution| {
        bound.session == record.session
            && Some(&bound.name) == record.name.as_ref()
            && Some(bound.generation) == generation
    };
    let mut runs = Vec::new();
    for entry in store.entries()? {
        if entry.guarded
            && !entry.live.enclosing.contains(&record.id)
            && entry.live.record.attribution.iter().any(is_to_it)
        {
            runs.push(entry.live.record);
        }
    }
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Outcome;

    /// The verdict so far, and `fresh`, after sources that could be read at the start can't be at the end.
    fn after_failed_scan(reloads: bool, must_be_fresh: bool) -> (Option<Acceptance>, Option<bool>) {
        let mut findings = Findings::default();
        findings.tracked.reloads = reloads;
        let mut binding = Binding::needed("web".parse().unwrap(), &Live::new(Record::sample("web", Outcome::Running)));
        binding.set_freshness(&findings, must_be_fresh);
        binding.record_source_changes(Err("its folder has gone".into()));
        (binding.objection.map(|objection| objection.verdict), binding.attribution.fresh)
    }

    #[test]
    fn a_run_that_must_be_fresh_is_unknown_if_the_sources_cannot_be_read_at_its_end() {
        for reloads in [false, true] {
            assert_eq!(after_failed_scan(reloads, true), (Some(Acceptance::Unknown), None), "reloads: {reloads}");
            assert_eq!(after_failed_scan(reloads, false), (None, None), "reloads: {reloads}");
        }
    }
}
