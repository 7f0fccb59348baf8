//! A folder for each session: its parent, and what must outlast its workloads.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::files;
use tenure_sys::lock;
use tenure_sys::log::LogFailure;

use super::{Store, age, create_folder, log_unless_missing, names_in, open_or_create, publish, replace};
use crate::model::authority::{Lineage, MAX_DEPTH};
use crate::model::error::{Error, Result};
use crate::model::names::SessionName;
use crate::model::time::Timestamp;

/// Logs of ended services, and ended sessions whose names never return, are kept this long.
const RETENTION: Duration = Duration::from_secs(7 * 86_400);
const MAX_FORMER_PARENTS: usize = 100;
/// Each process that is ending the session locks one of these bytes, so that none waits for another. A lock on any of
/// them means that the session is ending.
const ENDER_BYTES: u32 = 64;
const CHANGE_BYTE: u32 = ENDER_BYTES;
const OWNER_BYTE: u32 = ENDER_BYTES + 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Session {
    pub parent: Option<SessionName>,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    /// No record of the session is in an earlier segment of the journal.
    pub first_segment: u64,
    /// The parents that it had before its name was used again, oldest first, each with the end of that time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_parents: Vec<(Option<SessionName>, Timestamp)>,
}

impl Session {
    fn new(parent: Option<SessionName>, first_segment: u64) -> Self {
        Self { parent, created: Timestamp::now(), ended: None, first_segment, former_parents: Vec::new() }
    }

    pub fn parent_at(&self, time: Timestamp) -> Option<&SessionName> {
        match self.former_parents.iter().find(|(_, until)| time < *until) {
            Some((parent, _)) => parent.as_ref(),
            None => self.parent.as_ref(),
        }
    }
}

/// While one of these is held, nothing new starts in the session or under it.
pub(crate) struct Ending {
    _lock: File,
}

impl Store {
    pub(super) fn session_folder(&self, name: &SessionName) -> PathBuf {
        self.home.join("sessions").join(name.as_str())
    }

    fn session_file(&self, name: &SessionName) -> PathBuf {
        self.session_folder(name).join("session.json")
    }

    pub(super) fn sandboxes_folder(&self, name: &SessionName) -> PathBuf {
        self.session_folder(name).join("sandboxes")
    }

    /// This lets the hooks of every other session leave the live workloads unread.
    pub fn note_sandboxed_service(&self, name: &SessionName) -> io::Result<()> {
        create_folder(&self.sandboxes_folder(name))
    }

    pub fn has_had_sandboxed_service(&self, name: &SessionName) -> bool {
        self.sandboxes_folder(name).exists()
    }

