//! The two traits that a back end implements: [`Driver`] for the kind, and [`Backend`] for one workload.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::fd::BorrowedFd;
use tenure_sys::process::{self, Change};
use tenure_sys::signals::Inheritance;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::trial::Trial;
use super::walk::{Member, Skip};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::{Cleanup, Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::Spec;
use crate::model::verdict::{Disruption, Refusal, Shortage};
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// A kind of back end. It chooses itself, and knows how to find its workloads from outside.
pub(crate) trait Driver {
    /// Whether this is the one for the workload. The first in the system's list that says so is used, and an error
    /// refuses the workload. It changes nothing.
    fn accepts(&self, spec: &Spec) -> Result<bool>;

    /// Sets the back end up, in front. It must publish `state` before it makes anything that a sweep would have to
    /// find, and then say in `state` what holds the workload.
    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>>;

    /// Tries out what this back end needs of the machine, with no command, and leaves nothing behind.
    fn try_out(&self, store: Option<&Store>) -> Trial;

    /// Ends what is left after both guards have died. `spared` processes and their descendants are left alone.
    fn recover(&self, _store: &Store, _live: &Live, _spared: &[Pid]) -> Recovery {
        Recovery::NoEvidence
    }

    /// Every driver is asked about every workload. It answers if the workload is its own, and the members are not simply
    /// the keeper's descendants.
    fn observe(&self, _live: &Live) -> Option<Observer> {
        None
    }

    /// How long [`Backend::release`] may take. It is zero for another driver's workload.
    fn time_to_release(&self, _live: &Live) -> Duration {
        Duration::ZERO
    }

    /// Gives back what [`Backend::release`] had to leave for later, and returns what still fails. It may always wait
    /// for the guards of `just_ended`, which are about to exit. It may wait for anything else only if `is_sweep` is set.
    fn tidy(&self, _store: &Store, _just_ended: &[Id], _is_sweep: bool) -> Vec<Error> {
        Vec::new()
    }
}

/// What holds one workload. Front and keeper each have a copy, and front uses its own only if the keeper dies.
pub(crate) trait Backend {
    /// Called in the keeper before it starts anything, and in front after the keeper has died.
    fn take_charge(&mut self, live: &mut Live) -> Result<()>;

    /// Makes the program that each attempt runs, which need not be the command itself.
    fn program(&self, _plan: &Plan, command: Command) -> Result<Program> {
        command.into_program()
    }

    /// Starts a process that waits at a gate. It is inside the back end before it runs any of the program.
    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated>;

    /// [`Self::spawn`] for the first attempt. Nothing has run yet, so the back end may still hand the workload over to
    /// another. It then says so in `live`, and returns that one.
    fn spawn_first(&mut self, program: &Program, _live: &mut Live) -> Result<(Gated, Option<Box<dyn Backend>>)> {
        Ok((self.spawn(program, Parent::ThisProcess).cannot("start the command")?, None))
    }

    /// Whether [`Self::spawn`] works in a helper, for the keeper as the parent. Where it does not, a task's later
    /// attempts are all spawned at the start.
    fn can_spawn_for_parent(&self) -> bool {
        true
    }

    /// Comes before the process of this attempt can pass its gate. Returns [`News::STARTED`], unless that comes later.
    fn begin_attempt(&mut self, _attempt: u32) -> News {
        News::STARTED
    }

    /// Says how the command has ended, given how the keeper's child has.
    fn end_attempt(&mut self, child: Exit, _live: &mut Live) -> AttemptEnd {
        AttemptEnd::of(child)
    }

    /// Becomes readable when [`Self::poll`] has something to do.
    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// When [`Self::poll`] is next due, by the monotonic clock.
    fn next_poll(&self) -> Option<Duration> {
        None
    }

    /// Called at each turn of the keeper's loop, before any child is reaped. It saves what it changes in `state`.
    fn poll(&mut self, _wake: Wake, _state: &mut WorkloadState) -> News {
        News::NONE
    }

    /// Parents come before their children.
    fn members(&self, skip: Skip<'_>) -> Vec<Member>;

    /// The members that have come back to this guard as orphans, and the command. It is cheap, and lists the newest last.
    fn children(&self) -> Vec<Pid>;

    /// What the kernel itself lists as inside. `None` if it keeps no such list.
    fn listed(&self) -> Option<Vec<Pid>> {
        None
    }

    /// `true` must be proof, also while members are forking and exiting. `skip` picks the children that are spared, and
    /// is `None` if there are none.
    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool;

    fn signal(&self, member: Member, signals: &[Signal]) -> io::Result<()> {
        member.signal(signals)
    }

    /// The next child of this guard that has ended, stopped or gone on. One that has ended is reaped.
    fn next_change(&self) -> Option<(Pid, Change)> {
        process::next_change()
    }

    /// Kills everything inside at once, if the back end can. Nothing may be spawned afterwards.
    fn kill_all(&self) {}

    /// What caps have refused the current attempt.
    fn shortage(&self) -> Shortage {
        Shortage::default()
    }

    fn usage(&self) -> Usage;

    /// Gives `kept.leader` and its descendants a back end of their own, so that they can outlive the task. It says in
    /// `kept` what holds them. `None` if no process can leave this back end.
    fn split_off(&self, _plan: &Plan, _task: &WorkloadState, _kept: &mut Live) -> Option<Box<dyn Backend>> {
        None
    }

    /// Gives back what the back end took, and adds to `cleanup` any evidence that only it has. An error says why the
    /// workload's processes are not proven gone.
    fn release(&mut self, remaining: Remaining, cleanup: &mut Cleanup) -> Result<()>;
}

/// What each attempt is to run.
pub(crate) struct Command {
    pub words: Vec<OsString>,
    pub environment: Environment,
    pub signals: Inheritance,
}

impl Command {
    pub fn into_program(mut self) -> Result<Program> {
        crate::policy::wrap(&mut self.words, &mut self.environment).cannot("prepare the sandbox")?;
        Program::new(&self.words, self.environment, self.signals).cannot("prepare the command")
    }
}

/// Why the keeper's loop has woken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wake {
    /// [`Backend::event_source`] is readable.
    pub by_source: bool,
    /// A child may have exited.
    pub by_child: bool,
}

/// What a back end has to tell the keeper.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct News {
    /// The command runs. Its time limits count from now, and a service can be tested.
    pub has_started: bool,
    /// A service's readiness test may begin. That may come later than its start.
    pub may_be_tested: bool,
    /// The command has exited, but the back end is still cleaning up. The timeout's clock starts again after the grace period, so
    /// that a slow cleanup is not recorded as a timeout.
    pub is_winding_up: bool,
    /// The kernel has killed a process for the workload's own memory cap.
    pub is_out_of_memory: bool,
    /// The grace period from now on, in place of the one that the workload was started with.
    pub grace: Option<Duration>,
}

