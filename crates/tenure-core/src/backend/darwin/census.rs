//! Reading the whole process table, while it changes.

use std::collections::HashSet;

use tenure_sys::{lineage, process, procfs};

use super::claims::{Parentage, Seen, is_younger};
use super::marker;
use crate::model::process::{Identity, Pid};

const MAX_ROUNDS: usize = 32;

#[derive(Default)]
pub(super) struct Census {
    pub seen: Vec<Seen>,
    /// Every process that lives is in `seen`, or descends from one that is alive there.
    pub is_complete: bool,
    /// The processes that were exiting, or were zombies.
    pub ending: HashSet<Pid>,
}

/// A process that died before it was read may have forked after it was listed. So the table is
/// listed again, and the new entries are read, until a round finds no process that has died.
pub(super) fn take(keeper: Identity, adopter: Pid) -> Census {
    let mut census = Census::default();
    let mut listed = HashSet::new();
    for _ in 0..MAX_ROUNDS {
        let mut pids = procfs::all_pids();
        // An empty list is a failure to read it.
        census.is_complete = !pids.is_empty();
        // The highest PIDs are read first, because they are mostly the newest processes and the soonest gone.
        pids.sort_unstable_by(|a, b| b.cmp(a));
        let mut died = HashSet::new();
        for pid in pids {
            if !listed.insert(pid) {
                continue;
            }
            let mut stayed_alive = false;
            if let Some((seen, is_alive)) = read(pid, keeper, adopter) {
                census.seen.push(seen);
                stayed_alive = is_alive;
            }
            if !stayed_alive {
                died.insert(pid);
            }
        }
        // The children of those that died are read again, as the orphans that they now are.
        let is_stale = |seen: &mut Seen| match seen.parent {
            Parentage::Child(parent) => died.contains(&parent.pid),
            Parentage::Orphan => false,
            Parentage::Unread => is_younger(seen.identity, keeper),
        };
        let mut must_read_again = false;
        for stale in census.seen.extract_if(.., is_stale) {
            must_read_again |= listed.remove(&stale.identity.pid);
        }
        census.is_complete &= died.is_empty() && !must_read_again;
        census.ending.extend(died);
        if census.is_complete {
            break;
        }
    }
    census
}

/// Reads one process, and says whether it stayed alive for all of the reading.
fn read(pid: Pid, keeper: Identity, adopter: Pid) -> Option<(Seen, bool)> {
    let stat = procfs::stat(pid)?;
    let mut seen = Seen {
        identity: stat.identity,
        parent: Parentage::Unread,
        origin: None,
        group: None,
        session: lineage::session_of(pid),
        coalition: None,
        marker: Vec::new(),
        is_guard: false,
        is_zombie: stat.zombie,
    };
    if !is_younger(stat.identity, keeper) {
        return Some((seen, true));
    }
    let parent = procfs::identity(stat.parent);
    (seen.origin, seen.group) = (lineage::origin_of(pid), process::group_of(pid));
    if stat.parent != adopter {
        // A parent outside this PID namespace has no number here, and is no member.
        let outside = (stat.parent == 0).then_some(Identity { pid: 0, start: 0 });
        seen.parent = parent.or(outside).map_or(Parentage::Unread, Parentage::Child);
    } else {
        (seen.parent, seen.coalition, seen.marker) = (Parentage::Orphan, lineage::coalition_of(pid), marker::of(pid));
        seen.is_guard = stat.name.starts_with("tenure-") || (stat.name == "tenure" && seen.session == Some(pid));
    }
    // This check comes last, because the PID of the process or of its parent may have been reused during those reads.
    let after = procfs::stat(pid).filter(|after| after.identity == stat.identity)?;
    seen.is_zombie = after.zombie;
    if after.parent != stat.parent {
        seen.parent = Parentage::Unread;
    }
    Some((seen, !after.dying))
}
