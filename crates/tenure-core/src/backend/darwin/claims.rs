//! Which processes of a census are a workload's, and which of the others might be. Pure.
//!
//! A process whose parent lives is what its parent is. So all other evidence is about orphans.

use std::collections::{HashMap, HashSet};

use crate::model::process::{Identity, Pid};
use crate::store::live::{Tracked, Tracking};

/// One process, as a census found it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Seen {
    pub identity: Identity,
    pub parent: Parentage,
    /// The `start` of the process that forked it, where the system remembers that.
    pub origin: Option<u64>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// Inherited, and not to be changed without privilege.
    pub clan: Option<u64>,
    /// The keepers that its environment names, outermost first.
    pub marker: Vec<Identity>,
    /// A keeper, a helper or a detached front, which ends by its own rules.
    pub is_guard: bool,
    pub is_zombie: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Parentage {
    Child(Identity),
    Orphan,
    /// The process is older than the keeper, or was changing parents.
    Unread,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Claims {
    /// Those that were known and those that are new. Each comes after its sponsor.
    pub members: Vec<Tracked>,
    /// Orphans that nothing shows to be the workload's, and nothing shows not to be.
    pub suspects: Vec<Identity>,
}

enum Finding {
    Member { sponsor: Option<Identity> },
    Stranger,
    Suspect,
}

/// Two starts can be equal where they are clock ticks, and numbers are then given out in order.
pub(super) fn is_younger(process: Identity, than: Identity) -> bool {
    (process.start, process.pid) > (than.start, than.pid)
}

struct Inquiry<'a> {
    keeper: Identity,
    tracking: &'a Tracking,
    present: HashMap<Identity, &'a Seen>,
    /// No descendant can be in one of these but the caller's: a process is only ever born into an OS session.
    older_sessions: HashSet<Pid>,
    members: Vec<Tracked>,
    claimed: HashSet<Identity>,
    /// The OS sessions that members have made, each with a member that is in it now.
    sessions: HashMap<Pid, Identity>,
}

/// `tracking.known` is what earlier censuses found, whether it is still there or not.
pub(super) fn weigh(keeper: Identity, tracking: &Tracking, census: &[Seen]) -> Claims {
    let (mut open, older): (Vec<_>, Vec<_>) = census.iter().partition(|seen| is_younger(seen.identity, keeper));
    let mut inquiry = Inquiry {
        keeper,
        tracking,
        present: census.iter().map(|seen| (seen.identity, seen)).collect(),
        older_sessions: older.iter().filter_map(|seen| seen.session).collect(),
        members: Vec::new(),
        claimed: HashSet::new(),
        sessions: HashMap::new(),
    };
    tracking.known.iter().for_each(|member| inquiry.claim(*member));
    open.sort_by_key(|seen| (seen.identity.start, seen.identity.pid));
    // Again until nothing is new: a process can be vouched for by a younger one in its OS session.
    loop {
        open.retain(|seen| !inquiry.claimed.contains(&seen.identity));
        let (before, mut suspects) = (inquiry.members.len(), Vec::new());
        for seen in &open {
            match inquiry.examine(seen) {
                Finding::Member { sponsor } => inquiry.claim(Tracked { process: seen.identity, sponsor }),
                Finding::Suspect => suspects.push(seen.identity),
                Finding::Stranger => {}
            }
        }
        if inquiry.members.len() == before {
            return Claims { members: inquiry.members, suspects };
        }
    }
}

