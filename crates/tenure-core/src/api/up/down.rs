//! Stopping the services of a `tenure.toml`, each before those that it needs.

use std::cmp::Reverse;

use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::{places, sharing, stop, sweep};
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Record};
use crate::store::live::Live;
use crate::workspace::place;

/// Stops the named services and those that need them, or with no name all of the file's, and returns their records.
/// They are those of the caller's own stack if it has one, and else those of the worktree's stack that it shares.
pub fn down(caller: &Caller, project: &Project, names: &[Name]) -> Result<Vec<Record>> {
    stop::authorise_scope(caller, "stop the services")?;
    let (store, place, mut is_shared) = (caller.store()?, project.place(), sharing::is_shared_with(caller));
    place::check_identified(&place)?;
    // The label finds a service that has since been taken out of the file.
    let is_of_file = |record: &Record| {
        let is_named = record.name.as_ref().is_some_and(|name| project.get(name).is_some());
        record.labels.contains_key(CONFIG_LABEL) || (is_named && record.kind == Kind::Service)
    };
    let is_wanted = |record: &Record| {
        let is_meant = |own: &Name| names.iter().any(|name| own == name || project.depends(own, name));
        is_of_file(record) && (names.is_empty() || record.name.as_ref().is_some_and(is_meant))
    };
    // A service whose guards have died is settled first. Its record is returned too, since it may have left processes.
    let mut records = sweep::settle_abandoned(store, None)?.settled;
    records.retain(|record| {
        let is_here = place::of_record(record).is_some_and(|theirs| theirs.is_same(&place));
        (record.session == *caller.scope() || is_shared(record)) && is_wanted(record) && is_here
    });
    let mut live = places::live_in_scope(caller)?;
    live.retain(|live| is_of_file(&live.record));
    for service in &live {
        places::warn_if_left_behind(caller, service, &place);
    }
    live.retain(|live| places::is_in(live, &place));
    if live.is_empty() {
        live = store.entries()?.into_iter().map(|entry| entry.live).collect();
        live.retain(|live| is_shared(&live.record) && places::is_in(live, &place));
    }
    for name in names {
        if !live.iter().any(|live| live.record.name.as_ref() == Some(name)) {
            // This fails if the file has no such name either.
            project.select(std::slice::from_ref(name))?;
        }
    }
    let own = live.first().map_or(caller.scope(), |live| &live.record.session).clone();
    live.retain(|live| is_wanted(&live.record));
    for service in &live {
        sharing::authorise_stop(caller, format_args!("stop {}", service.record.title()), service)?;
    }
    records.extend(stop_in_order(caller, project, live)?);
    sharing::tell_of_other_stacks(caller, project, &own)?;
    Ok(records)
}

/// Stops services that the caller has started, apart from those that somebody else has come to use.
pub(super) fn undo(caller: &Caller, project: &Project, mut started: Vec<Live>) -> Result<Vec<Record>> {
    started.retain(|service| {
        let allowed = sharing::authorise_stop(caller, format_args!("stop {} again", service.record.title()), service);
        allowed.inspect_err(|why| caller.warn(why.to_string())).is_ok()
    });
    stop_in_order(caller, project, started)
}

/// Stops each service before those that it needs. If one can't be stopped, the rest are still stopped.
fn stop_in_order(caller: &Caller, project: &Project, mut live: Vec<Live>) -> Result<Vec<Record>> {
    // What the file no longer names goes first. Its needs are not known, but they were started before it.
    let rank = |live: &Live| match live.record.name.as_ref().and_then(|name| project.depth(name)) {
        Some(depth) => (depth, None),
        None => (usize::MAX, Some(live.record.started)),
    };
    live.sort_by_key(|live| Reverse(rank(live)));
    let mut results = Vec::new();
    for wave in live.chunk_by(|a, b| rank(a) == rank(b)) {
        results.push(stop::stop_all(caller, wave));
    }
    Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
}
