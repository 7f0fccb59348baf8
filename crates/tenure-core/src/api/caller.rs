//! Who is asking: the workloads that this process runs in, and the session that follows from them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tenure_sys::procfs::{self};

use crate::backend::os;
use crate::model::authority::{self, Actor, Standing};
use crate::model::conversation;
use crate::model::error::{Error, Result};
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::stderr::say;
use crate::store::Store;
use crate::store::live::Live;
use crate::workspace::place;

#[derive(Clone)]
pub struct Caller {
    /// A task can run without one.
    pub(super) store: Result<Store>,
    pub actor: Actor,
    /// Innermost first.
    pub(super) enclosing: Vec<Live>,
    /// Where it looks for services, if that is not the current folder.
    pub folder: Option<PathBuf>,
    /// It wants to hear only of what may be wrong.
    pub quiet: bool,
    /// It calls through a server, so it was not the one to name the session.
    pub is_mcp_client: bool,
    /// What it has been told on stderr.
    told: Arc<Mutex<Vec<String>>>,
}

impl Caller {
    /// `named` is the session given with `--session`.
    pub fn identify(named: Option<SessionName>) -> Result<Self> {
        Self::in_store(Store::open(), named)
    }

    /// `folder` is the state folder to use, if not the default one.
    pub fn with_state_folder(folder: Option<&Path>, named: Option<SessionName>) -> Result<Self> {
        Self::in_store(folder.map_or_else(Store::open, Store::open_at), named)
    }

    pub(super) fn in_store(store: Result<Store>, named: Option<SessionName>) -> Result<Self> {
        Self::resolve(store, named, conversation_around)
    }

    /// For a hook, which is told of its conversation.
    pub fn in_conversation(named: Option<SessionName>, conversation: Option<SessionName>) -> Result<Self> {
        Self::resolve(Store::open(), named, |_| conversation)
    }

    fn resolve(
        store: Result<Store>,
        named: Option<SessionName>,
        conversation: impl FnOnce(Option<&Store>) -> Option<SessionName>,
    ) -> Result<Self> {
        let enclosing =
            store.as_ref().ok().filter(|store| store.has_entries()).map_or(Ok(Vec::new()), os::enclosing)?;
        // A shared daemon such as tmux runs everybody's commands, and lends them no session.
        let inside =
            enclosing.first().map(|live| &live.record.session).filter(|session| **session != SessionName::shared());
        // Nor does it lend them the session that happened to start it, through its environment.
        let starter = enclosing.first().and_then(|live| live.kept_from.as_ref());
        let exported = session_from_environment().filter(|name| starter.is_none() || name.as_ref().ok() != starter);
        let (session, standing) = match (inside, exported) {
            (Some(session), _) => (session.clone(), Standing::Workload),
            (None, Some(session)) => (session?, Standing::Environment),
            (None, None) => match conversation(store.as_ref().ok()) {
                Some(session) => (session, Standing::Conversation),
                None => (SessionName::for_folder(&worktree()), Standing::Operator),
            },
        };
        let actor = Actor { session, standing, named };
        Ok(Self { store, actor, enclosing, folder: None, quiet: false, is_mcp_client: false, told: Arc::default() })
    }

    /// The same caller, as if it had named `session`. That gives it no authority which it did not have.
    pub fn working_in(&self, session: &SessionName) -> Self {
        let mut caller = self.clone();
        if session != self.scope() {
            caller.actor.named = Some(session.clone());
        }
        caller
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| std::env::current_dir().unwrap_or_default())
    }

    /// Says a line on stderr, unless it has been said before.
    pub fn warn(&self, line: String) {
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        if !told.contains(&line) {
            say(&line);
            told.push(line);
        }
    }

    /// [`Self::warn`] for a line that `--quiet` leaves out.
    pub fn inform(&self, line: String) {
        if !self.quiet {
            self.warn(line);
        }
    }

    /// For a client that does not see stderr.
    pub fn told(&self) -> Vec<String> {
        self.told.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The record of the innermost workload that this process runs in.
    pub fn workload(&self) -> Option<&Record> {
        self.enclosing.first().map(|live| &live.record)
    }

    /// Fails, with the reason, if there is no state folder to use.
    pub fn require_state_folder(&self) -> Result<()> {
        self.store()?;
        Ok(())
    }

    pub(crate) fn store(&self) -> Result<&Store> {
        self.store.as_ref().map_err(Error::clone)
    }

    /// The session that it works in.
    pub fn scope(&self) -> &SessionName {
        self.actor.scope()
    }

    /// The gate of every operation that ends or changes something. `action` is as in "cannot ACTION".
    pub fn authorise(&self, action: impl std::fmt::Display, owner: &SessionName) -> Result<()> {
        authority::authorise(&self.actor, &self.store()?.lineage(owner))
            .map_err(|why| Error::denied(format!("cannot {action}: {why}")))
    }

    /// Tests for the caller's scope and its descendants, reading each session's parents once.
    pub(super) fn visible<'a>(&'a self, store: &'a Store) -> impl FnMut(&SessionName) -> bool + use<'a> {
        let mut known = HashMap::from([(self.scope().clone(), true)]);
        move |session| {
            known.get(session).copied().unwrap_or_else(|| {
                *known.entry(session.clone()).or_insert(store.lineage(session).is_within(self.scope()))
            })
        }
    }

    pub fn runs_in(&self, record: &Record) -> bool {
        self.enclosing.iter().any(|live| live.record.id == record.id)
    }
}

fn session_from_environment() -> Option<Result<SessionName>> {
    let name = std::env::var_os("TENURE_SESSION").filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().parse().map_err(|why| Error::usage(format!("TENURE_SESSION: {why}"))))
}

fn conversation_around(store: Option<&Store>) -> Option<SessionName> {
    conversation::session(|_, variable| std::env::var(variable).ok()).or_else(|| {
        // Gemini CLI gives the id to its hooks alone, which note it down for the client's process.
        let store = store.filter(|_| std::env::var_os("GEMINI_CLI").is_some())?;
        procfs::ancestors().iter().find_map(|ancestor| store.bound_session(ancestor.identity))
    })
}

/// The root of the git worktree around the current folder, else that folder.
pub fn worktree() -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    place::worktree_around(&here).unwrap_or(&here).into()
}
