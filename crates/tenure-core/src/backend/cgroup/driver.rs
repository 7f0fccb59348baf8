//! When a workload without caps gets a cgroup, and where.

use std::io;
use std::path::Path;

use tenure_sys::log::LogFailure;

use super::workload::Cgroup;
use super::{cgroupfs, pending, recover};
use crate::backend::subreaper::{self, Subreaper};
use crate::backend::trial::{Check, Trial};
use crate::backend::{Backend, Driver, Recovery};
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::BackendName;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::{CgroupRef, Live};
use crate::store::state::WorkloadState;

pub(in crate::backend) struct CgroupDriver;

impl Driver for CgroupDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        Ok(matches!(spec.backend, None | Some(BackendName::Cgroup)))
    }

    /// Unless a cgroup was asked for by name, the subreaper takes its place where there is none to be had.
    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        let is_required = plan.spec.backend.is_some();
        let parent = cgroupfs::service_parent(plan).map_or_else(cgroupfs::own_if_ours, Ok);
        let path = match parent {
            Ok(parent) => parent.join(cgroupfs::name_for(&plan.id)),
            Err(why) if is_required => return Err(no_cgroup(why)),
            Err(_) => return Subreaper.create(plan, state),
        };
        subreaper::adopt_orphans()?;
        state.live.cgroup = CgroupRef::planned(&path);
        publish_outside_tasks(plan, state)?;
        match Cgroup::create(path) {
            Ok(cgroup) => Ok(Box::new(cgroup.for_workload(plan, state.store.as_ref().ok(), &mut state.live))),
            Err(why) if is_required => Err(no_cgroup(why)),
            Err(_) => Ok(Subreaper::start(&mut state.live)),
        }
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        let fix = "work in a delegated cgroup, as in `systemd-run --user --scope --slice=agent -p Delegate=yes $SHELL`; \
                   it matters if both guards are killed at once";
        Trial::of_default(BackendName::Cgroup, Check::new("cgroup", try_cgroup(), fix))
    }

    fn recover(&self, store: &Store, live: &Live, spared: &[Pid]) -> Recovery {
        recover::recover(store, live, spared)
    }

    fn tidy(&self, store: &Store, just_ended: &[Id], _is_sweep: bool) -> Vec<Error> {
        pending::remove_noted(store, just_ended);
        Vec::new()
    }
}

fn try_cgroup() -> io::Result<String> {
    let parent = cgroupfs::own_if_ours()?;
    Cgroup::create(parent.join(cgroupfs::name_for(&Id::from_random(tenure_sys::random()))))?.remove();
    Ok(format!("workloads get a cgroup in {}", parent.display()))
}

pub(in crate::backend) fn no_cgroup(why: io::Error) -> Error {
    Error::system(format!("cannot use the cgroup back end: {why}; use --backend subreaper, or see `tenure doctor`"))
        .caused_by(why)
}

impl CgroupRef {
    /// Describes a cgroup that is about to be made, so that its path is on record before it exists.
    pub fn planned(path: &Path) -> Option<Self> {
        Some(Self { path: path.to_str()?.to_owned(), id: None, leaf: None })
    }
}

/// Publishes the state. A service's front then leaves the cgroups of the tasks that the service will outlive,
/// whichever back end the service itself has.
pub(in crate::backend) fn publish_outside_tasks(plan: &Plan, state: &mut WorkloadState) -> Result<()> {
    state.publish()?;
    if let Some((store, parent)) = state.store().zip(cgroupfs::service_parent(plan)) {
        // If this fails, the service stays in the task's cgroup, and the task then kills its members one by one.
        pending::move_guard(store, &plan.id, &parent).log_failure();
    }
    Ok(())
}
