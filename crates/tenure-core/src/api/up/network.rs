//! A stack is in one network as a whole, or its services could not reach each other.

use super::unit;
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::{network, places, sharing};
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::network::{PrivatePorts, shared_and_wanted};
use crate::model::record::Kind;
use crate::model::spec::Spec;
use crate::store::Store;
use crate::store::live::Live;

/// Moves this process to the private network that the stack's live services are in, or that any entry asks for. It
/// must have one thread, unless it is there already.
pub fn enter_network(caller: &Caller, project: &Project) -> Result<()> {
    // An entry with a mistake is refused later, if it is to start.
    let mut specs = Vec::new();
    for definition in &project.services {
        if let Ok((spec, _warnings)) = unit::spec_of(project, definition) {
            specs.push(spec);
        }
    }
    // An entry that requires private ports counts before one that only prefers them.
    let asking = specs.iter().filter(|spec| spec.private_ports != PrivatePorts::No);
    let asking = asking.max_by_key(|spec| spec.private_ports == PrivatePorts::Required);
    let is_private = asking.is_some() || network::current(caller).is_some();
    if is_private {
        check_ports(&specs)?;
    } else if !caller.store()?.has_had_networks() {
        return Ok(());
    }
    let live = live_services(&sharing::enter(caller, project)?, project)?;
    if let Some(private) = live.iter().find(|service| service.network.is_some()) {
        network::follow(caller, private)?;
    } else if let Some(spec) = asking {
        let request =
            Spec { private_ports: spec.private_ports, best_effort: spec.best_effort, ..Spec::new(Vec::new()) };
        network::admit(caller, &request)?;
    }
    let current = network::current(caller);
    match live.iter().find(|service| service.network != current) {
        Some(outside) => Err(Error::failed(format!(
            "{} is running outside the private network, where the rest of the stack could not reach it: \
             `tenure down` first, or leave out private ports",
            outside.record.title()
        ))),
        None => Ok(()),
    }
}

pub(super) fn is_asked_for(project: &Project, definition: &Definition) -> bool {
    unit::spec_of(project, definition).is_ok_and(|(spec, _)| spec.private_ports != PrivatePorts::No)
}

/// For a `serve` of one of the file's names: moves this process to where the rest of that stack is.
pub(in crate::api) fn follow_stack(caller: &Caller, name: &Name) -> Result<()> {
    if caller.store().is_ok_and(Store::has_had_networks)
        && let Ok(Some(project)) = Project::in_use(caller)
        && project.get(name).is_some()
        && let Some(private) = live_services(caller, &project)?.iter().find(|service| service.network.is_some())
    {
        network::follow(caller, private)?;
    }
    Ok(())
}

fn live_services(caller: &Caller, project: &Project) -> Result<Vec<Live>> {
    let mut live = places::live_in_place(caller, project)?;
    let is_in_file = |name: &Name| project.get(name).is_some();
    live.retain(|live| live.record.kind == Kind::Service && live.record.name.as_ref().is_some_and(is_in_file));
    Ok(live)
}

fn check_ports(specs: &[Spec]) -> Result<()> {
    for spec in specs {
        if let Some((name, port)) = spec.name.as_ref().zip(spec.service.as_ref().and_then(|service| service.port))
            && specs.iter().any(|other| other.share_ports.contains(&port))
        {
            return Err(shared_and_wanted(port, name.as_str()));
        }
    }
    Ok(())
}
