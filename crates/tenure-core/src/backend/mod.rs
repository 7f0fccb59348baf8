//! What holds a workload's processes. [`interface`] has the two traits, and each back end has a folder.
//!
//! `unix` and `windows` list the back ends of their system, and offer the few things that depend on the system
//! rather than on one back end. No code outside this folder asks which back end a workload has.

mod cap_counts;
mod enforcement;
#[cfg(all(unix, any(test, fuzzing)))]
pub(crate) mod fuzz;
mod interface;
pub(crate) mod leftovers;
pub(crate) mod terminate;
pub(crate) mod trial;
pub(crate) mod walk;

#[cfg(unix)]
pub(crate) mod cgroup;
#[cfg(unix)]
mod container;
#[cfg(unix)]
mod darwin;
#[cfg(unix)]
mod docker;
#[cfg(unix)]
mod exec;
#[cfg(windows)]
mod job;
#[cfg(unix)]
mod kubernetes;
#[cfg(unix)]
mod subreaper;
#[cfg(unix)]
pub(crate) mod systemd;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
pub(crate) mod os;

use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::environment::Environment;

pub(crate) use self::interface::*;
use self::os::DRIVERS;
use self::trial::Trial;
use self::walk::Member;
use crate::model::error::{Error, Result};
use crate::model::names::{Id, Name};
use crate::model::process::Pid;
use crate::model::record::{BackendName, Cleanup};
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// The fix for a service whose sandbox will end before its lease does.
pub(crate) const OUTSIDE_THE_SANDBOX: &str =
    "Start the service from outside the sandbox, or run the server and its clients in one command";

/// A port that a container engine forwards to a container.
pub(crate) struct Forwarded {
    pub address: Option<String>,
    pub container: String,
}

/// A service that a back end wants beside its workloads. Its command is this program, and ends by itself once it is unused.
pub(crate) struct SharedHelper {
    pub name: Name,
    /// Where the workloads find it.
    pub folder: PathBuf,
    /// These variables give the program its role.
    pub environment: Environment,
    pub ready_line: &'static str,
}

/// Chooses a back end, publishes the workload's state, and sets the back end up. Nothing is spawned yet.
pub(crate) fn create(plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
    choose(&plan.spec)?.create(plan, state)
}

fn choose(spec: &Spec) -> Result<&'static dyn Driver> {
    for driver in DRIVERS {
        if driver.accepts(spec)? {
            return Ok(*driver);
        }
    }
    Err(Error::usage(format!("'{}' is not a back end", spec.backend.unwrap_or_default())))
}

/// Refuses a workload that names a back end which would not take it.
pub(crate) fn check_choice(spec: &Spec) -> Result<()> {
    if spec.backend.is_some() {
        choose(spec)?;
    }
    Ok(())
}

/// Whether this is the back end that holds least: it has no caps, and nothing holds its processes once both guards
/// have died.
pub(crate) fn is_weakest(name: BackendName) -> bool {
    name == BackendName::Subreaper
}

/// Whether this back end runs an image on another machine.
pub(crate) fn leaves_the_machine(name: BackendName) -> bool {
    name == BackendName::Kubernetes
}

/// Whether the workload's command runs in a container, or is about to.
pub(crate) fn runs_in_container(live: &Live) -> bool {
    matches!(live.record.containment.backend, BackendName::Docker | BackendName::Kubernetes)
}

/// Tries out every back end, and what else this system offers.
pub(crate) fn try_out(store: Option<&Store>) -> Trial {
    let mut all = Trial::default();
    for driver in DRIVERS {
        let trial = driver.try_out(store);
        all.checks.extend(trial.checks);
        all.takes_plain_run = all.takes_plain_run.or(trial.takes_plain_run);
    }
    os::add_checks(&mut all);
    all
}

/// Ends what can be found of a workload whose guards have both died. `None` if processes may be left which another
/// caller could end, and this one can't.
pub(crate) fn recover(store: &Store, live: &Live) -> Option<Cleanup> {
    let mut spared: Vec<Pid> = vec![tenure_sys::process::own_pid()];
    for entry in store.entries().ok()? {
        if entry.guarded && entry.live.record.lease.is_some() {
            spared.extend(entry.live.guards().map(|guard| guard.pid));
        }
    }
    // The state may have been written before the back end was set up, so each looks for its own evidence in it.
    for driver in DRIVERS {
        match driver.recover(store, live, &spared) {
            Recovery::NoEvidence => {}
            Recovery::OutOfReach => return None,
            Recovery::Done(cleanup) => return Some(cleanup),
        }
    }
    Some(Cleanup::default())
}

/// Finds a workload's processes for anyone but its guards. `None` if they can't be seen from here.
pub(crate) fn observe(live: &Live) -> Option<Observer> {
    if !live.realm.same_pids(tenure_sys::procfs::realm()) {
        return None;
    }
    observe_from_inside(live)
}

/// [`observe`] for a process that is known to be in the keeper's PID namespace.
pub(crate) fn observe_from_inside(live: &Live) -> Option<Observer> {
    let (observer, helpers) = (observe_with_helpers(live)?, live.monitoring.helpers.clone());
    let is_helper = move |pid| helpers.iter().any(|helper| helper.pid == pid && tenure_sys::procfs::exists(*helper));
    Some(Box::new(move |skip| observer(&mut |pid| is_helper(pid) || skip(pid))))
}

fn observe_with_helpers(live: &Live) -> Option<Observer> {
    if let Some(observer) = DRIVERS.iter().find_map(|driver| driver.observe(live)) {
        return Some(observer);
    }
    // A kept program shares its keeper with others, and is itself a member.
    let (root, is_member) = if live.is_one_program() { (live.leader?, true) } else { (live.keeper?, false) };
    let others = live.all_but.clone().unwrap_or_default();
    Some(Box::new(move |skip| {
        let is_other = |pid| others.iter().any(|other| other.pid == pid && tenure_sys::procfs::exists(*other));
        let mut members: Vec<Member> = walk::from_root(root, &mut |pid| is_other(pid) || skip(pid));
        if members.is_empty() {
            return None;
        }
        if !is_member {
            // The children of a keeper that dies pass to front, so the walk may have missed them.
            if !tenure_sys::procfs::is_running(root) {
                return None;
            }
            members.remove(0);
        }
        Some(members)
    }))
}

/// How much longer than its grace period a keeper may take to end this workload.
pub(crate) fn time_to_release(live: &Live) -> Duration {
    DRIVERS.iter().map(|driver| driver.time_to_release(live)).max().unwrap_or_default()
}

/// Gives back what ended workloads could not give back themselves, as far as that is quick. The guards of
/// `just_ended` are waited for.
pub(crate) fn tidy_after(store: &Store, just_ended: &[Id]) {
    for driver in DRIVERS {
        driver.tidy(store, just_ended, false);
    }
}

/// [`tidy_after`] for `tenure sweep`, which can wait. Returns what still fails.
pub(crate) fn tidy_all(store: &Store) -> Vec<Error> {
    DRIVERS.iter().flat_map(|driver| driver.tidy(store, &[], true)).collect()
}
