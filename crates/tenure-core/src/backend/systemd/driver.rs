//! Setting up the back end of a workload with caps or a slice, in front or else in the keeper.

use std::io;

use tenure_sys::log::LogFailure;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::placement::{Built, Placement};
use super::scope::Scope;
use super::trial;
use crate::backend::cgroup::{self, cgroupfs, pending};
use crate::backend::subreaper::{self, Subreaper};
use crate::backend::trial::Trial;
use crate::backend::walk::{Member, Skip};
use crate::backend::{Backend, Driver, Remaining};
use crate::model::error::Result;
use crate::model::process::Pid;
use crate::model::record::{BackendName, Cleanup, Usage};
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::{CgroupRef, Live};
use crate::store::state::WorkloadState;

pub(in crate::backend) struct SystemdDriver;

impl Driver for SystemdDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        Ok(!spec.limits.is_empty() || spec.slice.is_some() || spec.backend == Some(BackendName::Systemd))
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        let outside_tasks = cgroupfs::service_parent(plan);
        let placement = Placement::plan(&plan.spec, &plan.id, outside_tasks.clone());
        subreaper::adopt_orphans()?;
        state.live.cgroup = placement.planned_cgroup().and_then(|path| CgroupRef::planned(&path));
        cgroup::publish_outside_tasks(plan, state)?;
        if outside_tasks.is_none()
            && let Some((store, occupied)) = state.store().zip(placement.to_vacate())
        {
            // If this fails, the kernel refuses the caps, and the check of them says so.
            pending::move_guard(store, &plan.id, &occupied).log_failure();
        }
        let store = state.store().cloned();
        if placement.is_out_of_reach() {
            return Ok(Box::new(Deferred { placement, plan: plan.clone(), store }));
        }
        place(&placement, plan, store.as_ref(), None, &mut state.live)
    }

    fn try_out(&self, store: Option<&Store>) -> Trial {
        Trial { checks: trial::checks(store), takes_plain_run: None }
    }
}

/// Makes the back end, and says in `live` which caps and slice it has. `first` is what this process will spawn next.
fn place(
    placement: &Placement,
    plan: &Plan,
    store: Option<&Store>,
    first: Option<&Program>,
    live: &mut Live,
) -> Result<Box<dyn Backend>> {
    let Built { cgroup, holder, .. } = match placement.create(first, &mut live.record.containment) {
        Ok(built) => built,
        Err(_) if plan.spec.fail_open => return Ok(Subreaper::start_without_placement(&plan.spec, live)),
        Err(error) => return Err(error),
    };
    let Some(cgroup) = cgroup else { return Ok(Subreaper::start(live)) };
    let cgroup = cgroup.for_workload(plan, store, live);
    let Some(holder) = holder else { return Ok(Box::new(cgroup)) };
    live.record.containment.backend = BackendName::Systemd;
    Ok(Box::new(Scope { cgroup, holder }))
}

/// Stands for a scope that only the keeper can make, because the scope holder must be the keeper's child.
///
/// Front never learns more. If the keeper is killed, front ends the tree by ancestry, and systemd then removes the
/// empty scope.
struct Deferred {
    placement: Placement,
    plan: Plan,
    store: Option<Store>,
}

impl Backend for Deferred {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        subreaper::adopt_orphans()
    }

    fn spawn(&mut self, _: &Program, _: Parent) -> io::Result<Gated> {
        Err(io::Error::other("its scope has not been made"))
    }

    fn spawn_first(&mut self, program: &Program, live: &mut Live) -> Result<(Gated, Option<Box<dyn Backend>>)> {
        let mut placed = place(&self.placement, &self.plan, self.store.as_ref(), Some(program), live)?;
        match placed.take_charge(live).and_then(|()| placed.spawn_first(program, live)) {
            Ok((gated, fallback)) => Ok((gated, fallback.or(Some(placed)))),
            Err(error) => {
                placed.release(Remaining::Nothing, &mut Cleanup::default()).log_failure();
                Err(error)
            }
        }
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        subreaper::members(skip)
    }

    fn children(&self) -> Vec<Pid> {
        subreaper::children()
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        subreaper::is_empty(skip)
    }

    fn usage(&self) -> Usage {
        subreaper::usage()
    }

    fn release(&mut self, _: Remaining, _: &mut Cleanup) -> Result<()> {
        Ok(())
    }
}
