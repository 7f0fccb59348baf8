//! Binding a run to the services that it tests.

use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::config::Project;
use super::find::{self, Target};
use super::{lease, proxy};
use crate::keeper::Attachments;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Name;
use crate::model::route::Route;
use crate::net::address;
use crate::net::binding::Binding;
use crate::store::live::Live;
use crate::store::mailbox::Request;
use crate::sys::process::Alone;
use crate::sys::{helper, procfs};

const MAX_SERVICES: usize = 32;

pub(crate) struct Wanted {
    pub names: Vec<Name>,
    pub pinned: bool,
    pub require_marker: bool,
}

#[derive(Serialize, Deserialize)]
struct Bound {
    binding: Binding,
    url: Option<String>,
}

impl Wanted {
    /// Drops repeats, and refuses names that would share their variables.
    pub fn checked(self) -> Result<Self> {
        let variable = |name: &Name| lease::variables(name.as_str(), "", 0)[0].0.clone();
        let mut names: Vec<Name> = Vec::new();
        for name in self.names {
            match names.iter().find(|other| variable(other) == variable(&name)) {
                Some(other) if *other == name => {}
                Some(other) => {
                    return Err(Error::usage(format!(
                        "{other} and {name} would both be {}: rename one",
                        variable(&name)
                    )));
                }
                None if names.len() == MAX_SERVICES => {
                    return Err(Error::usage(format!("a run can be bound to at most {MAX_SERVICES} services")));
                }
                None => names.push(name),
            }
        }
        Ok(Self { names, ..self })
    }
}

/// The names that are not live and that `tenure.toml` can start. The file is read only if some are not live.
pub(crate) fn startable(caller: &Caller, wanted: &Wanted) -> Result<Option<(Project, Vec<Name>)>> {
    let is_missing = |name: &&Name| find::live_service(caller, &Target::Name((*name).clone())).is_err();
    let mut missing: Vec<Name> = wanted.names.iter().filter(is_missing).cloned().collect();
    let project = if missing.is_empty() { None } else { Project::find()? };
    missing.retain(|name| project.as_ref().is_some_and(|project| project.get(name).is_some()));
    Ok(project.filter(|_| !missing.is_empty()).map(|project| (project, missing)))
}

/// Exports the services' URLs, and returns what front needs to watch them.
pub(crate) fn attach(caller: &Caller, wanted: &Wanted) -> Result<Attachments> {
    let store = caller.store()?;
    let alone = procfs::own_stat().and_then(|own| Alone::check(&own)).cannot("start a keeper")?;
    // Starting the proxy leaves a thread behind, and this process is about to become a front.
    let bound = helper::apart(alone, c"tenure-with", || bind_all(caller, wanted)).cannot("look for the services")??;
    let mut attachments = Attachments::default();
    for Bound { mut binding, url } in bound {
        let name = binding.attribution.name.clone();
        let place = url.zip(binding.address);
        let (url, port) = place.as_ref().map_or(("", 0), |(url, address)| (url, address.port()));
        // Without an address, what an enclosing run exported must not stand in for one.
        for (variable, value) in lease::variables(name.as_str(), url, port) {
            alone.set_variable(&variable, place.as_ref().map(|_| value.as_ref()));
        }
        // Tests can write, so they are not sent to a port that is somebody else's.
        if let Some(why) = binding.rejection() {
            attachments.refusal.get_or_insert(Error::failed(format!("cannot run against {name}: {why}")).into());
            binding.attribution = binding.clone().conclude(store);
        }
        attachments.bindings.push(binding);
    }
    Ok(attachments)
}

fn bind_all(caller: &Caller, wanted: &Wanted) -> Result<Vec<Bound>> {
    let store = caller.store()?;
    let bind = |name: &Name| {
        let service = ready_service(caller, name)?;
        let route = Route::pinned(&service.record).filter(|_| wanted.pinned);
        let pinned_url = route.as_ref().map(|route| proxy::url(caller, route)).transpose()?;
        let mut binding = Binding::new(store, name.clone(), &service);
        if wanted.require_marker {
            binding.require_marker();
        }
        route.into_iter().for_each(|route| binding.require_request(store, route.label()));
        Ok(Bound { url: pinned_url.or(binding.address.map(address::url)), binding })
    };
    wanted.names.iter().map(bind).collect()
}

/// Waits out a start or a restart that is under way.
fn ready_service(caller: &Caller, name: &Name) -> Result<Live> {
    let target = Target::Name(name.clone());
    let service = find::live_service(caller, &target)?.live;
    if service.ready {
        return Ok(service);
    }
    caller.store()?.ask_until_ready(&service, Request::AwaitReady).cannot(format_args!("reach {name}"))?;
    Some(find::live_service(caller, &target)?.live)
        .filter(|service| service.ready)
        .ok_or_else(|| Error::failed(format!("{name} did not become ready; see `tenure logs {name}`")))
}
