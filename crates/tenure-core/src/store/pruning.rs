//! Removing what sessions have left long ago. `docs/internals/state.md` states the rule.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use tenure_sys::log::LogFailure;

use super::sessions::Session;
use super::{Store, age, log_unless_missing, names_in, replace};
use crate::model::names::SessionName;

const DAY: Duration = Duration::from_secs(86_400);
/// Logs of ended services, and ended sessions whose names never return, are kept this long.
const RETENTION: Duration = DAY.saturating_mul(7);
/// A conversation can be taken up again, and an unnamed session that nobody has ended may still be in use.
const IDLE_RETENTION: Duration = DAY.saturating_mul(30);
/// The end of a session looks at all sessions if there are no more than this.
const FEW: usize = 64;
/// Otherwise it takes a turn at most this often, and looks at this many.
const TURN_INTERVAL: Duration = Duration::from_secs(3600);
const PER_TURN: usize = 2000;
const LAST_TURN: &str = "pruned";

fn is_older(path: &Path, limit: Duration) -> bool {
    age(path).is_some_and(|age| age > limit)
}

impl Store {
    /// For a sweep, which can take its time.
    pub fn prune_sessions(&self) {
        let names = self.session_names().log_failure().unwrap_or_default();
        self.prune_expired(&names);
        self.prune_idle(&names);
    }

    /// For the end of a session. Among many sessions it mostly does nothing.
    pub fn prune_some_sessions(&self) {
        let last_turn = self.home.join(LAST_TURN);
        if age(&last_turn).is_some_and(|age| age < TURN_INTERVAL) {
            return;
        }
        let mut names = self.session_names().log_failure().unwrap_or_default();
        if names.len() > FEW {
            replace(&last_turn, b"").log_failure();
            // Each turn starts at a place of its own, so all are reached in time.
            let first = tenure_sys::random() as usize % names.len();
            names.rotate_left(first);
            names.truncate(PER_TURN);
        }
        self.prune_expired(&names);
    }

    fn sessions_in_use(&self) -> Option<HashSet<SessionName>> {
        Some(self.entries().log_failure()?.into_iter().map(|entry| entry.live.record.session).collect())
    }

