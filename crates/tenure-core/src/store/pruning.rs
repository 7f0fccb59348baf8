//! Removing what sessions have left long ago. `docs/internals/state.md` states the rule.

use std::collections::HashSet;
use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use tenure_sys::log::LogFailure;

use super::sessions::Session;
use super::{Store, age, log_unless_missing, names_in, replace};
use crate::model::names::SessionName;
use crate::model::time::Timestamp;

const DAY: Duration = Duration::from_secs(86_400);
/// Logs of ended services, and ended sessions whose names never return, are kept this long.
const RETENTION: Duration = DAY.saturating_mul(7);
/// A conversation can be taken up again, and an unnamed session that nobody has ended may still be in use.
const IDLE_RETENTION: Duration = DAY.saturating_mul(30);
/// The end of a session looks at all sessions if there are no more than this.
const FEW: usize = 64;
/// Otherwise it takes its turn at most this often, and looks at this many.
const TURN_INTERVAL: Duration = Duration::from_secs(60);
const PER_TURN: usize = 500;
const LAST_TURN: &str = "pruned";

fn is_older(path: &Path, limit: Duration) -> bool {
    age(path).is_some_and(|age| age > limit)
}

impl Store {
    /// Looks at every session.
    pub fn prune_sessions(&self) {
        self.prune(&self.session_names().log_failure().unwrap_or_default());
    }

    /// [`Self::prune_sessions`] at a cost that does not grow with their number.
    pub fn prune_some_sessions(&self) {
        let last_turn = self.home.join(LAST_TURN);
        if age(&last_turn).is_some_and(|age| age < TURN_INTERVAL) {
            return;
        }
        let mut names = self.session_names().log_failure().unwrap_or_default();
        let are_many = names.len() > FEW;
        if are_many {
            // Each turn starts at a place of its own, so all are reached in time.
            let first = tenure_sys::random() as usize % names.len();
            names.rotate_left(first);
            names.truncate(PER_TURN);
        }
        let has_read_journal = self.prune(&names);
        if are_many || has_read_journal {
            replace(&last_turn, b"").log_failure();
        }
    }

    /// Returns whether it had to read the journal.
    fn prune(&self, names: &[SessionName]) -> bool {
        let Some(entries) = self.entries().log_failure() else { return false };
        let in_use: HashSet<SessionName> = entries.into_iter().map(|entry| entry.live.record.session).collect();
        let mut idle = Vec::new();
        for name in names.iter().filter(|name| !in_use.contains(name)) {
            let is_old = is_older(&self.session_file(name), RETENTION);
            let session = if is_old { self.session(name) } else { None };
            match session {
                Some(session) if name.is_single_use() && session.ended.is_some() => self.remove_session(name, &session),
                Some(session) if self.seems_idle(name, &session) => idle.push((name, session)),
                _ => self.prune_files(name),
            }
        }
        if idle.is_empty() {
            return false;
        }
        let Some(recent) = self.recently_used(in_use) else { return true };
        for (name, session) in idle {
            if recent.contains(name) {
                self.prune_files(name);
            } else {
                self.remove_session(name, &session);
            }
        }
        true
    }

    /// Whether its files show no use for [`IDLE_RETENTION`]. A session that somebody has named, or that of a worktree,
    /// never counts as idle, and nor does one with such a child.
    fn seems_idle(&self, name: &SessionName, session: &Session) -> bool {
        let is_temporary = name.is_single_use() || (name.is_reserved() && session.parent.is_some());
        if !is_temporary || !is_older(&self.session_file(name), IDLE_RETENTION) || self.is_watched(name) {
            return false;
        }
        let notes = self.session_folder(name).join("notes");
        let (Ok(notes_names), Ok(children)) = (names_in(&notes), names_in(&self.children_folder(name))) else {
            return false;
        };
        let is_gone = |child: &String| child.parse().is_ok_and(|child| !self.session_file(&child).exists());
        notes_names.iter().all(|note| is_older(&notes.join(note), IDLE_RETENTION)) && children.iter().all(is_gone)
    }

