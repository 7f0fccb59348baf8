//! Removing a workload's container, and proving that it is gone.

use std::io;
use std::time::Duration;

use tenure_sys::clock;

use super::compose;
use super::engine::Listed;
use super::notes::{self, Notes, Order};
use crate::model::error::Error;
use crate::model::names::Id;
use crate::model::time::Timestamp;
use crate::store::{Store, names_in};

pub(crate) const WORKLOAD_LABEL: &str = "tenure.workload";
/// How long a container has to go, and the engine to give each answer meanwhile.
pub(super) const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a container that was asked for, with no answer, is waited for.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long it is taken never to come.
const ARRIVAL_LAPSES: Duration = Duration::from_secs(600);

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
    let engine = order.engine.with_timeout(REMOVAL_TIMEOUT);
    let mut awaited = order.unanswered_since.is_some_and(|since| Timestamp::now() < since.plus(ARRIVAL_LAPSES));
    let (began, mut pause, mut refusal) = (clock::awake(), Duration::from_millis(5), None);
    loop {
        let listed = engine.labelled(&format!("{WORKLOAD_LABEL}={workload}"))?;
        let waited = clock::awake() - began;
        match listed.iter().find(|container| is_ordered(container, order)) {
            None if !awaited => return Ok(()),
            None if waited >= ARRIVAL_TIMEOUT => return Err(io::Error::other("the engine may still be making it")),
            None => {}
            Some(_) if waited >= REMOVAL_TIMEOUT => {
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
