//! The `darwin` back end of one workload.

use std::fmt::Display;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tenure_sys::fd::BorrowedFd;
use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{process, procfs};

use super::marker;
use super::tracker::Tracker;
use crate::backend::leftovers::{self, MAX_LISTED};
use crate::backend::walk::{Member, Skip};
use crate::backend::{Backend, Command, News, Remaining, Wake, subreaper};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::{BackendName, Cleanup, Usage};
use crate::model::signal::Signal;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// A task and the programs that are kept from it share one tracker.
#[derive(Clone)]
pub(super) struct TrackedWorkload {
    tracker: Rc<Tracker>,
    store: Option<Store>,
    omit_arguments: bool,
}

impl TrackedWorkload {
    pub fn new(tracker: Rc<Tracker>, store: Option<Store>, omit_arguments: bool) -> Self {
        Self { tracker, store, omit_arguments }
    }
}

impl Backend for TrackedWorkload {
    fn take_charge(&mut self, live: &mut Live) -> Result<()> {
        let keeper = live.keeper.ok_or("it can't be seen").cannot("identify the keeper")?;
        if keeper.pid == process::own_pid() {
            // A process that can't be read counts as a stranger. That is right if the sandbox shows all that is inside
            // it, and it does if it shows front, which is neither this process nor its descendant.
            if procfs::identity(process::parent_pid()).is_none() {
                return Err(refused("track processes", "the sandbox hides them"));
            }
            self.tracker.begin(keeper);
            live.tracking = Some(self.tracker.to_publish());
        } else {
            self.tracker.take_over(live);
        }
        Ok(())
    }

    fn program(&self, _: &Plan, mut command: Command) -> Result<Program> {
        marker::extend(&mut command.environment, procfs::own_stat().cannot("identify the keeper")?.identity);
        command.into_program()
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        self.tracker.spawn(program, parent)
    }

    /// A process can't fork a child for its parent on macOS.
    fn can_spawn_for_parent(&self) -> bool {
        false
    }

    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        self.tracker.source()
    }

    fn next_poll(&self) -> Option<Duration> {
        self.tracker.next_look()
    }

    fn poll(&mut self, wake: Wake, state: &mut WorkloadState) -> News {
        // A child that has exited still shows whose its OS session is, but only until it is reaped.
        if wake.by_child {
            self.tracker.look();
        }
        self.tracker.look_if_due();
        let tracking = Some(self.tracker.to_publish());
        if tracking != state.live.tracking {
            state.live.tracking = tracking;
            state.save();
        }
        News::NONE
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        self.tracker.members(skip)
    }

    /// No orphan comes back here.
    fn children(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        self.tracker.is_empty(skip)
    }

    fn signal(&self, member: Member, signals: &[Signal]) -> io::Result<()> {
        // Once the command has died, nothing shows that its children were its own.
        if let Member::Child(_) = member {
            self.tracker.look();
        }
        member.signal(signals)
    }

    fn kill_all(&self) {
        self.tracker.kill_all();
    }

    /// What an orphan used is reported to init, so the sum is not known once there has been one.
    fn usage(&self) -> Usage {
        if self.tracker.has_had_orphans() { Usage::default() } else { subreaper::usage() }
    }

    fn split_off(&self, _: &Plan, task: &WorkloadState, kept: &mut Live) -> Option<Box<dyn Backend>> {
        kept.tracking = task.live.tracking.clone();
        if kept.is_one_program()
            && let Some(tracking) = &mut kept.tracking
        {
            tracking.known.clear();
        }
        kept.record.containment.backend = BackendName::Darwin;
        kept.record.containment.limits = Limits::default();
        Some(Box::new(self.clone()))
    }

    fn release(&mut self, _: Remaining, cleanup: &mut Cleanup) -> Result<()> {
        if list_suspects(&self.tracker, self.store.as_ref(), self.omit_arguments, cleanup) {
            return Err(Error::unknown("an orphan may be one of its descendants"));
        }
        Ok(())
    }
}

/// The error for a sandbox that denies something which this back end needs.
pub(super) fn refused(action: &str, cause: impl Display) -> Error {
    Error::system(format!("cannot {action}: {cause}; allow `process-info*` in the sandbox, or run this outside it"))
}

/// Lists the orphans that may be descendants, but not those that another workload has as its own. Returns whether
/// there were any. One that has just gone counts too, because it may have forked.
pub(super) fn list_suspects(
    tracker: &Tracker,
    store: Option<&Store>,
    omit_arguments: bool,
    cleanup: &mut Cleanup,
) -> bool {
    let mut suspects = tracker.suspects();
    if !suspects.is_empty()
        && let Some(store) = store
    {
        for entry in store.entries().unwrap_or_default().into_iter().filter(|entry| entry.guarded) {
            let tracked = entry.live.tracking.iter().flat_map(|tracking| &tracking.known);
            let known: Vec<_> = tracked.map(|member| member.process).chain(entry.live.leader).collect();
            suspects.retain(|suspect| !known.contains(suspect));
        }
    }
    let described = suspects.iter().filter_map(|suspect| leftovers::describe(suspect.pid, omit_arguments));
    cleanup.suspects = Some(described.map(|(process, _)| process).take(MAX_LISTED).collect());
    !suspects.is_empty()
}
