//! Running a task where a service runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::caller::Caller;
use super::config::{Definition, Project};
use super::find::{self, Target};
use super::fresh::{self, Assessor};
use super::references::Addresses;
use super::variables::Unfilled;
use super::{lease, network, run, sandbox, threads, with};
use crate::backend;
use crate::model::container::{ContainerSpec, Exec};
use crate::model::error::{Cannot, Error, ErrorKind, Result};
use crate::model::network::PrivatePorts;
use crate::model::record::Containment;
use crate::model::spec::Spec;
use crate::model::text::fill_port;
use crate::net::presence;
use crate::plan::Plan;
use crate::store::live::Live;
use crate::workspace::place;

/// A variable that the caller has named. Without a value it has the caller's own.
type Variable = (String, Option<String>);

/// Plans a task with the service's variables, and moves this process to the service's folder, or from there to `cwd`.
pub fn enter(
    caller: &Caller,
    target: &Target,
    mut spec: Spec,
    cwd: Option<&Path>,
    named: Vec<Variable>,
) -> Result<Plan> {
    if spec.container.is_some() {
        return Err(Error::usage("exec runs where the service does: leave out --image, or use `tenure with`"));
    }
    let service = lease::restartable(caller, "exec in", target).map_err(|error| explain_absence(target, error))?;
    if backend::runs_in_container(&service) {
        return enter_container(caller, &service, spec, cwd, named);
    }
    let project = Assessor::new(caller)?.project_of(&service)?;
    let entry = project.as_ref().zip(service.record.name.as_ref()).and_then(|(project, name)| project.get(name));
    network::go_beside(caller, &service, &mut spec)?;
    sandbox::check_reach(caller, &service).map_err(|why| Error::usage(why.to_string()))?;
    check_reach(&service).map_err(|why| why.prefixed(format_args!("cannot exec in {target}")))?;
    let folder = folder_of(&service, entry)?;
    let mut plan = run::plan(caller, spec)?;
    network::check_is_beside(caller, &service).map_err(|why| Error::usage(why.to_string()))?;
    with::hide_passwords(caller, &mut plan);

    let mut owner = caller.working_in(&service.record.session);
    let unfilled = match project.as_ref().zip(entry) {
        Some((project, entry)) => Some(Unfilled::of_entry(owner, project, entry)?),
        None => {
            owner.folder = Some(folder.clone());
            Unfilled::of_callers_file(&owner)?
        }
    };
    // The service's own port is set below, so that of an env file need not be looked at.
    let mut variables = BTreeMap::from([("PORT".into(), String::new())]);
    if let Some(unfilled) = unfilled {
        unfilled.fill(Addresses::new(), &mut variables)?;
    }
    let port = presence::offered_port(&service).map(|port| port.to_string());
    for (name, value) in variables {
        plan.environment.set(name, fill_port(&value, port.as_deref().unwrap_or("{port}")));
    }
    plan.environment.change("PORT", port);
    for (name, value) in named {
        if let Some(value) = value.map(OsString::from).or_else(|| std::env::var_os(&name)) {
            plan.environment.set(name, value);
        }
    }
    let folder = cwd.map_or(folder.clone(), |cwd| folder.join(cwd));
    plan.environment.set("PWD", &folder);
    // A server that this task starts must not pass for the service, also if the caller itself has the marker.
    plan.environment.remove("TENURE_MARKER");

    match std::env::set_current_dir(&folder) {
        Err(cause) if cwd.is_some() => {
            return Err(Error::usage(format!("--cwd: cannot enter {}: {cause}", folder.display())));
        }
        entered => entered.cannot(format_args!("enter {}", folder.display()))?,
    }
    threads::await_single_for_front()?;
    Ok(plan)
}

/// The caller's variables would mean nothing in there, and may be secret. So the task has the service's, and the `named`.
fn enter_container(
    caller: &Caller,
    service: &Live,
    mut spec: Spec,
    cwd: Option<&Path>,
    named: Vec<Variable>,
) -> Result<Plan> {
    sandbox::check_restart(service).map_err(|_| {
        Error::denied(format!("cannot exec in {}: its container is outside this sandbox", service.record.title()))
    })?;
    let Containment { backend, limits, .. } = service.record.containment;
    let Some(relay_folder) = backend::os::relay_folder(caller.store()?, service) else {
        return Err(Error::usage("it runs in a container, which this system can't reach"));
    };
    let exec = Exec { relay_folder, backend, limits, variables: named, folder: cwd.map(PathBuf::from) };
    // The container has its own network already.
    (spec.container, spec.private_ports) = (Some(ContainerSpec::Exec(exec)), PrivatePorts::No);
    spec.check()?;
    let mut plan = run::plan(caller, spec)?;
    with::hide_passwords(caller, &mut plan);
    threads::await_single_for_front()?;
    Ok(plan)
}

/// The file says more than the live workloads do about a name that is not among them.
fn explain_absence(target: &Target, error: Error) -> Error {
    let Target::Name(name) = target else { return error };
    let project = Project::require().log_failure();
    match project.as_ref().and_then(|project| project.get(name)) {
        Some(_) if error.kind() != ErrorKind::Failed => error,
        Some(entry) if entry.is_step() => find::not_a_service(name),
        Some(_) => Error::failed(format!("{name} is not running; `tenure up {name}` starts it")),
        None => error,
    }
}

/// Refuses a service whose surroundings the caller's own child would not share.
fn check_reach(service: &Live) -> Result<()> {
    if service.realm.net_namespace != procfs::realm().net_namespace {
        return Err(Error::usage("it runs in another network namespace, and the command would run in this one"));
    }
    if service.kept {
        return Err(Error::usage("it was kept from a task, so its folder and variables are not known"));
    }
    Ok(())
}

/// The folder that the service runs in. If that has been moved or replaced, it is the one that a restart would take.
fn folder_of(service: &Live, entry: Option<&Definition>) -> Result<PathBuf> {
    match (&service.origin, &service.snapshot, entry) {
        (Some(origin), Some(snapshot), _) if entry.is_none() || place::is_in_place(&snapshot.folder) => {
            Ok(fresh::folder_of(origin, snapshot))
        }
        (_, _, Some(entry)) => entry.folder(),
        _ => service.record.cwd.as_ref().map(PathBuf::from).ok_or_else(|| Error::failed("its folder is not known")),
    }
}
