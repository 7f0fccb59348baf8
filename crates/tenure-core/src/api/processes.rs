//! Whose the processes on this machine are, as things stand now.

use std::collections::{HashMap, HashSet};

use tenure_sys::procfs::{self, Stat};

use super::caller::Caller;
use crate::backend::{os, walk};
use crate::model::error::Result;
use crate::model::names::SessionName;
use crate::model::process::{Identity, Pid};
use crate::net::owner;

/// The processes of all live workloads, sorted by whether the caller may end them.
#[derive(Default)]
pub struct Owners {
    /// The members of the workloads that the caller has authority over, and the descendants of its client.
    pub own: HashSet<Pid>,
    /// The members of every other workload, each with its session.
    pub others: HashMap<Pid, SessionName>,
    /// Every front and keeper.
    pub guards: HashSet<Pid>,
}

/// `client` is a process outside any workload whose descendants are the caller's own too.
pub fn owners(caller: &Caller, client: Option<Identity>) -> Result<Owners> {
    let entries = caller.store()?.entries()?;
    let mut owners = Owners::default();
    for entry in &entries {
        owners.guards.extend(entry.live.guards().map(|guard| guard.pid));
        let session = &entry.live.record.session;
        let is_own = caller.authorise("", session).is_ok();
        for member in owner::members_of(&entry.live, &entries).unwrap_or_default() {
            if is_own {
                owners.own.insert(member.pid());
            } else {
                owners.others.entry(member.pid()).or_insert_with(|| session.clone());
            }
        }
    }
    if let Some(client) = client {
        for member in walk::from_root(client, &mut |pid| owners.guards.contains(&pid)) {
            owners.own.insert(member.pid());
        }
    }
    Ok(owners)
}

/// The orphans in the workload that the caller runs in: what a shell command put in the background and left.
/// Empty if that workload is not in the caller's session.
pub fn orphans_around(caller: &Caller) -> Result<Vec<Stat>> {
    let Some(live) = caller.enclosing.first().filter(|live| live.record.session == *caller.scope()) else {
        return Ok(Vec::new());
    };
    let ancestors: HashSet<Pid> = procfs::ancestors().iter().map(|stat| stat.identity.pid).collect();
    let adopter = os::adopter_of_orphans(live);
    let mut orphans = Vec::new();
    for member in owner::members_of(live, &caller.store()?.entries()?).unwrap_or_default() {
        let Some(stat) = procfs::stat(member.pid()) else { continue };
        if Some(stat.parent) == adopter && !stat.dying && !ancestors.contains(&member.pid()) {
            orphans.push(stat);
        }
    }
    Ok(orphans)
}
