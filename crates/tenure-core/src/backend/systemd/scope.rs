//! The scope of one workload: a cgroup, and the holder that keeps it alive.

use std::io;
use std::os::fd::BorrowedFd;

use tenure_sys::spawn::{Gated, Parent, Program};

use super::scope_holder::ScopeHolder;
use crate::backend::cgroup::{Cgroup, cgroupfs};
use crate::backend::walk::{Member, Skip};
use crate::backend::{Backend, News, Remaining, Wake};
use crate::model::error::Result;
use crate::model::process::Pid;
use crate::model::record::{Cleanup, Usage};
use crate::model::verdict::Shortage;
use crate::plan::Plan;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// The holder is a child of one of the guards, and is no member.
pub(super) struct Scope {
    pub cgroup: Cgroup,
    pub holder: ScopeHolder,
}

impl Backend for Scope {
    fn take_charge(&mut self, live: &mut Live) -> Result<()> {
        self.cgroup.take_charge(live)
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        if let Some(born_inside) = self.holder.fork_first() {
            return Ok(born_inside);
        }
        self.cgroup.spawn_or_move(program, parent, |leaf, pid| {
            cgroupfs::move_into(leaf, pid).or_else(|_| self.holder.move_inside(pid))?;
            if !cgroupfs::processes(leaf).contains(&pid) {
                return Err(io::Error::other("systemd did not move it into its scope"));
            }
            Ok(())
        })
    }

    fn spawn_first(&mut self, program: &Program, live: &mut Live) -> Result<(Gated, Option<Box<dyn Backend>>)> {
        match self.spawn(program, Parent::ThisProcess) {
            Ok(gated) => Ok((gated, None)),
            Err(error) => self.cgroup.fall_back(error, program, live),
        }
    }

    fn begin_attempt(&mut self, attempt: u32) -> News {
        self.cgroup.begin_attempt(attempt)
    }

    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        self.cgroup.event_source()
    }

    fn poll(&mut self, wake: Wake, state: &mut WorkloadState) -> News {
        self.cgroup.poll(wake, state)
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        self.cgroup.members(&mut |pid| self.holder.is(pid) || skip(pid))
    }

    fn children(&self) -> Vec<Pid> {
        let mut children = self.cgroup.children();
        children.retain(|child| !self.holder.is(*child));
        children
    }

    fn listed(&self) -> Option<Vec<Pid>> {
        self.cgroup.listed()
    }

    fn is_empty(&self, mut skip: Option<Skip<'_>>) -> bool {
        self.cgroup.is_empty(Some(&mut |pid| self.holder.is(pid) || skip.as_mut().is_some_and(|skip| skip(pid))))
    }

    fn kill_all(&self) {
        self.cgroup.kill_all();
    }

    fn shortage(&self) -> Shortage {
        self.cgroup.shortage()
    }

    fn usage(&self) -> Usage {
        self.cgroup.usage()
    }

    fn split_off(&self, plan: &Plan, task: &WorkloadState, kept: &mut Live) -> Option<Box<dyn Backend>> {
        self.cgroup.split_off(plan, task, kept)
    }

    /// The scope itself goes once the holder has, and any lease that was left beside this cgroup. The holder ends when
    /// this is dropped, which comes last, so that systemd's tidying holds up nothing.
    fn release(&mut self, remaining: Remaining, cleanup: &mut Cleanup) -> Result<()> {
        self.cgroup.release(remaining, cleanup)
    }
}
