//! Finding the owner of each listener on a port.

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

use super::{Attributed, Owner};
use crate::api::caller::Caller;
use crate::api::{network, sweep};
use crate::backend::{Forwarded, os};
use crate::net::owner::{self, Holder};
use crate::store::live::{Entry, Live};

const MAX_LOOKS: usize = 4;

/// Finds the owners of the listeners on a port, and adds those that are known to be out of sight.
pub(super) fn attribute(caller: &Caller, port: u16, listeners: &[Listener]) -> Vec<Attributed> {
    for _ in 1..MAX_LOOKS {
        let (attributed, has_lost_keeper) = attribute_once(caller, port, listeners);
        if !has_lost_keeper || attributed.iter().all(|listener| listener.owner != Owner::Unknown) {
            return attributed;
        }
    }
    attribute_once(caller, port, listeners).0
}

/// Also returns whether a keeper has died meanwhile. Its tree could not be read then, and the next look finds it ended.
fn attribute_once(caller: &Caller, port: u16, listeners: &[Listener]) -> (Vec<Attributed>, bool) {
    let inventory = caller.store().and_then(|store| Ok((store, sweep::inventory(store)?)));
    let Some((store, entries)) = inventory.log_failure() else {
        return (listeners.iter().map(|listener| Attributed::new(Some(listener), Owner::Unknown)).collect(), false);
    };
    let holders = owner::attribute(store, &entries, listeners);
    let has_lost_keeper =
        holders.iter().any(|holder| matches!(holder, Holder::Unknown)) && entries.iter().any(has_dead_keeper);
    let (mut still_open, mut may_be_dying) = (None, false);
    if !holders.iter().all(|holder| matches!(holder, Holder::Workload { .. })) {
        may_be_dying = !owner::wait_for_dying(&entries, listeners);
        // The sweep, or the server itself, may have closed a socket since it was listed.
        still_open = sockets::listeners(Some(port)).log_failure();
    }
    let mut attributed = Vec::new();
    for (listener, holder) in listeners.iter().zip(holders) {
        let owned_by = |owner| Attributed::new(Some(listener), owner);
        attributed.push(match holder {
            Holder::Workload { live, pid } => {
                let owner = if caller.has_authority_over(&live.record.session) { Owner::Mine } else { Owner::Other };
                owned_by(owner).of(live, pid)
            }
            _ if still_open.as_ref().is_some_and(|open| !open.contains(listener)) => continue,
            Holder::Nobody if may_be_dying || os::is_container_engines(listener) => owned_by(Owner::Unknown),
            Holder::Nobody => owned_by(Owner::Unmanaged),
            Holder::Unknown => owned_by(Owner::Unknown),
        });
    }
    // A private network has ports of its own, which say nothing of anybody else's.
    if network::current(caller).is_none() {
        add_forwarded(&mut attributed, port);
        for Entry { live, .. } in &entries {
            if live.network.is_none() && live.record.port() == Some(port) && !listens_in_sight(live) {
                attributed.push(Attributed::new(None, Owner::Unknown).of(live, None));
            }
        }
    }
    (attributed, has_lost_keeper)
}

fn has_dead_keeper(Entry { live, guarded, .. }: &Entry) -> bool {
    *guarded && live.realm.same_pids(procfs::realm()) && live.keeper.is_some_and(|keeper| !procfs::is_running(keeper))
}

/// Whether the workload's listeners are among those of this process's network namespace.
fn listens_in_sight(live: &Live) -> bool {
    let here = procfs::realm().net_namespace;
    let is_here = live.realm.net_namespace == here;
    match &live.container {
        Some(container) => container.net_namespace == here || (is_here && !container.published.is_empty()),
        None => is_here,
    }
}

/// Adds what the container engine forwards from this port. Its owner is unknown, unless the container is a workload's.
fn add_forwarded(listeners: &mut Vec<Attributed>, port: u16) {
    if !listeners.is_empty() && listeners.iter().all(|listener| listener.live.is_some()) {
        return;
    }
    let all = match os::forwarded(port) {
        Ok(all) => all,
        Err(cause) => {
            if listeners.is_empty() {
                listeners.push(Attributed::in_doubt(cause.to_string()));
            }
            return;
        }
    };
    for Forwarded { address, container } in all {
        let unknown = Attributed { address, container: Some(container), ..Attributed::new(None, Owner::Unknown) };
        match listeners.iter_mut().find(|listener| listener.address == unknown.address) {
            Some(known) if known.live.is_some() => {}
            Some(proxy) => *proxy = unknown,
            None => listeners.push(unknown),
        }
    }
}
