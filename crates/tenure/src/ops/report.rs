//! Gathering the evidence for a session's report.

use std::ops::ControlFlow;
use std::time::Duration;

use super::caller::Caller;
use super::list;
use crate::model::error::Result;
use crate::model::record::{Kind, Record};
use crate::model::report::{self, Filter, Report};
use crate::model::text::counted;
use crate::model::time::Timestamp;
use crate::store::live::Entry;
use crate::sys::clock;

/// How many of the latest records are searched for those that one shell line has left.
const MAX_PER_LINE: usize = 256;

/// Evidence that can't be read makes the report unknown. It is never an error, or an empty list.
pub(crate) fn report(caller: &Caller, since: Option<Duration>) -> Report {
    filtered(caller, since, &Filter::default())
}

pub(crate) fn filtered(caller: &Caller, since: Option<Duration>, filter: &Filter) -> Report {
    let mut gaps = Vec::new();
    let entries = list::live(caller, false).inspect_err(|error| gaps.push(error.to_string())).unwrap_or_default();
    // The task that is asking is no "other task still running".
    let live = entries
        .iter()
        .map(|entry| entry.record())
        .filter(|record| record.kind == Kind::Service || !caller.runs_in(record))
        .collect();
    let unready = |entry: &&Entry| entry.guarded && entry.live.record.kind == Kind::Service && !entry.live.ready;
    for service in entries.iter().filter(unready).map(|entry| &entry.live.record).filter(|it| !caller.runs_in(it)) {
        if filter.admits(service.name.as_ref(), &service.labels) {
            gaps.push(format!("service {} is not ready: it is starting, restarting or ending", service.title()));
        }
    }
    let from = since.map(|since| clock::wall().minus(since));
    let ended = ended(caller, from, &mut gaps).inspect_err(|error| gaps.push(error.to_string())).unwrap_or_default();
    gaps.extend(unwritable(caller));
    gaps.dedup();
    report::judge(caller.scope().clone(), live, ended, gaps, filter)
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
pub(crate) fn recent_workloads(caller: &Caller, from: Option<Timestamp>) -> Result<Vec<Record>> {
    let store = caller.store()?;
    let (mut workloads, mut seen) = (Vec::new(), 0);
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
        if is_earlier || seen > MAX_PER_LINE {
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

fn ended(caller: &Caller, from: Option<Timestamp>, gaps: &mut Vec<String>) -> Result<Vec<Record>> {
    let store = caller.store()?;
    let (mut records, mut damaged) = (Vec::new(), 0);
    let mut in_period = true;
    list::each_ended(caller, store, false, |record| {
        match record {
            Some(record) => {
                in_period = record.ended >= from;
                records.extend(in_period.then_some(record));
            }
            // A line with no time is taken to be as old as the one after it.
            None => damaged += usize::from(in_period),
        }
        ControlFlow::<()>::Continue(())
    })?;
    if damaged > 0 {
        gaps.push(format!(
            "the journal has {} that may be this session's",
            counted(damaged, "damaged record", "damaged records")
        ));
    }
    let mut visible = caller.visible(store);
    let sessions = store.session_names().unwrap_or_else(|error| {
        gaps.push(format!("cannot list the sessions, to see whether any has lost records: {error}"));
        Vec::new()
    });
    for session in sessions.iter().filter(|session| visible(session)) {
        if let Some(until) = store.lost_until(session).filter(|until| Some(*until) >= from) {
            gaps.push(format!(
                "session {session} has lost records from up to {until}; --since can leave that time out"
            ));
        }
    }
    Ok(records)
}
