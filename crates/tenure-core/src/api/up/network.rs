//! A stack is in one network as a whole, or its services could not reach each other.

use super::unit;
use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::{network, places, sharing};
use crate::model::error::{Error, Result};
use crate::model::network::{PrivatePorts, shared_and_wanted};
use crate::model::record::Kind;
use crate::model::spec::Spec;
use crate::store::live::Live;

/// Moves this process to the private network that the stack's live services are in, or that any entry asks for.
pub(in crate::api) fn enter_network(caller: &Caller, project: &Project) -> Result<()> {
    // An entry with a mistake is refused later, if it is to start.
    let specs: Vec<Spec> =
        project.services.iter().filter_map(|it| unit::spec_of(project, it).ok()).map(|it| it.0).collect();
    let asking = specs.iter().filter(|spec| spec.private_ports != PrivatePorts::No);
    let asking = asking.max_by_key(|spec| spec.private_ports == PrivatePorts::Required);
    let is_private = asking.is_some() || network::current(caller).is_some();
    if is_private {
        check_ports(&specs)?;
    } else if !caller.store()?.has_had_networks() {
        return Ok(());
    }
    let live = live_services(caller, project)?;
    if let Some(private) = live.iter().find(|service| service.network.is_some()) {
        return network::follow(caller, private);
    }
    if let Some(spec) = asking {
        let request =
            Spec { private_ports: spec.private_ports, best_effort: spec.best_effort, ..Spec::new(Vec::new()) };
        network::admit(caller, &request)?;
    }
    match live.first() {
        Some(outside) if network::current(caller).is_some() => Err(Error::failed(format!(
            "{} is running outside the private network, where the rest of the stack could not reach it: \
             `tenure down` first, or leave out private ports",
            outside.record.title()
        ))),
        _ => Ok(()),
    }
}

fn live_services(caller: &Caller, project: &Project) -> Result<Vec<Live>> {
    let session =
        if project.is_worktree_stack() { sharing::session_of(project.folder()) } else { caller.scope().clone() };
    let (place, mut services) = (project.place(), Vec::new());
    for entry in caller.store()?.entries()? {
        let record = &entry.live.record;
        let is_of_file =
            record.kind == Kind::Service && record.name.as_ref().is_some_and(|name| project.get(name).is_some());
        if entry.guarded && is_of_file && record.session == session && places::is_in(&entry.live, &place) {
            services.push(entry.live);
        }
    }
    Ok(services)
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