impl Inquiry<'_> {
    fn claim(&mut self, member: Tracked) {
        if !self.claimed.insert(member.process) {
            return;
        }
        self.members.push(member);
        if let Some(seen) = self.present.get(&member.process) {
            // macOS gives no session for a zombie, but one that has its number can only be its own.
            let session = seen.session.unwrap_or(seen.identity.pid);
            if is_made_inside(session, self.keeper, self.tracking) && !self.older_sessions.contains(&session) {
                self.sessions.entry(session).or_insert(member.process);
            }
        }
    }

    fn examine(&self, seen: &Seen) -> Finding {
        match seen.parent {
            // A debugger becomes the parent of what it attaches to.
            Parentage::Child(parent) if seen.origin.is_some_and(|origin| origin != parent.start) => Finding::Stranger,
            Parentage::Child(parent) if parent == self.keeper => Finding::Member { sponsor: None },
            Parentage::Child(parent) if self.claimed.contains(&parent) => Finding::Member { sponsor: Some(parent) },
            // Also with the marker: a daemon that was already running may work in its client's environment.
            Parentage::Child(_) | Parentage::Unread => Finding::Stranger,
            Parentage::Orphan => self.examine_orphan(seen),
        }
    }

    fn examine_orphan(&self, seen: &Seen) -> Finding {
        if let Some(origin) = seen.origin {
            let forker = self.members.iter().map(|member| member.process).find(|member| member.start == origin);
            if forker.is_some() || origin == self.keeper.start {
                return Finding::Member { sponsor: forker };
            }
            if origin < self.keeper.start {
                return Finding::Stranger;
            }
        }
        let is_elsewhere = |session| Some(session) != self.tracking.session && self.older_sessions.contains(&session);
        let clans_differ = seen.clan.zip(self.tracking.clan).is_some_and(|(its, ours)| its != ours);
        if clans_differ || seen.session.is_some_and(is_elsewhere) {
            return Finding::Stranger;
        }
        let mut inner = seen.marker.iter().rev().take_while(|keeper| **keeper != self.keeper);
        let is_marked = seen.marker.contains(&self.keeper);
        let companion = seen.session.and_then(|session| self.sessions.get(&session)).copied();
        // A keeper further in has the first claim, and may hold a lease for it.
        match inner.find(|keeper| self.present.get(keeper).is_some_and(|keeper| !keeper.is_zombie)) {
            Some(keeper) if self.claimed.contains(keeper) => Finding::Member { sponsor: Some(*keeper) },
            Some(_) => Finding::Stranger,
            None if is_marked || companion.is_some() => Finding::Member { sponsor: companion },
            None if seen.is_zombie || seen.is_guard || self.is_of_earlier_workload(seen) => Finding::Stranger,
            None => Finding::Suspect,
        }
    }

    /// A keeper that is older than ours was not started by this workload.
    fn is_of_earlier_workload(&self, seen: &Seen) -> bool {
        seen.marker.last().is_some_and(|keeper| is_younger(self.keeper, *keeper))
    }
}

/// For the OS session of a member: whether only descendants can be in it.
pub(super) fn is_made_inside(session: Pid, keeper: Identity, tracking: &Tracking) -> bool {
    session > 1 && session != keeper.pid && tracking.session.is_some_and(|callers| callers != session)
}

/// Drops some members. Whoever they sponsored passes to their own sponsors, and so stays under any lease.
pub(super) fn without(members: &[Tracked], mut is_dropped: impl FnMut(Identity) -> bool) -> Vec<Tracked> {
    let mut heirs = HashMap::new();
    let mut left = Vec::new();
    for member in members {
        let sponsor = member.sponsor.and_then(|sponsor| heirs.get(&sponsor).copied().unwrap_or(Some(sponsor)));
        if is_dropped(member.process) {
            heirs.insert(member.process, sponsor);
        } else {
            left.push(Tracked { sponsor, ..*member });
        }
    }
    left
}

/// The members that are not skipped, and not under one that is.
pub(super) fn unskipped(members: &[Tracked], mut skip: impl FnMut(Identity) -> bool) -> Vec<Identity> {
    let mut skipped = HashSet::new();
    let mut left = Vec::new();
    for member in members {
        if member.sponsor.is_some_and(|sponsor| skipped.contains(&sponsor)) || skip(member.process) {
            skipped.insert(member.process);
        } else {
            left.push(member.process);
        }
    }
    left
}

/// These members with their sponsors, and theirs.
pub(super) fn with_sponsors(members: &[Tracked], mut wanted: HashSet<Identity>) -> Vec<Tracked> {
    for member in members.iter().rev() {
        if wanted.contains(&member.process) {
            wanted.extend(member.sponsor);
        }
    }
    members.iter().filter(|member| wanted.contains(&member.process)).copied().collect()
}

#[cfg(test)]
mod tests;
