//! What is live, and what has ended.

use std::ops::ControlFlow;

use tenure_sys::sockets;

use super::caller::Caller;
use super::family::Family;
use super::sweep;
use crate::model::error::Result;
use crate::model::process::Pid;
use crate::model::record::{Outcome, Record};
use crate::net::presence;
use crate::store::Store;
use crate::store::live::Entry;

const RECENT: usize = 2000;

/// A workload that has not ended.
pub struct Listed {
    pub record: Record,
    /// It is a service whose current generation has passed its readiness test.
    pub is_ready: bool,
    /// Its front and keeper. Empty if they have died.
    pub guards: Vec<Pid>,
}

impl Listed {
    pub(super) fn of(entry: &Entry) -> Self {
        let guards = if entry.guarded { entry.live.guards().map(|guard| guard.pid).collect() } else { Vec::new() };
        Self { record: entry.record(), is_ready: entry.live.ready, guards }
    }
}

/// Oldest first. Without `all`, the caller's session and its descendants.
pub fn live(caller: &Caller, all: bool) -> Result<Vec<Listed>> {
    Ok(entries(caller, all)?.iter().map(Listed::of).collect())
}

/// Every workload on this machine whose guards are alive. Unlike [`live`], this settles nothing.
pub fn guarded(caller: &Caller) -> Result<Vec<Listed>> {
    Ok(caller.store()?.entries()?.iter().filter(|entry| entry.guarded).map(Listed::of).collect())
}

pub(super) fn entries(caller: &Caller, all: bool) -> Result<Vec<Entry>> {
    let store = caller.store()?;
    let mut visible = caller.visible(store);
    let everywhere = sweep::inventory(store)?;
    let mut entries: Vec<Entry> =
        everywhere.iter().filter(|entry| all || visible(&entry.live.record.session)).cloned().collect();
    look_at_addresses(store, &everywhere, &mut entries);
    Ok(entries)
}

/// Puts in each ready service's record where it listens now. `everywhere` are all the live workloads.
pub(super) fn look_at_addresses(store: &Store, everywhere: &[Entry], entries: &mut [Entry]) {
    let is_up = |entry: &Entry| entry.guarded && entry.live.ready && !entry.live.kept;
    if !entries.iter().any(is_up) {
        return;
    }
    let Ok(listeners) = sockets::listeners(None) else { return };
    for entry in entries.iter_mut().filter(|entry| is_up(entry)) {
        presence::among(store, &entry.live, everywhere, &listeners).apply_to(&mut entry.live.record);
    }
}

#[derive(Default)]
pub struct Filter {
    pub all: bool,
    pub limit: Option<usize>,
    pub labels: Vec<(String, String)>,
    pub outcome: Option<Outcome>,
}

impl Filter {
    fn admits(&self, record: &Record) -> bool {
        self.outcome.is_none_or(|outcome| outcome == record.outcome)
            && self.labels.iter().all(|(key, value)| record.labels.get(key) == Some(value))
    }
}

#[derive(Default)]
pub struct History {
    /// Newest first.
    pub records: Vec<Record>,
    /// Lines that were passed over because they can't be read.
    pub damaged: usize,
}

pub fn history(caller: &Caller, filter: &Filter) -> Result<History> {
    let store = caller.store()?;
    sweep::inventory(store)?;
    let mut history = History::default();
    each_ended(caller, store, filter.all, |record| {
        if filter.limit.is_some_and(|limit| history.records.len() >= limit) {
            return ControlFlow::Break(());
        }
        match record {
            Some(record) => history.records.extend(filter.admits(&record).then_some(record)),
            None => history.damaged += 1,
        }
        if filter.limit == Some(history.records.len()) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(history)
}

/// Visits the latest records of every session, for a question that need not go further back.
pub fn each_recent(caller: &Caller, mut visit: impl FnMut(Record)) -> Result<()> {
    let store = caller.store()?;
    let mut left = RECENT;
    let visit = |record: Option<Record>| {
        record.into_iter().for_each(&mut visit);
        left -= 1;
        if left > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    each_ended(caller, store, true, visit).map(drop)
}

/// Visits the records that the caller's scope covers, newest first. A damaged one that may be
/// among them is `None`.
pub(super) fn each_ended<T>(
    caller: &Caller,
    store: &Store,
    all: bool,
    mut visit: impl FnMut(Option<Record>) -> ControlFlow<T>,
) -> Result<Option<T>> {
    let mut family = Family::of(store, caller.scope());
    // A session that was never written down has had no workload, so the open segment is enough.
    let since = if all { 0 } else { store.session(caller.scope()).map_or(u64::MAX, |session| session.first_segment) };
    store.scan(since, |row| {
        if !all && row.session().is_some_and(|session| !family.has_ever_had(&session)) {
            return ControlFlow::Continue(());
        }
        match row.record() {
            Some(record) if !all && !family.had(&record.session, record.started) => ControlFlow::Continue(()),
            record => visit(record),
        }
    })
}
