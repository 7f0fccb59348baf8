//! The listeners on a port, divided by whether one service holds them.

use std::net::SocketAddr;

use tenure_sys::sockets::Listener;

use super::address;
use super::owner::{self, Holder};
use super::private::Network;
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::record::Kind;
use crate::store::Store;
use crate::store::live::Entry;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Side {
    Own,
    /// Another owner holds the listener. The text says who.
    Foreign(String),
    Unknown,
}

#[derive(Debug, Clone)]
pub(crate) struct Sighting {
    pub listener: Listener,
    pub side: Side,
}

/// The listeners on `port`, or on every port. Those in `known` were seen to be the service's own
/// before, and are not looked for again.
///
/// A service keeps its id through restarts. To bind a listener to one generation, read the lease
/// afterwards: a keeper writes down a new generation before it lets it run.
pub(crate) fn look(store: &Store, service: &Id, port: Option<u16>, known: &[u64]) -> Result<Vec<Sighting>> {
    look_in(&Network::Own, store, service, port, known)
}

/// [`look`] for a service that may be in another network than this process.
pub(crate) fn look_in(
    network: &Network,
    store: &Store,
    service: &Id,
    port: Option<u16>,
    known: &[u64],
) -> Result<Vec<Sighting>> {
    let listeners = network
        .listeners(port)
        .map_err(|cause| Error::unknown(format!("cannot list the listening sockets: {cause}")).caused_by(cause))?;
    let (old, new): (Vec<_>, Vec<_>) = listeners.into_iter().partition(|listener| known.contains(&listener.inode));
    let entries = if new.is_empty() { Vec::new() } else { store.entries()? };
    let mut sightings: Vec<_> = old.into_iter().map(|listener| Sighting { listener, side: Side::Own }).collect();
    let holders = match network {
        Network::Own => owner::attribute(store, &entries, &new),
        Network::Private { name, .. } => owner::attribute_in(Some(name), store, &entries, &new),
    };
    sightings.extend(sides(service, new, holders));
    Ok(sightings)
}

/// `entries` are all the live workloads.
pub(crate) fn classify(store: &Store, service: &Id, entries: &[Entry], listeners: Vec<Listener>) -> Vec<Sighting> {
    let holders = owner::attribute(store, entries, &listeners);
    sides(service, listeners, holders)
}

fn sides(service: &Id, listeners: Vec<Listener>, holders: Vec<Holder<'_>>) -> Vec<Sighting> {
    let sides = holders.into_iter().map(|holder| side_of(holder, service));
    listeners.into_iter().zip(sides).map(|(listener, side)| Sighting { listener, side }).collect()
}

fn side_of(holder: Holder<'_>, service: &Id) -> Side {
    match holder {
        Holder::Workload { live, .. } if live.record.id == *service => Side::Own,
        // A task ends with the generation that started it. A nested service has a lease of its own.
        Holder::Workload { live, .. } if live.record.kind == Kind::Task && live.enclosing.contains(service) => {
            Side::Own
        }
        Holder::Workload { live, .. } => {
            Side::Foreign(format!("{} {} of session {}", live.record.kind, live.record.title(), live.record.session))
        }
        Holder::Nobody => Side::Foreign("a process outside every workload".into()),
        Holder::Unknown => Side::Unknown,
    }
}

/// The side of whoever might get a connection to `target`: the service's only if all are its own.
/// `None` if nothing listens there.
pub(crate) fn side_at(sightings: &[Sighting], target: SocketAddr) -> Option<&Side> {
    let reached = sightings.iter().filter(|seen| address::accepts(&seen.listener, target));
    reached.map(|seen| &seen.side).max_by_key(|side| match side {
        Side::Own => 0,
        Side::Unknown => 1,
        Side::Foreign(_) => 2,
    })
}

pub(crate) fn own_inodes(sightings: &[Sighting]) -> Vec<u64> {
    sightings.iter().filter(|seen| seen.side == Side::Own).map(|seen| seen.listener.inode).collect()
}
