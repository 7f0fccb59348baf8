//! What the references of a `tenure.toml` stand for now. None is ever filled in with a port that somebody else holds.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use tenure_sys::log::LogFailure;

use super::caller::Caller;
use super::config::{Address, Definition, Project, Template, Variables};
use super::proxy::stable;
use super::{listening, network, places};
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::record::{Kind, Record};
use crate::model::url::UrlTemplate;
use crate::net::presence::{self, Presence};
use crate::net::{allocate, url};
use crate::store::Store;
use crate::store::live::Live;

/// No development server has this port, and none will take it later.
const DISCARD_PORT: u16 = 9;

pub(super) type Addresses = BTreeMap<Name, Address>;

/// Whether the address that a reference gets leads to its service.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Availability {
    Live,
    /// It has the address that it will be offered.
    NotRunning,
    /// Somebody else has this port of its, so it has an address where nothing listens.
    PortTaken(u16),
    /// It is in another network, so it has an address where nothing listens.
    Elsewhere,
}

/// Where a service that does not listen yet is expected to.
pub(super) fn expected(project: &Project, name: &Name, port: u16) -> Address {
    match project.url_of(name) {
        Some(template) => Address::new(template, port),
        None => Address::new(&UrlTemplate::plain(Ipv4Addr::LOCALHOST.into()), port),
    }
}

/// The address of a service that was seen to listen. The `url` is the file's, which is what freshness is judged by.
pub(super) fn seen(store: &Store, project: &Project, name: &Name, service: &Live, found: SocketAddr) -> Address {
    Address::new(&url::checked(store, service, project.url_of(name), found), found.port())
}

/// Where a service that has just been started or joined listens, or is expected to.
pub(super) fn of_record(store: &Store, project: &Project, record: &Record) -> Option<Address> {
    let name = record.name.as_ref()?;
    if record.kind == Kind::Service
        && let Some(Some(entry)) = store.entry(&record.id).log_failure()
        && let Some(found) = presence::address_of(store, &entry.live)
    {
        return Some(seen(store, project, name, &entry.live, found));
    }
    record.port().map(|port| expected(project, name, port))
}

/// The address of a service that the caller is not starting.
pub(super) fn look_up(caller: &Caller, project: &Project, name: &Name) -> Result<(Address, Availability)> {
    let store = caller.store()?;
    let folder = store.service_folder(caller.scope(), name, Some(&project.place()));
    let instead_of = |taken: u16| {
        let port = allocate::reserve(store, &folder, network::current(caller).as_ref(), None)?.port;
        Ok((expected(project, name, port), Availability::PortTaken(taken)))
    };
    // This is read first. A start that ends in between has made its service live.
    let offered = if folder.is_locked() { folder.last_port() } else { None };
    let is_it = |live: &Live| places::is_service_named(live, name);
    if let Some(service) = places::live_in_place(caller, project)?.into_iter().find(is_it) {
        if !network::can_command_reach(caller, &service) {
            return Ok((expected(project, name, DISCARD_PORT), Availability::Elsewhere));
        }
        let presence = presence::of(store, &service);
        if let Some(found) = presence.address() {
            return Ok((seen(store, project, name, &service, found), Availability::Live));
        }
        if let Some(port) = presence.last_address().map(|last| last.port()).or(service.record.port()) {
            // A service that is starting may have opened its port since the look above.
            let is_taken = !matches!(presence, Presence::Unseen(_))
                && listening::is_taken(port)
                && presence::of(store, &service).address().is_none();
            return if is_taken { instead_of(port) } else { Ok((expected(project, name, port), Availability::Live)) };
        }
    }
    let service = project.get(name).and_then(|definition| definition.spec.service.as_ref());
    let wanted = service.and_then(|service| service.port);
    let port = match (wanted, offered) {
        (Some(port), _) if service.is_some_and(|service| service.strict_port) => {
            if listening::is_taken(port) {
                return instead_of(port);
            }
            port
        }
        // An `up` has reserved this port for it, and is waiting for what it needs.
        (_, Some(port)) if !listening::is_taken(port) => port,
        _ => allocate::reserve(store, &folder, network::current(caller).as_ref(), wanted)?.port,
    };
    folder.remember_port(port);
    Ok((expected(project, name, port), Availability::NotRunning))
}

/// Warns of a variable that an env file makes from `${PORT}`, unless that is the port of the service that it is about.
///
/// `entry` is the one that gets the variables. `port_of` gives a service's port, where that is known.
pub(super) fn warn_of_other_port(
    caller: &Caller,
    project: &Project,
    entry: Option<&Name>,
    variables: &Variables,
    port_of: impl Fn(&Name) -> Option<u16>,
) {
    let last_made = |is_top_level| variables.made_from_port.iter().rfind(|made| made.is_top_level == is_top_level);
    let has_that_port = |service: &Definition, port: Option<u16>| {
        let wanted = service.spec.service.as_ref().and_then(|service| service.port);
        wanted.is_some() && wanted == port && port_of(&service.name).is_none_or(|actual| Some(actual) == wanted)
    };
    if let Some(made) = last_made(true)
        && !project.services.iter().any(|service| has_that_port(service, made.port))
    {
        let (key, file) = (&made.variable, made.file.display());
        caller.warn(format!(
            "{file} makes {key} from ${{PORT}}, but each service gets another port; set {key} in [env], with \
             {{NAME.port}}"
        ));
    }
    if let Some(made) = last_made(false)
        && let Some(service) = entry.and_then(|name| project.service(name))
        && !has_that_port(service, made.port)
    {
        let (key, file, name) = (&made.variable, made.file.display(), &service.name);
        caller.warn(format!(
            "{file} makes {key} from ${{PORT}}, but {name} gets another port; set {key} in its `env`, with {{port}}"
        ));
    }
}

/// `users` is what has been given another address in its place.
pub(super) fn warn_of_taken_port(caller: &Caller, service: &Name, port: u16, users: &str) {
    caller.warn(format!(
        "somebody else has {service}'s port {port}, so an address where nothing listens is given to {users}; see \
         `tenure port {port}`"
    ));
}

/// The stable URLs that these templates refer to. If there is any, this starts the proxy.
pub(super) fn stable_urls<'a>(
    caller: &Caller,
    project: &Project,
    templates: impl Iterator<Item = &'a Template>,
) -> Result<BTreeMap<Name, String>> {
    let mut urls = BTreeMap::new();
    for name in templates.flat_map(Template::stable_references) {
        if !urls.contains_key(name) {
            urls.insert(name.clone(), stable::url_in_project(caller, project, name)?);
        }
    }
    Ok(urls)
}
