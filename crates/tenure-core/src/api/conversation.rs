//! What the hooks of a coding agent keep about its conversation, which is the caller's session.

use std::io;

use super::caller::Caller;
use crate::guard::client_watcher;
use crate::model::error::{Cannot, Result};
use crate::model::names::SessionName;
use crate::model::process::Identity;
use crate::model::record::Record;
use crate::model::time::Timestamp;
use crate::store::Store;
pub use crate::store::calls::OpenCall;
pub use crate::store::clients::Notes;
pub use crate::store::events::Ending;

pub struct Conversation<'a> {
    store: &'a Store,
    session: &'a SessionName,
}

/// The conversation that a client is in now, as its hooks have noted it.
pub fn current_of(client: Identity) -> Option<SessionName> {
    Store::open().ok()?.bound_session(client)
}

impl<'a> Conversation<'a> {
    pub fn of(caller: &'a Caller) -> Result<Self> {
        Ok(Self { store: caller.store()?, session: caller.scope() })
    }

    /// Makes sure that the session ends when `client` does. With `is_over`, it ends now.
    pub fn watch_client(&self, client: Identity, is_over: bool) -> Result<()> {
        client_watcher::watch(self.store, self.session, client, is_over).cannot("watch the client")
    }

    /// Whether any client has the conversation open, as far as a watcher knows.
    pub fn is_watched(&self) -> bool {
        self.store.is_watched(self.session)
    }

    /// When the conversation's session was registered.
    pub fn began(&self) -> Option<Timestamp> {
        self.store.session(self.session).map(|session| session.created)
    }

    /// Lines that one hook leaves for the next. They are locked for as long as they are open.
    pub fn notes(&self, topic: &str) -> io::Result<Notes> {
        self.store.notes(self.session, topic)
    }

    /// Adds a line to those notes without reading them.
    pub fn add_note(&self, topic: &str, line: &str) -> io::Result<()> {
        self.store.add_note(self.session, topic, line)
    }

    /// Whether this hook is the first to get the event with this key. Another may get it at the same time.
    pub fn claim_event(&self, key: u64, ending: Ending) -> Result<bool> {
        self.store.claim_event(self.session, key, ending, Timestamp::now()).cannot("note the event")
    }

    /// Marks that a command may have gone unrecorded, so that the report can't be a pass.
    pub fn note_loss(&self) -> io::Result<()> {
        self.store.note_loss(self.session, Timestamp::now())
    }

    /// Notes a shell command that is about to run. Calls that the client's events don't tell apart have the same `key`.
    pub fn open_call(&self, key: u64, call: OpenCall) -> Result<()> {
        self.store.open_call(self.session, key, call).cannot("note the start of the command")
    }

    /// Takes the latest open call with this key that began before `ended`.
    pub fn close_call(&self, key: u64, ended: Option<Timestamp>) -> Result<Option<OpenCall>> {
        self.store.close_call(self.session, key, ended).cannot("note the end of the command")
    }

    /// Adds a command that Tenure did not run to the history, as the agent client reported it.
    pub fn record(&self, record: &Record) -> Result<()> {
        self.store.append_or_note_loss(record).cannot("add the command to the history")
    }
}
