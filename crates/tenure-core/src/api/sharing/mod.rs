//! The one stack of a worktree, which a person shares with their agents. `model/stack.rs` has the rules.
//!
//! Its services are leased to the worktree's session. A caller that shares it works in that session for the length of
//! an `up`, and its own session is then called the *user*.

mod rights;
mod uses;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use tenure_sys::files;

pub use self::rights::Shared;
pub(super) use self::rights::{authorise_restart, authorise_stop, describe, note_restart};
pub(super) use self::uses::{Used, note_entry, note_service};
use super::caller::{Caller, worktree};
use super::config::{Project, stack_file};
use super::{places, session};
use crate::model::authority::Standing;
use crate::model::error::{Cannot, Result};
use crate::model::names::{Name, SessionName};
use crate::model::place::{CONFIG_LABEL, Place};
use crate::model::record::{Kind, Record};
use crate::model::stack::{self, Asker};
use crate::store::Store;
use crate::store::live::Live;
use crate::workspace::place;

/// The session that holds the stack of a `tenure.toml` in `folder`.
pub(super) fn session_of(folder: &Path) -> SessionName {
    let folder = files::canonical(folder).unwrap_or_else(|_| folder.into());
    SessionName::for_folder(place::worktree_around(&folder).unwrap_or(&folder))
}

/// The caller as it is to work on the file's services: in the worktree's session if it shares that stack.
pub fn enter(caller: &Caller, project: &Project) -> Result<Caller> {
    if !project.is_worktree_stack() {
        return Ok(caller.clone());
    }
    let (store, stack) = (caller.store()?, session_of(project.folder()));
    if *caller.scope() == stack {
        let has_right = caller.authorise("", &stack).is_ok() || stacks(caller).contains(&stack);
        return Ok(if has_right { caller.working_in_stack(&stack) } else { caller.clone() });
    }
    // It has found the service in yet another session's stack.
    if caller.is_redirected() {
        return Ok(caller.clone());
    }
    // This gives a new session its parent.
    session::enter(caller)?;
    let (user, running) = (caller.user(), running_from(store, project)?);
    let asker = Asker {
        is_member: stacks(caller).contains(&stack),
        is_visiting_agent: store.lineage(user).ancestors.last().is_some_and(SessionName::is_reserved),
        has_own_stack: running.iter().any(|live| live.record.session == *user),
        stack_is_live: running.iter().any(|live| live.record.session == stack),
    };
    if !stack::shares(asker) {
        return Ok(caller.clone());
    }
    if !asker.is_member {
        store.note_started_stack(user, &stack).cannot("note who starts the worktree's stack")?;
    }
    Ok(caller.working_in_stack(&stack))
}

/// The sessions whose stacks the caller shares.
pub(super) fn stacks(caller: &Caller) -> Vec<SessionName> {
    let Ok(store) = caller.store() else { return Vec::new() };
    let user = caller.user();
    // Such a conversation becomes a child of this folder's session when it first starts something.
    if caller.actor.standing == Standing::Conversation && !store.is_open(&caller.actor.session) {
        return vec![SessionName::for_folder(&worktree())];
    }
    let lineage = store.lineage(user);
    let mut stacks = vec![lineage.ancestors.last().unwrap_or(user).clone()];
    for session in [user].into_iter().chain(&lineage.ancestors) {
        stacks.extend(store.started_stacks(session));
    }
    stacks.extend(stack_of_person(caller));
    stacks
}

/// The stack around a caller that is a person. Outside git that is not the session of the folder that they are in.
fn stack_of_person(caller: &Caller) -> Option<SessionName> {
    if caller.actor.standing != Standing::Operator || *caller.user() != caller.actor.session {
        return None;
    }
    Some(session_of(stack_file::around(&caller.folder())?.parent()?))
}

/// Returns a test of whether a record is of a stack that the caller shares.
pub(super) fn is_shared_with(caller: &Caller) -> impl FnMut(&Record) -> bool + use<'_> {
    let mut known = None;
    move |record| {
        stack::is_of_worktree_stack(record) && known.get_or_insert_with(|| stacks(caller)).contains(&record.session)
    }
}

/// The latest record of this entry of a stack that the caller shares, and that is not in its own session.
pub(super) fn last_ended(caller: &Caller, name: &Name, places: &[Place]) -> Result<Option<Record>> {
    let store = caller.store()?;
    for stack in stacks(caller).iter().filter(|stack| *stack != caller.scope()) {
        // The journal is read only for an entry that has run.
        let has_run = |place: &&Place| store.service_folder(stack, name, Some(place)).path().exists();
        let Some(key) = places.iter().find(has_run).map(Place::key) else { continue };
        let is_it = |record: &Record| {
            record.name.as_ref() == Some(name) && record.place.as_ref().is_some_and(|place| place.key() == key)
        };
        let found = each_ended(store, stack, stack, |record| {
            if is_it(&record) { ControlFlow::Break(record) } else { ControlFlow::Continue(()) }
        })?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Visits the records of a stack's services and steps, newest first, as far back as the start of session `since`.
pub(super) fn each_ended<T>(
    store: &Store,
    stack: &SessionName,
    since: &SessionName,
    mut visit: impl FnMut(Record) -> ControlFlow<T>,
) -> Result<Option<T>> {
    store.scan(store.session(since).map_or(0, |session| session.first_segment), |row| {
        if row.session().as_ref() != Some(stack) {
            return ControlFlow::Continue(());
        }
        match row.record() {
            Some(record) if stack::is_of_worktree_stack(&record) => visit(record),
            _ => ControlFlow::Continue(()),
        }
    })
}

/// The live services that `up` has started from this file, in any session.
fn running_from(store: &Store, project: &Project) -> Result<Vec<Live>> {
    let (place, mut running) = (project.place(), Vec::new());
    for entry in store.entries()? {
        let record = &entry.live.record;
        let is_from_a_file = record.kind == Kind::Service && record.labels.contains_key(CONFIG_LABEL);
        if entry.guarded && is_from_a_file && places::is_in(&entry.live, &place) {
            running.push(entry.live);
        }
    }
    Ok(running)
}

/// Says so if a session other than `own` runs this file's services too, since both then write to the same folders.
pub(super) fn tell_of_other_stacks(caller: &Caller, project: &Project, own: &SessionName) -> Result<()> {
    let running = running_from(caller.store()?, project)?;
    let mut others: BTreeMap<&SessionName, Vec<&Record>> = BTreeMap::new();
    for record in running.iter().map(|live| &live.record).filter(|record| record.session != *own) {
        others.entry(&record.session).or_default().push(record);
    }
    let Some((session, services)) = others.pop_first() else { return Ok(()) };
    let names = services.iter().map(|record| record.title()).collect::<Vec<_>>().join(", ");
    let more = if others.is_empty() { String::new() } else { format!(" (as do {} more)", others.len()) };
    let advice = if stack::is_of_worktree_stack(services[0]) {
        format!("that is the worktree's stack, and session {own} has a separate one")
    } else if project.is_worktree_stack() {
        "that is a separate stack".into()
    } else {
        "that is a separate stack. To share one, put scope = \"worktree\" at the top of tenure.toml".into()
    };
    caller.inform(format!("session {session} runs {names} from this folder{more}: {advice}"));
    Ok(())
}
