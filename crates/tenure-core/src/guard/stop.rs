//! Ending workloads from outside, through their own keepers. Callers check authority first.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process};

use super::recover::{self, Remains};
use crate::backend;
use crate::model::error::{Cannot, Error, Result};
use crate::model::labels::HOLDS;
use crate::model::names::{Id, SessionName};
use crate::model::record::{Cleanup, Record};
use crate::model::signal::Signal;
use crate::model::teardown::KILL_LIMIT;
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::store::mailbox::{ANSWER_TIMEOUT, Connection, Request};

/// A session in which new workloads keep appearing is given up on after this many rounds of stopping them.
const MAX_ROUNDS: usize = 16;
/// How many milliseconds a guard's lock may outlast its FIFO.
const MAX_LOCK_WAITS: usize = 1000;

/// Ends what a workload has left after both of its guards died, and records it. With a `deadline`, it waits no longer
/// than that for another settler or for the grace periods of a session, and then leaves the rest to a later caller.
pub(crate) fn settle(store: &Store, entry: &Entry, deadline: Option<Duration>) -> Result<Option<Record>> {
    recover::recover(store, entry, deadline, &Abandoned { store, deadline })
}

struct Abandoned<'a> {
    store: &'a Store,
    deadline: Option<Duration>,
}

impl Remains for Abandoned<'_> {
    fn end_session(&self, owner: &Live) -> Result<Option<bool>> {
        if let Some(deadline) = self.deadline
            && !stop_session_by(self.store, owner, deadline)?
        {
            return Ok(None);
        }
        end_owned_session(self.store, owner, None).map(Some)
    }

    fn end_processes(&self, live: &Live) -> Option<Cleanup> {
        backend::recover(self.store, live)
    }
}

/// Tells the keepers in `owner`'s session to stop. Returns whether they have all ended by `deadline`. Those that have
/// not go on with their teardowns by themselves.
fn stop_session_by(store: &Store, owner: &Live, deadline: Duration) -> Result<bool> {
    let mut stopping = Vec::new();
    for Entry { live, guarded, .. } in store.entries()? {
        let is_inside = store.lineage(&live.record.session).is_within(&owner.record.session);
        if guarded && is_inside && !owner.enclosing.contains(&live.record.id) {
            ask_to_stop(store, &live, None).log_failure();
            stopping.extend(store.connect(&live.address()).log_failure().flatten());
        }
    }
    let has_ended = |keeper: &Connection| keeper.await_end(Some(deadline.saturating_sub(clock::awake())));
    Ok(stopping.iter().all(|keeper| has_ended(keeper).unwrap_or(false)))
}

/// The harness of a session's holder may have had more steps to run. So only [`end_session_in_order`] counts as its end.
pub(super) fn request_for(live: &Live, within: Option<Duration>) -> Request {
    if live.record.labels.contains_key(HOLDS) { Request::Abandon { within } } else { Request::Stop { within } }
}

pub(crate) fn ask_to_stop(store: &Store, live: &Live, within: Option<Duration>) -> Result<()> {
    tell_keeper(store, live, request_for(live, within))
}

fn tell_keeper(store: &Store, live: &Live, request: Request) -> Result<()> {
    let told = match store.connect(&live.address()) {
        Ok(Some(keeper)) => keeper.tell(request),
        Ok(None) => Ok(()),
        Err(error) => Err(error),
    };
    // A keeper that someone has stopped with SIGSTOP would never read the request.
    if let Some(keeper) = live.guards().find(|guard| Some(*guard) == live.keeper) {
        process::signal(keeper, &[Signal::CONT]).log_failure();
    }
    told.cannot(format_args!("reach the keeper of {}", live.record.title()))
}

/// Stops the workloads side by side, and returns their records once all are gone.
pub(crate) fn stop_all(store: &Store, workloads: &[Live], within: Option<Duration>) -> Result<Vec<Record>> {
    stop_all_with(store, workloads, |live| request_for(live, within))
}

