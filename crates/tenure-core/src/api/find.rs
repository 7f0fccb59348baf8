//! From an id or a name to the workloads that it means.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::{list, places, sharing, sweep};
use crate::model::error::{Error, Result};
use crate::model::names::{Id, Name};
use crate::model::place::{Barrier, CONFIG_LABEL, Candidate, Place, Purpose, Reach, Resolution, resolve};
use crate::model::record::{Kind, Record};
use crate::model::text::{clip, shell_line};
use crate::store::live::{Entry, Live};
use crate::workspace::place;

/// An id is never a valid name, so the two can't be confused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Id(Id),
    Name(Name),
}

impl std::str::FromStr for Target {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self::Id).or_else(|_| text.parse().map(Self::Name))
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => id.fmt(out),
            Self::Name(name) => name.fmt(out),
        }
    }
}

pub(super) enum Found {
    /// Oldest first, and never empty. Several tasks of one session can share a name.
    Live(Vec<Entry>),
    Ended(Box<Record>),
}

/// Why a name means no workload, with the error to show.
pub(super) enum Unresolved {
    Ambiguous(Error),
    Missing(Error),
}

impl Found {
    /// The newest of the records.
    pub fn record(self) -> Record {
        match self {
            Self::Live(entries) => entries[entries.len() - 1].record(),
            Self::Ended(record) => *record,
        }
    }
}

/// The newest record that `target` means, with a service's address as it is now.
pub fn record(caller: &Caller, target: &Target) -> Result<Record> {
    let mut found = find(caller, target, None)?;
    if let Found::Live(entries) = &mut found {
        list::refresh_addresses(caller.store()?, &caller.store()?.entries()?, entries);
    }
    Ok(found.record())
}

/// The record of the live service that `target` means, for a caller that wants to use it.
pub fn service(caller: &Caller, target: &Target) -> Result<Record> {
    let mut entries = [live_service(caller, target, Purpose::Use)?];
    sharing::note_service(caller, &entries[0].live);
    list::refresh_addresses(caller.store()?, &caller.store()?.entries()?, &mut entries);
    Ok(entries[0].record())
}

/// Finds workloads for a caller that wants to look at them or to end them. `kind` narrows the search.
pub(super) fn find(caller: &Caller, target: &Target, kind: Option<Kind>) -> Result<Found> {
    find_for(caller, target, kind, Purpose::Manage)
}

/// An id is found in any session and place. For a name, [`resolve`] has the rule.
fn find_for(caller: &Caller, target: &Target, kind: Option<Kind>, purpose: Purpose) -> Result<Found> {
    let store = caller.store()?;
    let entries = sweep::inventory(store)?;
    let id = match target {
        Target::Name(name) => {
            let found = by_name(caller, &entries, name, kind, purpose)?;
            return found.map_err(|(Unresolved::Ambiguous(error) | Unresolved::Missing(error))| error);
        }
        Target::Id(id) => id,
    };
    let Some(entry) = entries.into_iter().find(|entry| entry.live.record.id == *id) else {
        let record = store.find_record(id)?.ok_or_else(|| Error::failed(format!("there is no workload {id}")))?;
        return Ok(Found::Ended(Box::new(record)));
    };
    if let Some(name) = &entry.live.record.name
        && places::lookup(caller, name, purpose).reach(&candidate(&entry)) == Reach::Barred(Barrier::PlaceIsGone)
    {
        return Err(Error::failed(format!("{name} can't be used: {}", why_barred(&entry.live, Barrier::PlaceIsGone))));
    }
    Ok(Found::Live(vec![entry]))
}

fn candidate(entry: &Entry) -> Candidate {
    place::candidate(&entry.live.record, Some(&entry.live))
}

