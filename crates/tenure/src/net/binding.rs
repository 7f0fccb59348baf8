//! A service as it was when a run began, and what has changed since.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::marker;
use super::sighting::{self, Side, Sighting};
use crate::model::attribution::{self, Acceptance, Attribution, Evidence, Objection};
use crate::model::names::{Id, Name};
use crate::store::Store;
use crate::store::live::Live;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// Unknown until the run has ended.
    pub attribution: Attribution,
    pub address: Option<SocketAddr>,
    id: Id,
    marker: String,
    /// Its listeners, all of which must last. A socket that is opened again has another inode.
    inodes: Vec<u64>,
    /// A pinned route's label, and its count of requests before the run.
    pinned: Option<(String, u64)>,
    objection: Option<Objection>,
}

impl Binding {
    /// To the generation that `service` shows.
    pub fn new(store: &Store, name: Name, service: &Live) -> Self {
        let lease = service.record.lease.clone().unwrap_or_default();
        let attribution = Attribution {
            name,
            session: service.record.session.clone(),
            generation: lease.generation,
            verdict: Acceptance::Unknown,
            reason: Some("the end of the run has not been observed".into()),
            build: service.build.clone(),
            evidence: Vec::new(),
        };
        let mut binding = Self {
            attribution,
            address: sighting::address_of(store, service),
            id: service.record.id.clone(),
            marker: lease.marker,
            inodes: Vec::new(),
            pinned: None,
            objection: None,
        };
        let objection = binding.look_at_port(store);
        binding.object(objection);
        if !binding.inodes.is_empty() {
            binding.attribution.evidence.push(Evidence::Listener);
        }
        binding
    }

    pub fn object(&mut self, objection: Option<Objection>) {
        self.objection = Objection::gravest(self.objection.take().into_iter().chain(objection));
    }

    /// Why no result could be accepted, if that is plain already.
    pub fn rejection(&self) -> Option<&str> {
        let objection = self.objection.as_ref()?;
        (objection.verdict == Acceptance::Rejected).then_some(&objection.reason)
    }

    /// Once is enough: the same sockets answer for the rest of the run, or it is rejected.
    pub fn require_marker(&mut self) {
        let Some(address) = self.address.filter(|_| self.rejection().is_none()) else { return };
        let objection = match marker::ask(address, &address.to_string(), "/") {
            Ok(answer) => {
                self.attribution.evidence.extend(answer.markers.first().map(|_| Evidence::Marker));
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

    /// One look at its port. Listeners that the service has added are taken in.
    pub fn look_at_port(&mut self, store: &Store) -> Option<Objection> {
        let Some(address) = self.address else { return Some(Objection::unknown("it listens on no port")) };
        let sightings = match sighting::look(store, &self.id, Some(address.port()), &self.inodes) {
            Ok(sightings) => sightings,
            Err(error) => return Some(Objection::unknown(error)),
        };
        let objection = compare(address, &self.inodes, &sightings);
        let added = sighting::own_inodes(&sightings).into_iter().filter(|inode| !self.inodes.contains(inode));
        self.inodes.extend(added.collect::<Vec<_>>());
        objection
    }

    /// The verdict at the end of a run, or on one that is refused.
    pub fn conclude(mut self, store: &Store) -> Attribution {
        let at_port = self.look_at_port(store);
        // The lease is read after the sockets, and has the better words for why they changed.
        let mut objections = vec![check_lease(store, &self.id, &self.marker), self.objection, at_port];
        match &self.pinned {
            Some((label, before)) if store.request_count(label) > *before => {
                self.attribution.evidence.push(Evidence::Proxy)
            }
            Some(_) => objections.push(Some(Objection::unknown("no request reached it through its pinned URL"))),
            None => {}
        }
        let (verdict, reason) = Objection::gravest(objections.into_iter().flatten())
            .map_or((Acceptance::Accepted, None), |objection| (objection.verdict, Some(objection.reason)));
        Attribution { verdict, reason, ..self.attribution }
    }
}

/// Objects unless the generation with this marker is still up.
pub(crate) fn check_lease(store: &Store, service: &Id, marker: &str) -> Option<Objection> {
    let live = match store.entry(service) {
        Ok(Some(entry)) if entry.guarded && !entry.damaged => entry.live,
        Ok(Some(_)) => return Some(Objection::unknown("its state is damaged, or its guards are gone")),
        Ok(None) => return Some(Objection::rejected("it has ended")),
        Err(error) => return Some(Objection::unknown(error)),
    };
    match live.record.lease.unwrap_or_default() {
        lease if lease.marker != marker => {
            Some(Objection::rejected(format_args!("it was restarted, and is now at generation {}", lease.generation)))
        }
        _ if !live.ready => Some(Objection::rejected("it has ended, or is being stopped")),
        _ => None,
    }
}

/// A stranger at any address of the port counts, since a client that says `localhost` may reach it.
fn compare(address: SocketAddr, before: &[u64], now: &[Sighting]) -> Option<Objection> {
    let strangers = now.iter().filter_map(|Sighting { listener, side }| match side {
        Side::Own => None,
        Side::Foreign(holder) => Some(Objection::rejected(format_args!("{holder} listened on {}", listener.address))),
        Side::Unknown => Some(Objection::unknown(format_args!("the holder of {} can't be seen", listener.address))),
    });
    let is_open = |inode: &u64| now.iter().any(|seen| seen.listener.inode == *inode);
    let absence = if !before.iter().all(is_open) {
        Some(Objection::rejected(format_args!("it lost its listener on port {}", address.port())))
    } else if sighting::side_at(now, address).is_none() {
        // It may be in another network namespace, or published by NAT.
        Some(Objection::unknown(format_args!("no listener on {address} can be seen")))
    } else {
        None
    };
    Objection::gravest(strangers.chain(absence))
}

#[cfg(test)]
mod tests {
    use super::Acceptance::{Accepted, Rejected, Unknown};
    use super::*;
    use crate::net::address::listener;
    use crate::sys::sockets::Listener;

    fn verdict(before: &[u64], now: &[(&str, u64, Side)]) -> Acceptance {
        let sighting = |(address, inode, side): &(&str, u64, Side)| Sighting {
            listener: Listener { inode: *inode, ..listener(address, false) },
            side: side.clone(),
        };
        let now: Vec<_> = now.iter().map(sighting).collect();
        compare("127.0.0.1:80".parse().unwrap(), before, &now).map_or(Accepted, |objection| objection.verdict)
    }

    #[test]
    fn a_service_may_add_listeners_but_not_replace_or_share_them() {
        let own = || ("127.0.0.1:80", 1, Side::Own);
        assert_eq!(verdict(&[1], &[own(), ("[::1]:80", 2, Side::Own)]), Accepted);
        assert_eq!(verdict(&[1], &[("127.0.0.1:80", 2, Side::Own)]), Rejected);
        assert_eq!(verdict(&[1], &[own(), ("[::1]:80", 2, Side::Foreign("b".into()))]), Rejected);
        assert_eq!(verdict(&[1], &[own(), ("[::1]:80", 2, Side::Unknown)]), Unknown);
        assert_eq!(verdict(&[1], &[("127.0.0.1:80", 2, Side::Unknown)]), Rejected);
        assert_eq!(verdict(&[], &[]), Unknown);
    }
}