fn stop_all_with(store: &Store, workloads: &[Live], request: impl Fn(&Live) -> Request) -> Result<Vec<Record>> {
    // One keeper that can't be reached must not leave the others running.
    let asked: Vec<Result<()>> = workloads.iter().map(|live| tell_keeper(store, live, request(live))).collect();
    // The owner of a session goes on to end the rest of it, with graces of their own.
    let timeout = |live: &Live| {
        if live.owns_session {
            None
        } else {
            Some(live.grace + KILL_LIMIT + ANSWER_TIMEOUT + backend::time_to_release(live))
        }
    };
    let mut records: Vec<Result<Record>> = Vec::new();
    for (live, asked) in workloads.iter().zip(asked) {
        records.push(asked.and_then(|()| await_record(store, live, timeout(live))));
    }
    backend::tidy_after(store, &workloads.iter().map(|live| live.record.id.clone()).collect::<Vec<_>>());
    records.into_iter().collect()
}

/// Waits until the workload's guards have let go of it. Returns `false` if the time runs out first.
pub(crate) fn ends_within(store: &Store, live: &Live, timeout: Option<Duration>) -> Result<bool> {
    let title = live.record.title();
    let keeper = store.connect(&live.address()).cannot(format_args!("reach the keeper of {title}"))?;
    keeper.map_or(Ok(true), |keeper| keeper.await_end(timeout)).cannot(format_args!("wait for {title}"))
}

/// Waits until the workload is gone and recorded.
pub(crate) fn await_record(store: &Store, live: &Live, timeout: Option<Duration>) -> Result<Record> {
    let (id, title) = (&live.record.id, live.record.title());
    if !ends_within(store, live, timeout)? {
        return Err(Error::unknown(format!("{title} has not ended: its keeper does not answer")));
    }
    // An exiting guard closes its files one by one, so its lock can outlast the FIFO for a moment.
    for _ in 0..MAX_LOCK_WAITS {
        match store.entry(id)? {
            Some(entry) if entry.guarded => std::thread::sleep(Duration::from_millis(1)),
            Some(entry) => {
                settle(store, &entry, None)?;
                break;
            }
            None => break,
        }
    }
    store
        .find_record(id)?
        .ok_or_else(|| Error::unknown(format!("{title} has left no record, so it is not known to have ended")))
}

/// Ends the rest of the session that `owner` owns. Returns whether all of that is proven gone.
///
/// Two `session run`s may share a name, and would each wait for the other's record. So the one
/// that comes second leaves the other owners to the first.
pub(super) fn end_owned_session(store: &Store, owner: &Live, within: Option<Duration>) -> Result<bool> {
    let session = &owner.record.session;
    let lead = store.lead_owners(session);
    let is_first = matches!(lead, Ok(Some(_)));
    let is_own = |live: &Live| live.record.id == owner.record.id || owner.enclosing.contains(&live.record.id);
    let is_rival = |live: &Live| live.owns_session && live.record.session == *session && !is_own(live);
    let spared = |live: &Live| is_own(live) || (is_rival(live) && !is_first);
    let records = end_session(store, session, &spared, within)?;
    // Without the lock there is no first, so nobody ends the other owners.
    if let Err(cause) = &lead
        && store.entries()?.iter().any(|entry| is_rival(&entry.live))
    {
        return Err(Error::unknown(format!("cannot end the other `session run` of session {session}: {cause}")));
    }
    Ok(records.iter().all(Record::is_clean) && !has_lost_processes(store, owner)?)
}

/// Whether a workload of the session has ended during `owner`'s time with no proof that its processes are
/// gone. What a workload inside `owner` has left does not count, since it ends with `owner`'s own tree.
fn has_lost_processes(store: &Store, owner: &Live) -> Result<bool> {
    let (session, began) = (&owner.record.session, owner.record.started);
    let (mut is_within, mut parents, mut unproven) = (HashMap::new(), HashMap::new(), Vec::new());
    store.scan(store.session(session).map_or(0, |session| session.first_segment), |row| {
        let Some(name) = row.session() else { return ControlFlow::Continue(()) };
        if *is_within.entry(name).or_insert_with_key(|name| store.lineage(name).is_within(session))
            && let Some(record) = row.record().filter(|record| record.reported_by.is_none())
        {
            if record.ended < Some(began) {
                return ControlFlow::Break(());
            }
            if !record.is_clean() {
                unproven.push(record.id.clone());
            }
            parents.insert(record.id, record.parent);
        }
        ControlFlow::Continue(())
    })?;
    let is_inside = |id: &Id| {
        let line = std::iter::successors(Some(id), |id| parents.get(*id)?.as_ref());
        // A damaged journal could hold a cycle.
        line.take(parents.len() + 1).any(|id| *id == owner.record.id)
    };
    Ok(!unproven.iter().all(is_inside))
}

