//! Who may restart and stop a service of a worktree's stack. For any other workload, its session alone decides.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;

use super::{is_shared_with, stack_of_person};
use crate::api::caller::Caller;
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Record;
use crate::model::stack::{self, Start};
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::services::Note;

/// The first use of a service, since one start, by a session that is not within the starter's.
#[derive(Serialize, Deserialize)]
struct OtherUse {
    after: Start,
    by: SessionName,
}

/// What `ps` says of a service of a worktree's stack.
pub struct Shared {
    pub start: Start,
    /// "you", "a person", or the name of a session.
    pub starter: String,
    pub is_fenced: bool,
}

/// `action` is as in "cannot ACTION".
pub(in crate::api) fn authorise_restart(caller: &Caller, action: impl Display, service: &Live) -> Result<()> {
    let record = &service.record;
    // It was started before its file had the key, and is about to be replaced with a shared one.
    let is_joining =
        caller.in_worktree_stack() && record.session == *caller.scope() && record.labels.contains_key(CONFIG_LABEL);
    if is_joining || is_shared_with(caller)(record) {
        return Ok(());
    }
    check_reach(caller, &action, service)?;
    caller.authorise(action, &record.session)
}

/// A command inside a stack's service or step is in the worktree's session, which is above the person's other work and
/// all their agents. But any of those agents may have started it, so it reaches only what that entry has started.
pub(in crate::api) fn check_reach(caller: &Caller, action: impl Display, workload: &Live) -> Result<()> {
    match caller.enclosing.iter().map(|live| &live.record).find(|record| stack::is_of_worktree_stack(record)) {
        Some(entry) if workload.record.id != entry.id && !workload.enclosing.contains(&entry.id) => {
            Err(Error::denied(format!(
                "cannot {action}: you are inside {} of the worktree's stack, which has not started {}. Leave it running",
                entry.title(),
                workload.record.title()
            )))
        }
        _ => Ok(()),
    }
}

pub(in crate::api) fn authorise_stop(caller: &Caller, action: impl Display, workload: &Live) -> Result<()> {
    let (store, record) = (caller.store()?, &workload.record);
    check_reach(caller, &action, workload)?;
    let Err(denied) = caller.authorise(&action, &record.session) else { return Ok(()) };
    if !is_shared_with(caller)(record) {
        return Err(denied);
    }
    if stack_of_person(caller).as_ref() == Some(&record.session) {
        return Ok(());
    }
    let mut why = objection(caller, store, workload);
    for other in store.entries()?.iter().map(|entry| &entry.live) {
        if why.is_none() && other.needs(workload) && objection(caller, store, other).is_some() {
            why = Some(format!("{} needs it, which is not yours to stop", other.record.title()));
        }
    }
    match why {
        Some(why) => Err(Error::denied(format!(
            "cannot {action}: it belongs to the worktree's stack (session {}), and {why}. Leave it running: a person \
             may stop it",
            record.session
        ))),
        None => Ok(()),
    }
}

fn objection(caller: &Caller, store: &Store, service: &Live) -> Option<String> {
    let Some(start) = last_start(store, service) else { return Some("you did not start it".into()) };
    let is_own_start = store.lineage(&start.by).is_within(caller.user());
    let used_by = other_user(store, service, &start).map(|user| name_for(caller, &user, service));
    stack::objection_to_stop(&start, is_own_start, used_by.as_deref())
}

/// `None` for a workload that is no service of a worktree's stack.
fn last_start(store: &Store, service: &Live) -> Option<Start> {
    let starter = service.origin.as_ref()?.starter.as_ref()?;
    match store.folder_of(&service.record)?.read::<(Id, Start)>(Note::Restart) {
        Some((id, restart)) if id == service.record.id => Some(restart),
        _ => Some(Start { by: starter.session.clone(), at: service.record.started, is_restart: false }),
    }
}

/// For when the caller has had the service's keeper restart it, or has started it anew with another definition.
pub(in crate::api) fn note_restart(caller: &Caller, service: &Record) {
    if stack::is_of_worktree_stack(service)
        && let Some(folder) = caller.store().ok().and_then(|store| store.folder_of(service))
    {
        let start = Start { by: caller.user().clone(), at: Timestamp::now(), is_restart: true };
        folder.write(Note::Restart, &(&service.id, start)).log_failure();
    }
}

fn other_user(store: &Store, service: &Live, start: &Start) -> Option<SessionName> {
    let noted: OtherUse = store.folder_of(&service.record)?.read(Note::OtherUse)?;
    if noted.after == *start { Some(noted.by) } else { None }
}

/// Takes the right to stop the service from its starter, if the caller is somebody else.
pub(super) fn note_user(store: &Store, user: &SessionName, service: &Live) {
    if let Some((start, folder)) = last_start(store, service).zip(store.folder_of(&service.record))
        && !store.lineage(user).is_within(&start.by)
        && other_user(store, service, &start).is_none()
    {
        folder.write(Note::OtherUse, &OtherUse { after: start, by: user.clone() }).log_failure();
    }
}

pub(in crate::api) fn describe(caller: &Caller, service: &Live) -> Option<Shared> {
    let start = last_start(caller.store().ok()?, service)?;
    let is_fenced = service.record.containment.fence || service.origin.as_ref()?.starter.as_ref()?.was_fenced;
    Some(Shared { starter: name_for(caller, &start.by, service), start, is_fenced })
}

fn name_for(caller: &Caller, session: &SessionName, service: &Live) -> String {
    if session == caller.user() {
        "you".into()
    } else if *session == service.record.session {
        "a person".into()
    } else {
        session.to_string()
    }
}
