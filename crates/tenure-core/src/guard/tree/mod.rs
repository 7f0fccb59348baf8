//! A guard's descendants: which are spared, which have ended, and what became of them all.

mod teardown;

use std::collections::HashSet;
use std::time::Duration;

use tenure_sys::process::{self, Change};
use tenure_sys::{clock, procfs};

use super::Plan;
use super::leftovers::{MAX_LISTED, describe};
use super::notice::Listening;
use crate::backend::vigil::Vigil;
use crate::backend::walk::Member;
use crate::backend::{Container, cgroupfs};
use crate::model::names::Id;
use crate::model::process::{Identity, Pid};
use crate::model::record::{Cleanup, CleanupState, Exit, Kind, Process, Retained};
use crate::model::signal::Signal;
use crate::store::Store;
use crate::store::live::Live;

/// An orphan of a deeper process arrives without a SIGCHLD, so teardown also looks on a timer.
pub(super) const TEARDOWN_TICK: Duration = Duration::from_millis(25);

pub(super) struct Tree<'a> {
    pub container: Box<dyn Container>,
    plan: &'a Plan,
    store: Option<Store>,
    /// The command, until it is reaped.
    pub leader: Option<Pid>,
    /// How the latest member ended that was reaped after the command.
    pub last_exit: Option<Exit>,
    /// When an outer teardown needs the workload gone, with its session.
    pub stop_by: Option<Duration>,
    /// How many processes were ended before the latest attempt.
    pub ended_earlier: usize,
    /// The guard's own unreaped children.
    pub helpers: Vec<Pid>,
    /// Processes that outlive the workload, with all that is under them.
    leases: Vec<(Id, Vec<Identity>)>,
    /// Nested tasks, each with whether it has been told of the current step of teardown.
    nested: Vec<(Live, bool)>,
    asked: HashSet<Pid>,
    killed: HashSet<Pid>,
    asking: bool,
    /// When to look under a crowd, and the clock ticks at which it was signalled.
    crowd: Option<(Duration, u64)>,
    /// From the first KILL of an attempt.
    vigil: Option<Vigil>,
    cleanup: Cleanup,
    pub listening: Vec<Listening>,
}

/// A match spares the process, so one that can't be read, for want of a descriptor, counts as a match.
fn is_one_of(pid: Pid, identities: impl IntoIterator<Item = Identity>) -> bool {
    identities.into_iter().any(|known| known.pid == pid && procfs::identity(pid).is_none_or(|found| found == known))
}

impl<'a> Tree<'a> {
    pub fn new(container: Box<dyn Container>, plan: &'a Plan, store: Option<Store>) -> Self {
        let (helpers, leases, nested, asked, killed, cleanup, listening) = Default::default();
        Self {
            container,
            plan,
            store,
            leader: None,
            last_exit: None,
            stop_by: None,
            ended_earlier: 0,
            helpers,
            leases,
            nested,
            asked,
            killed,
            asking: false,
            crowd: None,
            vigil: None,
            cleanup,
            listening,
        }
    }

    pub fn spare(&mut self, lease: Id, roots: Vec<Identity>) {
        if self.leases.len().is_power_of_two() {
            self.leases.retain(|(_, roots)| roots.iter().any(|root| procfs::exists(*root)));
        }
        self.leases.push((lease, roots));
    }

    pub fn stop_sparing(&mut self, lease: &Id) {
        self.leases.retain(|(id, _)| id != lease);
    }

    /// For a guard that did not grant the leases itself.
    pub fn spare_recorded_leases(&mut self) {
        let services = self.started_inside().into_iter().filter(|live| live.record.kind == Kind::Service);
        self.leases = services.map(|live| (live.record.id.clone(), live.guards().collect())).collect();
    }

    fn started_inside(&self) -> Vec<Live> {
        let entries = self.store.iter().flat_map(|store| store.entries().unwrap_or_default());
        entries
            .filter(|entry| entry.guarded && entry.live.enclosing.contains(&self.plan.id))
            .map(|entry| entry.live)
            .collect()
    }

    fn is_spared(&self, pid: Pid) -> bool {
        let leases = self.leases.iter().flat_map(|(_, roots)| roots.iter().copied());
        self.helpers.contains(&pid) || is_one_of(pid, leases.chain(self.container.helper()))
    }

    fn has_leases(&self) -> bool {
        self.leases.iter().flat_map(|(_, roots)| roots).any(|root| procfs::exists(*root))
    }

    pub fn is_empty(&self) -> bool {
        let spares = !(self.helpers.is_empty() && self.leases.is_empty());
        self.leader.is_none() && self.container.is_empty(spares.then_some(&mut |pid| self.is_spared(pid)))
    }

    pub fn members(&self) -> Vec<Member> {
        self.container.members(&mut |pid| self.is_spared(pid))
    }

    /// The members that no nested workload has a claim on.
    pub fn own_members(&self) -> Vec<Member> {
        let nested = self.started_inside();
        self.container.members(&mut |pid| self.is_spared(pid) || is_one_of(pid, nested.iter().flat_map(Live::guards)))
    }

