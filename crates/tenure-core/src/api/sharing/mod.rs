//! The one stack of a worktree, which a person shares with their agents. `model/stack.rs` has the rules.
//!
//! Its services are leased to the worktree's session. A caller that shares it works in that session for the length of
//! an `up`, and its own session is then called the *user*.

mod ended;
mod others;
mod rights;
mod uses;

use std::path::Path;

use tenure_sys::files;
use tenure_sys::log::LogFailure;

pub(super) use self::ended::last_ended;
use self::others::running_from;
pub(super) use self::others::tell_of_other_stacks;
pub use self::rights::Shared;
pub(super) use self::rights::{authorise_restart, authorise_stop, check_reach, describe, note_restart};
pub(super) use self::uses::{Used, note_entry, note_service};
use super::caller::{Caller, worktree};
use super::config::{Project, stack_file};
use super::{sandbox, session};
use crate::model::authority::Standing;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{Name, SessionName};
use crate::model::place::{CONFIG_LABEL, Place};
use crate::model::record::Record;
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
    if !project.is_worktree_stack() || sandbox::needs_own_stack(caller) {
        return Ok(caller.clone());
    }
    let (store, stack) = (caller.store()?, session_of(project.folder()));
    if *caller.scope() == stack {
        let has_right = caller.has_authority_over(&stack) || stacks(caller).contains(&stack);
        return Ok(if has_right { caller.working_in_stack(&stack) } else { caller.clone() });
    }
    // `with` or `restart` has found the service in some other session, whose stack is a separate one.
    if caller.is_redirected() {
        return Ok(caller.clone());
    }
    // This gives a new session its parent.
    session::enter(caller)?;
    let (user, running) = (caller.user(), running_from(store, project)?);
    let is_in_stack = |record: &Record| {
        record.session == stack && (stack::is_of_worktree_stack(record) || record.labels.contains_key(CONFIG_LABEL))
    };
    // A member that was taken for an outsider would start the services a second time.
    let root = store.root_above(user).cannot("find out who shares the worktree's stack")?;
    let asker = Asker {
        is_member: root.as_ref() == Some(&stack) || stacks(caller).contains(&stack),
        is_visiting_agent: root.as_ref().is_some_and(SessionName::is_reserved),
        has_own_stack: running.iter().any(|live| live.record.session == *user),
        // The right is to the whole worktree, so what runs from its other files counts too, and so does a step.
        stack_is_live: store.entries()?.iter().any(|entry| is_in_stack(&entry.live.record)),
    };
    if !stack::shares(asker) {
        return Ok(caller.clone());
    }
    if !asker.is_member {
        store.note_started_stack(user, &stack).cannot("note who starts the worktree's stack")?;
    }
    Ok(caller.working_in_stack(&stack))
}

/// The caller of `serve`. A person who serves one of the stack's entries by hand, as under a debugger, does so for all
/// who share that stack. Any other who shares it is refused, since that name would then mean two services.
pub(super) fn for_serve(caller: &Caller, name: &Name, place: &Place) -> Result<Caller> {
    let folder = Path::new(place.path());
    let project = Project::in_use(caller).log_failure().flatten().filter(|project| project.place().is_same(place));
    if !project.is_some_and(|project| project.is_worktree_stack() && project.get(name).is_some()) {
        return Ok(caller.clone());
    }
    let stack = session_of(folder);
    if *caller.scope() == stack && caller.has_authority_over(&stack) {
        Ok(caller.working_in_stack(&stack))
    } else if stacks(caller).contains(&stack) {
        Err(Error::failed(format!(
            "{name} is a service of the worktree's stack, which you share: use `tenure up {name}`, or choose another name"
        )))
    } else {
        Ok(caller.clone())
    }
}

/// The file of the entry that a person has served by hand, if this service is such a one.
pub(super) fn project_of_hand_served(service: &Live) -> Result<Option<Project>> {
    let record = &service.record;
    let (Some(name), Some(place)) = (&record.name, &record.place) else { return Ok(None) };
    if !stack::is_of_worktree_stack(record) || record.labels.contains_key(CONFIG_LABEL) {
        return Ok(None);
    }
    let project = stack_file::around(Path::new(place.path())).map(|file| Project::read(&file)).transpose()?;
    Ok(project.filter(|project| project.place().is_same(place) && project.service(name).is_some()))
}

/// The sessions whose stacks the caller shares.
pub(super) fn stacks(caller: &Caller) -> Vec<SessionName> {
    let Ok(store) = caller.store() else { return Vec::new() };
    if sandbox::has_own_stack(caller) {
        return Vec::new();
    }
    let user = caller.user();
    // A conversation that has started nothing yet has no parent on record. It will get this folder's session.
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

/// Returns a test of whether a record is of the caller's session, of a descendant, or of a stack that it shares.
pub(super) fn is_in_sight_of<'a>(caller: &'a Caller, store: &'a Store) -> impl FnMut(&Record) -> bool + use<'a> {
    let (mut is_visible, mut is_shared) = (caller.visible(store), is_shared_with(caller));
    move |record| is_visible(&record.session) || is_shared(record)
}