/// `entries` are all the live workloads.
pub(super) fn by_name(
    caller: &Caller,
    entries: &[Entry],
    name: &Name,
    kind: Option<Kind>,
    purpose: Purpose,
) -> Result<Result<Found, Unresolved>> {
    let store = caller.store()?;
    let has_name = |record: &Record| record.name.as_ref() == Some(name) && kind.is_none_or(|kind| kind == record.kind);
    let mut is_in_sight = sharing::is_in_sight_of(caller, store);
    let (live, out_of_sight): (Vec<&Entry>, Vec<&Entry>) =
        entries.iter().filter(|entry| has_name(&entry.live.record)).partition(|entry| is_in_sight(&entry.live.record));
    let lookup = places::lookup(caller, name, purpose);
    lookup.places.iter().try_for_each(place::check_identified)?;
    let mut candidates: Vec<Candidate> = live.iter().map(|entry| candidate(entry)).collect();

    // The journal is read only if nothing is live here, and only as far as the first that ended here.
    let mut ended = Vec::new();
    if !candidates.iter().any(|candidate| lookup.reach(candidate) == Reach::Here) {
        list::each_ended(caller, store, false, |record| {
            let Some(record) = record.filter(has_name) else { return ControlFlow::Continue(()) };
            let reach = lookup.reach(&place::candidate(&record, None));
            if reach == Reach::Here || (reach == Reach::Elsewhere && ended.is_empty()) {
                ended.push(record);
            }
            if reach == Reach::Here { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        ended.extend(sharing::last_ended(caller, name, &lookup.places)?.filter(has_name));
        ended.sort_by_key(|record| Reverse(record.ended));
        candidates.extend(ended.iter().map(|record| place::candidate(record, None)));
    }

    let chosen = match resolve(&lookup, &candidates) {
        Resolution::Here(chosen) => chosen,
        Resolution::Elsewhere(chosen) => {
            let Candidate { session, place: other_place, .. } = &candidates[chosen[0]];
            let folder = other_place.as_ref().map_or("", Place::path);
            // A full disk can cost a service its record. Its folder in the state was made before it started.
            let has_folder = |own| {
                let folders = [session, caller.scope()].map(|session| store.service_folder(session, name, Some(own)));
                folders.iter().any(|folder| folder.path().try_exists().unwrap_or(true))
            };
            if lookup.places.iter().any(has_folder) {
                return Ok(Err(Unresolved::Missing(Error::failed(format!(
                    "{name} is not running here, and has no record of its end. If you mean the one in {folder}, \
                     go there or give its id"
                )))));
            }
            caller.warn(format!("{name} is the one that was started in {folder}"));
            chosen
        }
        Resolution::Ambiguous(one, other) => {
            return Ok(Err(Unresolved::Ambiguous(ambiguous(name, &live[one].live, &live[other].live))));
        }
        Resolution::Missing(barred) => {
            let what = if kind == Some(Kind::Service) { "service" } else { "workload" };
            let hint = match (barred, out_of_sight.first()) {
                (Some((index, barrier)), _) => format!(" here: {}", why_barred(&live[index].live, barrier)),
                (None, Some(other)) => format!("; session {} has one", other.live.record.session),
                (None, None) => "; `tenure ps` shows what is live".into(),
            };
            let error = Error::failed(format!("session {} has no {what} named {name}{hint}", caller.scope()));
            return Ok(Err(Unresolved::Missing(error)));
        }
    };
    // Among the candidates, the ended ones follow the live ones.
    Ok(Ok(match chosen[0].checked_sub(live.len()) {
        Some(index) => Found::Ended(Box::new(ended.swap_remove(index))),
        None => Found::Live(chosen.into_iter().map(|index| live[index].clone()).collect()),
    }))
}

fn folder_of(live: &Live) -> String {
    place::of_live(live).map(|place| place.folder.path).unwrap_or_default()
}

fn ambiguous(name: &Name, one: &Live, other: &Live) -> Error {
    let (first, second) = (&one.record, &other.record);
    Error::failed(if first.session == second.session {
        format!(
            "{name} is live in both {} ({}) and {} ({}): go to one of them, or give its id",
            folder_of(one),
            first.id,
            folder_of(other),
            second.id
        )
    } else {
        format!(
            "{name} is live in both {} and {}: choose with --session, or give its id",
            first.session, second.session
        )
    })
}

fn why_barred(live: &Live, barrier: Barrier) -> String {
    let (folder, id) = (folder_of(live), &live.record.id);
    match barrier {
        Barrier::DefinedHere => {
            format!("`tenure up` starts the one of this tenure.toml. That of {folder} has the id {id}")
        }
        Barrier::OtherWorktree => {
            format!(
                "the one in {folder} is another worktree's. Start one here, or if you mean that one, give its id {id}"
            )
        }
        Barrier::PlaceIsGone => {
            format!("the one that was started in {folder} has lost that folder. `tenure stop {id}` ends it")
        }
    }
}

pub(super) fn not_a_service(step: &Name) -> Error {
    Error::failed(format!("{step} is a one-shot step, not a service; `tenure up {step}` runs it"))
}

pub(super) fn live_service(caller: &Caller, target: &Target, purpose: Purpose) -> Result<Entry> {
    match find_for(caller, target, Some(Kind::Service), purpose)? {
        Found::Live(mut entries) => match entries.remove(entries.len() - 1) {
            entry if entry.damaged || !entry.guarded => {
                Err(Error::unknown(format!("the state of {target} is not known")))
            }
            entry if entry.live.record.kind != Kind::Service => {
                Err(Error::failed(format!("{target} is a task, not a service")))
            }
            entry => Ok(entry),
        },
        Found::Ended(record) => {
            let start = if record.labels.contains_key(CONFIG_LABEL) {
                "`tenure up`".into()
            } else {
                format!("`tenure serve`. Its command was: {}", clip(&shell_line(&record.command), 200))
            };
            Err(Error::failed(format!("{target} is not running ({}); start it with {start}", record.outcome)))
        }
    }
}
