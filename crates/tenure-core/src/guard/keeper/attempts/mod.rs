//! Starting each attempt of the command, and saying why one did not start.
//!
//! An attempt is first spawned, and waits at a gate. It is released only once it is on record.

mod spawner;

use tenure_sys::environment::Environment;
use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{debug, process};

use self::spawner::{ATTEMPT_VARIABLE, Spawner};
use super::tree::Tree;
use crate::backend::os::ProbeRunner;
use crate::guard::guard_process::identity_of_younger;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::{Identity, Pid};
use crate::model::record::{Attempt, Exit, Kind};
use crate::model::time::Timestamp;
use crate::model::verdict::Refusal;
use crate::role;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// A service that restarts for weeks lists only its latest starts.
const MAX_LISTED: usize = 100;

pub(super) struct Attempts {
    program: Program,
    /// The program's name, for messages.
    name: String,
    front: Identity,
    later: LaterAttempts,
    /// The attempt that has been spawned, and not yet released.
    waiting: Option<Waiting>,
    /// The caller's process group, which a task's command starts in.
    pub group: Option<Pid>,
}

/// A task's later attempts belong in the caller's OS session, which the keeper leaves before the first one runs.
enum LaterAttempts {
    /// A service has an OS session of its own, and Windows has none.
    ByKeeper,
    BySpawner(Spawner),
    /// All have been spawned at the start, and wait at their gates. The next is last in the list.
    InAdvance(Vec<Gated>),
}

enum Waiting {
    AtGate(Gated),
    /// It has waited through earlier attempts, whose signals were not meant for it.
    SpawnedInAdvance(Gated),
    /// The spawner has released it already.
    Released(Pid),
}

impl Attempts {
    pub fn new(program: Program, name: String, front: Identity) -> Self {
        Self { program, name, front, later: LaterAttempts::ByKeeper, waiting: None, group: process::group_of(0) }
    }

    /// The variables of the next attempt.
    pub fn environment(&mut self) -> &mut Environment {
        &mut self.program.environment
    }

    /// A `cmd:` test has the variables of the generation that it tests.
    pub fn probe_runner(&self, service: &Live) -> ProbeRunner {
        let mut environment = self.program.environment.clone();
        // A back end may run another program in the command's place, and that one's role is not the probe's.
        environment.remove(role::VARIABLE);
        ProbeRunner::new(service, environment)
    }

    /// Spawns the first attempt, and prepares for the later ones.
    pub fn spawn_first(&mut self, tree: &mut Tree<'_>, live: &mut Live) -> Result<(), Refusal> {
        self.environment().set(ATTEMPT_VARIABLE, "1");
        let (gated, other_backend) =
            tree.backend.spawn_first(&self.program, live).map_err(|error| self.explain(error))?;
        if let Some(backend) = other_backend {
            tree.backend = backend;
        }
        self.hold(Waiting::AtGate(gated), tree);

        let spec = &tree.plan.spec;
        if spec.kind() == Kind::Service || spec.attempts == 1 || !process::CAN_FORK {
            return Ok(());
        }
        if tree.backend.can_spawn_for_parent() {
            let spawner = Spawner::start(tree.backend.as_mut(), &mut self.program);
            let spawner = spawner.cannot("prepare for further attempts")?;
            tree.helpers.push(spawner.pid);
            self.later = LaterAttempts::BySpawner(spawner);
        } else {
            let mut spawned = Vec::new();
            for attempt in (2..=spec.attempts).rev() {
                let gated = self.spawn_here(attempt, tree)?;
                tree.helpers.push(gated.pid);
                spawned.push(gated);
            }
            self.later = LaterAttempts::InAdvance(spawned);
        }
        Ok(())
    }

