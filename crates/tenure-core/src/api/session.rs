//! Starting, listing and ending sessions.

use std::io;

use serde::Serialize;
use tenure_sys::log::LogFailure;

use super::caller::{Caller, worktree};
use super::{sharing, sweep};
use crate::guard;
use crate::model::authority::{self, MAX_DEPTH, Standing};
use crate::model::conversation;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::SessionName;
use crate::model::record::{Kind, Record};
use crate::model::stack;
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::live::Entry;

/// Makes sure that the caller's scope exists and that the caller may add work to it.
///
/// A session that can't be registered holds nobody's workloads, so a task may still run in it.
pub fn enter(caller: &Caller) -> Result<()> {
    let Ok(store) = caller.store() else { return Ok(()) };
    let (own, name) = (&caller.actor.session, caller.scope());
    // A workload of that session may still run a command in order to shut down.
    for session in [name, own] {
        if caller.enclosing.iter().all(|live| live.record.session != *session) {
            store.check_still_held(session)?;
        }
    }
    if name == own {
        open_own(caller, store).log_failure();
        return Ok(());
    }
    if caller.in_worktree_stack() {
        open(store, name, None).log_failure();
        return Ok(());
    }
    if is_free(store, name) && !store.lineage(own).is_within(name) {
        match authority::parent_of_new(&caller.actor, name)? {
            Some(_) => start_child(caller, name)?,
            None => {
                open(store, name, None).log_failure();
            }
        }
    }
    if store.session(name).is_none() && is_free(store, name) {
        Ok(())
    } else {
        caller.authorise(format_args!("start work in session {name}"), name)
    }
}

/// A warning for a caller that chose its session by name, when another session has made that one as its child.
///
/// The session stays a child, because the parent's report still covers the child's records.
pub(super) fn parent_warning(caller: &Caller) -> Option<String> {
    let (name, lineage) = (caller.scope(), caller.store().ok()?.lineage(caller.scope()));
    let parent = lineage.ancestors.first()?;
    let conversation = conversation::session(|_, variable| std::env::var(variable).ok());
    // An ended name starts again as the child of whoever uses it next.
    if !authority::is_stranger_to_parent(&caller.actor, conversation.as_ref(), &lineage)
        || is_free(caller.store().ok()?, name)
    {
        return None;
    }
    Some(format!(
        "session {name} is a child of session {parent}, and its services end when that does; \
         if they must outlast it, choose another session name"
    ))
}

pub(super) fn start_child(caller: &Caller, name: &SessionName) -> Result<()> {
    let Ok(store) = caller.store() else { return Ok(()) };
    let parent = &caller.actor.session;
    if store.lineage(parent).ancestors.len() + 1 >= MAX_DEPTH {
        return Err(Error::usage(format!("sessions nest at most {MAX_DEPTH} deep, and {parent} is the last")));
    }
    if open_own(caller, store).and_then(|()| open(store, name, Some(parent.clone()))).log_failure().is_none() {
        // The parent's report won't see the child's records, so it is marked as incomplete. If that fails too, the
        // records can't be written either.
        store.note_loss(parent, Timestamp::now()).log_failure();
    }
    Ok(())
}

/// Whether the session was never used, or has ended with no workload left in it.
fn is_free(store: &Store, name: &SessionName) -> bool {
    let is_empty = || {
        store
            .entries()
            .is_ok_and(|entries| !entries.iter().any(|entry| store.lineage(&entry.live.record.session).is_within(name)))
    };
    store.session(name).is_none_or(|session| session.ended.is_some()) && is_empty()
}

/// A conversation is a child of its worktree's session, so that a person there sees its services.
pub(super) fn open_own(caller: &Caller, store: &Store) -> io::Result<()> {
    let own = &caller.actor.session;
    if store.is_open(own) {
        return Ok(());
    }
    if caller.actor.standing != Standing::Conversation {
        return open(store, own, None);
    }
    let parent = SessionName::for_folder(&worktree());
    open(store, &parent, None).and_then(|()| open(store, own, Some(parent)))
}

fn open(store: &Store, name: &SessionName, parent: Option<SessionName>) -> io::Result<()> {
    match store.session(name) {
        None => store.register_session(name, parent),
        // Its holder has gone, so nothing would end it again.
        Some(_) if store.check_still_held(name).is_err() => Ok(()),
        Some(session) if session.ended.is_some() && is_free(store, name) => store.reopen_session(name, parent),
        Some(_) => Ok(()),
    }
}

