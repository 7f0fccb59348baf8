//! The keeper's side: its only child is the relay, which tells it the rest through the notes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use tenure_sys::log::LogFailure;
use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{lineage, process};

use super::attempt::{Attempt, judge};
use super::notes::{self, Notes, Status};
use super::relay::{self, RelayConfig};
use super::timing::Timing;
use crate::backend::leftovers::recordable;
use crate::backend::walk::{Member, Skip};
use crate::backend::{AttemptEnd, Backend, Command, News, Recovery, Remaining, Wake, cgroup, subreaper};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::{Cleanup, CleanupState, Exit, Usage};
use crate::model::spec::{OnExit, Spec};
use crate::model::verdict::{Disruption, Shortage, UNKNOWN};
use crate::net::private::Host;
use crate::plan::Plan;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

struct Relayed<S> {
    notes: Notes<S>,
    /// The relay writes to this when it sends the command, when `post_start` is done, and when the command has ended.
    notifier: File,
    host: Option<Host>,
    on_exit: OnExit,
    attempt: u32,
    progress: Progress,
}

/// What the keeper has been told of the attempt.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Nothing,
    Started,
    MayBeTested,
    Ended,
}

/// Publishes the workload's state, and makes its notes.
pub(crate) fn create<S: Status + 'static>(plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
    adopt_orphans()?;
    cgroup::publish_outside_tasks(plan, state)?;
    let notes = Notes::<S>::of(state.published_in(), &plan.id);
    let notifier = notes.create().cannot("make a folder for the container's state")?;
    let network = plan.network.as_ref().zip(state.published_in());
    let host = network.map(|(membership, store)| Host::Beyond(store.network_folder(&membership.network)));
    let on_exit = plan.spec.on_exit;
    Ok(Box::new(Relayed { notes, notifier, host, on_exit, attempt: 0, progress: Progress::Nothing }))
}

/// macOS has no subreaper. There the relay ends with its keeper, and no process of the command's is on this machine.
fn adopt_orphans() -> Result<()> {
    if lineage::NEEDS_TRACKING { Ok(()) } else { subreaper::adopt_orphans() }
}

impl<S: Status> Relayed<S> {
    /// What the relay has noted of this attempt.
    fn noted(&self) -> io::Result<Attempt> {
        let latest = std::mem::take(self.notes.read()?.latest());
        Ok(if latest.number == self.attempt { latest } else { Attempt::default() })
    }
}

fn record_container(attempt: &Attempt, live: &mut Live) {
    if attempt.container.is_none() {
        return;
    }
    let containment = &mut live.record.containment;
    (containment.container, containment.limits) = (attempt.container.clone(), attempt.limits);
    for cap in &attempt.unenforced {
        if !containment.unenforced.contains(cap) {
            containment.unenforced.push(cap.clone());
        }
    }
    if !attempt.own_command.is_empty() {
        live.record.command = recordable(attempt.own_command.clone(), live.record.arguments_omitted);
    }
    live.grace = attempt.grace.unwrap_or(live.grace);
}

impl<S: Status> Backend for Relayed<S> {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        adopt_orphans()
    }

    fn program(&self, plan: &Plan, command: Command) -> Result<Program> {
        let config = RelayConfig {
            keeper: process::own_pid(),
            notes: self.notes.clone(),
            session: plan.session.clone(),
            spec: Spec { command: Vec::new(), ..plan.spec.clone() },
            place: plan.place.clone(),
            needs: plan.needs.clone(),
            host: self.host.clone(),
            shared_helper: plan.shared_helper.clone(),
            bound_to: plan.bound_to.clone(),
            outer_limits: plan.outer_limits(),
            timing: Timing::from_environment()?,
        };
        relay::program(S::RELAY, &config, plan, command)
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        program.spawn(parent, None)
    }

    /// A process can't fork a child for its parent on macOS.
    fn can_spawn_for_parent(&self) -> bool {
        !lineage::NEEDS_TRACKING
    }

    /// The command starts only once its init has been reached.
    fn begin_attempt(&mut self, attempt: u32) -> News {
        (self.attempt, self.progress) = (attempt, Progress::Nothing);
        News::NONE
    }

    fn end_attempt(&mut self, relay: Exit, live: &mut Live) -> AttemptEnd {
        (self.progress, live.container) = (Progress::Ended, None);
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
        let Some(attempt) = self.noted().log_failure() else { return News::NONE };
        if attempt.container.is_none() || self.progress == Progress::Ended {
            return News::NONE;
        }
        let has_started = self.progress == Progress::Nothing;
        if has_started {
            self.progress = Progress::Started;
            record_container(&attempt, &mut state.live);
            state.live.container.clone_from(&attempt.local);
            state.save();
        }
        let may_be_tested = self.progress == Progress::Started && !attempt.is_in_post_start;
        if may_be_tested {
            self.progress = Progress::MayBeTested;
        }
        // Otherwise the timeout runs on while what the command has left is waited for.
        let is_winding_up = attempt.exit.is_some() && self.on_exit == OnExit::Kill;
        News { has_started, may_be_tested, is_winding_up, grace: attempt.grace, ..News::NONE }
    }

    /// A relay may need its own child, such as `kubectl`, until its end. That child then dies, or becomes a member.
    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        subreaper::children().into_iter().filter(|child| !skip(*child)).map(Member::Child).collect()
    }

    fn children(&self) -> Vec<Pid> {
        subreaper::children()
    }

    /// This covers only the processes on this machine. [`Self::release`] has the proof for those in the container.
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
pub(crate) fn recover<S: Status>(notes: &Notes<S>) -> Recovery {
    let is_proven = S::release(notes).log_failure() == Some(true);
    Recovery::Done(Cleanup { state: CleanupState::Clean, ..Cleanup::default() }.proven_if(is_proven))
}
