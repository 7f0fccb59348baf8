//! A guard's descendants: which are members and which are spared, and whether any is left.

use std::collections::HashSet;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::process::{self, Change};
use tenure_sys::{clock, procfs};

use super::leftovers::Leftovers;
use crate::backend::walk::{self, Member};
use crate::backend::{Backend, Remaining};
use crate::guard::sandboxed::{self, Part};
use crate::model::names::Id;
use crate::model::process::{Identity, Pid};
use crate::model::record::{Cleanup, CleanupState, Exit, Retained};
use crate::model::signal::Signal;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;

/// A tree that forks and exits without end must not hold off the timeout, so one turn reaps no more than this.
const MAX_REAPED: usize = 4096;
/// How often the processes under a helper are searched for, when it is ended.
const MAX_SEARCHES: usize = 8;
/// How long a guard may take to exit after it has written its record.
const GUARD_EXIT_TIMEOUT: Duration = Duration::from_millis(500);

pub(in crate::guard) struct Tree<'a> {
    pub backend: Box<dyn Backend>,
    pub plan: &'a Plan,
    pub store: Option<Store>,
    /// The command, until it is reaped.
    pub leader: Option<Pid>,
    /// How the latest member ended that was reaped after the command.
    pub last_exit: Option<Exit>,
    /// The guard's own children that are no members, until they are reaped.
    pub helpers: Vec<Pid>,
    /// The members that have been asked to stop, or killed without that, in this attempt.
    pub asked: HashSet<Pid>,
    /// The children that have had their KILL in this attempt.
    pub killed: HashSet<Pid>,
    /// Whether a helper was ended while it ran something. Those processes are killed, but still have to be reaped.
    pub has_helper_orphans: bool,
    pub leftovers: Leftovers,
    /// [`Self::close`] has found no member, but an orphan that may be one.
    pub has_only_suspects: bool,
    /// Every member outlives the task, also one that is yet to be born.
    pub is_all_leased: bool,
    /// Processes that outlive the workload, with all that is under them.
    leases: Vec<(Id, Vec<Identity>)>,
}

/// A match spares the process, so one that can't be read, for want of a descriptor, counts as a match.
pub(super) fn is_one_of(pid: Pid, identities: impl IntoIterator<Item = Identity>) -> bool {
    identities.into_iter().any(|known| known.pid == pid && procfs::identity(pid).is_none_or(|found| found == known))
}

impl<'a> Tree<'a> {
    pub fn new(backend: Box<dyn Backend>, plan: &'a Plan, store: Option<Store>) -> Self {
        Self {
            backend,
            plan,
            store,
            leader: None,
            last_exit: None,
            helpers: Vec::new(),
            asked: HashSet::new(),
            killed: HashSet::new(),
            has_helper_orphans: false,
            leftovers: Leftovers::new(plan),
            has_only_suspects: false,
            is_all_leased: false,
            leases: Vec::new(),
        }
    }

    pub fn spare(&mut self, lease: Id, roots: Vec<Identity>) {
        // Ended leases are forgotten each time that the list has doubled, which keeps the cost of that low.
        if self.leases.len().is_power_of_two() {
            self.leases.retain(|(_, roots)| roots.iter().any(|root| procfs::exists(*root)));
        }
        self.leases.push((lease, roots));
    }

    pub fn stop_sparing(&mut self, lease: &Id) {
        self.leases.retain(|(id, _)| id != lease);
    }

    /// The live workloads that were started inside this one.
    pub fn started_inside(&self) -> Vec<Live> {
        let Some(store) = &self.store else { return Vec::new() };
        let mut inside = Vec::new();
        for entry in store.entries().log_failure().unwrap_or_default() {
            if entry.guarded && entry.live.enclosing.contains(&self.plan.id) {
                inside.push(entry.live);
            }
        }
        inside
    }

    fn lease_roots(&self) -> impl Iterator<Item = Identity> {
        self.leases.iter().flat_map(|(_, roots)| roots.iter().copied())
    }

    pub fn is_spared(&self, pid: Pid) -> bool {
        self.helpers.contains(&pid) || is_one_of(pid, self.lease_roots())
    }

    pub fn part_of(&self, member: Pid) -> Part {
        if self.plan.policy.is_some() {
            sandboxed::part_of(member, self.leader.is_some())
        } else if self.leader == Some(member) {
            Part::Command
        } else {
            Part::Descendant
        }
    }

    pub fn has_leases(&self) -> bool {
        self.is_all_leased || self.lease_roots().any(procfs::exists)
    }

    pub fn is_empty(&self) -> bool {
        if self.leader.is_some() {
            return false;
        }
        if self.is_all_leased {
            return true;
        }
        // With nothing to spare, the back end needs no list of processes.
        if self.helpers.is_empty() && self.leases.is_empty() {
            return self.backend.is_empty(None);
        }
        self.backend.is_empty(Some(&mut |pid| self.is_spared(pid)))
    }

    pub fn members(&self) -> Vec<Member> {
        self.backend.members(&mut |pid| self.is_spared(pid))
    }

    pub fn member_pids(&self) -> Vec<Pid> {
        self.members().into_iter().map(Member::pid).collect()
    }

