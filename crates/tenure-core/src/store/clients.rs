//! What hooks keep between events: who watches a client, and what a session has dealt with.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use tenure_sys::fd::{self, Pipe};
use tenure_sys::{lock, procfs};

use super::{Store, in_folder, names_in, open_or_create, replace};
use crate::model::names::SessionName;
use crate::model::process::Identity;

/// The FIFO of the process that watches one client for one session. It has a reader for as long
/// as that process lives, and a byte in it says that the conversation is over.
pub(crate) struct Post {
    path: PathBuf,
    pub fifo: Pipe,
}

/// Lines that are only ever added to. Hooks of one session take turns with it.
pub struct Notes {
    file: File,
    text: String,
}

fn file_name(client: Identity) -> String {
    format!("{}-{}-{}", procfs::realm().pid_namespace, client.pid, client.start)
}

impl Store {
    fn posts(&self, session: &SessionName) -> PathBuf {
        self.session_folder(session).join("watchers")
    }

    /// A line to the watcher of this client, if it has one.
    pub fn watcher(&self, session: &SessionName, client: Identity) -> io::Result<Option<Pipe>> {
        fd::open_fifo(&self.posts(session).join(file_name(client)))
    }

    /// Replaces the post of a watcher that has died.
    pub fn take_post(&self, session: &SessionName, client: Identity) -> io::Result<Post> {
        let path = self.posts(session).join(file_name(client));
        let _ = fs::remove_file(&path);
        in_folder(&path, || fd::create_fifo(&path)).map(|fifo| Post { path, fifo })
    }

    pub fn is_watched(&self, session: &SessionName) -> bool {
        let posts = self.posts(session);
        names_in(&posts).unwrap_or_default().iter().any(|name| matches!(fd::open_fifo(&posts.join(name)), Ok(Some(_))))
    }

    fn binding(&self, client: Identity) -> PathBuf {
        self.home.join("clients").join(file_name(client))
    }

    /// Gives the descendants of a client its conversation, where their environment does not.
    pub fn bind_client(&self, client: Identity, session: &SessionName) -> io::Result<()> {
        replace(&self.binding(client), session.as_str().as_bytes())
    }

    pub fn bound_session(&self, client: Identity) -> Option<SessionName> {
        fs::read_to_string(self.binding(client)).ok()?.parse().ok()
    }

    pub fn unbind_client(&self, client: Identity) {
        let _ = fs::remove_file(self.binding(client));
    }

    pub fn notes(&self, session: &SessionName, topic: &str) -> io::Result<Notes> {
        let mut file = open_or_create(&self.session_folder(session).join("notes").join(topic))?;
        lock::take(&file, 0)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Notes { file, text: String::from_utf8_lossy(&bytes).into_owned() })
    }
}

impl Post {
    pub fn leave(self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Notes {
    /// As they were when they were opened.
    pub fn lines(&self) -> std::str::Lines<'_> {
        self.text.lines()
    }

    pub fn add(&self, line: impl std::fmt::Display) -> io::Result<()> {
        // The line end comes first, to close off a line that a full disk has torn.
        (&self.file).write_all(format!("\n{line}").as_bytes())
    }
}
