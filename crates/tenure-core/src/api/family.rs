//! Which sessions have been under a session, and when. A name that is used again may get another parent.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::ControlFlow;

use crate::model::authority::MAX_DEPTH;
use crate::model::error::Result;
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::journal::{Location, Reader};
use crate::store::sessions::Session;

/// One session and its descendants. It reads each session's file once.
pub(super) struct Family<'a> {
    store: &'a Store,
    top: &'a SessionName,
    sessions: HashMap<SessionName, Option<Session>>,
    ever_contained_cache: HashMap<SessionName, bool>,
}

impl<'a> Family<'a> {
    pub fn of(store: &'a Store, top: &'a SessionName) -> Self {
        Self { store, top, sessions: HashMap::new(), ever_contained_cache: HashMap::new() }
    }

    fn session(&mut self, name: &SessionName) -> Option<&Session> {
        self.sessions.entry(name.clone()).or_insert_with(|| self.store.session(name)).as_ref()
    }

    /// Whether `name` was the top session or a descendant of it at `time`.
    pub fn contained_at(&mut self, name: &SessionName, time: Timestamp) -> bool {
        let mut name = name.clone();
        for _ in 0..MAX_DEPTH {
            if name == *self.top {
                return true;
            }
            match self.session(&name).and_then(|session| session.parent_at(time)) {
                Some(parent) => name = parent.clone(),
                None => return false,
            }
        }
        name == *self.top
    }

    pub fn ever_contained(&mut self, name: &SessionName) -> bool {
        if let Some(known) = self.ever_contained_cache.get(name) {
            return *known;
        }
        let (mut waiting, mut seen) = (vec![name.clone()], HashSet::new());
        while let Some(next) = waiting.pop() {
            if seen.insert(next.clone())
                && next != *self.top
                && let Some(session) = self.session(&next)
            {
                waiting.extend(session.all_parents().cloned());
            }
        }
        *self.ever_contained_cache.entry(name.clone()).or_insert(seen.contains(self.top))
    }

    /// Visits its records, newest first. A damaged one that may be among them is `None`.
    pub fn each_ended<T>(
        &mut self,
        journal: &Reader<'_>,
        mut visit: impl FnMut(Option<Record>, Location) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        // A session that was never registered has had no workload, so only the journal's current segment is read for it.
        let since = self.store.session(self.top).map_or(u64::MAX, |session| session.first_segment);
        journal.scan(since, |row| {
            if row.session().is_some_and(|session| !self.ever_contained(&session)) {
                return ControlFlow::Continue(());
            }
            match row.record() {
                Some(record) if !self.contained_at(&record.session, record.started) => ControlFlow::Continue(()),
                record => visit(record, row.location),
            }
        })
    }

    /// Every session that has been in it, and perhaps others.
    pub fn candidates(&self) -> io::Result<Vec<SessionName>> {
        let mut names = self.store.possible_descendants(self.top)?;
        // An earlier release does not note the children that it makes. So the sessions that have been met in the journal are
        // added, unless they are known to be somebody else's. One whose file is damaged has no parent.
        for (name, is_member) in &self.ever_contained_cache {
            let has_parent =
                self.sessions.get(name).is_some_and(|it| it.as_ref().is_some_and(|it| it.parent.is_some()));
            if *is_member || !has_parent {
                names.push(name.clone());
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// A sentence for each session whose records from `from` on may be missing from this family's.
    pub fn gaps(&mut self, sessions: &[SessionName], from: Option<Timestamp>) -> Vec<String> {
        let (mut gaps, created) = (Vec::new(), self.store.created(self.top));
        for name in sessions {
            let is_member = self.ever_contained(name);
            let in_period = |until: &Timestamp| Some(*until) >= from;
            if is_member && let Some(until) = self.store.lost_until(name).filter(in_period) {
                gaps.push(format!(
                    "session {name} has lost records from up to {until}; --since can leave that time out"
                ));
            }
            // A child is never older than its parent, so a file that was damaged before the top session began is no
            // child's.
            if !is_member
                && let Some(time) = self.store.damaged_since(name).filter(in_period)
                && created.is_some_and(|created| created <= time)
            {
                gaps.push(format!("the file of session {name} is damaged, so it is not known whether that is a child"));
            }
        }
        gaps
    }
}
