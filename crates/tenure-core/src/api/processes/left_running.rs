//! What an agent's shell commands have put in the background and left, with no lease.

use std::collections::HashSet;

use tenure_sys::procfs::{self, Stat};

use super::marks::{self, Mark};
use crate::api::caller::Caller;
use crate::api::defaults;
use crate::backend::{leftovers, os};
use crate::model::authority::Standing;
use crate::model::error::Result;
use crate::model::names::SessionName;
use crate::model::process::Pid;
use crate::model::record::Process;
use crate::net::owner;

/// The orphans that the caller's session has left, without their descendants. What the client still holds is not
/// listed, and neither are shared daemons, which are meant to stay.
pub fn left_running(caller: &Caller) -> Result<Vec<Process>> {
    let conversation = own_conversation(caller);
    let mut orphans = match conversation {
        Some(conversation) => of_conversation(caller, conversation)?,
        None => in_own_workload(caller)?,
    };
    // Outside a workload, no keeper will lease a tmux server or tell of what runs in it.
    let is_meant_to_stay =
        |stat: &Stat| marks::is_shared_daemon(stat) && !(conversation.is_some() && marks::is_multiplexer(stat));
    orphans.retain(|stat| !stat.dying && !marks::is_tenures(stat) && !is_meant_to_stay(stat));
    if orphans.is_empty() {
        return Ok(Vec::new());
    }
    orphans.sort_by_key(|stat| (stat.identity.start, stat.identity.pid));
    let omit_arguments = !defaults::records_arguments();
    let described = orphans.iter().filter_map(|stat| leftovers::describe(stat.identity.pid, omit_arguments));
    Ok(described.map(|(process, _)| process).collect())
}

/// The conversation that the caller works in, if it runs outside any workload.
pub(in crate::api) fn own_conversation(caller: &Caller) -> Option<&SessionName> {
    let is_own = caller.actor.standing == Standing::Conversation && *caller.scope() == caller.actor.session;
    is_own.then_some(caller.scope())
}

/// An orphan is adopted by a process above the client, so only the children of those are read.
fn of_conversation(caller: &Caller, conversation: &SessionName) -> Result<Vec<Stat>> {
    let (store, ancestors) = (caller.store()?, procfs::ancestors());
    let home = std::env::var("TENURE_HOME").ok();
    let is_marked = |pid| {
        let environment = procfs::environment(pid);
        // A session of this name in another state folder is another session.
        let has_same_home = marks::variable(&environment, "TENURE_HOME") == home.as_deref();
        has_same_home && marks::of_environment(&environment, conversation) == Mark::Command
    };
    // The hooks have noted the client. Without hooks, it is the first that is no command of the conversation.
    let client = ancestors.iter().position(|stat| store.bound_session(stat.identity).as_ref() == Some(conversation));
    let client = client.or_else(|| ancestors.iter().position(|stat| !is_marked(stat.identity.pid)));
    let Some(client) = client else { return Ok(Vec::new()) };
    // A client that is the first process of a container adopts them itself.
    let adopters = if client + 1 == ancestors.len() { &ancestors[client..] } else { &ancestors[client + 1..] };

    let mut orphans = Vec::new();
    for adopter in adopters {
        for pid in procfs::children(adopter.identity.pid).unwrap_or_default() {
            if ancestors.iter().all(|stat| stat.identity.pid != pid) && is_marked(pid) {
                orphans.extend(procfs::stat(pid));
            }
        }
    }
    Ok(orphans)
}

/// Empty if the workload that the caller runs in is not in the caller's session.
fn in_own_workload(caller: &Caller) -> Result<Vec<Stat>> {
    let Some(live) = caller.enclosing.first().filter(|live| live.record.session == *caller.scope()) else {
        return Ok(Vec::new());
    };
    let ancestors: HashSet<Pid> = procfs::ancestors().iter().map(|stat| stat.identity.pid).collect();
    let adopter = os::adopter_of_orphans(live);
    let mut orphans = Vec::new();
    for member in owner::members_of(live, &caller.store()?.entries()?).unwrap_or_default() {
        let Some(stat) = procfs::stat(member.pid()) else { continue };
        let is_command = live.leader == Some(stat.identity) || member.pid() == tenure_sys::process::own_pid();
        if Some(stat.parent) == adopter && !is_command && !ancestors.contains(&member.pid()) {
            orphans.push(stat);
        }
    }
    Ok(orphans)
}
