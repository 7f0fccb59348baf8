//! Whose network a caller asks for.

use std::path::Path;

use tenure_sys::log::LogFailure;
use tenure_sys::{network, procfs};

use crate::api::caller::Caller;
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::network::{self as rules, Owner};
use crate::model::place::Place;
use crate::store::Store;
use crate::store::live::Live;
use crate::workspace::place;

/// Whose network the caller asks for, and the place that its URLs are named after.
pub(super) fn owner_of(caller: &Caller) -> Result<(Owner, Place)> {
    let (store, folder) = (caller.store()?, caller.folder());
    // A submodule has the network of the worktree that it is in.
    let worktree = place::at(&folder).git.map(|git| place::at(Path::new(&git.worktree.path)));
    // A place is made of whatever could be read. One with a gap would name a second network for the worktree.
    let is_in_git = || place::worktree_around(&folder).is_some();
    match worktree {
        Some(worktree) if !worktree.folder.inode.is_empty() => {
            return Ok((Owner::Worktree(worktree.clone()), worktree));
        }
        None if !is_in_git() => {}
        _ => return Err(Error::system(format!("cannot read the git worktree around {}", folder.display()))),
    }
    let mut family = store.lineage(caller.scope());
    Ok((Owner::Session(family.ancestors.pop().unwrap_or(family.session)), place::around(&folder)))
}

/// Whether a caller that is in `network` and asks for the owner's may stay where it is.
pub(super) fn will_do_for(caller: &Caller, network: &Name, owner: &Owner) -> bool {
    let is_nested = |live: &Live| live.network.as_ref().is_some_and(|around| owner.network_inside(around) == *network);
    *network == owner.network(rules::host_of(network))
        || matches!(owner, Owner::Session(_))
        || caller.enclosing.iter().any(is_nested)
}

/// Whether the owner has a network already, beyond the sandbox that this process is in. A second one would divide the
/// worktree in two. One that a sandbox has started does not count for those outside, who can see into it.
pub(super) fn has_network_further_out(store: &Store, name: &Name) -> bool {
    let is_further_in = |holder: &Live| {
        let namespace = holder.front.and_then(|front| network::namespace_of(front.pid).ok());
        holder.realm.same_pids(procfs::realm()) && namespace.is_some() && namespace != network::namespace_of(1).ok()
    };
    let is_rival = |other: &Name| other != name && rules::have_same_owner(other, name);
    let entries = store.entries().log_failure().unwrap_or_default();
    entries
        .iter()
        .any(|it| it.guarded && rules::held_by(&it.live.record).is_some_and(is_rival) && !is_further_in(&it.live))
}
