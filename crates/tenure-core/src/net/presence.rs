//! Where a service listens now. The address in its lease is only where it listened when it became ready.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

use super::sighting::{self, Side, Sighting};
use super::{address, url};
use crate::model::names::Id;
use crate::model::record::Health;
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::store::services::Note;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Listening(SocketAddr),
    /// Its listeners can't be seen from here, so its last address is all that there is to go by.
    Unseen(Option<SocketAddr>),
    /// It has listened here, and no longer does.
    Closed(SocketAddr),
    /// It has never been seen to listen.
    Silent,
}

/// An address that a caller has found, and that the keeper does not know of.
#[derive(Serialize, Deserialize)]
struct Seen {
    service: Id,
    generation: u64,
    address: SocketAddr,
}

impl Presence {
    /// The address that a client may be given.
    pub fn address(self) -> Option<SocketAddr> {
        match self {
            Self::Listening(address) => Some(address),
            Self::Unseen(address) => address,
            Self::Closed(_) | Self::Silent => None,
        }
    }

    /// Like [`Self::address`], but this also returns an address where the service no longer listens.
    pub fn last_address(self) -> Option<SocketAddr> {
        if let Self::Closed(address) = self { Some(address) } else { self.address() }
    }

    /// Brings the lease in a service's record up to date.
    pub fn apply_to(self, store: &Store, service: &mut Live) {
        match self {
            Self::Listening(found) => {
                let url = url::for_record(store, service, found);
                service.listening = Some(found);
                if let Some(lease) = &mut service.record.lease {
                    (lease.port, lease.url) = (Some(found.port()), Some(url));
                }
            }
            Self::Closed(_) => {
                if let Some(lease) = &mut service.record.lease {
                    (lease.url, lease.health) = (None, Some(Health::NotListening));
                }
            }
            Self::Unseen(_) | Self::Silent => {}
        }
    }
}

pub(crate) fn of(store: &Store, service: &Live) -> Presence {
    match (store.entries().log_failure(), sockets::listeners(None).log_failure()) {
        (Some(entries), Some(listeners)) => among(store, service, &entries, &listeners),
        _ => Presence::Unseen(address_in_lease(service)),
    }
}

/// The service's address, for a caller that checks the listener itself. This lists the sockets only if the address can
/// have changed.
pub(crate) fn address_of(store: &Store, service: &Live) -> Option<SocketAddr> {
    match address_in_lease(service) {
        Some(known) if offered_port(service).is_none_or(|offered| offered == known.port()) => Some(known),
        _ => of(store, service).last_address(),
    }
}

/// [`of`] for a caller that asks about many services, and has listed all workloads and listeners once.
pub(crate) fn among(store: &Store, service: &Live, entries: &[Entry], listeners: &[Listener]) -> Presence {
    let (offered, in_lease) = (offered_port(service), address_in_lease(service));
    // A container's port may be published by NAT, with no listener.
    let is_published = service.container.is_some() && in_lease.is_some();
    if is_published || service.realm.net_namespace != procfs::realm().net_namespace {
        return Presence::Unseen(in_lease);
    }
    let generation = service.record.lease.as_ref().map_or(0, |lease| lease.generation);
    let folder = store.folder_of(&service.record);
    let seen = match &folder {
        Some(folder) if in_lease.map(|known| known.port()) != offered => folder.read::<Seen>(Note::Address),
        _ => None,
    };
    let seen = seen.filter(|seen| seen.service == service.record.id);
    let known = match &seen {
        Some(seen) if seen.generation == generation => Some(seen.address),
        _ => in_lease,
    };

    let is_relevant = |listener: &&Listener| {
        let port = listener.address.port();
        known.is_none_or(|known| known.port() == port) || Some(port) == offered
    };
    let relevant = listeners.iter().filter(is_relevant).cloned().collect();
    match choose(&sighting::classify(store, &service.record.id, entries, relevant), offered, known) {
        Presence::Listening(found) if Some(found) != known => {
            // Without the note, a server that later dies would pass for a worker that never listened.
            let note = Seen { service: service.record.id.clone(), generation, address: found };
            if let Some(folder) = folder {
                folder.write(Note::Address, &note).log_failure();
            }
            Presence::Listening(found)
        }
        Presence::Silent => seen.map_or(Presence::Silent, |earlier| Presence::Closed(earlier.address)),
        presence => presence,
    }
}

/// The offered port wins once the service listens on it. After that only its `known` port counts: a
/// debugger's port that outlasts the server is no address for the server.
fn choose(sightings: &[Sighting], offered: Option<u16>, known: Option<SocketAddr>) -> Presence {
    let (mut own, mut others) = (Vec::new(), Vec::new());
    for Sighting { listener, side } in sightings {
        if *side == Side::Own { own.push(listener.clone()) } else { others.push(listener.clone()) }
    }
    let fallback = match known {
        Some(known) => Some(known.port()),
        None => own.iter().map(|listener| listener.address.port()).min(),
    };
    for port in [offered, fallback].into_iter().flatten() {
        let still_there =
            known.filter(|known| known.port() == port && own.iter().any(|it| address::accepts(it, *known)));
        if let Some(found) = still_there.or_else(|| address::best(&own, &others, port)) {
            return Presence::Listening(found);
        }
    }
    let expected = known.map(|known| known.port()).or(offered);
    if sightings.iter().any(|seen| seen.side == Side::Unknown && Some(seen.listener.address.port()) == expected) {
        return Presence::Unseen(known);
    }
    known.map_or(Presence::Silent, Presence::Closed)
}

/// The port that the service was offered. The first release kept that only in the lease, and only until it saw a
/// listener.
pub(crate) fn offered_port(service: &Live) -> Option<u16> {
    service.origin.as_ref().map_or(service.record.port(), |origin| origin.offered_port)
}

pub(super) fn address_in_lease(service: &Live) -> Option<SocketAddr> {
    let url = service.record.lease.as_ref()?.url.as_ref()?;
    // The keeper of an earlier release notes only a URL, which is always of this form.
    service.listening.or_else(|| url.strip_prefix("http://")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::Presence::{Closed, Listening, Silent, Unseen};
    use super::*;

    fn at(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    /// The service was offered port 3000.
    fn presence(listeners: &[(u16, Side)], known: Option<u16>) -> Presence {
        let sighting = |(port, side): &(u16, Side)| Sighting {
            listener: address::listener(&at(*port).to_string(), false),
            side: side.clone(),
        };
        choose(&listeners.iter().map(sighting).collect::<Vec<_>>(), Some(3000), known.map(at))
    }

    #[test]
    fn the_offered_port_wins_once_it_listens() {
        assert_eq!(presence(&[(9229, Side::Own)], Some(9229)), Listening(at(9229)));
        assert_eq!(presence(&[(9229, Side::Own), (3000, Side::Own)], Some(9229)), Listening(at(3000)));
        assert_eq!(presence(&[(9229, Side::Own)], Some(3000)), Closed(at(3000)));
    }

    #[test]
    fn anothers_listener_is_never_its_address() {
        assert_eq!(presence(&[(3000, Side::Foreign("b".into()))], Some(3000)), Closed(at(3000)));
        assert_eq!(presence(&[(3000, Side::Foreign("b".into()))], None), Silent);
    }

    #[test]
    fn a_listener_whose_holder_is_hidden_may_be_its_own() {
        assert_eq!(presence(&[(3000, Side::Unknown)], Some(3000)), Unseen(Some(at(3000))));
        assert_eq!(presence(&[(3000, Side::Unknown)], None), Unseen(None));
        assert_eq!(presence(&[(80, Side::Unknown)], None), Silent);
    }
}