    /// The members that no nested workload has a claim on.
    pub fn own_members(&self) -> Vec<Member> {
        let nested = self.started_inside();
        self.backend.members(&mut |pid| self.is_spared(pid) || is_one_of(pid, nested.iter().flat_map(Live::guards)))
    }

    /// Reaps what has ended, and returns what has happened to the `watched` children.
    pub fn reap(&mut self, watched: &[Pid]) -> Vec<(Pid, Change)> {
        let mut changes = Vec::new();
        for _ in 0..MAX_REAPED {
            let Some((pid, change)) = self.backend.next_change() else { return changes };
            if let Change::Ended(exit) = change {
                self.forget(pid, exit);
            }
            if watched.contains(&pid) {
                changes.push((pid, change));
            }
        }
        // No further SIGCHLD would come for the children that remain.
        process::signal_child(process::own_pid(), Signal::CHLD).log_failure();
        changes
    }

    /// The number of a reaped child may go to another process at any time.
    fn forget(&mut self, child: Pid, exit: Exit) {
        let is_member = !self.helpers.contains(&child) && self.lease_roots().all(|root| root.pid != child);
        if is_member {
            self.last_exit = if self.leader.is_none() { Some(exit) } else { None };
        }
        self.asked.remove(&child);
        self.killed.remove(&child);
        self.helpers.retain(|helper| *helper != child);
        if self.leader == Some(child) {
            self.leader = None;
        }
    }

    /// Kills a helper and what it is running, such as git or a probe, and reaps the helper.
    pub fn end_helper(&mut self, helper: Pid) {
        if !self.helpers.contains(&helper) {
            return;
        }
        self.helpers.retain(|other| *other != helper);
        // A process that was forked after the last search would pass to the keeper, and be taken for a member. So the
        // helper goes last, once a search finds nothing new under it.
        Member::Child(helper).signal(&[Signal::STOP]).log_failure();
        let mut killed = HashSet::new();
        for _ in 0..MAX_SEARCHES {
            let mut under_it = walk::descend(vec![Member::Child(helper)], &mut |_| false).split_off(1);
            under_it.retain(|process| killed.insert(process.pid()));
            if under_it.is_empty() {
                break;
            }
            for process in under_it {
                process.signal(&[Signal::KILL]).log_failure();
            }
        }
        process::end_child(helper);
        self.has_helper_orphans |= !killed.is_empty();
    }

    pub fn begin_attempt(&mut self, leader: Pid) {
        self.helpers.retain(|helper| *helper != leader);
        self.leader = Some(leader);
        self.leftovers.begin_attempt();
        self.asked.clear();
        self.killed.clear();
    }

    /// Puts a member that is about to be signalled on record as a leftover, unless it is the command or is there already.
    pub fn note_leftover(&mut self, pid: Pid) {
        // What has been asked is not looked under again, and the command's new orphans arrive under the sandbox.
        let part = self.part_of(pid);
        if part == Part::Sandbox || !self.asked.insert(pid) || part == Part::Command {
            return;
        }
        self.leftovers.note(pid);
    }

    /// The leases that were granted here and are still live.
    pub fn retained(&self) -> Vec<Retained> {
        let entries = self.leases.iter().filter_map(|(id, _)| self.store.as_ref()?.entry(id).ok()?);
        entries.filter(|entry| entry.guarded).filter_map(|entry| entry.live.record.as_retained()).collect()
    }

    /// The guards of a lease that has just ended are still on their way out, and if they were left unreaped they would
    /// pass to the caller. Returns `false` if one goes on running, and has neither state nor a record.
    pub fn reap_ended_leases(&mut self) -> bool {
        let Some(store) = self.store.clone() else { return true };
        let ended = self.leases.iter().filter(|(id, _)| matches!(store.entry(id), Ok(None)));
        let guards: Vec<Identity> = ended.flat_map(|(_, guards)| guards.iter().copied()).collect();
        let deadline = clock::awake() + GUARD_EXIT_TIMEOUT;
        while guards.iter().any(|guard| procfs::exists(*guard)) && clock::awake() < deadline {
            std::thread::sleep(Duration::from_micros(200));
            self.reap(&[]);
        }
        self.leases.iter().all(|(id, guards)| {
            let is_on_file = || matches!(store.entry(id), Ok(Some(_))) || matches!(store.find_record(id), Ok(Some(_)));
            !guards.iter().any(|guard| procfs::is_running(*guard)) || is_on_file()
        })
    }

    /// Releases the back end, and says what became of the tree. This is the only place where a guard calls one clean.
    pub fn close(&mut self) -> Cleanup {
        let mut cleanup = self.leftovers.take();
        self.asked.clear();
        let remaining = if !self.is_empty() {
            cleanup = self.leftovers.with_survivors(cleanup, self.member_pids());
            Remaining::Survivors
        } else if self.has_leases() {
            Remaining::Leases
        } else {
            Remaining::Nothing
        };
        let is_proven = self.backend.release(remaining, &mut cleanup).log_failure().is_some();
        if remaining != Remaining::Survivors {
            cleanup.state = if is_proven { CleanupState::Clean } else { CleanupState::Unknown };
            self.has_only_suspects = !is_proven && cleanup.suspects.is_some();
        }
        cleanup
    }
}
