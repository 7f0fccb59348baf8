//! Removing a workload's container, and proving that it is gone.

use std::io;
use std::time::Duration;

use tenure_sys::clock;

use super::compose;
use super::engine::{Engine, Listed};
use super::notes::{CreateRequest, Notes};
use crate::backend::container::WORKLOAD_LABEL;
use crate::model::error::Error;
use crate::model::names::Id;
use crate::model::time::Timestamp;
use crate::store::Store;

/// How long the removal of a container may take, and also each answer of the engine meanwhile.
pub(super) const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a container that was asked for, with no answer, is waited for.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long, it is assumed that the engine will never make such a container.
const ARRIVAL_EXPIRY: Duration = Duration::from_secs(600);

/// Removes all that the workload has in the engine. The notes stay unless that is proven.
pub(crate) fn release(notes: &Notes) -> io::Result<()> {
    if let Some(request) = notes.read()?.request {
        remove(&notes.workload, &request)?;
        if let Some(project) = &request.project {
            compose::remove_if_unused(notes, &request.engine, project)?;
        }
    }
    notes.discard();
    Ok(())
}

/// Returns `Ok` only after a listing that succeeded and does not show the container.
pub(crate) fn remove(workload: &Id, request: &CreateRequest) -> io::Result<()> {
    let engine = request.engine.with_timeout(REMOVAL_TIMEOUT);
    let mut awaited = request.unanswered_since.is_some_and(|since| Timestamp::now() < since.plus(ARRIVAL_EXPIRY));
    let (began, mut pause, mut refusal) = (clock::awake(), Duration::from_millis(5), None);
    loop {
        let listed = engine.labelled(&format!("{WORKLOAD_LABEL}={workload}"))?;
        let waited = clock::awake() - began;
        match listed.iter().find(|container| is_requested(container, request)) {
            None if !awaited => return check_is_same(&engine, request),
            None if waited >= ARRIVAL_TIMEOUT => return Err(io::Error::other("the engine may still be making it")),
            None => {}
            Some(_) if waited >= REMOVAL_TIMEOUT => {
                return Err(refusal.unwrap_or_else(|| io::Error::other("the engine still lists it")));
            }
            // The engine refuses while it is already removing the container. The next listing decides.
            Some(container) => (awaited, refusal) = (false, engine.remove(&container.id).err()),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// Another engine's listing says nothing of the container.
fn check_is_same(engine: &Engine, request: &CreateRequest) -> io::Result<()> {
    match &request.engine_identity {
        Some(identity) if engine.identity()? != *identity => Err(io::Error::other(format!(
            "{} now leads to another engine than the one that had it: lead it back, or if that one is gone for good, \
             remove the workload's folder under `containers` in the state folder",
            engine.socket.display()
        ))),
        _ => Ok(()),
    }
}

/// The label is not enough: an image that was committed from a container hands it on to others.
fn is_requested(labelled: &Listed, request: &CreateRequest) -> bool {
    request.id.as_ref().map_or_else(|| labelled.is_named(&request.name), |id| labelled.id == *id)
}

/// Tries again for the workloads that were recorded without proof, and returns what still fails.
pub(crate) fn release_noted(store: &Store) -> Vec<Error> {
    let mut failures = Vec::new();
    for notes in Notes::left_over(store) {
        let workload = &notes.workload;
        // The notes are missing if its keeper, or another sweep, has finished with it since the listing.
        if let Err(why) = release(&notes)
            && why.kind() != io::ErrorKind::NotFound
        {
            failures.push(Error::unknown(format!("the container of workload {workload} may be left: {why}")));
        }
    }
    failures
}
