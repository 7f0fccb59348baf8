//! The keeper's side: its only child is the relay, which tells it the rest through the notes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::process;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::attempt::{Attempt, judge};
use super::{RelayConfig, RemoteStatus};
use crate::backend::container::notes::{self, Notes};
use crate::backend::container::relay;
use crate::backend::container::timing::{GRACE_MARGIN, Timing};
use crate::backend::walk::{Member, Skip};
use crate::backend::{AttemptEnd, Backend, Command, News, Recovery, Remaining, Wake, cgroup, subreaper};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::{Cleanup, CleanupState, Exit, Usage};
use crate::model::spec::Spec;
use crate::model::verdict::{Disruption, Shortage, UNKNOWN};
use crate::plan::Plan;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

struct RemoteBackend<S> {
    notes: Notes<S>,
    /// The relay writes to this when it sends the command, and when the command has ended.
    notifier: File,
    /// How long the relay has to end, once it is asked to.
    grace: Duration,
    attempt: u32,
    has_started: bool,
}

/// Publishes the workload's state, and makes its notes.
pub(crate) fn create<S: RemoteStatus + 'static>(plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
    subreaper::adopt_orphans()?;
    cgroup::publish_outside_tasks(plan, state)?;
    let notes = Notes::<S>::of(state.published_in(), &plan.id);
    let notifier = notes.create().cannot("make a folder for the container's state")?;
    let grace = plan.spec.grace + GRACE_MARGIN;
    Ok(Box::new(RemoteBackend { notes, notifier, grace, attempt: 0, has_started: false }))
}

impl<S: RemoteStatus> RemoteBackend<S> {
    /// What the relay has noted of this attempt.
    fn noted(&self) -> io::Result<Attempt> {
        let latest = std::mem::take(self.notes.read()?.latest());
        Ok(if latest.number == self.attempt { latest } else { Attempt::default() })
    }
}

fn record_container(attempt: &Attempt, live: &mut Live) {
    if attempt.container.is_some() {
        let containment = &mut live.record.containment;
        (containment.container, containment.limits) = (attempt.container.clone(), attempt.limits);
    }
}

impl<S: RemoteStatus> Backend for RemoteBackend<S> {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        subreaper::adopt_orphans()
    }

    fn program(&self, plan: &Plan, command: Command) -> Result<Program> {
        let config = RelayConfig {
            keeper: process::own_pid(),
            notes: self.notes.clone(),
            session: plan.session.clone(),
            spec: Spec { command: Vec::new(), ..plan.spec.clone() },
            outer_limits: plan.outer_limits(),
            timing: Timing::from_environment()?,
        };
        relay::program(S::RELAY, &config, plan, command)
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        program.spawn(parent, None)
    }

    /// The command starts only once its init has been reached.
    fn begin_attempt(&mut self, attempt: u32) -> News {
        (self.attempt, self.has_started) = (attempt, false);
        News::NONE
    }

    fn end_attempt(&mut self, relay: Exit, live: &mut Live) -> AttemptEnd {
        let Some(attempt) = self.noted().log_failure() else {
            return AttemptEnd { disruption: Some(Disruption::Lost), is_observed: false, ..AttemptEnd::of(UNKNOWN) };
        };
        record_container(&attempt, live);
        judge(attempt, relay)
    }

    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        Some(self.notifier.as_fd())
    }

    fn poll(&mut self, wake: Wake, state: &mut WorkloadState) -> News {
        if !wake.by_source {
            return News::NONE;
        }
        notes::take_notices(&self.notifier);
        let Some(attempt) = self.noted().log_failure().filter(|it| it.container.is_some()) else { return News::NONE };
        let has_started = !std::mem::replace(&mut self.has_started, true);
        if has_started {
            record_container(&attempt, &mut state.live);
            state.live.grace = self.grace;
            state.save();
        }
        let (is_winding_up, grace) = (attempt.exit.is_some(), Some(self.grace));
        News { has_started, may_be_tested: has_started, is_winding_up, grace, ..News::NONE }
    }

    /// A relay's own child, such as `kubectl`, is needed until its end and dies with it.
    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        subreaper::children().into_iter().filter(|child| !skip(*child)).map(Member::Child).collect()
    }

    fn children(&self) -> Vec<Pid> {
        subreaper::children()
    }

    /// This is of the processes here. [`Self::release`] has the proof for those in the container.
    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        subreaper::is_empty(skip)
    }

    fn shortage(&self) -> Shortage {
        Shortage { memory: self.noted().is_ok_and(|attempt| attempt.out_of_memory), pids: false }
    }

    fn usage(&self) -> Usage {
        self.notes.read().unwrap_or_default().latest().usage.clone()
    }

    fn release(&mut self, remaining: Remaining, _: &mut Cleanup) -> Result<()> {
        if remaining == Remaining::Survivors {
            return Err(Error::unknown("the relay could not be ended, so the rest is left for `tenure sweep`"));
        }
        if S::release(&self.notes)? { Ok(()) } else { Err(Error::unknown("its processes were not seen to end")) }
    }
}

/// After both guards have died.
pub(crate) fn recover<S: RemoteStatus>(notes: &Notes<S>) -> Recovery {
    let is_proven = S::release(notes).log_failure() == Some(true);
    Recovery::Done(Cleanup { state: CleanupState::Clean, ..Cleanup::default() }.proven_if(is_proven))
}