    /// The sessions with a live workload or a recent record, and all above them. `None` if the journal can't be read.
    fn recently_used(&self, mut used: HashSet<SessionName>) -> Option<HashSet<SessionName>> {
        let from = Timestamp::now().minus(IDLE_RETENTION);
        let scanned = self.scan(0, |row| {
            if row.ended().is_none_or(|ended| ended >= from) {
                used.extend(row.session());
            }
            ControlFlow::<()>::Continue(())
        });
        scanned.log_failure()?;
        let above: Vec<SessionName> = used.iter().flat_map(|name| self.lineage(name).ancestors).collect();
        used.extend(above);
        Some(used)
    }

    fn remove_session(&self, name: &SessionName, session: &Session) {
        log_unless_missing(fs::remove_dir_all(self.session_folder(name)));
        let former = session.former_parents.iter().filter_map(|(parent, _)| parent.as_ref());
        for parent in former.chain(&session.parent) {
            log_unless_missing(fs::remove_file(self.children_folder(parent).join(name.as_str())));
        }
    }

    /// Generation counters stay.
    fn prune_files(&self, name: &SessionName) {
        let is_old = |path: &Path| is_older(path, RETENTION);
        let tested = self.tested_folder(name);
        for note in names_in(&tested).log_failure().unwrap_or_default().iter().map(|note| tested.join(note)) {
            if is_old(&note) {
                log_unless_missing(fs::remove_file(note));
            }
        }
        let services = self.session_folder(name).join("services");
        for service in names_in(&services).log_failure().unwrap_or_default() {
            super::log::remove_if(&services.join(service), is_old);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::record::{Outcome, Record};

    fn register(store: &Store, name: &SessionName, parent: Option<&SessionName>, days_ago: u32) {
        store.register_session(name, parent.cloned()).unwrap();
        let file = fs::File::options().write(true).open(store.session_file(name)).unwrap();
        file.set_modified(SystemTime::now() - DAY * days_ago).unwrap();
    }

    #[test]
    fn a_conversation_goes_only_after_a_month_with_no_sign_of_use() {
        let (_folder, store) = crate::store::scratch();
        let (worktree, named) = (SessionName::for_folder("/a".as_ref()), "named".parse().unwrap());
        let [idle, young, has_record, has_note, has_child] =
            ["1", "2", "3", "4", "5"].map(|id| SessionName::for_conversation("claude", id));
        register(&store, &worktree, None, 99);
        register(&store, &young, Some(&worktree), 29);
        for name in [&idle, &has_record, &has_note, &has_child] {
            register(&store, name, Some(&worktree), 31);
        }
        register(&store, &named, Some(&has_child), 99);
        store.add_note(&has_note, "events", "a").unwrap();
        for (session, days_ago) in [(&idle, 31), (&has_record, 29)] {
            let (session, ended) = (session.clone(), Some(Timestamp::now().minus(DAY * days_ago)));
            store.append(&Record { session, ended, ..Record::sample("a", Outcome::Failed) }).unwrap();
        }
        store.prune_some_sessions();
        assert!(!store.session_folder(&idle).exists());
        assert_eq!(store.session_names().unwrap().len(), 6);
        assert_eq!(store.possible_descendants(&worktree).unwrap().len(), 6);
    }

    #[test]
    fn among_many_sessions_each_turn_is_bounded_and_a_sweep_is_not() {
        let (_folder, store) = crate::store::scratch();
        let parent = "top".parse().unwrap();
        for number in 0..PER_TURN + 100 {
            register(&store, &SessionName::for_conversation("claude", &number.to_string()), Some(&parent), 31);
        }
        for _ in 0..2 {
            store.prune_some_sessions();
            assert!((101..=102).contains(&store.session_names().unwrap().len()));
        }
        store.prune_sessions();
        assert_eq!(store.session_names().unwrap(), [parent]);
    }
}
