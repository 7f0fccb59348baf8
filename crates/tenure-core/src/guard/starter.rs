//! Starting each attempt of the command, and saying why one did not start.

use std::io;

use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::{Failure, Gated, Parent, Program};
use tenure_sys::{clock, procfs};

use super::Plan;
use super::front::Post;
use super::ledger::Ledger;
use super::service::Service;
#[cfg(unix)]
use super::spawner::Spawner;
use super::tree::Tree;
#[cfg(unix)]
use crate::backend::subreaper::Subreaper;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::{Identity, Pid};
#[cfg(unix)]
use crate::model::record::{Backend, Kind};
use crate::model::verdict::Refusal;

pub(super) struct Starter {
    alone: Alone,
    front: Identity,
    program: Program,
    #[cfg(unix)]
    spawner: Option<Spawner>,
    /// Instead of a spawner, where a process can't fork a child for its parent: the later attempts, last first.
    #[cfg(unix)]
    standbys: Option<Vec<Gated>>,
    /// The caller's process group, which a task's command starts in.
    pub group: Option<Pid>,
}

pub(super) fn set_attempt(alone: Alone, attempt: u32) {
    alone.set_variable("TENURE_ATTEMPT", Some(attempt.to_string().as_ref()));
}

/// Of a process that front or the keeper has forked. Start times are whole ticks, so for as long as
/// front's own tick lasts they are all the same, and `/proc` need not be asked.
pub(super) fn identity_of_younger(front: Identity, pid: Pid) -> Option<Identity> {
    let is_same_tick = cfg!(target_os = "linux") && clock::ticks() == front.start;
    if is_same_tick { Some(Identity { pid, ..front }) } else { procfs::identity(pid) }
}

#[cfg(unix)]
impl Starter {
    /// After `error`, tries the first attempt again with the container that needs nothing, if that is allowed.
    fn spawn_uncontained(
        &self,
        error: Error,
        plan: &Plan,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        service: Option<&mut Service>,
    ) -> Result<Gated> {
        if plan.spec.fail_open && tree.container.tracker().is_none() {
            tree.container.release();
            tree.container = ledger.go_without_placement();
            return self.spawn_here(1, ledger, tree, service);
        }
        // Nothing has run yet, so a cgroup that was only our own choice can still be given up.
        if plan.spec.backend.is_some()
            || tree.container.caps().is_some()
            || tree.container.backend() != Backend::Cgroup
            || !tree.container.release()
        {
            return Err(error);
        }
        tree.container = Box::new(Subreaper);
        (ledger.live.cgroup, ledger.live.record.containment.backend) = (None, Backend::Subreaper);
        self.spawn_here(1, ledger, tree, service)
    }

    /// A task's later attempts belong in the caller's OS session, which the keeper is about to leave.
    fn prepare_attempts(&mut self, plan: &Plan, ledger: &mut Ledger<'_>, tree: &mut Tree<'_>) -> Result<()> {
        if plan.spec.kind() == Kind::Task && tree.container.tracker().is_some() {
            let later = (2..=plan.spec.attempts).rev().map(|attempt| self.spawn_here(attempt, ledger, tree, None));
            let standbys = later.collect::<Result<Vec<_>>>()?;
            tree.helpers.extend(standbys.iter().map(|standby| standby.pid));
            self.standbys = Some(standbys);
        } else if plan.spec.kind() == Kind::Task && plan.spec.attempts > 1 {
            let spawner = Spawner::start(self.alone, tree.container.as_ref(), &self.program)
                .cannot("prepare for further attempts")?;
            tree.helpers.push(spawner.pid);
            self.spawner = Some(spawner);
        }
        Ok(())
    }

    /// `false` if nothing was prepared for it.
    fn start_prepared(
        &mut self,
        attempt: u32,
        is_last: bool,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
    ) -> Result<bool> {
        if let Some(standbys) = &mut self.standbys {
            let next = standbys.pop().filter(|standby| tree.helpers.contains(&standby.pid));
            let next = next.ok_or("its process was killed").cannot("start the next attempt")?;
            tree.helpers.retain(|helper| *helper != next.pid);
            self.note_start(next.pid, ledger, tree)?;
            next.release_afresh();
            return Ok(true);
        }
        let Some(spawner) = &mut self.spawner else { return Ok(false) };
        let alive = tree.helpers.contains(&spawner.pid);
        let leader = if alive { spawner.spawn(attempt) } else { Err(io::Error::other("its helper was killed")) };
        self.note_start(leader.cannot("start the next attempt")?, ledger, tree)?;
        if is_last {
            // It holds the caller's descriptors, and exits once it has released this attempt.
            self.spawner = None;
        }
        Ok(true)
    }
}

