//! Choosing a port that no listener has and no other service is about to take.

use std::io;
use std::ops::RangeInclusive;

use tenure_sys::fd::OwnedFd;
use tenure_sys::log::LogFailure;
use tenure_sys::sockets;

use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{Name, stable_hash};
use crate::store::Store;
use crate::store::services::{PortHold, ServiceFolder};

/// Above the ports that browsers refuse and most tools default to, and below Linux's ephemeral range.
const PREFERRED: RangeInclusive<u16> = 20_000..=32_767;
// A caller and the keeper that it starts each have a claim, so that the two can overlap.
const STARTING: &str = "starting";
const RUNNING: &str = "running";

pub(crate) struct Reservation {
    pub port: u16,
    pub hold: PortHold,
    /// Keeps the services of other state folders off the port, until its keeper has a claim of its own.
    pub claim: Option<OwnedFd>,
}

/// Reserves the `wanted` port if it is free, else the service's last port, else one outside the ephemeral range.
pub(crate) fn reserve(
    store: &Store,
    folder: &ServiceFolder,
    network: Option<&Name>,
    wanted: Option<u16>,
) -> Result<Reservation> {
    let listeners = sockets::listeners(None).log_failure().unwrap_or_default();
    let seed = stable_hash(folder.path().as_os_str().as_encoded_bytes().iter().copied());
    let preferred = [wanted, folder.last_port()];
    for port in preferred.into_iter().flatten().chain(candidates(seed, sockets::ephemeral_ports())) {
        if listeners.iter().any(|listener| listener.address.port() == port) {
            continue;
        }
        // The port is held before the trial bind, so that the trial never collides with another service's real bind.
        let Some(hold) = store.hold_port(network, port).cannot("reserve a port")? else { continue };
        let Ok(claim) = try_claim(port, STARTING) else { continue };
        if try_claim(port, RUNNING).is_ok() && !sockets::is_bound(port) {
            return Ok(Reservation { port, hold, claim });
        }
    }
    Err(Error::failed("no port is free; stop a service that is no longer needed"))
}

/// For a service's keeper. The caller's claim ends with the start, and a server may listen later, or again.
pub(crate) fn claim_while_running(port: u16) -> Option<OwnedFd> {
    try_claim(port, RUNNING).log_failure().flatten()
}

/// It fails only if another has the claim. A sandbox may deny Unix sockets, and then there is none.
fn try_claim(port: u16, purpose: &str) -> io::Result<Option<OwnedFd>> {
    match sockets::claim_port(port, purpose) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        claim => Ok(claim.log_failure().flatten()),
    }
}

/// Each name starts its search somewhere else, so a port that was just freed is seldom reused.
fn candidates(seed: u64, ephemeral: RangeInclusive<u16>) -> impl Iterator<Item = u16> {
    let (low, high) = PREFERRED.into_inner();
    let first = low + (seed % u64::from(high - low)) as u16;
    let outside = (first..=high).chain(low..first).chain(10_100..low).chain(high + 1..=u16::MAX);
    // A machine may have made every port ephemeral.
    outside.filter(move |port| !ephemeral.contains(port)).chain(first..=high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ephemeral_ports_are_the_last_resort() {
        assert!(candidates(7, 15_000..=60_999).take(5000).all(|port| !(15_000..=60_999).contains(&port)));
        assert!(candidates(7, 1024..=65_535).next().is_some());
    }

    #[test]
    fn a_reserved_port_is_not_given_again_until_it_is_let_go() {
        let (_folder, store) = crate::store::scratch();
        let folder = store.service_folder(&"a".parse().unwrap(), &"web".parse().unwrap(), None);
        let first = reserve(&store, &folder, None, None).unwrap();
        assert_ne!(reserve(&store, &folder, None, Some(first.port)).unwrap().port, first.port);
        let port = first.port;
        drop(first);
        assert!(store.hold_port(None, port).unwrap().is_some());
    }

    #[test]
    fn on_linux_it_is_not_given_in_another_state_folder() {
        let ((_one, store), (_other, rival)) = (crate::store::scratch(), crate::store::scratch());
        let folder = store.service_folder(&"a".parse().unwrap(), &"web".parse().unwrap(), None);
        let first = reserve(&store, &folder, None, None).unwrap();
        let second = reserve(&rival, &folder, None, Some(first.port)).unwrap();
        assert_eq!(second.port != first.port, tenure_sys::IS_LINUX);
    }
}