    /// With `is_last`, no attempt follows this one.
    pub fn spawn_next(&mut self, attempt: u32, is_last: bool, tree: &mut Tree<'_>) -> Result<(), Refusal> {
        let was_killed = || Error::system("cannot start the next attempt: its helper process was killed");
        let waiting = match &mut self.later {
            LaterAttempts::ByKeeper => Waiting::AtGate(self.spawn_here(attempt, tree).map_err(|it| self.explain(it))?),
            LaterAttempts::BySpawner(spawner) if tree.helpers.contains(&spawner.pid) => {
                Waiting::Released(spawner.spawn(attempt, is_last).cannot("start the next attempt")?)
            }
            LaterAttempts::BySpawner(_) => return Err(was_killed().into()),
            LaterAttempts::InAdvance(spawned) => match spawned.pop() {
                Some(next) if tree.helpers.contains(&next.pid) => Waiting::SpawnedInAdvance(next),
                _ => return Err(was_killed().into()),
            },
        };
        self.hold(waiting, tree);
        Ok(())
    }

    fn spawn_here(&mut self, attempt: u32, tree: &mut Tree<'_>) -> Result<Gated> {
        self.environment().set(ATTEMPT_VARIABLE, attempt.to_string());
        tree.backend.spawn(&self.program, Parent::ThisProcess).cannot("start the command")
    }

    /// Until it is released, the process counts as a helper, and so is ended like one if it never is.
    fn hold(&mut self, waiting: Waiting, tree: &mut Tree<'_>) {
        if !tree.helpers.contains(&waiting.pid()) {
            tree.helpers.push(waiting.pid());
        }
        self.waiting = Some(waiting);
    }

    /// Every signal is blocked at the gate, so only KILL can end a process there.
    pub fn was_killed_at_gate(&self, tree: &Tree<'_>) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| !tree.helpers.contains(&waiting.pid()))
    }

    /// Puts the waiting attempt on record, as the tree's command.
    pub fn record_start(&self, tree: &mut Tree<'_>, state: &mut WorkloadState) -> Result<()> {
        let Some(leader) = self.waiting.as_ref().map(Waiting::pid) else { return Ok(()) };
        let record = &mut state.live.record;
        if record.attempts.len() >= MAX_LISTED {
            record.attempts.remove(0);
            record.shortened = true;
        }
        record.attempts.push(Attempt::starting(Timestamp::now()));
        state.live.leader = identity_of_younger(self.front, leader);
        match state.try_save() {
            // A generation that ran without being written down would be taken for the one before it.
            Err(error) if state.live.record.lease.is_some() => {
                state.live.leader = None;
                state.live.record.attempts.pop();
                return Err(error).cannot("record the service's new generation");
            }
            Err(error) => debug!("the attempt is not in the state file: {error}"),
            Ok(()) => {}
        }
        tree.begin_attempt(leader);
        Ok(())
    }

    /// Lets the waiting attempt become the command.
    pub fn release(&mut self) {
        match self.waiting.take() {
            Some(Waiting::AtGate(gated)) => _ = gated.release(),
            Some(Waiting::SpawnedInAdvance(gated)) => gated.release_discarding_signals(),
            Some(Waiting::Released(_)) | None => {}
        }
    }

    /// Why the process that has just exited never became the command, if it did not.
    pub fn refusal(&self) -> Option<Refusal> {
        Some(Refusal::of_failed_start(self.program.failure()?, &self.name))
    }

    /// Where no fork comes first, it is the spawn that finds a command to be missing.
    fn explain(&self, error: Error) -> Refusal {
        self.refusal().unwrap_or_else(|| error.into())
    }
}

impl Waiting {
    fn pid(&self) -> Pid {
        match self {
            Self::AtGate(gated) | Self::SpawnedInAdvance(gated) => gated.pid,
            Self::Released(pid) => *pid,
        }
    }
}

pub(super) fn record_exit(live: &mut Live, exit: Option<Exit>) {
    if let Some(attempt) = live.record.attempts.last_mut() {
        (attempt.ended, attempt.exit) = (Some(Timestamp::now()), exit);
    }
    live.leader = None;
}
