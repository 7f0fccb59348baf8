//! Choosing the `darwin` back end, and finding its workloads from outside.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tenure_sys::procfs::{self, Stat};
use tenure_sys::{lineage, sockets};

use super::tracker::Tracker;
use super::workload::{self, TrackedWorkload};
use super::{claims, marker, options};
use crate::backend::terminate::{self, Targets};
use crate::backend::trial::{Check, Trial};
use crate::backend::walk::Member;
use crate::backend::{Backend, Driver, Observer, Recovery, cgroup, leftovers};
use crate::model::error::Result;
use crate::model::process::Pid;
use crate::model::record::{BackendName, CleanupState, Kind};
use crate::model::signal::Signal;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

pub(in crate::backend) struct DarwinDriver;

impl Driver for DarwinDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        Ok(options::containment_for(spec)?.is_some())
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        let tracker = Rc::new(Tracker::new().map_err(|cause| workload::refused("list processes", cause))?);
        // Without the list, a healthy server would be ended for never becoming ready.
        if plan.spec.kind() == Kind::Service {
            sockets::listeners(None).map_err(|cause| workload::refused("list the listening sockets", cause))?;
        }
        cgroup::publish_outside_tasks(plan, state)?;
        if let Some(containment) = options::containment_for(&plan.spec)? {
            state.live.record.containment = containment;
        }
        Ok(Box::new(TrackedWorkload::new(tracker, state.store().cloned(), plan.spec.omit_arguments)))
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        if !lineage::CAN_TRACK {
            return Trial::default();
        }
        let found = procfs::own_stat()
            .and_then(|_| lineage::list())
            .map(|_| "descendants are tracked, and the record says if one may have been missed");
        let check = Check::new("darwin", found, "let the sandbox read information about processes");
        if lineage::NEEDS_TRACKING {
            Trial::of_default(BackendName::Darwin, check)
        } else {
            Trial { checks: vec![check], takes_plain_run: None }
        }
    }

    fn recover(&self, store: &Store, live: &Live, spared: &[Pid]) -> Recovery {
        let Some(tracker) = tracker_of(live) else { return Recovery::NoEvidence };
        // In a sandbox that hides what is outside it, each member would pass for dead.
        if procfs::identity(1).is_none() {
            return Recovery::OutOfReach;
        }
        let omit_arguments = live.record.arguments_omitted;
        let mut targets = Abandoned { tracker: &tracker, spared, has_spared_member: false };
        let mut cleanup = leftovers::listing(targets.remaining(), omit_arguments);
        match terminate::end_all(&mut targets, Duration::ZERO) {
            Ok(true) => cleanup.state = CleanupState::Clean,
            Ok(false) => {
                cleanup = cleanup.with_survivors(leftovers::listing(targets.remaining(), omit_arguments).ended)
            }
            Err(_) => return Recovery::OutOfReach,
        }
        let has_suspects = workload::list_suspects(&tracker, Some(store), omit_arguments, &mut cleanup);
        Recovery::Done(cleanup.proven_if(!has_suspects))
    }

    fn observe(&self, live: &Live) -> Option<Observer> {
        let (tracker, keeper) = (tracker_of(live)?, live.keeper?);
        Some(Box::new(move |skip| procfs::exists(keeper).then(|| tracker.members(skip))))
    }
}

/// A keeper's kept programs all carry the same marker, so one of them can be found only by ancestry.
fn tracker_of(live: &Live) -> Option<Tracker> {
    if live.is_one_program() { None } else { Tracker::of(live) }
}

/// The members of a workload whose guards have both died.
struct Abandoned<'a> {
    tracker: &'a Tracker,
    spared: &'a [Pid],
    has_spared_member: bool,
}

impl Abandoned<'_> {
    fn members(&mut self) -> Vec<Member> {
        self.tracker.members(&mut |pid| {
            let is_spared = self.spared.contains(&pid);
            self.has_spared_member |= is_spared;
            is_spared
        })
    }
}

impl Targets for Abandoned<'_> {
    fn are_gone(&mut self) -> bool {
        self.tracker.is_empty(Some(&mut |pid| self.spared.contains(&pid)))
    }

    fn remaining(&mut self) -> Vec<Pid> {
        self.members().into_iter().map(Member::pid).collect()
    }

    fn kill(&mut self) -> io::Result<()> {
        let members = self.members();
        if !self.has_spared_member {
            self.tracker.kill_all();
        }
        let mut any_was_killed = members.is_empty();
        for member in members {
            any_was_killed |= member.signal(&[Signal::KILL]).is_ok();
        }
        if any_was_killed { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

/// Whether this process may be in a tracked workload that its ancestors do not show.
pub(in crate::backend) fn may_be_inside() -> bool {
    lineage::NEEDS_TRACKING || (lineage::CAN_TRACK && !marker::inherited().is_empty())
}

/// Whether a tracked workload has one of `lineage` as an orphan. That is a process and then its ancestors.
pub(in crate::backend) fn has_adopted(live: &Live, lineage: &[Stat]) -> bool {
    let (Some(keeper), Some(tracking)) = (live.keeper, &live.tracking) else { return false };
    if !live.realm.same_pids(procfs::realm()) {
        return false;
    }
    let Some(top) = lineage.iter().find(|stat| stat.parent == tracking.adopter).map(|stat| stat.identity) else {
        return false;
    };
    // A census is costly, so it is taken only if something suggests that the orphan is a member.
    let has_sign = live.leader == Some(top)
        || tracking.known.iter().any(|member| member.process == top)
        || marker::of(top.pid).contains(&keeper)
        || marker::inherited().contains(&keeper);
    let is_member = |tracker: Tracker| tracker.members(&mut |_| false).iter().any(|member| member.pid() == top.pid);
    has_sign && claims::is_younger(top, keeper) && Tracker::of(live).is_some_and(is_member)
}
