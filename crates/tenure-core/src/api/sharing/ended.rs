//! The records of a stack's services and steps, for a caller whose own session does not hold them.

use std::ops::ControlFlow;

use super::stacks;
use crate::api::caller::Caller;
use crate::model::error::Result;
use crate::model::names::{Name, SessionName};
use crate::model::place::Place;
use crate::model::record::Record;
use crate::model::stack;
use crate::store::Store;
use crate::store::journal::{Location, Reader};

/// The latest record of this entry of a stack that the caller shares, and that is not in its own session.
pub(in crate::api) fn last_ended(caller: &Caller, name: &Name, places: &[Place]) -> Result<Option<Record>> {
    let store = caller.store()?;
    for stack in stacks(caller).iter().filter(|stack| *stack != caller.scope()) {
        // The journal is read only for an entry that has run.
        let has_run = |place: &&Place| store.service_folder(stack, name, Some(place)).path().exists();
        let Some(key) = places.iter().find(has_run).map(Place::key) else { continue };
        let is_it = |record: &Record| {
            record.name.as_ref() == Some(name) && record.place.as_ref().is_some_and(|place| place.key() == key)
        };
        let found = each_ended(store, &store.read_journal()?, stack, stack, |record, _| match record {
            Some(record) if is_it(&record) => ControlFlow::Break(record),
            _ => ControlFlow::Continue(()),
        })?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Visits the records of a stack's services and steps, newest first, as far back as the start of session `since`.
/// A damaged one that may be among them is `None`.
pub(super) fn each_ended<T>(
    store: &Store,
    journal: &Reader<'_>,
    stack: &SessionName,
    since: &SessionName,
    mut visit: impl FnMut(Option<Record>, Location) -> ControlFlow<T>,
) -> Result<Option<T>> {
    journal.scan(store.session(since).map_or(0, |session| session.first_segment), |row| {
        if row.session().as_ref() != Some(stack) {
            return ControlFlow::Continue(());
        }
        match row.record() {
            Some(record) if !stack::is_of_worktree_stack(&record) => ControlFlow::Continue(()),
            record => visit(record, row.location),
        }
    })
}
