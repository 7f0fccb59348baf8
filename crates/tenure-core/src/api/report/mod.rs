//! Gathering the evidence for a session's report.

mod ended;
mod news;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use self::ended::Ended;
pub use self::news::{News, news};
use super::caller::Caller;
use super::family::Family;
use super::sharing::Used;
use super::{fresh, list, places, processes, sandbox};
use crate::model::error::Result;
use crate::model::names::{Name, SessionName};
use crate::model::record::{Health, Kind, Record};
use crate::model::report::{self, Filter, Report, StaleFinder};
use crate::model::status;
use crate::model::text::counted;
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::calls::OpenCall;
use crate::store::live::Entry;

/// How many of the latest records are searched for those that one shell line has left.
const MAX_PER_LINE: usize = 256;
/// Codex's commands are recorded late, so a search goes on past this many records that ended too early.
const MAX_OUT_OF_ORDER: usize = 16;

/// The report, with what is left running and the passes whose code has changed since. That reads sources and runs git.
pub fn full(caller: &Caller, since: Option<Duration>, filter: &Filter) -> Report {
    let from = since.map(|since| Timestamp::now().minus(since));
    let mut comparer = fresh::Comparer::new(caller).ok();
    let mut why_stale = |pass: &Record| comparer.as_mut()?.why_stale(pass);
    let mut report = gather(caller, from, filter, &mut why_stale, |used, gaps| ended(caller, used, from, gaps));
    report.left_running = processes::left_running(caller).log_failure().unwrap_or_default();
    report
}

/// Evidence that can't be read makes the report unknown. It is never an error, or an empty list.
fn gather<'a>(
    caller: &Caller,
    from: Option<Timestamp>,
    filter: &Filter,
    why_stale: StaleFinder<'_>,
    read_ended: impl FnOnce(&Used, &mut Vec<String>) -> Result<Ended<'a>>,
) -> Report {
    let mut gaps = Vec::new();
    let used = Used::by(caller).unwrap_or_else(|error| {
        gaps.push(format!("cannot read which services of a worktree's stack the session has used: {error}"));
        Used::default()
    });
    gaps.extend(used.gaps(caller));
    let entries = match list::own_entries_and(caller, |record| used.covers(record)) {
        Ok(entries) => entries,
        Err(error) => {
            gaps.push(sandbox::explain(error).to_string());
            Vec::new()
        }
    };
    // A task that the caller runs in must not be reported as still running.
    let live = entries
        .iter()
        .map(|entry| entry.record())
        .filter(|record| record.kind == Kind::Service || !caller.runs_in(record))
        .collect();
    for entry in entries.iter().filter(|entry| !caller.runs_in(&entry.live.record)) {
        if filter.admits(entry.live.record.name.as_ref(), &entry.live.record.labels) {
            gaps.extend(not_serving(entry));
        }
    }
    let ended = match read_ended(&used, &mut gaps) {
        Ok(records) => records,
        Err(error) => {
            gaps.push(sandbox::explain(error).to_string());
            Ended::default()
        }
    };
    gaps.extend(unwritable(caller));
    gaps.dedup();
    // Many records share a folder, so their places are cached.
    let known = RefCell::new(HashMap::new());
    let find_place = |folder: &str, name: Option<&Name>| {
        let mut known = known.borrow_mut();
        let place = known.entry((folder.to_owned(), name.cloned()));
        place.or_insert_with(|| places::of_start_in(folder.as_ref(), name)).clone()
    };
    let filter = Filter { from, ..filter.clone() };
    report::judge(caller.scope().clone(), live, &ended, gaps, &filter, &find_place, why_stale)
}

/// Describes the gap in the evidence if this is a live service that can't serve now.
fn not_serving(entry: &Entry) -> Option<String> {
    let (record, title) = (&entry.live.record, entry.live.record.title());
    if !entry.guarded || record.kind != Kind::Service {
        None
    } else if entry.live.monitoring.awaits_edit {
        Some(format!("service {title} has ended, and waits for an edit; see `tenure logs {title}`"))
    } else if status::keeps_failing(record, &entry.live.monitoring, Timestamp::now()) {
        Some(format!("service {title} is in a crash loop; see `tenure logs {title}`"))
    } else if !entry.live.ready {
        Some(format!("service {title} is not ready: it is starting, restarting or ending"))
    } else if record.lease.as_ref()?.health == Some(Health::NotListening) {
        Some(format!("service {title} is running but not listening; see `tenure logs {title}`"))
    } else if let Some(how) = &entry.live.monitoring.unhealthy {
        Some(format!("service {title} is unhealthy: {how}"))
    } else if entry.live.monitoring.has_not_recovered {
        Some(format!("service {title} was unhealthy, and has not passed its health test since its restart"))
    } else if let Some(exit) = entry.live.failed_command
        && record.lease.as_ref()?.url.is_none()
    {
        Some(format!("the command of service {title} has failed ({exit}); see `tenure logs {title}`"))
    } else {
        None
    }
}

