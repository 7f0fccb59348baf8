//! A folder for each session: its parent, and what must outlast its workloads.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::files;
use tenure_sys::lock;
use tenure_sys::log::LogFailure;

use super::{Store, create_folder, names_in, open_locked, open_or_create, publish, read_json, replace, unless_missing};
use crate::model::authority::{Lineage, MAX_DEPTH};
use crate::model::error::{Error, Result};
use crate::model::names::SessionName;
use crate::model::time::Timestamp;

const MAX_FORMER_PARENTS: usize = 100;
/// Each process that is ending the session locks one of these bytes, so that none waits for another. A lock on any of
/// them means that the session is ending.
const ENDER_BYTES: u32 = 64;
const CHANGE_BYTE: u32 = ENDER_BYTES;
const OWNER_BYTE: u32 = ENDER_BYTES + 1;
/// A file's time comes from a coarser clock, which may be this far behind.
const FILE_TIME_LAG: Duration = Duration::from_secs(2);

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
    /// Each of its children is noted in its folder. An earlier release neither notes them nor keeps this field.
    #[serde(default)]
    lists_children: bool,
}

impl Session {
    fn new(parent: Option<SessionName>, first_segment: u64) -> Self {
        Self {
            parent,
            created: Timestamp::now(),
            ended: None,
            first_segment,
            former_parents: Vec::new(),
            lists_children: false,
        }
    }