/// The session that `name` is short for, as `shop` is for `shop@k3x9a0b`. `None` if it is short for none, or is itself
/// a session's name.
pub fn in_full(caller: &Caller, name: &SessionName, effect: Effect) -> Result<Option<SessionName>> {
    let Ok(store) = caller.store() else { return Ok(None) };
    if name.is_reserved() || *name == caller.actor.session || store.session(name).is_some() {
        return Ok(None);
    }
    let mut matches = store.session_names().cannot("list the sessions")?;
    matches.retain(|other| other.as_str().split_once('@').is_some_and(|(stem, _)| stem == name.as_str()));
    if matches.len() > 1 {
        matches.retain(|other| store.is_open(other));
        matches.sort();
    }
    match &matches[..] {
        [one, other, ..] => Err(Error::usage(format!(
            "{name} is short for {} sessions, such as {one} and {other}: give the whole name from `tenure session list`",
            matches.len()
        ))),
        [own] if *own == caller.actor.session && !may_mean_own(store, own, effect)? => Ok(None),
        _ => Ok(matches.pop()),
    }
}

/// What a verb does to the session that it is given.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    ChangesWorkloads,
    EndsSession,
}

/// A script may name its session after its folder, and clear that before it has made it. That must not hit the person's
/// session, unless they have asked for one stack for all.
fn may_mean_own(store: &Store, own: &SessionName, effect: Effect) -> Result<bool> {
    let is_of_stack = |record: &Record| record.session == *own && stack::is_of_worktree_stack(record);
    Ok(match effect {
        Effect::Reads => true,
        Effect::ChangesWorkloads => store.entries()?.iter().any(|entry| is_of_stack(&entry.live.record)),
        Effect::EndsSession => false,
    })
}

/// What became of a session that was to be ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EndState {
    Ended,
    /// The caller's own session has never been used. That is no error, since a job's last step may always end it.
    NotFound,
    /// The workloads that the caller runs in have been asked to stop, and all others have ended.
    CallerIsLeft,
}

/// Ends the caller's scope: its tasks, its leases and its children. Returns their records.
pub fn end(caller: &Caller) -> Result<Vec<Record>> {
    end_with_state(caller).map(|(records, _)| records)
}

pub fn end_with_state(caller: &Caller) -> Result<(Vec<Record>, EndState)> {
    let (store, name) = (caller.store()?, caller.scope());
    let is_inside = |entry: &Entry| store.lineage(&entry.live.record.session).is_within(name);
    if store.session(name).is_none() && !store.entries()?.iter().any(is_inside) {
        if *name == caller.actor.session {
            return Ok((Vec::new(), EndState::NotFound));
        }
        return Err(Error::failed(format!("there is no session {name}; `tenure session list` shows them")));
    }
    caller.authorise(format_args!("end session {name}"), name)?;
    if !caller.enclosing.is_empty() {
        for entry in store.entries()?.iter().filter(|entry| is_inside(entry)) {
            sharing::check_reach(caller, format_args!("end session {name}"), &entry.live)?;
        }
    }
    // The caller's own workloads come last and are not waited for: they are waiting for it.
    let own: Vec<_> =
        caller.enclosing.iter().filter(|live| store.lineage(&live.record.session).is_within(name)).collect();
    let records = guard::stop::end_session_in_order(store, name, &|live| caller.runs_in(&live.record))?;
    for live in own.iter().rev() {
        guard::stop::ask_to_stop(store, live, None)?;
    }
    Ok((records, if own.is_empty() { EndState::Ended } else { EndState::CallerIsLeft }))
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: SessionName,
    pub parent: Option<SessionName>,
    pub created: Timestamp,
    /// The session that the caller works in.
    pub current: bool,
    pub tasks: usize,
    pub services: usize,
}

/// The sessions that have not ended, oldest first. With a name given, that one and its descendants.
pub fn list(caller: &Caller) -> Result<Vec<Summary>> {
    let store = caller.store()?;
    let live = sweep::inventory(store)?;
    let mut visible = caller.visible(store);
    let mut summaries = Vec::new();
    for name in store.session_names().cannot("list the sessions")? {
        if caller.actor.named.is_some() && !visible(&name) {
            continue;
        }
        let count = |kind| {
            live.iter().filter(|entry| entry.live.record.session == name && entry.live.record.kind == kind).count()
        };
        let (tasks, services) = (count(Kind::Task), count(Kind::Service));
        if let Some(session) = store.session(&name).filter(|session| session.ended.is_none() || tasks + services > 0) {
            summaries.push(Summary {
                current: name == *caller.scope(),
                name,
                parent: session.parent,
                created: session.created,
                tasks,
                services,
            });
        }
    }
    // A session and its first child are often made in one millisecond.
    summaries.sort_by_cached_key(|summary| (summary.created, store.lineage(&summary.name).ancestors.len()));
    Ok(summaries)
}
