//! Reading the whole process table, while it changes.

use std::cmp::Reverse;
use std::collections::HashSet;

use tenure_sys::log::LogFailure;
use tenure_sys::{lineage, process, procfs};

use super::claims::{Parentage, Seen, is_younger};
use super::marker;
use super::older::Older;
use crate::model::process::{Identity, Pid};
use crate::store::live::Tracking;

const MAX_ROUNDS: usize = 32;

#[derive(Default)]
pub(super) struct Census {
    /// The processes that are younger than the keeper.
    pub seen: Vec<Seen>,
    /// Those of their OS sessions that also hold an older process. The caller's is left out.
    pub older_sessions: HashSet<Pid>,
    /// Every younger process that lives is in `seen`, or descends from one that is alive there.
    pub is_complete: bool,
    /// The processes that were exiting, or were zombies.
    pub ending: HashSet<Pid>,
}

/// A process that died before it was read may have forked after it was listed. So the table is
/// listed again, and the new entries are read, until a round finds no process that has died.
pub(super) fn take(keeper: Identity, tracking: &Tracking, older: &mut Older) -> Census {
    let mut census = Census::default();
    let mut listed = HashSet::new();
    for _ in 0..MAX_ROUNDS {
        let mut list = lineage::list().log_failure().unwrap_or_default();
        // An empty list is a failure to read it.
        census.is_complete = !list.is_empty();
        older.confirm(&list);
        // The highest PIDs are read first, because they are mostly the newest processes and the soonest gone.
        list.sort_unstable_by_key(|process| Reverse(process.pid));
        let mut died = HashSet::new();
        for process in list {
            let pid = process.pid;
            if older.contains(pid) || listed.contains(&pid) {
                continue;
            }
            let identity = procfs::identity(pid);
            if identity.is_some_and(|identity| !is_younger(identity, keeper)) {
                older.add(process);
                continue;
            }
            listed.insert(pid);
            let mut stayed_alive = false;
            if identity.is_some()
                && let Some((seen, is_alive)) = read(pid, tracking.adopter)
            {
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
            Parentage::Unread => true,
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
    census.older_sessions = older.sessions_among(sessions_in_question(&census.seen, tracking));
    census
}

/// The OS sessions of these processes that may hold an older one. An OS session has the PID of the process that made
/// it, and all in it descend from that process.
fn sessions_in_question(younger: &[Seen], tracking: &Tracking) -> HashSet<Pid> {
    let mut sessions: HashSet<Pid> = younger.iter().filter_map(|seen| seen.session).collect();
    for settled in younger.iter().map(|seen| seen.identity.pid).chain(tracking.session) {
        sessions.remove(&settled);
    }
    sessions
}

/// Reads one process, and says whether it stayed alive for all of the reading.
fn read(pid: Pid, adopter: Pid) -> Option<(Seen, bool)> {
    let stat = procfs::stat(pid)?;
    let mut seen = Seen {
        identity: stat.identity,
        parent: Parentage::Unread,
        birth: lineage::birth_of(pid),
        group: process::group_of(pid),
        session: lineage::session_of(pid),
        coalition: None,
        marker: Vec::new(),
        is_guard: false,
        is_zombie: stat.zombie,
    };
    let parent = procfs::identity(stat.parent);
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
