//! The part of a report that is new since an earlier look. It takes no longer in a long session than in a short one.
//!
//! Only a run that started later can make up for a failure. So new records are judged with those that ended after they
//! began, and the rest of the journal is not read.

use std::ops::ControlFlow;

use super::ended::Ended;
use super::{MAX_OUT_OF_ORDER, ended, gather, losses};
use crate::api::caller::Caller;
use crate::api::family::Family;
use crate::api::sharing::Used;
use crate::model::error::Result;
use crate::model::names::Id;
use crate::model::record::{Outcome, Record};
use crate::model::report::{Filter, Grade, Report};
use crate::model::time::Timestamp;

pub struct News {
    /// What was there at the earlier look is left out, or is among `minor`. Its verdict and passes mean nothing.
    pub report: Report,
    /// The newest record in the journal, to give to the next look.
    pub newest: Option<Id>,
}

/// The end of the journal, as far as it bears on the new records.
#[derive(Default)]
struct Tail {
    newest: Option<Id>,
    /// Newest first.
    records: Vec<Record>,
    /// Those of `records` that the earlier look has seen.
    seen: Vec<Id>,
    /// The earliest start of a new record that may not have passed.
    from: Option<Timestamp>,
    /// Something in it may change how earlier records count.
    needs_all: bool,
}

/// `seen` is the `newest` of the earlier look, if there was one.
pub fn news(caller: &Caller, seen: Option<&Id>) -> News {
    let (mut newest, mut old) = (None, Vec::new());
    let mut report =
        gather(caller, None, &Filter { omits_passes: true, ..Filter::default() }, &mut |_| None, |used, gaps| {
            let mut family = Family::of(caller.store()?, caller.scope());
            let mut tail = read_tail(caller, &mut family, used, seen)?;
            if tail.needs_all {
                let records = ended(caller, used, None, gaps)?;
                newest = tail.newest;
                return Ok(records);
            }
            losses(&mut family, None, gaps);
            (newest, old) = (tail.newest, tail.seen);
            if tail.from.is_none() {
                tail.records.clear();
            }
            Ok(Ended::of(tail.records))
        });
    report.minor.extend(old);
    News { report, newest }
}

fn read_tail(caller: &Caller, family: &mut Family<'_>, used: &Used, seen: Option<&Id>) -> Result<Tail> {
    let store = caller.store()?;
    let first_segment = store.session(caller.scope()).map_or(0, |session| session.first_segment);
    let (mut tail, mut is_new, mut too_early) = (Tail::default(), true, 0);
    let mut first_call_of_tenure = None;
    store.scan(first_segment, |row| {
        let id = row.id();
        if tail.newest.is_none() {
            tail.newest.clone_from(&id);
        }
        if is_new && id.is_some() && id.as_ref() == seen {
            is_new = false;
            // A line that spans the earlier look may tell of variables that a run before it had.
            tail.needs_all |= first_call_of_tenure.is_some() && first_call_of_tenure <= row.ended();
        }
        if tail.needs_all || (!is_new && tail.from.is_none()) || too_early == MAX_OUT_OF_ORDER {
            return ControlFlow::Break(());
        }
        if !is_new && row.ended() < tail.from {
            too_early += 1;
            return ControlFlow::Continue(());
        }
        if row.session().is_some_and(|session| !family.ever_contained(&session) && !used.has_stack(&session)) {
            return ControlFlow::Continue(());
        }
        let Some(record) = row.record() else {
            // The gap that tells of damaged records counts them all.
            tail.needs_all = true;
            return ControlFlow::Break(());
        };
        if !family.contained_at(&record.session, record.started) && !used.covers(&record) {
            return ControlFlow::Continue(());
        }
        tail.needs_all |= may_pop_stash(&record);
        if !is_new {
            tail.seen.push(record.id.clone());
        } else if !has_surely_passed(&record) {
            tail.from = earlier(tail.from, record.started);
        }
        if is_new && record.reported_by.is_some() && mentions(&record, "tenure") {
            first_call_of_tenure = earlier(first_call_of_tenure, record.started);
        }
        tail.records.push(record);
        ControlFlow::Continue(())
    })?;
    Ok(tail)
}

fn earlier(known: Option<Timestamp>, time: Timestamp) -> Option<Timestamp> {
    Some(known.map_or(time, |known| known.min(time)))
}

fn mentions(record: &Record, text: &str) -> bool {
    record.command.iter().any(|word| word.contains(text))
}

/// That takes away the passes since the push, and so brings back the failures that they made up for.
fn may_pop_stash(record: &Record) -> bool {
    mentions(record, "stash") && ["pop", "apply", "branch"].iter().any(|verb| mentions(record, verb))
}

/// A client's line with the status 0 may mask a failure, but an agent is not told of that.
fn has_surely_passed(record: &Record) -> bool {
    match record.reported_by {
        Some(_) => record.outcome == Outcome::Succeeded && record.exit.is_some(),
        None => Grade::of(record) == Grade::Pass,
    }
}
