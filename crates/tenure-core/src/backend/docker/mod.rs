//! Containment by a Docker engine. `docs/docker.md` gives the reasons for this shape.
//!
//! The keeper's only child is the pilot (`keeper::container`), which stands for the container. This
//! side removes the container afterwards, and proves that.

pub(crate) mod compose;
pub(crate) mod describe;
pub(crate) mod engine;
pub(crate) mod notes;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::process::Alone;
use tenure_sys::spawn::{Gated, Parent, Program};

use self::engine::Listed;
use self::notes::{Notes, Order};
use super::subreaper::Subreaper;
use super::walk::Member;
use super::{Container, Skip};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::record::{Backend, Usage};
use crate::model::time::Timestamp;
use crate::store::live::{CgroupRef, Live};
use crate::store::{Store, names_in};

pub(crate) const WORKLOAD_LABEL: &str = "tenure.workload";
/// How long a container has to go, and the engine to give each answer meanwhile.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);
/// How long a container that was asked for, with no answer, is waited for.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(5);
/// After this long it is taken never to come.
const ARRIVAL_LAPSES: Duration = Duration::from_secs(600);

pub(crate) struct Docker {
    notes: Notes,
    bell: File,
    /// An engine that has used up its patience is not waited for a second time.
    released: Cell<Option<bool>>,
}

impl Docker {
    pub fn create(store: Option<&Store>, workload: &Id) -> Result<Self> {
        let notes = Notes::of(store, workload);
        let bell = notes.create().cannot("make a folder for the container's state")?;
        Ok(Self { notes, bell, released: Cell::new(None) })
    }
}

impl Container for Docker {
    fn backend(&self) -> Backend {
        Backend::Docker
    }

    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated> {
        Subreaper.spawn(program, alone, parent)
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        Subreaper.members(skip)
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        Subreaper.is_empty(skip)
    }

    /// The container ends with the pilot.
    fn kill_all(&self) {}

    fn usage(&self) -> Usage {
        self.notes.read().unwrap_or_default().usage
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        None
    }

    fn pilot(&self) -> Option<(&Notes, BorrowedFd<'_>)> {
        Some((&self.notes, self.bell.as_fd()))
    }

    fn release(&self) -> bool {
        let released = self.released.get().unwrap_or_else(|| release(&self.notes).is_ok());
        self.released.set(Some(released));
        released
    }
}

/// How much longer than another its keeper may take to end a workload.
pub(crate) fn time_to_release(live: &Live) -> Duration {
    if live.record.containment.backend == Backend::Docker { 2 * REMOVAL_PATIENCE } else { Duration::ZERO }
}

/// Removes all that the workload has in the engine. The notes stay unless that is proven.
pub(crate) fn release(notes: &Notes) -> io::Result<()> {
    if let Some(order) = notes.read()?.order {
        remove(&notes.workload, &order)?;
        order.project.iter().try_for_each(|project| compose::remove_if_unused(notes, &order.engine, project))?;
    }
    notes.discard();
    Ok(())
}

/// `Ok` only after an inventory that succeeded and does not show the container.
pub(crate) fn remove(workload: &Id, order: &Order) -> io::Result<()> {
    let engine = order.engine.with_patience(REMOVAL_PATIENCE);
    let mut awaited = order.unanswered_since.is_some_and(|since| Timestamp::now() < since.plus(ARRIVAL_LAPSES));
    let (began, mut pause, mut refusal) = (clock::awake(), Duration::from_millis(5), None);
    loop {
        let listed = engine.labelled(&format!("{WORKLOAD_LABEL}={workload}"))?;
        let waited = clock::awake() - began;
        match listed.iter().find(|container| is_ordered(container, order)) {
            None if !awaited => return Ok(()),
            None if waited >= ARRIVAL_PATIENCE => return Err(io::Error::other("the engine may still be making it")),
            None => {}
            Some(_) if waited >= REMOVAL_PATIENCE => {
                return Err(refusal.unwrap_or_else(|| io::Error::other("the engine still lists it")));
            }
            // It is refused while the engine is at the same work itself. The next inventory decides.
            Some(container) => (awaited, refusal) = (false, engine.remove(&container.id).err()),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// The label is not enough: an image that was committed from a container hands it on to others.
fn is_ordered(labelled: &Listed, order: &Order) -> bool {
    order.id.as_ref().map_or_else(|| labelled.is_named(&order.name), |id| labelled.id == *id)
}

/// Tries again for the workloads that were recorded without proof, and returns what still fails.
pub(crate) fn release_noted(store: &Store) -> Vec<Error> {
    let noted = names_in(&notes::home(store)).unwrap_or_default().into_iter().filter_map(|name| name.parse().ok());
    let ended = noted.filter(|workload| matches!(store.entry(workload), Ok(None)));
    let failure = |workload: Id| {
        let notes = Notes::of(Some(store), &workload);
        // Its keeper, or another sweep, may have finished with it since the listing.
        let why = release(&notes).err().filter(|why| why.kind() != io::ErrorKind::NotFound)?;
        Some(Error::unknown(format!("the container of workload {workload} may be left: {why}")))
    };
    ended.filter_map(failure).collect()
}
