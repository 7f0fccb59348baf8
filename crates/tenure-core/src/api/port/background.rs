//! Listeners that an agent has started with `&`, outside any workload.

use tenure_sys::{process, procfs};

use super::{Attributed, Owner};
use crate::api::caller::Caller;
use crate::api::processes;
use crate::backend::terminate;
use crate::backend::walk::{self, Member};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::{Identity, Pid};
use crate::model::spec::DEFAULT_GRACE;

/// Marks the unmanaged listeners that the caller's conversation has started as the caller's.
pub(super) fn mark_own(caller: &Caller, listeners: &mut [Attributed]) {
    let Some(conversation) = processes::own_conversation(caller) else { return };
    for held in listeners.iter_mut().filter(|held| held.owner == Owner::Unmanaged) {
        let (Some(listener), Some(found)) = (&held.listener, held.stranger()) else { continue };
        let Some(holder) = first_holder(found, listener.inode) else { continue };
        // The last test shows that the others were made of this process, and not of a later one with its number.
        if processes::is_surely_from(holder.pid, conversation) && procfs::exists(holder) {
            (held.owner, held.session) = (Owner::Mine, Some(conversation.clone()));
            (held.pid, held.background) = (Some(holder.pid), Some(holder));
        }
    }
}

/// A server's workers inherit its socket, and it would replace one that is ended.
fn first_holder(pid: Pid, inode: u64) -> Option<Identity> {
    let line = std::iter::successors(procfs::stat(pid), |child| procfs::stat(child.parent));
    let holds = |pid| procfs::socket_inodes(pid).is_ok_and(|open| open.contains(&inode));
    line.map(|stat| stat.identity).take_while(|process| holds(process.pid)).last()
}

/// Ends the holder with those of its descendants that are surely the conversation's too, apart from any workloads.
pub(super) fn end(caller: &Caller, holder: Identity) -> Result<()> {
    let guards = processes::owners(caller, None)?.guards;
    let mut is_spared = |pid| guards.contains(&pid) || !processes::is_surely_from(pid, caller.scope());
    let tree = walk::from_root(holder, &mut is_spared);
    let tree = tree.into_iter().filter_map(Member::identity).collect();
    let mut targets = terminate::Known::new(tree, |members, signals| {
        for member in members {
            process::signal(*member, signals)?;
        }
        Ok(())
    });
    if terminate::end_all(&mut targets, DEFAULT_GRACE).cannot(format_args!("signal pid {}", holder.pid))? {
        Ok(())
    } else {
        Err(Error::failed(format!("pid {} holds the port and could not be ended", holder.pid)))
    }
}
