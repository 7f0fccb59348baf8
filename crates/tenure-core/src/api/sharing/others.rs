//! The stacks that other sessions run from the same file.

use std::collections::BTreeMap;

use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::places;
use crate::model::authority::Standing;
use crate::model::error::Result;
use crate::model::names::SessionName;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Record};
use crate::model::stack;
use crate::store::Store;
use crate::store::live::Live;

/// The live services that `up` has started from this file, in any session.
pub(super) fn running_from(store: &Store, project: &Project) -> Result<Vec<Live>> {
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
/// Likewise for a service of `own` that the file no longer has, which may have been renamed.
pub(in crate::api) fn tell_of_other_stacks(caller: &Caller, project: &Project, own: &SessionName) -> Result<()> {
    let running = running_from(caller.store()?, project)?;
    for record in running.iter().map(|live| &live.record).filter(|record| record.session == *own) {
        if let Some(name) = record.name.as_ref().filter(|name| project.get(name).is_none()) {
            caller.warn(format!(
                "{name} is no longer in {}, and still runs; `tenure stop {name}` ends it",
                project.path.display()
            ));
        }
    }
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
    let is_person = caller.actor.standing == Standing::Operator;
    let way_out = if is_person { format!(". `tenure down --session {session}` stops it") } else { String::new() };
    caller.inform(format!("session {session} runs {names} from this folder{more}: {advice}{way_out}"));
    Ok(())
}
