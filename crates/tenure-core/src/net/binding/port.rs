//! Whether a bound service has kept its listeners, and has had its port to itself.

use std::net::SocketAddr;

use tenure_sys::sockets;

use super::{Binding, Subject};
use crate::model::attribution::Objection;
use crate::net::sighting::{self, Side, Sighting};
use crate::store::Store;

impl Binding {
    /// Checks the service's port once. Any listener that the service has added must last from now on too.
    pub fn check_port(&mut self, store: &Store) -> Option<Objection> {
        let port = match self.subject {
            Subject::Server(Some(address)) => address.port(),
            Subject::Server(None) => return Some(Objection::unknown("it listens on no port")),
            Subject::Worker(Some(port)) => port,
            Subject::Worker(None) | Subject::Needed => return None,
        };
        let sightings = match sighting::look(store, &self.id, Some(port), &self.inodes) {
            Ok(sightings) => sightings,
            Err(error) => return Some(Objection::unknown(error)),
        };
        let Some(address) = self.address() else { return Objection::gravest(strangers(&sightings)) };
        let objection = compare(address, &self.inodes, &sightings);
        for inode in sighting::own_inodes(&sightings) {
            if !self.inodes.contains(&inode) {
                self.inodes.push(inode);
            }
        }
        objection
    }

    /// macOS may hide another user's listener on the service's port. A trial bind finds it, but must not be polled.
    pub(super) fn check_unlisted(&self) -> Option<Objection> {
        let listed = |port| sockets::listeners(Some(port)).unwrap_or_default();
        let (port, may_be_taken) = match self.subject {
            Subject::Worker(Some(port)) => {
                (port, !matches!(sockets::has_unlisted_listener(port), Ok(false)) && listed(port).is_empty())
            }
            Subject::Server(Some(address)) => {
                // A listener at the very address gets its connections, whatever else there is.
                let is_on_wildcard = listed(address.port()).iter().all(|listener| listener.address != address);
                (address.port(), is_on_wildcard && sockets::is_intercepted(address))
            }
            Subject::Worker(None) | Subject::Server(None) | Subject::Needed => return None,
        };
        if !may_be_taken {
            return None;
        }
        Some(Objection::unknown(format_args!("a process that can't be seen may have its port {port}")))
    }
}

/// A stranger at any address of the port counts, since a client that says `localhost` may reach it.
fn strangers(sightings: &[Sighting]) -> impl Iterator<Item = Objection> {
    sightings.iter().filter_map(|Sighting { listener, side }| match side {
        Side::Own => None,
        Side::Foreign(holder) => Some(Objection::rejected(format_args!("{holder} listened on {}", listener.address))),
        Side::Unknown => Some(Objection::unknown(format_args!("the holder of {} can't be seen", listener.address))),
    })
}

fn compare(address: SocketAddr, before: &[u64], now: &[Sighting]) -> Option<Objection> {
    let is_open = |inode: &u64| now.iter().any(|seen| seen.listener.inode == *inode);
    let absence = if !before.iter().all(is_open) {
        Some(Objection::rejected(format_args!("it lost its listener on port {}", address.port())))
    } else if sighting::side_at(now, address).is_none() {
        // It may be in another network namespace, or published by NAT.
        Some(Objection::unknown(format_args!("no listener on {address} can be seen")))
    } else {
        None
    };
    Objection::gravest(strangers(now).chain(absence))
}

#[cfg(test)]
mod tests {
    use tenure_sys::sockets::Listener;

    use super::*;
    use crate::model::attribution::Acceptance::{self, Accepted, Rejected, Unknown};
    use crate::net::address::listener;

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
