//! What is live, and what has ended.

use std::ops::ControlFlow;

use tenure_sys::log::LogFailure;
use tenure_sys::sockets;

use super::caller::Caller;
use super::family::Family;
use super::sharing::{self, Shared};
use super::sweep;
use crate::model::error::Result;
use crate::model::process::Pid;
use crate::model::record::{Outcome, Record};
use crate::model::status::Status;
use crate::model::time::Timestamp;
use crate::net::presence;
use crate::store::Store;
use crate::store::live::Entry;

const MAX_RECENT: usize = 2000;

/// A workload that has not ended, or in an overview a service that has just died.
pub struct Listed {
    pub record: Record,
    /// It is a service whose current generation has passed its readiness test.
    pub is_ready: bool,
    /// Its front and keeper. Empty if they have died.
    pub guards: Vec<Pid>,
    /// In an overview, who has started a service of a worktree's stack.
    pub shared: Option<Shared>,
    pub status: Status,
}

impl Listed {
    pub(super) fn of(entry: &Entry) -> Self {
        let guards = if entry.guarded { entry.live.guards().map(|guard| guard.pid).collect() } else { Vec::new() };
        let (record, live) = (entry.record(), &entry.live);
        let mut status = Status::of_live(&record, live.ready, live.failed_command, &live.monitoring, Timestamp::now());
        // Its URL leads elsewhere for whoever reads the list, or it may do less than its reader could.
        let has_own_network = live.call_sandbox().is_some_and(|sandbox| sandbox.has_own_network);
        if has_own_network || live.origin.as_ref().is_some_and(|origin| origin.policy.is_some()) {
            status.text += ", in a sandbox";
        }
        Self { record, is_ready: live.ready, guards, status, shared: None }
    }
}

/// The live workloads, oldest first. Without `all`, it lists only the caller's session, its descendants and the stacks
/// that it shares.
pub fn live(caller: &Caller, all: bool) -> Result<Vec<Listed>> {
    Ok(entries(caller, all)?.iter().map(Listed::of).collect())
}

/// Every workload on this machine whose guards are alive. Unlike [`live`], this does not clean up after dead guards.
pub fn guarded(caller: &Caller) -> Result<Vec<Listed>> {
    Ok(caller.store()?.entries()?.iter().filter(|entry| entry.guarded).map(Listed::of).collect())
}

pub(super) fn entries(caller: &Caller, all: bool) -> Result<Vec<Entry>> {
    let mut is_shared = sharing::is_shared_with(caller);
    own_entries_and(caller, |record| all || is_shared(record))
}

/// The live workloads of the caller's session and its descendants, and the others that `is_wanted` picks.
pub(super) fn own_entries_and(caller: &Caller, mut is_wanted: impl FnMut(&Record) -> bool) -> Result<Vec<Entry>> {
    let store = caller.store()?;
    let mut visible = caller.visible(store);
    let all_entries = sweep::inventory(store)?;
    let mut entries: Vec<Entry> = all_entries
        .iter()
        .filter(|entry| is_wanted(&entry.live.record) || visible(&entry.live.record.session))
        .cloned()
        .collect();
    refresh_addresses(store, &all_entries, &mut entries);
    Ok(entries)
}

/// Updates each ready service's record with the address where it listens now. `all_entries` are all the live workloads.
pub(super) fn refresh_addresses(store: &Store, all_entries: &[Entry], entries: &mut [Entry]) {
    let is_up = |entry: &Entry| entry.guarded && entry.live.ready && !entry.live.kept;
    if !entries.iter().any(is_up) {
        return;
    }
    let Some(listeners) = sockets::listeners(None).log_failure() else { return };
    for entry in entries.iter_mut().filter(|entry| is_up(entry)) {
        presence::among(store, &entry.live, all_entries, &listeners).apply_to(store, &mut entry.live);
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
    let mut records = Vec::new();
    let damaged = each_in_history(caller, filter, |record| {
        records.push(record);
        ControlFlow::Continue(())
    })?;
    Ok(History { records, damaged })
}

/// [`history`] for a caller that need not hold all records at once. Returns how many lines can't be read.
pub fn each_in_history(
    caller: &Caller,
    filter: &Filter,
    mut visit: impl FnMut(Record) -> ControlFlow<()>,
) -> Result<usize> {
    let store = caller.store()?;
    sweep::inventory(store)?;
    let (mut left, mut damaged) = (filter.limit.unwrap_or(usize::MAX), 0);
    each_ended(caller, store, filter.all, |record| {
        match record {
            _ if left == 0 => {}
            Some(record) if filter.admits(&record) => {
                left -= 1;
                visit(record)?;
            }
            Some(_) => {}
            None => damaged += 1,
        }
        if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(damaged)
}

/// Visits the latest records of every session, for a question that need not go further back.
pub fn each_recent(caller: &Caller, mut visit: impl FnMut(Record)) -> Result<()> {
    let store = caller.store()?;
    let mut left = MAX_RECENT;
    let visit = |record: Option<Record>| {
        if let Some(record) = record {
            visit(record);
        }
        left -= 1;
        if left > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    each_ended(caller, store, true, visit)?;
    Ok(())
}

/// Visits the records that the caller's scope covers, newest first. A damaged one that may be
/// among them is `None`.
pub(super) fn each_ended<T>(
    caller: &Caller,
    store: &Store,
    all: bool,
    mut visit: impl FnMut(Option<Record>) -> ControlFlow<T>,
) -> Result<Option<T>> {
    if all {
        return store.scan(0, |row| visit(row.record()));
    }
    Family::of(store, caller.scope()).each_ended(&store.read_journal()?, |record, _| visit(record))
}
