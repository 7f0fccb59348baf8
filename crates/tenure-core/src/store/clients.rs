//! What hooks keep between events: who watches a client, and what a session has dealt with.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use tenure_sys::fd::{self, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::{Store, in_folder, log_unless_missing, names_in, open_locked, replace};
use crate::model::names::SessionName;
use crate::model::process::Identity;

/// The FIFO of the process that watches one client for one session. It has a reader for as long
/// as that process lives, and a byte in it says that the conversation is over.
pub(crate) struct WatcherFifo {
    path: PathBuf,
    pub fifo: Pipe,
}

/// An append-only file of lines. It is locked while it is open, so the hooks of one session take turns.
pub struct Notes {
    file: File,
    text: String,
}

fn file_name(client: Identity) -> String {
    format!("{}-{}-{}", procfs::realm().pid_namespace, client.pid, client.start)
}

impl Store {
    fn watchers_folder(&self, session: &SessionName) -> PathBuf {
        self.session_folder(session).join("watchers")
    }

    /// Opens the FIFO of this client's watcher for writing, if the client has a watcher.
    pub fn watcher(&self, session: &SessionName, client: Identity) -> io::Result<Option<Pipe>> {
        fd::open_fifo(&self.watchers_folder(session).join(file_name(client)))
    }

    /// Makes the FIFO for a new watcher, in place of that of any watcher that has died.
    pub fn create_watcher_fifo(&self, session: &SessionName, client: Identity) -> io::Result<WatcherFifo> {
        let path = self.watchers_folder(session).join(file_name(client));
        log_unless_missing(fs::remove_file(&path));
        in_folder(&path, || fd::create_fifo(&path)).map(|fifo| WatcherFifo { path, fifo })
    }

    pub fn is_watched(&self, session: &SessionName) -> bool {
        let folder = self.watchers_folder(session);
        let names = names_in(&folder).log_failure().unwrap_or_default();
        names.iter().any(|name| matches!(fd::open_fifo(&folder.join(name)), Ok(Some(_))))
    }

    /// The PID namespace of a client that has this session open.
    pub fn clients_namespace(&self, session: &SessionName) -> Option<u64> {
        names_in(&self.watchers_folder(session)).log_failure()?.first()?.split('-').next()?.parse().ok()
    }

    fn binding(&self, client: Identity) -> PathBuf {
        self.home.join("clients").join(file_name(client))
    }

    /// Records a client's session, for those of its descendants whose environment names no conversation, or an old one.
    pub fn bind_client(&self, client: Identity, session: &SessionName) -> io::Result<()> {
        replace(&self.binding(client), session.as_str().as_bytes())
    }

    pub fn bound_session(&self, client: Identity) -> Option<SessionName> {
        fs::read_to_string(self.binding(client)).ok()?.parse().ok()
    }

    pub fn unbind_client(&self, client: Identity) {
        log_unless_missing(fs::remove_file(self.binding(client)));
    }

    pub(super) fn notes_file(&self, session: &SessionName, topic: &str) -> PathBuf {
        self.session_folder(session).join("notes").join(topic)
    }

    /// Adds a line without reading the others.
    pub fn add_note(&self, session: &SessionName, topic: &str, line: &str) -> io::Result<()> {
        let mut file = open_locked(&self.notes_file(session, topic), 0)?;
        file.seek(SeekFrom::End(0))?;
        Notes { file, text: String::new() }.add(line)
    }

    pub fn notes(&self, session: &SessionName, topic: &str) -> io::Result<Notes> {
        let mut file = open_locked(&self.notes_file(session, topic), 0)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Notes { file, text: String::from_utf8_lossy(&bytes).into_owned() })
    }
}

impl WatcherFifo {
    pub fn remove(self) {
        log_unless_missing(fs::remove_file(&self.path));
    }
}

impl Notes {
    /// The lines that the file had when it was opened.
    pub fn lines(&self) -> std::str::Lines<'_> {
        self.text.lines()
    }

    pub fn add(&self, line: impl std::fmt::Display) -> io::Result<()> {
        // The line end comes first, to close off a line that a full disk has torn.
        (&self.file).write_all(format!("\n{line}").as_bytes())
    }
}