/// A run that can't write to the state folder leaves no record, and no sign that one is missing. If
/// this caller can't write there, the runs before it probably could not either.
fn unwritable(caller: &Caller) -> Option<String> {
    let store = caller.store().ok()?;
    let error = store.check_appendable().err()?;
    // The records of a session that has ended are complete, and may well be read from a read-only copy.
    if store.session(caller.scope()).is_some_and(|session| session.ended.is_some()) {
        return None;
    }
    Some(format!("cannot write to {}, so runs may have left no record: {error}", store.home().display()))
}

/// The workloads that Tenure has started since `from`, by their start. Without `from`, those since a
/// client last reported a command.
pub fn recent_workloads(caller: &Caller, from: Option<Timestamp>) -> Result<Vec<Record>> {
    let store = caller.store()?;
    let (mut workloads, mut seen, mut too_early) = (Vec::new(), 0, 0);
    if let Some(from) = from {
        let mut visible = caller.visible(store);
        workloads.extend(store.entries()?.into_iter().map(|entry| entry.live.record));
        workloads.retain(|record| record.started >= from && visible(&record.session));
    }
    list::each_ended(caller, store, false, |record| {
        seen += 1;
        let Some(record) = record else { return ControlFlow::Continue(()) };
        let is_reported = record.reported_by.is_some();
        let is_earlier = if from.is_some() { !is_reported && record.ended < from } else { is_reported };
        too_early += usize::from(record.ended < from);
        if is_earlier || seen > MAX_PER_LINE || too_early > MAX_OUT_OF_ORDER {
            return ControlFlow::Break(());
        }
        if !is_reported && Some(record.started) >= from {
            workloads.push(record);
        }
        ControlFlow::Continue(())
    })?;
    workloads.sort_by_key(|workload| workload.started);
    Ok(workloads)
}

/// The records of the whole session, since one from before `from` may be the repeat of a later one.
fn ended<'a>(caller: &'a Caller, used: &Used, from: Option<Timestamp>, gaps: &mut Vec<String>) -> Result<Ended<'a>> {
    let store = caller.store()?;
    let (mut records, mut damaged) = (Ended::default(), 0);
    let (mut family, journal) = (Family::of(store, caller.scope()), store.read_journal()?);
    let mut in_period = true;
    family.each_ended(&journal, |record, location| {
        match record {
            Some(record) => {
                in_period = record.ended >= from;
                records.add(record, location);
            }
            // A line with no time is taken to be as old as the one after it.
            None => damaged += usize::from(in_period),
        }
        ControlFlow::<()>::Continue(())
    })?;
    used.each_ended(caller, &journal, |record, location| match record {
        Some(record) => records.add(record, location),
        None => damaged += 1,
    })?;
    records.journal = Some(journal);
    if damaged > 0 {
        gaps.push(format!(
            "the journal has {} that may be this session's",
            counted(damaged, "damaged record", "damaged records")
        ));
    }
    let sessions = losses(&mut family, from, gaps);
    let mut visible = caller.visible(store);
    for session in sessions.iter().filter(|session| visible(session)) {
        match store.open_calls(session) {
            Ok(calls) => records.others.extend(unfinished(caller, store, calls)),
            Err(error) => gaps.push(format!("cannot read the commands that session {session} has begun: {error}")),
        }
    }
    Ok(records)
}

/// Adds a gap for each session of the family that has lost records. Returns the sessions that may be in it.
fn losses(family: &mut Family<'_>, from: Option<Timestamp>, gaps: &mut Vec<String>) -> Vec<SessionName> {
    let sessions = family.candidates().unwrap_or_else(|error| {
        gaps.push(format!("cannot list the sessions, to see whether any has lost records: {error}"));
        Vec::new()
    });
    gaps.extend(family.gaps(&sessions, from));
    sessions
}

/// The records for one session's open calls, without that of the command which is asking for the report.
fn unfinished(caller: &Caller, store: &Store, mut calls: Vec<OpenCall>) -> Vec<Record> {
    calls.sort_by_key(|call| call.record.started);
    if calls.last().is_some_and(|latest| is_callers_own(caller, store, latest)) {
        calls.pop();
    }
    calls.into_iter().map(|call| call.record).collect()
}

/// Whether this open call is the shell line that asks for the report. The line either names `tenure report` or runs a
/// script that does. In the second case this process's parent began after the hook that opened the call.
fn is_callers_own(caller: &Caller, store: &Store, call: &OpenCall) -> bool {
    let Record { session, started, .. } = &call.record;
    let is_current =
        store.session(session).is_some_and(|session| session.ended.is_none() && session.created <= *started);
    if !is_current || !store.lineage(&caller.actor.session).is_within(session) {
        return false;
    }
    call.calls_report || procfs::ancestors().first().is_some_and(|parent| parent.identity.start >= call.hook_start)
}
