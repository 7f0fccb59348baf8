//! Whose the processes on this machine are, as things stand now.

mod left_running;
mod marks;

use std::collections::{HashMap, HashSet};

pub use self::left_running::left_running;
pub(super) use self::left_running::own_conversation;
pub(super) use self::marks::is_surely_from;
pub use self::marks::{Origin, is_multiplexer, is_tenures, origin, variable};
use super::caller::Caller;
use crate::backend::walk;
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
    /// The fronts of the workloads that the caller has authority over.
    pub own_fronts: HashSet<Pid>,
}

/// `client` is a process outside any workload whose descendants are the caller's own too.
pub fn owners(caller: &Caller, client: Option<Identity>) -> Result<Owners> {
    let entries = caller.store()?.entries()?;
    let mut owners = Owners::default();
    for entry in &entries {
        owners.guards.extend(entry.live.guards().map(|guard| guard.pid));
        let session = &entry.live.record.session;
        let is_own = caller.has_authority_over(session);
        if is_own {
            owners.own_fronts.extend(entry.live.front.map(|front| front.pid));
        }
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
