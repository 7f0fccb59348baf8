//! Gathering the evidence for a session's report.

use std::ops::ControlFlow;
use std::time::Duration;

use super::caller::Caller;
use super::list;
use crate::model::error::Result;
use crate::model::record::{Kind, Record};
use crate::model::report::{self, Report};
use crate::model::text::counted;
use crate::model::time::Timestamp;
use crate::store::live::Entry;
use crate::sys::clock;

/// Evidence that can't be read makes the report unknown. It is never an error, or an empty list.
pub(crate) fn report(caller: &Caller, since: Option<Duration>) -> Report {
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
        gaps.push(format!("service {} is not ready: it is starting, restarting or ending", service.title()));
    }
    let from = since.map(|since| clock::wall().minus(since));
    let ended = ended(caller, from, &mut gaps).inspect_err(|error| gaps.push(error.to_string())).unwrap_or_default();
    gaps.dedup();
    report::judge(caller.scope().clone(), live, ended, gaps)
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
    for session in store.session_names().unwrap_or_default().iter().filter(|session| visible(session)) {
        if let Some(until) = store.lost_until(session).filter(|until| Some(*until) >= from) {
            gaps.push(format!(
                "session {session} has lost records from up to {until}; --since can leave that time out"
            ));
        }
    }
    Ok(records)
}