impl Starter {
    pub fn new(post: &Post, program: Program) -> Self {
        Self {
            alone: post.alone,
            front: post.front.identity,
            program,
            #[cfg(unix)]
            spawner: None,
            #[cfg(unix)]
            standbys: None,
            group: process::group_of(0),
        }
    }

    /// The first attempt's process, which waits at its gate.
    #[cfg_attr(windows, expect(clippy::needless_option_as_deref))]
    pub fn spawn_first(
        &mut self,
        plan: &Plan,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        mut service: Option<&mut Service>,
    ) -> Result<Gated, Refusal> {
        let spawned = self.spawn_here(1, ledger, tree, service.as_deref_mut());
        #[cfg(unix)]
        let spawned = spawned.or_else(|error| self.spawn_uncontained(error, plan, ledger, tree, service));
        let gated = spawned.map_err(|error| self.explain(error, plan))?;
        #[cfg(unix)]
        self.prepare_attempts(plan, ledger, tree)?;
        Ok(gated)
    }

    /// For a process that waits at its gate. If this fails, that process has been ended.
    pub fn note_start(&self, leader: Pid, ledger: &mut Ledger<'_>, tree: &mut Tree<'_>) -> Result<()> {
        tree.begin_attempt(leader);
        ledger.live.leader = identity_of_younger(self.front, leader);
        ledger.begin_attempt();
        let saved = ledger.try_save();
        // A generation that ran without being written down would be taken for the one before it.
        if saved.is_err() && ledger.live.record.lease.is_some() {
            process::end_child(leader);
            (tree.leader, ledger.live.leader) = (None, None);
            ledger.live.record.attempts.pop();
            return saved.cannot("record the service's new generation");
        }
        Ok(())
    }

    fn spawn_here(
        &self,
        attempt: u32,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        service: Option<&mut Service>,
    ) -> Result<Gated> {
        set_attempt(self.alone, attempt);
        service.map_or(Ok(()), |service| service.begin_generation(self.alone, &mut ledger.live))?;
        if let Some(successor) =
            tree.container.successor(&self.program, self.alone, &mut ledger.live.record.containment)
        {
            tree.container = successor?;
            (ledger.live.cgroup, ledger.live.record.containment.backend) =
                (tree.container.cgroup(), tree.container.backend());
        }
        tree.container.spawn(&self.program, self.alone, Parent::ThisProcess).cannot("start the command")
    }

    pub fn start_again(
        &mut self,
        attempt: u32,
        #[cfg_attr(windows, expect(unused_variables))] is_last: bool,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        service: Option<&mut Service>,
    ) -> Result<()> {
        #[cfg(unix)]
        if self.start_prepared(attempt, is_last, ledger, tree)? {
            return Ok(());
        }
        let gated = self.spawn_here(attempt, ledger, tree, service)?;
        self.note_start(gated.pid, ledger, tree)?;
        gated.release();
        Ok(())
    }

    /// Where no fork comes first, it is the spawn that finds a command to be missing.
    pub fn explain(&self, error: Error, plan: &Plan) -> Refusal {
        self.refusal(&plan.spec.program()).unwrap_or_else(|| error.into())
    }

    /// Why the process that has just exited never became the command, if it did not.
    pub fn refusal(&self, program: &str) -> Option<Refusal> {
        Some(refusal(self.program.failure()?, program))
    }
}

pub(super) fn refusal(failure: Failure, program: &str) -> Refusal {
    match failure {
        Failure::SetUp(cause) => Error::system(format!("cannot prepare the command's process: {cause}")).into(),
        Failure::Exec(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let why = if program.contains(std::path::is_separator) {
                "no such file, or no such interpreter for it"
            } else {
                "not found on PATH"
            };
            Refusal { code: 127, reason: format!("cannot run '{program}': {why}") }
        }
        Failure::Exec(cause) => Refusal { code: 126, reason: format!("cannot run '{program}': {cause}") },
    }
}
