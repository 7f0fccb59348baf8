//! Who is asking: the workloads that this process runs in, and the session that follows from them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tenure_sys::procfs;

use super::config::FifoContents;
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
pub use crate::workspace::place::worktree_around;

#[derive(Clone)]
pub struct Caller {
    /// The state folder, or why there is none. A task can run without one.
    pub(super) store: Result<Store>,
    pub actor: Actor,
    /// The workloads that this process runs in, innermost first.
    pub(super) enclosing: Vec<Live>,
    /// Where the caller looks for services, if that is not the current folder.
    pub folder: Option<PathBuf>,
    /// The caller wants only warnings on stderr.
    pub quiet: bool,
    /// The caller wants nothing at all on stderr.
    pub(super) is_silent: bool,
    /// The caller comes through the MCP server, so it did not choose the session's name itself.
    pub is_mcp_client: bool,
    /// The scope that it had before [`Self::working_in`] changed that.
    first_scope: Option<SessionName>,
    /// Its scope holds a worktree's stack, which it has been found to share.
    in_worktree_stack: bool,
    pub(super) fifo_contents: FifoContents,
    /// The lines that have been printed on stderr for this caller.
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

    /// Identifies a hook or an MCP call, which learns its conversation from the agent's client.
    pub fn in_conversation(named: Option<SessionName>, conversation: Option<SessionName>) -> Result<Self> {
        Self::resolve(Store::open(), named, |_| conversation)
    }

    fn resolve(
        store: Result<Store>,
        named: Option<SessionName>,
        conversation: impl FnOnce(Option<&Store>) -> Option<SessionName>,
    ) -> Result<Self> {
        let enclosing = match &store {
            Ok(store) if store.has_entries() => os::enclosing(store)?,
            _ => Vec::new(),
        };
        // A shared daemon such as tmux runs everybody's commands, so they do not take its session as their own.
        let inside =
            enclosing.first().map(|live| &live.record.session).filter(|session| **session != SessionName::shared());
        // Those commands also inherit `TENURE_SESSION` from whoever started the daemon, and that value is ignored too.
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
        Ok(Self {
            store,
            actor,
            enclosing,
            folder: None,
            quiet: false,
            is_silent: false,
            is_mcp_client: false,
            first_scope: None,
            in_worktree_stack: false,
            fifo_contents: FifoContents::default(),
            told: Arc::default(),
        })
    }

    /// The same caller, as if it had named `session`. That gives it no authority which it did not have.
    pub fn working_in(&self, session: &SessionName) -> Self {
        let mut caller = self.clone();
        if session != self.scope() {
            caller.first_scope.get_or_insert_with(|| self.scope().clone());
            (caller.actor.named, caller.in_worktree_stack) = (Some(session.clone()), false);
        }
        caller
    }

    /// [`Self::working_in`], with the right to start and restart a worktree's stack there. Only `sharing` may grant that.
    pub(super) fn working_in_stack(&self, stack: &SessionName) -> Self {
        Self { in_worktree_stack: true, ..self.working_in(stack) }
    }

    /// Whether what it starts from a `tenure.toml` belongs to a worktree's one stack.
    pub(super) fn in_worktree_stack(&self) -> bool {
        self.in_worktree_stack
    }

    /// Whether it works in a session where it has found a service, and not in the one that it came with.
    pub(super) fn is_redirected(&self) -> bool {
        self.first_scope.is_some()
    }

    /// The session that counts as using a worktree's stack. That is the scope from before [`Self::working_in`]. But
    /// `--session` must give no right, so if it has named a session that is not the caller's, this is the caller's own.
    pub(super) fn user(&self) -> &SessionName {
        let (own, first) = (&self.actor.session, self.first_scope.as_ref().unwrap_or(self.scope()));
        let is_within_own = || self.store().is_ok_and(|store| store.lineage(first).is_within(own));
        if first == own || self.actor.standing == Standing::Operator || is_within_own() { first } else { own }
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| std::env::current_dir().unwrap_or_default())
    }

    /// Says a line on stderr, unless it has been said before.
    pub fn warn(&self, line: String) {
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.is_silent && !told.contains(&line) {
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

    /// The session that the caller works in.
    pub fn scope(&self) -> &SessionName {
        self.actor.scope()
    }

    /// Fails unless the caller has authority over `owner`. Every operation that ends or changes something calls this.
    /// `action` is as in "cannot ACTION".
    pub(crate) fn authorise(&self, action: impl std::fmt::Display, owner: &SessionName) -> Result<()> {
        authority::authorise(&self.actor, &self.store()?.lineage(owner))
            .map_err(|why| Error::denied(format!("cannot {action}: {why}")))
    }

    /// Whether [`Self::authorise`] would succeed.
    pub(super) fn has_authority_over(&self, owner: &SessionName) -> bool {
        self.store().is_ok_and(|store| authority::authorise(&self.actor, &store.lineage(owner)).is_ok())
    }

    /// Returns a test of whether a session is the caller's or a descendant of it. The test reads each session's parents
    /// once.
    pub(super) fn visible<'a>(&'a self, store: &'a Store) -> impl FnMut(&SessionName) -> bool + use<'a> {
        let mut known = HashMap::from([(self.scope().clone(), true)]);
        move |session| {
            if let Some(is_visible) = known.get(session) {
                return *is_visible;
            }
            let is_visible = store.lineage(session).is_within(self.scope());
            known.insert(session.clone(), is_visible);
            is_visible
        }
    }

    pub(crate) fn runs_in(&self, record: &Record) -> bool {
        self.enclosing.iter().any(|live| live.record.id == record.id)
    }
}

fn session_from_environment() -> Option<Result<SessionName>> {
    let name = std::env::var_os("TENURE_SESSION").filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().parse().map_err(|why| Error::usage(format!("TENURE_SESSION: {why}"))))
}

fn conversation_around(store: Option<&Store>) -> Option<SessionName> {
    let named = conversation::session(|_, variable| std::env::var(variable).ok());
    if named.as_ref().is_some_and(|session| !conversation::needs_hooks(session)) {
        return named;
    }
    // Gemini CLI gives the conversation's id only to its hooks, which record it under the client's process.
    let store = store?;
    let is_set = |variable| std::env::var_os(variable).is_some();
    match &named {
        _ if is_set("GEMINI_CLI") => {}
        Some(session) if store.session(session).is_some() => return named,
        None if !is_set("CURSOR_AGENT") => return None,
        _ => {}
    }
    procfs::ancestors().iter().find_map(|ancestor| store.bound_session(ancestor.identity))
}

/// The root of the git worktree around the current folder, else that folder.
pub fn worktree() -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    place::worktree_around(&here).unwrap_or(&here).into()
}