    /// Reaps what has ended, and returns what happened to `watched` children.
    pub fn reap(&mut self, watched: &[Pid]) -> Vec<(Pid, Change)> {
        let mut changes = Vec::new();
        // Bounded, so that a tree which forks and exits without end can't hold off the timeout.
        for (left, (pid, change)) in (0..4096).rev().zip(std::iter::from_fn(process::next_change)) {
            if left == 0 {
                // No further SIGCHLD comes for those that remain.
                let _ = process::signal_child(process::own_pid(), Signal::CHLD);
            }
            if let Change::Ended(exit) = change {
                let is_lease = self.leases.iter().flat_map(|(_, roots)| roots).any(|root| root.pid == pid);
                if !is_lease && !self.helpers.contains(&pid) {
                    self.last_exit = self.leader.is_none().then_some(exit);
                }
                self.asked.remove(&pid);
                self.killed.remove(&pid);
                self.helpers.retain(|helper| *helper != pid);
                self.leader.take_if(|leader| *leader == pid);
            }
            changes.extend(watched.contains(&pid).then_some((pid, change)));
        }
        changes
    }

    pub fn end_helper(&mut self, helper: Pid) {
        if self.helpers.contains(&helper) {
            self.helpers.retain(|other| *other != helper);
            process::kill_group_of_child(helper);
            process::end_child(helper);
        }
    }

    pub fn begin_attempt(&mut self, leader: Pid) {
        self.ended_earlier = self.cleanup.ended_count;
        (self.leader, self.asking, self.vigil) = (Some(leader), false, None);
        self.asked.clear();
        self.killed.clear();
        self.nested.clear();
    }

    /// The leases that were granted here and are still live.
    pub fn retained(&self) -> Vec<Retained> {
        let live = self.leases.iter().filter_map(|(id, _)| self.store.as_ref()?.entry(id).ok()?);
        live.filter(|entry| entry.guarded).filter_map(|entry| entry.live.record.as_retained()).collect()
    }

    /// The guards of a lease that has just ended are still on their way out. Left unreaped, they
    /// would pass to the caller. Returns `false` if one goes on running, and has left no record.
    pub fn reap_ended_leases(&mut self) -> bool {
        let ended = self
            .leases
            .iter()
            .filter(|(id, _)| self.store.as_ref().is_some_and(|store| matches!(store.entry(id), Ok(None))));
        let guards: Vec<Identity> = ended.flat_map(|(_, guards)| guards.iter().copied()).collect();
        let deadline = clock::awake() + cgroupfs::EXITING;
        while guards.iter().any(|guard| procfs::exists(*guard)) && clock::awake() < deadline {
            std::thread::sleep(Duration::from_micros(200));
            self.reap(&[]);
        }
        let Some(store) = &self.store else { return true };
        self.leases.iter().all(|(id, guards)| {
            let is_on_file = || matches!(store.entry(id), Ok(Some(_))) || matches!(store.find_record(id), Ok(Some(_)));
            !guards.iter().any(|guard| procfs::is_running(*guard)) || is_on_file()
        })
    }

    /// Gives the container back, and says what became of the tree.
    pub fn close(&mut self) -> Cleanup {
        let mut cleanup = std::mem::take(&mut self.cleanup);
        (self.asking, self.vigil) = (false, None);
        self.asked.clear();
        if !self.is_empty() {
            let survivors = self.members().into_iter().take(MAX_LISTED).map(|member| {
                let described = describe(member.pid(), self.plan.spec.omit_arguments).map(|(process, _)| process);
                described.unwrap_or(Process {
                    pid: member.pid(),
                    start: String::new(),
                    command: "(killed, and not yet gone)".into(),
                })
            });
            cleanup = cleanup.with_survivors(survivors.collect());
            let listed = cleanup.ended.len();
            cleanup.ended.retain(|ended| cleanup.survivors.iter().all(|survivor| survivor.pid != ended.pid));
            cleanup.ended_count -= listed - cleanup.ended.len();
            self.leave_container_for_later();
        } else if self.container.release() {
            cleanup.state = CleanupState::Clean;
        } else if self.has_leases() {
            // A lease that could not move out is what occupies it.
            cleanup.state = CleanupState::Clean;
            self.leave_container_for_later();
        } else {
            // A process that is no descendant was put inside.
            self.container.kill_all();
            cleanup.state = if self.container.release() { CleanupState::Clean } else { CleanupState::Unknown };
            if cleanup.state != CleanupState::Clean {
                self.leave_container_for_later();
            }
        }
        match self.container.tracker() {
            Some(tracker) => cleanup.with_suspects(tracker, self.store.as_ref(), self.plan.spec.omit_arguments),
            None => cleanup,
        }
    }

    fn leave_container_for_later(&self) {
        if let Some((store, cgroup)) = self.store.as_ref().zip(self.container.cgroup()) {
            let _ = cgroupfs::note(store, &self.plan.id, cgroup.path.as_ref());
        }
    }
}