    /// Removes what is past [`RETENTION`].
    fn prune_expired(&self, names: &[SessionName]) {
        let Some(in_use) = self.sessions_in_use() else { return };
        let is_old = |path: &Path| is_older(path, RETENTION);
        for name in names.iter().filter(|name| !in_use.contains(name)) {
            if name.is_single_use()
                && is_old(&self.session_file(name))
                && let Some(session) = self.session(name).filter(|session| session.ended.is_some())
            {
                self.remove_from_parents(name, &session);
                log_unless_missing(fs::remove_dir_all(self.session_folder(name)));
                continue;
            }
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

    fn remove_from_parents(&self, name: &SessionName, session: &Session) {
        for parent in session.all_parents() {
            log_unless_missing(fs::remove_file(self.children_folder(parent).join(name.as_str())));
        }
    }

    /// Removes the idle sessions of which no record is left. So no report changes by it.
    fn prune_idle(&self, names: &[SessionName]) {
        let Some(mut needed) = self.sessions_in_use() else { return };
        let scanned = self.scan(0, |row| {
            needed.extend(row.session());
            ControlFlow::<()>::Continue(())
        });
        if scanned.log_failure().is_none() {
            return;
        }
        // A child is in a report only by way of its parents.
        for name in names {
            needed.extend(self.session(name).iter().flat_map(Session::all_parents).cloned());
        }
        for name in names.iter().filter(|name| !needed.contains(name) && self.idle_session(name).is_some()) {
            self.remove_idle(name).log_failure();
        }
    }

    /// The session, if it is a conversation or unnamed, and its files show no use for [`IDLE_RETENTION`].
    fn idle_session(&self, name: &SessionName) -> Option<Session> {
        let session = self.session(name)?;
        if !is_older(&self.session_file(name), IDLE_RETENTION) {
            return None;
        }
        // The other reserved names are those of worktrees, which have no parent.
        let is_conversation = name.is_reserved() && session.parent.is_some();
        let notes = self.session_folder(name).join("notes");
        let has_no_recent_hook = names_in(&notes).ok()?.iter().all(|note| is_older(&notes.join(note), IDLE_RETENTION));
        ((is_conversation || name.is_single_use()) && has_no_recent_hook && !self.is_watched(name)).then_some(session)
    }

    fn remove_idle(&self, name: &SessionName) -> io::Result<()> {
        // It may have been taken up again since the first look.
        let _lock = self.lock_session(name)?;
        let Some(session) = self.idle_session(name) else { return Ok(()) };
        // What is missing from its report stays missing from its parents'.
        let unfinished = self.open_calls(name)?.into_iter().map(|call| call.record.started).max();
        if let Some(until) = self.lost_until(name).max(unfinished) {
            for parent in session.all_parents() {
                self.note_loss(parent, until)?;
            }
        }
        self.remove_from_parents(name, &session);
        let folder = self.session_folder(name);
        for part in names_in(&folder)? {
            // The generations of a name that can be used again must go on counting.
            if part == "services" && !name.is_single_use() {
                continue;
            }
            let path = folder.join(part);
            log_unless_missing(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
        }
        if names_in(&folder)?.is_empty() { fs::remove_dir(folder) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::names::Id;
    use crate::model::record::{Outcome, Record};
    use crate::model::time::Timestamp;

    fn backdate(store: &Store, name: &SessionName, days: u32) {
        let file = fs::File::options().write(true).open(store.session_file(name)).unwrap();
        file.set_modified(SystemTime::now() - DAY * days).unwrap();
    }

    #[test]
    fn a_conversation_goes_only_after_a_month_and_if_no_report_changes() {
        let (_folder, store) = crate::store::scratch();
        let (worktree, named) = (SessionName::for_folder("/a".as_ref()), "named".parse().unwrap());
        let [idle, has_lost, has_service, young, has_record, has_note, has_child] =
            ["1", "2", "3", "4", "5", "6", "7"].map(|id| SessionName::for_conversation("claude", id));
        store.register_session(&worktree, None).unwrap();
        store.register_session(&named, Some(has_child.clone())).unwrap();
        for name in [&idle, &has_lost, &has_service, &young, &has_record, &has_note, &has_child] {
            store.register_session(name, Some(worktree.clone())).unwrap();
            backdate(&store, name, if *name == young { 29 } else { 31 });
        }
        let web = store.service_folder(&has_service, &"web".parse().unwrap(), None);
        web.next_generation().unwrap();
        store.note_loss(&has_lost, Timestamp::now()).unwrap();
        store.add_note(&has_note, "events", "a").unwrap();
        store.append(&Record { session: has_record.clone(), ..Record::sample("a", Outcome::Failed) }).unwrap();

        store.prune_sessions();
        let kept: HashSet<_> = store.possible_descendants(&worktree).unwrap().into_iter().collect();
        assert_eq!(kept, [worktree.clone(), young, has_record, has_note, has_child, named].into());
        assert!(!store.session_folder(&idle).exists() && store.lost_until(&worktree).is_some());
        assert_eq!(web.next_generation().unwrap(), 2);
    }

    #[test]
    fn among_many_sessions_their_ends_take_turns_and_a_sweep_does_not() {
        let (_folder, store) = crate::store::scratch();
        let add_expired = |count| {
            for _ in 0..count {
                let name = SessionName::for_run("a", &Id::from_random(tenure_sys::random()));
                store.register_session(&name, None).and_then(|()| store.mark_ended(&name)).unwrap();
                backdate(&store, &name, 8);
            }
        };
        let left_after = |prune: fn(&Store)| {
            prune(&store);
            store.session_names().unwrap().len()
        };
        add_expired(FEW + 1);
        assert_eq!(left_after(Store::prune_some_sessions), 0);
        add_expired(3);
        assert_eq!((left_after(Store::prune_some_sessions), left_after(Store::prune_sessions)), (3, 0));
    }
}
