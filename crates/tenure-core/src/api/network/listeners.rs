//! What listens in the private networks, and the URLs at which a person reaches it from outside.

use std::collections::BTreeMap;

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::owner::owner_of;
use super::{NO_HOLDER, can_reach, current, start};
use crate::api::caller::Caller;
use crate::api::proxy;
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::network as rules;
use crate::model::process::Pid;
use crate::model::record::Record;
use crate::model::route::Route;
use crate::model::stack;
use crate::net::owner::{self, Holder};
use crate::net::private::Network;
use crate::net::protocol;
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::store::services::Note;

/// A port on which a workload listens in a private network.
pub struct PrivateListener {
    pub port: u16,
    pub workload: Record,
    /// The name of the process that has the socket.
    pub program: String,
    /// `None` if that program is known to speak something else than HTTP.
    pub route: Option<Route>,
}

/// The listeners of those workloads that `is_wanted` picks. `entries` are all the live workloads.
pub(in crate::api) fn among(
    store: &Store,
    entries: &[Entry],
    is_wanted: impl Fn(&Record) -> bool,
) -> Vec<PrivateListener> {
    let mut found = Vec::new();
    for (network, member) in one_of_each_network(entries, &is_wanted) {
        let listed = Network::of(store, member).and_then(|inside| inside.listeners(None));
        let mut listeners = listed.log_failure().unwrap_or_default();
        listeners.sort_by_key(|listener| listener.address.port());
        listeners.dedup_by_key(|listener| listener.address.port());
        for (listener, holder) in listeners.iter().zip(owner::attribute_in(Some(network), store, entries, &listeners)) {
            if let Holder::Workload { live, pid } = holder
                && is_wanted(&live.record)
                && rules::held_by(&live.record).is_none()
            {
                found.push(describe(store, network, listener.address.port(), live, pid));
            }
        }
    }
    found
}

/// For each private network that has a wanted workload, the oldest of those.
pub(in crate::api) fn one_of_each_network(
    entries: &[Entry],
    is_wanted: impl Fn(&Record) -> bool,
) -> BTreeMap<&Name, &Live> {
    let mut networks = BTreeMap::new();
    for live in entries.iter().filter(|entry| entry.guarded && is_wanted(&entry.live.record)).map(|entry| &entry.live) {
        if let Some(network) = &live.network {
            networks.entry(network).or_insert(live);
        }
    }
    networks
}

fn describe(store: &Store, network: &Name, port: u16, workload: &Live, pid: Option<Pid>) -> PrivateListener {
    let program = pid.and_then(procfs::stat).map(|stat| stat.name).unwrap_or_default();
    let route = if protocol::is_other_server(&program) { None } else { route_to(store, network, port) };
    PrivateListener { port, workload: workload.record.clone(), program, route }
}

/// The listeners of these workloads, each with its URL if it has one. That starts the proxy if need be.
pub fn of_workloads(caller: &Caller, workloads: &[&Record]) -> Result<Vec<(PrivateListener, Option<String>)>> {
    if workloads.iter().all(|record| !record.containment.private_ports) {
        return Ok(Vec::new());
    }
    let store = caller.store()?;
    let mut found = Vec::new();
    for listener in among(store, &store.entries()?, |record| workloads.iter().any(|it| it.id == record.id)) {
        let url = listener.route.as_ref().map(|route| proxy::url(caller, route, true)).transpose();
        found.push((listener, url.inspect_err(|error| caller.warn(error.to_string())).unwrap_or(None)));
    }
    Ok(found)
}

/// For a caller outside, who listens on this port in the private network of its worktree.
pub fn behind_port(caller: &Caller, port: u16) -> Option<Record> {
    let store = caller.store().ok().filter(|store| store.has_had_networks() && current(caller).is_none())?;
    let network = owner_of(caller).ok()?.0.network(procfs::realm().net_namespace);
    let inside = Network::named(store, &network).ok()?.listeners(Some(port)).ok()?;
    match owner::attribute_in(Some(&network), store, &store.entries().ok()?, &inside).first()? {
        Holder::Workload { live, .. } if rules::held_by(&live.record).is_none() => Some(live.record.clone()),
        _ => None,
    }
}

fn route_to(store: &Store, network: &Name, port: u16) -> Option<Route> {
    Some(rules::route_to(network, port, &store.network_notes(network).read(Note::NetworkPlace)?))
}

/// The URL at which a person reaches a port of the caller's private network. Nothing need listen there yet.
pub fn url_of_port(caller: &Caller, port: u16) -> Result<String> {
    let store = caller.store()?;
    let network = match current(caller) {
        Some(network) => network,
        None => owner_of(caller)?.0.network(procfs::realm().net_namespace),
    };
    let is_there =
        |it: &Entry| it.guarded && rules::held_by(&it.live.record).or(it.live.network.as_ref()) == Some(&network);
    match route_to(store, &network, port) {
        Some(route) if store.entries()?.iter().any(is_there) => {
            ensure_holder_runs(caller, &network)?;
            proxy::url(caller, &route, true)
        }
        _ => Err(Error::failed("there is no private network here; a command with --private-ports starts one")),
    }
}

/// The proxy gets in through the holder, so one that has been stopped is started again.
fn ensure_holder_runs(caller: &Caller, network: &Name) -> Result<()> {
    let is_holder = |entry: &Entry| entry.guarded && rules::held_by(&entry.live.record) == Some(network);
    if caller.store()?.entries()?.iter().any(is_holder) {
        Ok(())
    } else if procfs::realm().net_namespace == rules::host_of(network) {
        start::start_holder(caller, network, None)
    } else {
        Err(Error::failed(NO_HOLDER))
    }
}

/// The URL for a caller that is not in the service's network. `None` if the caller can use the service's own.
pub(in crate::api) fn url_across_networks(caller: &Caller, service: &Live) -> Result<Option<String>> {
    if can_reach(caller, service) {
        return Ok(None);
    }
    let (title, entries) = (service.record.title(), caller.store()?.entries()?);
    match Route::stable(&service.record) {
        Some(route) if protocol::speaks_http(&service.record, service, &entries) => {
            if let Some(network) = &service.network {
                ensure_holder_runs(caller, network)?;
            }
            proxy::url(caller, &route, stack::is_of_worktree_stack(&service.record)).map(Some)
        }
        _ if service.network.is_some() => Err(Error::failed(format!(
            "{title} has no address outside its private network: reach it with `tenure with {title} -- COMMAND`"
        ))),
        _ => Err(Error::failed(format!(
            "{title} runs outside this private network: let its port through with `tenure run --share-port N`"
        ))),
    }
}

/// The URL to show for a service that is up in another network. `None` if its own URL will do. The inner `None` means
/// that it has none here, and a line on stderr says why.
pub fn url_for_reader(caller: &Caller, service: &Record) -> Option<Option<String>> {
    let may_be_apart = service.containment.private_ports || super::is_caller_inside(caller);
    if service.lease.as_ref()?.url.is_none() || !may_be_apart {
        return None;
    }
    let live = caller.store().ok()?.entry(&service.id).log_failure()??.live;
    match url_across_networks(caller, &live) {
        Ok(url) => url.map(Some),
        Err(error) => {
            caller.inform(error.to_string());
            Some(None)
        }
    }
}
