//! Which processes of a census are a workload's, and which of the others might be. There is no I/O here.
//!
//! A process whose parent lives is a member if its parent is one. So all other evidence is about orphans.

use std::collections::{HashMap, HashSet};

use tenure_sys::lineage::Birth;

use crate::model::process::{Identity, Pid};
use crate::store::live::{Tracked, Tracking};

/// This is far more than a machine gives out in one clock tick, and half of Linux's smallest default range.
const MAX_PIDS_IN_A_TICK: u32 = 16_384;

/// A process that is younger than the keeper, as a census found it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Seen {
    pub identity: Identity,
    pub parent: Parentage,
    pub birth: Birth,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// Its macOS coalition. That is inherited, and can't be changed without privilege.
    pub coalition: Option<u64>,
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
    /// The process was changing parents.
    Unread,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Claims {
    /// The members that were known, and the new ones. Each comes after its sponsor.
    pub members: Vec<Tracked>,
    /// Orphans that nothing shows to be the workload's, and nothing shows not to be.
    pub suspects: Vec<Identity>,
}

enum Membership {
    Member { sponsor: Option<Identity> },
    Unrelated,
    Suspect,
}

/// Two starts can be equal where they are clock ticks. PIDs are given out in order, but start again from the bottom when
/// they run out.
pub(super) fn is_younger(process: Identity, than: Identity) -> bool {
    if process.start != than.start {
        return process.start > than.start;
    }
    let has_wrapped = process.pid.abs_diff(than.pid) > MAX_PIDS_IN_A_TICK;
    if has_wrapped { process.pid < than.pid } else { process.pid > than.pid }
}

struct Classifier<'a> {
    keeper: Identity,
    tracking: &'a Tracking,
    present: HashMap<Identity, &'a Seen>,
    /// The OS sessions of processes that are older than the keeper. No descendant can be in one of these but the
    /// caller's, because a process can't join an existing OS session.
    older_sessions: &'a HashSet<Pid>,
    members: Vec<Tracked>,
    claimed: HashSet<Identity>,
    /// The OS sessions that members have made, each with a member that is in it now.
    sessions: HashMap<Pid, Identity>,
}

/// `tracking.known` is what earlier censuses found, whether it is still there or not.
pub(super) fn classify(
    keeper: Identity,
    tracking: &Tracking,
    census: &[Seen],
    older_sessions: &HashSet<Pid>,
) -> Claims {
    let mut open: Vec<_> = census.iter().filter(|seen| is_younger(seen.identity, keeper)).collect();
    let mut classifier = Classifier {
        keeper,
        tracking,
        present: census.iter().map(|seen| (seen.identity, seen)).collect(),
        older_sessions,
        members: Vec::new(),
        claimed: HashSet::new(),
        sessions: HashMap::new(),
    };
    for member in &tracking.known {
        classifier.claim(*member);
    }
    open.sort_by_key(|seen| (seen.identity.start, seen.identity.pid));
    // This repeats until it finds no new member, because a younger member in the same OS session can prove an older
    // one.
    loop {
        open.retain(|seen| !classifier.claimed.contains(&seen.identity));
        let (before, mut suspects) = (classifier.members.len(), Vec::new());
        for seen in &open {
            match classifier.examine(seen) {
                Membership::Member { sponsor } => classifier.claim(Tracked { process: seen.identity, sponsor }),
                Membership::Suspect => suspects.push(seen.identity),
                Membership::Unrelated => {}
            }
        }
        if classifier.members.len() == before {
            return Claims { members: classifier.members, suspects };
        }
    }
}

impl Classifier<'_> {
    fn claim(&mut self, member: Tracked) {
        if !self.claimed.insert(member.process) {
            return;
        }
        self.members.push(member);
        if let Some(seen) = self.present.get(&member.process) {
            // macOS gives no session for a zombie. A session whose ID is the zombie's PID can only be one that it made.
            let session = seen.session.unwrap_or(seen.identity.pid);
            if is_made_inside(session, self.keeper, self.tracking) && !self.older_sessions.contains(&session) {
                self.sessions.entry(session).or_insert(member.process);
            }
        }
    }

    fn examine(&self, seen: &Seen) -> Membership {
        match seen.parent {
            // A debugger becomes the parent of what it attaches to.
            Parentage::Child(parent) if seen.birth.forker.is_some_and(|origin| origin != parent.start) => {
                Membership::Unrelated
            }
            Parentage::Child(parent) if parent == self.keeper => Membership::Member { sponsor: None },
            Parentage::Child(parent) if self.claimed.contains(&parent) => Membership::Member { sponsor: Some(parent) },
            // This holds even with the marker, since a daemon that was already running may use its client's
            // environment.
            Parentage::Child(_) | Parentage::Unread => Membership::Unrelated,
            Parentage::Orphan => self.examine_orphan(seen),
        }
    }

    fn examine_orphan(&self, seen: &Seen) -> Membership {
        if let Some(origin) = seen.birth.forker {
            let forker = self.members.iter().map(|member| member.process).find(|member| member.start == origin);
            if forker.is_some() || origin == self.keeper.start {
                return Membership::Member { sponsor: forker };
            }
            if origin < self.keeper.start {
                return Membership::Unrelated;
            }
        }
        let is_elsewhere = |session| Some(session) != self.tracking.session && self.older_sessions.contains(&session);
        let coalitions_differ = seen.coalition.zip(self.tracking.coalition).is_some_and(|(its, ours)| its != ours);
        if coalitions_differ || seen.session.is_some_and(is_elsewhere) {
            return Membership::Unrelated;
        }
        let mut inner = seen.marker.iter().rev().take_while(|keeper| **keeper != self.keeper);
        let is_marked = seen.marker.contains(&self.keeper);
        let companion = seen.session.and_then(|session| self.sessions.get(&session)).copied();
        // A keeper further in has the first claim, and may hold a lease for it.
        match inner.find(|keeper| self.present.get(keeper).is_some_and(|keeper| !keeper.is_zombie)) {
            Some(keeper) if self.claimed.contains(keeper) => Membership::Member { sponsor: Some(*keeper) },
            Some(_) => Membership::Unrelated,
            None if is_marked || companion.is_some() => Membership::Member { sponsor: companion },
            None if seen.is_zombie || seen.is_guard || self.is_of_earlier_workload(seen) => Membership::Unrelated,
            None => Membership::Suspect,
        }
    }

    /// For a marker that does not name our keeper. One that is older than ours was not started by this workload.
    fn is_of_earlier_workload(&self, seen: &Seen) -> bool {
        seen.marker.iter().any(|keeper| is_younger(self.keeper, *keeper))
    }
}

/// Whether only descendants can be in this OS session, given that a member is in it.
pub(super) fn is_made_inside(session: Pid, keeper: Identity, tracking: &Tracking) -> bool {
    session > 1 && session != keeper.pid && tracking.session.is_some_and(|callers| callers != session)
}

/// Drops some members. Those that they sponsored pass to the next sponsor up, and so stay under any lease.
pub(super) fn without(members: &[Tracked], mut is_dropped: impl FnMut(Identity) -> bool) -> Vec<Tracked> {
    let mut replacements = HashMap::new();
    let mut left = Vec::new();
    for member in members {
        let sponsor = member.sponsor.and_then(|sponsor| replacements.get(&sponsor).copied().unwrap_or(Some(sponsor)));
        if is_dropped(member.process) {
            replacements.insert(member.process, sponsor);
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

/// The `wanted` members, with the whole chain of sponsors of each.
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
