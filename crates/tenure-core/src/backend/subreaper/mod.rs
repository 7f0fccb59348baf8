//! Containment by ancestry. Both guards are child subreapers, so every orphan comes back to one of them.
//!
//! The other back ends of Linux build on the functions here.

use std::io;

use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{process, procfs};

use super::trial::{Check, Trial};
use super::walk::{self, Member, Skip};
use super::{Backend, Command, Driver, Recovery, Remaining, cgroup, enforcement, terminate};
use crate::model::error::{Cannot, Result};
use crate::model::process::Pid;
use crate::model::record::{BackendName, Cleanup, Usage};
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

pub(super) struct Subreaper;

impl Driver for Subreaper {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        Ok(spec.backend == Some(BackendName::Subreaper))
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        adopt_orphans()?;
        cgroup::publish_outside_tasks(plan, state)?;
        Ok(Self::start(&mut state.live))
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        let found = procfs::own_stat().map(|_| "every descendant is found and ended, with no privilege");
        Trial::of_default(BackendName::Subreaper, Check::new("subreaper", found, "mount a proc file system on /proc"))
    }

    fn recover(&self, _: &Store, live: &Live, spared: &[Pid]) -> Recovery {
        let here = procfs::realm();
        if !live.realm.same_pids(here) {
            // The host's PID namespace is sure to be alive, and a command that is run there will find them.
            let is_on_host = live.realm.same_boot(here) && live.realm.pid_namespace == procfs::HOST_PID_NAMESPACE;
            return if is_on_host { Recovery::OutOfReach } else { Recovery::Done(Cleanup::default()) };
        }
        let Some(leader) = live.leader else { return Recovery::Done(Cleanup::default()) };
        terminate::kill_tree(leader, spared, live.record.arguments_omitted).map_or(Recovery::OutOfReach, Recovery::Done)
    }
}

impl Subreaper {
    /// Says in `live` that nothing else holds the workload.
    pub fn start(live: &mut Live) -> Box<dyn Backend> {
        live.cgroup = None;
        live.record.containment.backend = BackendName::Subreaper;
        Box::new(Self)
    }

    /// For a shim's command, which runs even if its slice and its caps are not to be had.
    pub fn start_without_placement(spec: &Spec, live: &mut Live) -> Box<dyn Backend> {
        enforcement::record_no_placement(spec, &mut live.record.containment);
        Self::start(live)
    }
}

impl Backend for Subreaper {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        adopt_orphans()
    }

    fn program(&self, _: &Plan, command: Command) -> Result<Program> {
        let mut program = command.into_program()?;
        program.may_share_memory = true;
        Ok(program)
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        program.spawn(parent, None)
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        members(skip)
    }

    fn children(&self) -> Vec<Pid> {
        children()
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        is_empty(skip)
    }

    fn usage(&self) -> Usage {
        usage()
    }

    fn split_off(&self, plan: &Plan, task: &WorkloadState, kept: &mut Live) -> Option<Box<dyn Backend>> {
        Some(cgroup::split_off(plan, task, kept))
    }

    fn release(&mut self, _: Remaining, _: &mut Cleanup) -> Result<()> {
        Ok(())
    }
}

/// A fork does not inherit this, so each guard asks for it.
pub(super) fn adopt_orphans() -> Result<()> {
    process::become_subreaper().cannot("become a subreaper")
}

/// The children of this process, zombies too.
pub(super) fn children() -> Vec<Pid> {
    procfs::children(process::own_pid()).unwrap_or_default()
}

/// The descendants of this process.
pub(super) fn members(skip: Skip<'_>) -> Vec<Member> {
    let children = children().into_iter().filter(|child| !skip(*child)).map(Member::Child).collect();
    walk::descend(children, skip)
}

/// Every descendant has an ancestor that is this process's child, alive or not yet reaped. So no race with a fork can
/// make the tree look empty.
pub(super) fn is_empty(skip: Option<Skip<'_>>) -> bool {
    if !process::has_children() {
        return true;
    }
    let Some(skip) = skip else { return false };
    // Children that can't be listed may be members.
    procfs::children(process::own_pid()).is_ok_and(|children| children.into_iter().all(skip))
}

/// What the reaped descendants have used.
pub(super) fn usage() -> Usage {
    let (cpu, peak) = process::children_usage().unzip();
    Usage { wall_seconds: None, cpu_seconds: cpu.map(|cpu| cpu.as_secs_f64()), peak_memory_bytes: peak }
}