impl News {
    pub const NONE: Self =
        Self { has_started: false, may_be_tested: false, is_winding_up: false, is_out_of_memory: false, grace: None };
    pub const STARTED: Self = Self { has_started: true, may_be_tested: true, ..Self::NONE };
}

pub(crate) struct AttemptEnd {
    /// How the command ended, or why it never ran.
    pub exit: Result<Exit, Refusal>,
    /// The leftovers that the back end has ended by itself.
    pub ended: Cleanup,
    /// What has cut the command short, if that was neither the keeper nor its caller.
    pub disruption: Option<Disruption>,
    /// If this is `false`, nobody has seen the command end, and `exit` only stands in for that.
    pub is_observed: bool,
}

impl AttemptEnd {
    pub fn of(exit: Exit) -> Self {
        Self { exit: Ok(exit), ended: Cleanup::default(), disruption: None, is_observed: true }
    }
}

/// What is still running when a back end is released.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Remaining {
    Nothing,
    /// No member is, but services or kept programs that were started inside are.
    Leases,
    /// Members that could not be killed are.
    Survivors,
}

pub(crate) enum Recovery {
    /// The state shows nothing that this back end could go by.
    NoEvidence,
    /// Processes may be left which another caller could end, and this one can't.
    OutOfReach,
    Done(Cleanup),
}

/// Lists a workload's members each time that it is called. `None` once its keeper has gone.
pub(crate) type Observer = Box<dyn Fn(Skip<'_>) -> Option<Vec<Member>>>;
