//! From an id or a name to the workloads that it means.

use std::ops::ControlFlow;

use super::caller::Caller;
use super::{list, sweep};
use crate::model::error::{Error, Result};
use crate::model::names::{Id, Name};
use crate::model::record::{Kind, Record};
use crate::store::live::Entry;

/// An id is never a valid name, so the two can't be confused.
#[derive(Debug, Clone)]
pub(crate) enum Target {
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

pub(crate) enum Found {
    /// Oldest first, and never empty. Several tasks of one session can share a name.
    Live(Vec<Entry>),
    Ended(Box<Record>),
}

impl Found {
    /// The newest.
    pub fn record(self) -> Record {
        match self {
            Self::Live(entries) => entries[entries.len() - 1].record(),
            Self::Ended(record) => *record,
        }
    }
}

/// An id is found in any session. A name is looked for in the caller's, then in its descendants,
/// then among the ended. `kind` narrows the search.
pub(crate) fn find(caller: &Caller, target: &Target, kind: Option<Kind>) -> Result<Found> {
    let store = caller.store()?;
    let matches = |record: &Record| match target {
        Target::Id(id) => record.id == *id,
        Target::Name(name) => record.name.as_ref() == Some(name) && kind.is_none_or(|kind| kind == record.kind),
    };
    let everywhere: Vec<Entry> =
        sweep::inventory(store)?.into_iter().filter(|entry| matches(&entry.live.record)).collect();
    let session_of = |entry: &Entry| entry.live.record.session.clone();
    let mut visible = caller.visible(store);
    let mut live: Vec<Entry> = everywhere
        .iter()
        .filter(|entry| matches!(target, Target::Id(_)) || visible(&session_of(entry)))
        .cloned()
        .collect();
    if live.iter().any(|entry| session_of(entry) == *caller.scope()) {
        live.retain(|entry| session_of(entry) == *caller.scope());
    }
    if let Some(other) = live.iter().find(|entry| session_of(entry) != session_of(&live[0])) {
        let (one, another) = (session_of(&live[0]), session_of(other));
        return Err(Error::failed(format!(
            "{target} is live in both {one} and {another}: choose with --session, or give its id"
        )));
    }
    if !live.is_empty() {
        return Ok(Found::Live(live));
    }
    let ended = match target {
        Target::Id(id) => store.find_record(id)?,
        Target::Name(_) => list::each_ended(caller, store, false, |record| {
            record.filter(matches).map_or(ControlFlow::Continue(()), ControlFlow::Break)
        })?,
    };
    ended.map(|record| Found::Ended(Box::new(record))).ok_or_else(|| {
        let what = if kind == Some(Kind::Service) { "service" } else { "workload" };
        Error::failed(match (target, everywhere.first()) {
            (Target::Id(id), _) => format!("there is no workload {id}"),
            (_, Some(elsewhere)) => format!(
                "session {} has no {what} named {target}; session {} has one",
                caller.scope(),
                session_of(elsewhere)
            ),
            (_, None) => {
                format!("session {} has no {what} named {target}; `tenure ps` shows what is live", caller.scope())
            }
        })
    })
}

pub(crate) fn live_service(caller: &Caller, target: &Target) -> Result<Entry> {
    match find(caller, target, Some(Kind::Service))? {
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
            Err(Error::failed(format!("{target} is not running ({}); start it with `tenure serve`", record.outcome)))
        }
    }
}