    pub fn all_parents(&self) -> impl Iterator<Item = &SessionName> {
        self.former_parents.iter().filter_map(|(parent, _)| parent.as_ref()).chain(&self.parent)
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

    pub(super) fn session_file(&self, name: &SessionName) -> PathBuf {
        self.session_folder(name).join("session.json")
    }

    fn session_lock_file(&self, name: &SessionName) -> PathBuf {
        self.session_folder(name).join("lock")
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
        self.read_session(name).unwrap_or_else(|_| Some(Session::new(None, 0)))
    }

    /// As [`Self::session`], but a file that can't be read is an error.
    fn read_session(&self, name: &SessionName) -> io::Result<Option<Session>> {
        let Some(text) = unless_missing(fs::read(self.session_file(name)))? else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&text).unwrap_or_else(|_| Session::new(None, 0))))
    }

    fn intact_session(&self, name: &SessionName) -> Option<Session> {
        read_json(&self.session_file(name))
    }

    /// When its file was last written, if that is damaged.
    pub fn damaged_since(&self, name: &SessionName) -> Option<Timestamp> {
        let written = fs::metadata(self.session_file(name)).and_then(|file| file.modified()).ok()?;
        self.parent_lost(name, Timestamp::at(written).plus(FILE_TIME_LAG))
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
        Some(written.map_or(used, |written| Timestamp::at(written).plus(FILE_TIME_LAG).min(used)))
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

    pub(super) fn children_folder(&self, name: &SessionName) -> PathBuf {
        self.session_folder(name).join("children")
    }

    /// This comes before the child's own file names the parent, so that no child is missing from the list.
    fn note_child(&self, parent: Option<&SessionName>, child: &SessionName) -> io::Result<()> {
        let Some(parent) = parent else { return Ok(()) };
        open_or_create(&self.children_folder(parent).join(child.as_str())).map(drop)
    }

    /// `top`, and every session that is or was under it. If one of them does not list its children, that is all sessions.
    pub fn possible_descendants(&self, top: &SessionName) -> io::Result<Vec<SessionName>> {
        let (mut waiting, mut found) = (vec![top.clone()], BTreeSet::new());
        while let Some(name) = waiting.pop() {
            if !found.insert(name.clone()) {
                continue;
            }
            if self.session(&name).is_some_and(|session| !session.lists_children) {
                return self.session_names();
            }
            waiting.extend(names_in(&self.children_folder(&name))?.iter().filter_map(|child| child.parse().ok()));
        }
        Ok(found.into_iter().collect())
    }

    /// Of several callers that bring one new name at once, the first decides its parent.
    pub fn register_session(&self, name: &SessionName, parent: Option<SessionName>) -> io::Result<()> {
        self.note_child(parent.as_ref(), name)?;
        let session = Session { lists_children: true, ..Session::new(parent, self.journal_position()?) };
        let path = self.session_file(name);
        match publish(&path, &serde_json::to_vec(&session)?, |draft| fs::hard_link(draft, &path)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// Starts an ended session's name again, unless another caller just has.
    pub fn reopen_session(&self, name: &SessionName, parent: Option<SessionName>) -> io::Result<()> {
        self.note_child(parent.as_ref(), name)?;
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

    /// The right to change the session's file, which is held while this one is open.
    pub(super) fn lock_session(&self, name: &SessionName) -> io::Result<File> {
        open_locked(&self.session_lock_file(name), CHANGE_BYTE)
    }

    fn change_session(&self, name: &SessionName, change: impl FnOnce(Session) -> Session) -> io::Result<()> {
        let _lock = self.lock_session(name)?;
        let Some(session) = self.session(name) else { return Ok(()) };
        replace(&self.session_file(name), &serde_json::to_vec(&change(session))?)
    }

    /// It ends before a session whose file can't be read.
    pub fn lineage(&self, name: &SessionName) -> Lineage {
        Lineage { session: name.clone(), ancestors: self.ancestors(name).map_while(Result::ok).collect() }
    }

    /// The topmost of a session's ancestors, if it has any.
    pub fn root_above(&self, name: &SessionName) -> io::Result<Option<SessionName>> {
        self.ancestors(name).last().transpose()
    }

    /// The nearest comes first. An error is the last item.
    fn ancestors(&self, name: &SessionName) -> impl Iterator<Item = io::Result<SessionName>> {
        let parent = |child: &SessionName| self.read_session(child).map(|session| session?.parent).transpose();
        std::iter::successors(parent(name), move |child| parent(child.as_ref().ok()?)).take(MAX_DEPTH)
    }

    /// This takes a lock and writes nothing, so that the session stays usable if the caller is killed.
    pub fn begin_ending(&self, name: &SessionName) -> io::Result<Ending> {
        let file = open_or_create(&self.session_lock_file(name))?;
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
        let file = open_or_create(&self.session_lock_file(name))?;
        Ok(lock::try_take(&file, OWNER_BYTE)?.then_some(file))
    }

    /// The session in `lineage` that is being ended, if any is.
    pub fn being_ended<'a>(&self, lineage: &'a Lineage) -> Option<&'a SessionName> {
        std::iter::once(&lineage.session).chain(&lineage.ancestors).find(|name| {
            let file = File::open(self.session_lock_file(name));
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

    /// A note that can't be looked at may be of any time until now.
    pub fn lost_until(&self, name: &SessionName) -> Option<Timestamp> {
        let noted = fs::metadata(self.session_folder(name).join("lost")).and_then(|note| note.modified());
        unless_missing(noted.map(Timestamp::at)).unwrap_or_else(|_| Some(Timestamp::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_sessions_are_looked_at_only_under_one_of_an_earlier_release() {
        let (_folder, store) = crate::store::scratch();
        let [top, child, grandchild, other] = ["a", "b", "c", "d"].map(|name| name.parse::<SessionName>().unwrap());
        for (name, parent) in [(&top, None), (&child, Some(&top)), (&grandchild, Some(&child)), (&other, None)] {
            store.register_session(name, parent.cloned()).unwrap();
        }
        assert_eq!(store.possible_descendants(&top).unwrap(), [top.clone(), child.clone(), grandchild]);
        store.change_session(&child, |session| Session { lists_children: false, ..session }).unwrap();
        assert_eq!(store.possible_descendants(&top).unwrap().len(), 4);
    }

    #[test]
    #[cfg(unix)]
    fn a_note_of_loss_that_cannot_be_looked_at_counts() {
        let (_folder, store) = crate::store::scratch();
        let name = "job".parse().unwrap();
        store.register_session(&name, None).unwrap();
        assert!(store.lost_until(&name).is_none());
        std::os::unix::fs::symlink("lost", store.session_folder(&name).join("lost")).unwrap();
        assert!(store.lost_until(&name).is_some());
    }

    #[test]
    fn a_loss_is_noted_for_a_session_that_was_never_registered() {
        let (_folder, store) = crate::store::scratch();
        let (name, ended) = ("job".parse().unwrap(), Timestamp::now());
        store.note_loss(&name, ended).unwrap();
        assert!(store.lost_until(&name).is_some());
        assert!(store.session(&name).is_none());
    }
}