    /// A damaged file reads as a session with no parent, so that damage gives nobody authority.
    pub fn session(&self, name: &SessionName) -> Option<Session> {
        let orphan = || Session::new(None, 0);
        match fs::read(self.session_file(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(text.ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_else(orphan)),
        }
    }

    fn intact_session(&self, name: &SessionName) -> Option<Session> {
        serde_json::from_slice(&fs::read(self.session_file(name)).ok()?).ok()
    }

    /// When its file was last written, if that is damaged.
    pub fn damaged_since(&self, name: &SessionName) -> Option<Timestamp> {
        let written = fs::metadata(self.session_file(name)).and_then(|file| file.modified()).ok()?;
        self.parent_lost(name, Timestamp::at(written).plus(Duration::from_secs(2)))
    }

    /// `None` if its file is missing or damaged.
    pub fn created(&self, name: &SessionName) -> Option<Timestamp> {
        self.intact_session(name).map(|session| session.created)
    }

    /// If the file of a session that was in use at `used` is missing or damaged, a time by which
    /// that session had been made.
    pub fn parent_lost(&self, name: &SessionName, used: Timestamp) -> Option<Timestamp> {
        if self.intact_session(name).is_some() {
            return None;
        }
        let written = fs::metadata(self.session_file(name)).and_then(|file| file.modified());
        // A file's time comes from a coarser clock, which may be a little behind.
        Some(written.map_or(used, |written| Timestamp::at(written).plus(Duration::from_secs(2)).min(used)))
    }

    /// Whether the session is known and has not ended. Every run asks this, so the common case does not parse the file.
    pub fn is_open(&self, name: &SessionName) -> bool {
        const UNENDED: &[u8] = br#","ended":null,"#;
        fs::read(self.session_file(name)).is_ok_and(|text| text.windows(UNENDED.len()).any(|part| part == UNENDED))
            || self.session(name).is_some_and(|session| session.ended.is_none())
    }

    pub fn session_names(&self) -> io::Result<Vec<SessionName>> {
        Ok(names_in(&self.home.join("sessions"))?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Of several callers that bring one new name at once, the first decides its parent.
    pub fn register_session(&self, name: &SessionName, parent: Option<SessionName>) -> io::Result<()> {
        let session = Session::new(parent, self.journal_position()?);
        let path = self.session_file(name);
        match publish(&path, &serde_json::to_vec(&session)?, |draft| fs::hard_link(draft, &path)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// Starts an ended session's name again, unless another caller just has.
    pub fn reopen_session(&self, name: &SessionName, parent: Option<SessionName>) -> io::Result<()> {
        self.change_session(name, |mut session| {
            if session.ended.is_none() {
                return session;
            }
            // Its earlier records stay in the report of the parent that it had then.
            if session.parent != parent {
                session.former_parents.push((session.parent.take(), Timestamp::now()));
            }
            if session.former_parents.len() > MAX_FORMER_PARENTS
                && let (Some(forgotten), until) = session.former_parents.remove(0)
            {
                // If even this fails, the write of the session fails too.
                self.note_loss(&forgotten, until).log_failure();
            }
            Session { parent, created: Timestamp::now(), ended: None, ..session }
        })
    }

    pub fn mark_ended(&self, name: &SessionName) -> io::Result<()> {
        self.change_session(name, |session| Session { ended: session.ended.or(Some(Timestamp::now())), ..session })
    }

    fn change_session(&self, name: &SessionName, change: impl FnOnce(Session) -> Session) -> io::Result<()> {
        let lock_file = open_or_create(&self.session_folder(name).join("lock"))?;
        lock::take(&lock_file, CHANGE_BYTE)?;
        let Some(session) = self.session(name) else { return Ok(()) };
        replace(&self.session_file(name), &serde_json::to_vec(&change(session))?)
    }

    pub fn lineage(&self, name: &SessionName) -> Lineage {
        let parent = |child: &SessionName| self.session(child)?.parent;
        Lineage {
            session: name.clone(),
            ancestors: std::iter::successors(parent(name), parent).take(MAX_DEPTH).collect(),
        }
    }

    /// This takes a lock and writes nothing, so that the session stays usable if the caller is killed.
    pub fn begin_ending(&self, name: &SessionName) -> io::Result<Ending> {
        let file = open_or_create(&self.session_folder(name).join("lock"))?;
        for byte in 0..ENDER_BYTES {
            if lock::try_take(&file, byte)? {
                break;
            }
        }
        Ok(Ending { _lock: file })
    }

    /// If several workloads own one session, only the one that holds this lock may wait for the others.
    /// Returns `None` if another holds it.
    pub fn lead_owners(&self, name: &SessionName) -> io::Result<Option<File>> {
        let file = open_or_create(&self.session_folder(name).join("lock"))?;
        Ok(lock::try_take(&file, OWNER_BYTE)?.then_some(file))
    }

    /// The session in `lineage` that is being ended, if any is.
    pub fn being_ended<'a>(&self, lineage: &'a Lineage) -> Option<&'a SessionName> {
        std::iter::once(&lineage.session).chain(&lineage.ancestors).find(|name| {
            let file = File::open(self.session_folder(name).join("lock"));
            file.is_ok_and(|file| (0..ENDER_BYTES).any(|byte| lock::is_held(&file, byte).unwrap_or(true)))
        })
    }

    /// From now on the session takes no work once it has begun to end.
    pub fn mark_held(&self, name: &SessionName) -> io::Result<()> {
        open_or_create(&self.session_folder(name).join("held")).map(drop)
    }

    /// Fails if the session had a holder, and is ending or has ended. Nothing would end what is started there.
    pub fn check_still_held(&self, name: &SessionName) -> Result<()> {
        let was_held = name.is_single_use() && self.session_folder(name).join("held").exists();
        // The end is written down before the lock is let go, so in this order one of the two shows it.
        if was_held && (self.being_ended(&self.lineage(name)).is_some() || !self.is_open(name)) {
            return Err(Error::denied(format!(
                "session {name} has ended with the program that held it: start another"
            )));
        }
        Ok(())
    }

    /// Notes that a record of this session, of a workload that ended at `ended`, is gone. The time
    /// is kept as the note's modification time, because an empty file can still be made on a full disk.
    pub fn note_loss(&self, name: &SessionName, ended: Timestamp) -> io::Result<()> {
        let latest = self.lost_until(name).map_or(ended, |earlier| earlier.max(ended));
        // A session that could not be registered has no folder yet. A single-use one may have been pruned.
        if !name.is_single_use() {
            create_folder(&self.session_folder(name)).log_failure();
        }
        match files::private().write(true).create(true).truncate(false).open(self.session_folder(name).join("lost")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            note => note?.set_modified(latest.into()),
        }
    }

    pub fn lost_until(&self, name: &SessionName) -> Option<Timestamp> {
        fs::metadata(self.session_folder(name).join("lost")).and_then(|note| note.modified()).ok().map(Timestamp::at)
    }

    /// Removes what is past [`RETENTION`] in sessions with nothing live. Generation counters
    /// stay for every name that can be used again.
    pub fn prune_sessions(&self) {
        let Some(entries) = self.entries().log_failure() else { return };
        let in_use: Vec<SessionName> = entries.into_iter().map(|entry| entry.live.record.session).collect();
        let is_old = |path: &std::path::Path| age(path).is_some_and(|age| age > RETENTION);
        for name in self.session_names().log_failure().unwrap_or_default().iter().filter(|name| !in_use.contains(name))
        {
            if name.is_single_use()
                && is_old(&self.session_file(name))
                && self.session(name).is_some_and(|session| session.ended.is_some())
            {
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_noted_for_a_session_that_was_never_registered() {
        let (_folder, store) = crate::store::scratch();
        let (name, ended) = ("job".parse().unwrap(), Timestamp::now());
        store.note_loss(&name, ended).unwrap();
        assert!(store.lost_until(&name).is_some());
        assert!(store.session(&name).is_none());
    }
}
