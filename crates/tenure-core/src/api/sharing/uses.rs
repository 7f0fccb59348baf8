//! What follows from a use of a worktree's stack: a longer lease, and a place in the user's report.

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;

use tenure_sys::log::LogFailure;

use super::ended::each_ended;
use super::{is_shared_with, rights};
use crate::api::caller::Caller;
use crate::api::session;
use crate::model::error::Result;
use crate::model::names::{Name, SessionName};
use crate::model::place::Place;
use crate::model::record::Record;
use crate::model::stack::{self, Use};
use crate::model::time::Timestamp;
use crate::store::journal::{Location, Reader};
use crate::store::live::Live;
use crate::store::mailbox::{ANSWER_TIMEOUT, Request};

/// Notes that the caller uses this live service. It does nothing for one that is not of a worktree's stack.
pub(in crate::api) fn note_service(caller: &Caller, service: &Live) {
    let record = &service.record;
    let (Ok(store), Some(name), Some(place)) = (caller.store(), &record.name, &record.place) else { return };
    if !stack::is_of_worktree_stack(record) {
        return;
    }
    note_entry(caller, &record.session, name, place);
    rights::note_user(store, caller.user(), service);
    let ttl = service.origin.as_ref().and_then(|origin| origin.ttl);
    if let Some((ttl, expires)) = ttl.zip(record.lease.as_ref().and_then(|lease| lease.expires))
        && stack::is_worth_extending(expires.since(Timestamp::now()), ttl)
        && is_shared_with(caller)(record)
    {
        store.ask(&service.address(), Request::Renew { ttl: Some(ttl) }, Some(ANSWER_TIMEOUT)).log_failure();
    }
}

/// Notes that the caller uses this service or step of `stack`, which may not have started yet.
pub(in crate::api) fn note_entry(caller: &Caller, stack: &SessionName, name: &Name, place: &Place) {
    let (Ok(store), user) = (caller.store(), caller.user()) else { return };
    if user == stack {
        return;
    }
    session::open_own(caller, store).log_failure();
    let used = Use { stack: stack.clone(), name: name.clone(), place: place.key(), since: Timestamp::now() };
    // A report covers a session's descendants. With a note in each ancestor, it need not look through them.
    for session in [user].into_iter().chain(&store.lineage(user).ancestors) {
        if session != stack && store.note_stack_use(session, &used).log_failure().is_none() {
            // The report would miss a failure of the entry, so it must not pass.
            store.note_loss(session, used.since).log_failure();
        }
    }
}

/// The entries of worktrees' stacks that a session or its descendants have used.
#[derive(Default)]
pub(in crate::api) struct Used {
    uses: Vec<Use>,
    /// When the session has ended.
    until: Option<Timestamp>,
}

impl Used {
    pub fn by(caller: &Caller) -> io::Result<Self> {
        let Ok(store) = caller.store() else { return Ok(Self::default()) };
        let until = store.session(caller.scope()).and_then(|session| session.ended);
        Ok(Self { uses: store.uses(caller.scope())?, until })
    }

    pub fn has_stack(&self, session: &SessionName) -> bool {
        self.uses.iter().any(|used| used.stack == *session)
    }

    pub fn covers(&self, record: &Record) -> bool {
        self.uses.iter().any(|used| used.covers(record, self.until))
    }

    /// Visits the records that it covers, of workloads that have ended. A damaged one that it may cover is `None`.
    pub fn each_ended(
        &self,
        caller: &Caller,
        journal: &Reader<'_>,
        mut visit: impl FnMut(Option<Record>, Location),
    ) -> Result<()> {
        let stacks: BTreeSet<_> = self.uses.iter().map(|used| &used.stack).collect();
        for stack in stacks {
            each_ended(caller.store()?, journal, stack, caller.scope(), |record, location| {
                if record.as_ref().is_none_or(|record| self.covers(record)) {
                    visit(record, location);
                }
                ControlFlow::<()>::Continue(())
            })?;
        }
        Ok(())
    }

    /// A sentence for each of those stacks that has lost a record since it was used.
    pub fn gaps(&self, caller: &Caller) -> BTreeSet<String> {
        let has_lost =
            |used: &&Use| caller.store().is_ok_and(|store| store.lost_until(&used.stack) >= Some(used.since));
        let gap = |used: &Use| format!("session {}, whose stack this one has used, has lost records", used.stack);
        self.uses.iter().filter(has_lost).map(gap).collect()
    }
}