/// Fails if `live` may belong to a descendant of `session` whose link to its parent is lost.
/// A lost link gives no right to end the workload, but neither is the session known to have ended.
fn check_is_outside(store: &Store, live: &Live, session: &SessionName) -> Result<()> {
    let top = lineage_top(store, &live.record.session);
    // Nothing registers the shared session, and an ancestor of `session` can't also be its descendant.
    if top == SessionName::shared() || top == lineage_top(store, session) {
        return Ok(());
    }
    let Some(made_by) = store.parent_lost(&top, live.record.started) else { return Ok(()) };
    // A child is never older than its parent, so old damage does not cloud the end of every later session.
    if store.created(session).is_some_and(|created| made_by < created) {
        return Ok(());
    }
    Err(Error::unknown(format!(
        "session {session} is not known to have ended: {} still runs in session {top}, whose parent is not on \
         record; if that is yours, run `tenure session end {top}`",
        live.record.title()
    )))
}

/// The session's furthest ancestor that is on record, or the session itself.
fn lineage_top(store: &Store, session: &SessionName) -> SessionName {
    store.lineage(session).ancestors.pop().unwrap_or_else(|| session.clone())
}

/// Ends every workload of `session` and of its descendants that is not `spared`.
pub(crate) fn end_session(
    store: &Store,
    session: &SessionName,
    spared: &dyn Fn(&Live) -> bool,
    within: Option<Duration>,
) -> Result<Vec<Record>> {
    end_session_with(store, session, spared, &|live| request_for(live, within))
}

/// For a caller that has asked for the end of this very session. Its holder then ends in order, but not that of a child.
pub(crate) fn end_session_in_order(
    store: &Store,
    session: &SessionName,
    spared: &dyn Fn(&Live) -> bool,
) -> Result<Vec<Record>> {
    let request = |live: &Live| {
        if live.record.session == *session { Request::Stop { within: None } } else { request_for(live, None) }
    };
    end_session_with(store, session, spared, &request)
}

fn end_session_with(
    store: &Store,
    session: &SessionName,
    spared: &dyn Fn(&Live) -> bool,
    request: &dyn Fn(&Live) -> Request,
) -> Result<Vec<Record>> {
    // Taken before the first listing. A lease is published before it looks at this, so one of the two sees the other.
    // Where the lock can't be made, as on a full disk, the session must still end, and the rounds catch latecomers.
    let _ending = store.begin_ending(session);
    let mut records = Vec::new();
    for _ in 0..MAX_ROUNDS {
        let inside = |live: &Live| !spared(live) && store.lineage(&live.record.session).is_within(session);
        let (workloads, others): (Vec<Live>, Vec<Live>) =
            store.entries()?.into_iter().map(|entry| entry.live).partition(inside);
        if workloads.is_empty() {
            for live in others.iter().filter(|live| !spared(live)) {
                check_is_outside(store, live, session)?;
            }
            // An earlier release does not note the children that it makes.
            let mut names: HashSet<_> = records.iter().map(|record: &Record| record.session.clone()).collect();
            names.extend(store.possible_descendants(session).unwrap_or_default());
            for name in names {
                if store.lineage(&name).is_within(session) {
                    // Only the name's reuse depends on the mark.
                    store.mark_ended(&name).log_failure();
                }
            }
            store.prune_some_sessions();
            return Ok(records);
        }
        records.extend(stop_all_with(store, &workloads, request)?);
    }
    Err(Error::unknown(format!("session {session} has not ended: something outside it keeps starting workloads in it")))
}
