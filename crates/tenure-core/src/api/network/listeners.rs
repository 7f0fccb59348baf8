//! What listens in the private networks, and the URLs at which a person reaches it from outside.

use std::collections::BTreeMap;
use std::path::Path;

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::{can_reach, current, enter};
use crate::api::caller::Caller;
use crate::api::proxy::{self, stable};
use crate::model::error::{Error, Result};
use crate::model::names::{Name, SessionName};
use crate::model::network as rules;
use crate::model::process::Pid;
use crate::model::record::Record;
use crate::model::route::Route;
use crate::net::owner::{self, Holder};
use crate::net::private::Network;
use crate::net::protocol;
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::workspace::place;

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
        let members: Vec<Entry> =
            entries.iter().filter(|it| it.live.network.as_ref() == Some(network)).cloned().collect();
        for (listener, holder) in listeners.iter().zip(owner::attribute(store, &members, &listeners)) {
            if let Holder::Workload { live, pid } = holder
                && is_wanted(&live.record)
            {
                found.push(describe(network, listener.address.port(), live, pid, oldest(&members)));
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

fn oldest(members: &[Entry]) -> Option<&Live> {
    members.first().map(|entry| &entry.live)
}

fn describe(network: &Name, port: u16, workload: &Live, pid: Option<Pid>, oldest: Option<&Live>) -> PrivateListener {
    let program = pid.and_then(procfs::stat).map(|stat| stat.name).unwrap_or_default();
    let folder = oldest.unwrap_or(workload).record.cwd.as_deref().filter(|_| !protocol::is_other_server(&program));
    let route = folder.and_then(|folder| route_to(network, port, Path::new(folder)));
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
        let url = listener.route.as_ref().map(|route| proxy::url_of(caller, route, true)).transpose();
        found.push((listener, url.inspect_err(|error| caller.warn(error.to_string())).unwrap_or(None)));
    }
    Ok(found)
}

/// The route to a port of the network whose workloads run in `folder`.
fn route_to(network: &Name, port: u16, folder: &Path) -> Option<Route> {
    let place = place::around(folder);
    // A submodule has the network of the worktree that it is in.
    let place = place.git.as_ref().map_or(place.clone(), |git| place::at(Path::new(&git.worktree.path)));
    Some(Route {
        session: SessionName::shared(),
        name: format!("port-{port}").parse().ok()?,
        place: Some(place.remembered()),
        pin: None,
        private_port: Some((network.clone(), port)),
    })
}

/// The URL at which a person reaches a port of the caller's private network. Nothing need listen there yet.
pub fn url_of_port(caller: &Caller, port: u16) -> Result<String> {
    let (folder, entries) = (caller.folder(), caller.store()?.entries()?);
    let network = match current(caller) {
        Some(network) => network,
        None => enter::owner_of(caller, &folder)?.network(),
    };
    let is_holder = |entry: &Entry| entry.guarded && rules::held_by(&entry.live.record) == Some(&network);
    if !entries.iter().any(is_holder) {
        return Err(Error::failed("there is no private network here; a command with --private-ports starts one"));
    }
    let member = entries.iter().find(|entry| entry.live.network.as_ref() == Some(&network));
    let folder = member.and_then(|entry| entry.live.record.cwd.as_deref()).map_or(folder.as_path(), Path::new);
    let route = route_to(&network, port, folder).ok_or_else(|| Error::system("the port has no name"))?;
    proxy::url_of(caller, &route, true)
}

/// The URL for a caller that is not in the service's network. `None` if the caller can use the service's own.
pub(in crate::api) fn url_from_afar(caller: &Caller, service: &Live) -> Result<Option<String>> {
    if can_reach(caller, service) {
        return Ok(None);
    }
    let (title, entries) = (service.record.title(), caller.store()?.entries()?);
    match Route::stable(&service.record) {
        Some(route) if protocol::speaks_http(&service.record, service, &entries) => {
            proxy::url_of(caller, &route, stable::is_in_stack(service)).map(Some)
        }
        _ if service.network.is_some() => Err(Error::failed(format!(
            "{title} has no address outside its private network: reach it with `tenure with {title} -- COMMAND`"
        ))),
        _ => Err(Error::failed(format!(
            "{title} runs outside this private network: let its port through with `tenure run --share-port N`"
        ))),
    }
}

/// [`url_from_afar`] for a service that is up, whatever becomes of its URL. The inner `None` means that it has none here.
pub fn url_for_reader(caller: &Caller, service: &Record) -> Option<Option<String>> {
    if service.lease.as_ref()?.url.is_none() || !(service.containment.private_ports || super::is_caller_inside(caller))
    {
        return None;
    }
    let live = caller.store().ok()?.entry(&service.id).log_failure()??.live;
    match url_from_afar(caller, &live) {
        Ok(url) => url.map(Some),
        Err(error) => {
            caller.inform(error.to_string());
            Some(None)
        }
    }
}
