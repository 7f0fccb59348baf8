//! Who is asking: the workloads that this process runs in, and the session that follows from them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tenure_sys::procfs::{self, Stat};

use crate::backend::darwin;
use crate::guard::say;
use crate::model::authority::{self, Actor, Standing};
use crate::model::conversation;
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::record::Record;
use crate::store::Store;
use crate::store::live::{Entry, Live};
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
        let enclosing = store.as_ref().ok().filter(|store| store.has_entries()).map_or(Ok(Vec::new()), enclosing)?;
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

/// By ancestry, then by cgroup. The environment is only a hint of where to look, except across a
/// PID namespace, where there is no ancestry to check it against.
#[cfg(unix)]
fn enclosing(store: &Store) -> Result<Vec<Live>> {
    let ancestors = procfs::ancestors();
    let hint = std::env::var("TENURE_WORKLOAD").ok().and_then(|id| id.parse().ok());
    let hinted = with_outer(store, hint)?;
    let guards: Vec<&Stat> =
        ancestors.iter().filter(|stat| ["tenure", "tenure-keeper"].contains(&&*stat.name)).collect();
    let is_hinted = |guard: &&Stat| hinted.iter().any(|entry| entry.live.guards().any(|known| known == guard.identity));
    let all;
    let candidates = if guards.iter().all(is_hinted) {
        &hinted
    } else {
        all = store.entries()?;
        &all
    };
    let mut found: Vec<Live> = guards.iter().filter_map(|guard| guarded_by(guard, candidates, &ancestors)).collect();
    if darwin::may_be_inside() {
        found.extend(adopted_by(store, &ancestors, &found)?);
    }

    let cgroup = procfs::own_cgroup().unwrap_or_default();
    let by_cgroup = cgroup.rsplit('/').find_map(|part| part.strip_prefix("tenure-")?.parse::<Id>().ok());
    let beyond = hinted.into_iter().filter(|entry| entry.guarded && !entry.live.realm.same_pids(procfs::realm()));
    for entry in with_outer(store, by_cgroup)?.into_iter().chain(beyond) {
        if found.iter().all(|live| live.record.id != entry.live.record.id) {
            found.push(entry.live);
        }
    }
    Ok(found)
}

/// The tracked workloads that have this process, or an ancestor, as an orphan. Innermost first.
#[cfg(unix)]
fn adopted_by(store: &Store, ancestors: &[Stat], found: &[Live]) -> Result<Vec<Live>> {
    let line: Vec<Stat> = procfs::own_stat().into_iter().chain(ancestors.iter().cloned()).collect();
    let others = store.entries()?.into_iter().map(|entry| entry.live);
    let mut adopters: Vec<Live> = others
        .filter(|live| found.iter().all(|known| known.keeper != live.keeper) && darwin::has_adopted(live, &line))
        .collect();
    // One keeper can tend several kept programs.
    let is_ours = |live: &Live| line.iter().any(|stat| Some(stat.identity) == live.leader);
    adopters.sort_by_key(|live| Reverse((live.keeper.map(|keeper| (keeper.start, keeper.pid)), is_ours(live))));
    adopters.dedup_by_key(|live| live.keeper);
    Ok(adopters)
}

/// By job. A service's keeper is outside the jobs of the tasks that started it, which its record names.
#[cfg(windows)]
fn enclosing(store: &Store) -> Result<Vec<Live>> {
    let holds_us = |entry: &Entry| entry.guarded && crate::backend::job::holds_this_process(&entry.live);
    let innermost = store.entries()?.into_iter().filter(holds_us).max_by_key(|entry| entry.live.enclosing.len());
    Ok(with_outer(store, innermost.map(|entry| entry.live.record.id))?.into_iter().map(|entry| entry.live).collect())
}

/// A live workload and the live ones that it was started in.
fn with_outer(store: &Store, id: Option<Id>) -> Result<Vec<Entry>> {
    let Some(inner) = id.map(|id| store.entry(&id)).transpose()?.flatten() else { return Ok(Vec::new()) };
    let outer: Vec<Option<Entry>> = inner.live.enclosing.iter().map(|id| store.entry(id)).collect::<Result<_>>()?;
    Ok(std::iter::once(inner).chain(outer.into_iter().flatten()).collect())
}

fn guarded_by(guard: &Stat, candidates: &[Entry], ancestors: &[Stat]) -> Option<Live> {
    let keeps = |live: &&Live| {
        // Front has the workload's processes only once the keeper has died.
        let in_charge = live.keeper == Some(guard.identity) || !live.keeper.is_some_and(procfs::is_running);
        in_charge && live.guards().any(|known| known == guard.identity)
    };
    // One keeper can tend several kept programs.
    let is_ours = |live: &&Live| ancestors.iter().any(|ancestor| Some(ancestor.identity) == live.leader);
    candidates.iter().map(|entry| &entry.live).filter(keeps).max_by_key(is_ours).cloned()
}
