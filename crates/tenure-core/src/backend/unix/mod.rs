//! The back ends of Linux and macOS, and what depends on the system rather than on one of them.

mod enclosing;
mod probe;
mod trial;

use std::path::PathBuf;

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

pub(crate) use self::enclosing::enclosing;
pub(crate) use self::probe::ProbeRunner;
pub(super) use self::trial::add_checks;
use super::cgroup::{CgroupDriver, cgroupfs, pending};
use super::container::inside;
use super::darwin::DarwinDriver;
pub(crate) use super::docker::host_ports::{forwarded, is_container_engines};
use super::docker::{self, DockerDriver};
use super::exec::{self, ExecDriver};
pub(crate) use super::kubernetes::pod::is_bridge;
pub(crate) use super::kubernetes::proxy::describe_holder as shared_helper;
use super::kubernetes::{self, KubernetesDriver};
use super::subreaper::Subreaper;
use super::systemd::SystemdDriver;
use super::trial::Check;
use super::{Driver, OUTSIDE_THE_SANDBOX};
use crate::model::names::SessionName;
use crate::model::process::Pid;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;

/// A workload gets the first that accepts it. `CgroupDriver` accepts all that name no back end, so a new default goes
/// before it. After a crash, the first that finds evidence of its own recovers it.
pub(super) const DRIVERS: &[&dyn Driver] =
    &[&DarwinDriver, &ExecDriver, &KubernetesDriver, &DockerDriver, &SystemdDriver, &CgroupDriver, &Subreaper];

/// Runs a role that belongs to a back end. It returns only if there is no such role here.
pub(crate) fn run_role(role: Role, argument: &str) {
    match role {
        Role::ContainerRelay => docker::relay::run(argument),
        Role::ContainerInit => docker::init::run(argument),
        Role::PodRelay => kubernetes::relay::run(argument),
        Role::PodInit => kubernetes::pod::run(argument),
        Role::ProxyHolder => kubernetes::proxy::holder::run(argument),
        Role::ExecRelay => exec::relay::run(argument),
        Role::ExecInit => inside::exec::run(argument),
        _ => {}
    }
}

/// Where `tenure exec` reaches the relay of a service that runs in a container.
pub(crate) fn relay_folder(store: &Store, service: &Live) -> Option<PathBuf> {
    Some(exec::folder_of(store, service))
}

/// The checks that `doctor` makes only if they are asked for, because they reach beyond this machine.
pub(crate) fn check_on_request(name: &str) -> Option<Check> {
    (name == "kubernetes").then(kubernetes::try_cluster)
}

/// For a keeper that stays on for kept programs: leaves the cgroups of the tasks around it, which those will outlive.
pub(crate) fn leave_enclosing_tasks(store: &Store, enclosing: &[Live], kept: &[&Live]) {
    // A shared program outlives the most, so its place is the outermost.
    let is_shared = |live: &Live| live.record.session == SessionName::shared();
    let Some(owner) = kept.iter().find(|live| is_shared(live)).or(kept.first()) else { return };
    if owner.tracking.is_none()
        && let Some(parent) = cgroupfs::lease_parent(enclosing, is_shared(owner))
    {
        pending::move_guard(store, &owner.record.id, &parent).log_failure();
    }
}

/// The process that a workload's orphans have as their parent.
pub(crate) fn adopter_of_orphans(live: &Live) -> Option<Pid> {
    match &live.tracking {
        Some(tracking) => Some(tracking.adopter),
        None => Some(live.keeper?.pid),
    }
}

/// A warning for a caller in something that will end, and can't grant a lease.
pub(crate) fn lease_warning(_: &Store, _: &SessionName, enclosing: &[Live]) -> Option<String> {
    let mut ancestors = procfs::ancestors();
    let is_known = |keeper| enclosing.iter().any(|live| live.keeper == Some(keeper));
    if ancestors.iter().any(|ancestor| ancestor.name == "tenure-keeper" && !is_known(ancestor.identity)) {
        return Some(
            "the lease can't last beyond the task that this command runs in, which is not in this state folder. \
             If it should, start the service outside that task"
                .into(),
        );
    }
    // An agent's sandbox may be a PID namespace that ends with the call. Nothing tells that from a container which
    // lives for weeks, so this is no refusal. Under a `session run` in this namespace, the lease is meant to end first.
    // A caller that has a policy is outside the agent's sandbox.
    let here = procfs::realm();
    if here.pid_namespace == procfs::HOST_PID_NAMESPACE
        || crate::policy::current().is_some()
        || enclosing.iter().any(|live| live.owns_session && live.realm.same_pids(here))
    {
        return None;
    }
    let first = ancestors.pop()?;
    if first.identity.pid != 1 || ["systemd", "init"].contains(&first.name.as_str()) {
        return None;
    }
    Some(format!(
        "the lease can't last beyond this PID namespace, which ends with its first process ({}). \
         If that is a sandbox for one call: {}",
        first.name,
        OUTSIDE_THE_SANDBOX.to_lowercase()
    ))
}
