//! Watches a workload's caps: the kernel's counts where it holds them, and samples where it does not.

use std::time::Duration;

use tenure_sys::fd::{AsFd, BorrowedFd};
use tenure_sys::{clock, procfs};

use super::Plan;
use super::tree::Tree;
use crate::backend::gauge::{Bell, Gauge, Refusals};
use crate::model::caps::{Cap, Limits};
use crate::model::record::Containment;
use crate::model::verdict::{Cause, Shortage};

/// The pause between samples grows with their cost, so that they take about a twentieth of a CPU at most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
const PAUSE_PER_COST: u32 = 20;
/// One sample can count a parent's memory twice, between its `vfork` and the child's exec.
const SECOND_LOOK: Duration = Duration::from_millis(10);

/// For a workload with neither caps nor a slice it makes no system call.
pub(super) struct Warden {
    gauge: Option<Gauge>,
    /// Rings when the counts for memory change. `None` if a kill for memory does not end the workload.
    bell: Option<Bell>,
    before_attempt: Refusals,
    sampled: Limits,
    next_look: Option<Duration>,
    was_over: bool,
}

impl Warden {
    pub fn new(plan: &Plan, tree: &Tree<'_>, containment: &Containment) -> Self {
        let held = tree.container.caps();
        let gauge = held.and_then(|_| Gauge::of(tree.container.as_ref()));
        // A session's command runs many things, and can carry on after losing one of them.
        let ends_at_cap = held.is_some_and(|held| held.has(Cap::Memory)) && !plan.owns_session;
        let bell = gauge.as_ref().filter(|_| ends_at_cap).and_then(Gauge::bell);
        let sampled = containment.limits.only(|cap| containment.sampled.iter().any(|name| name == cap.name()));
        // The command has already started, and may have met its cap before there was a bell.
        let next_look = (bell.is_some() || !sampled.is_empty()).then_some(Duration::ZERO);
        Self { gauge, bell, before_attempt: Refusals::default(), sampled, next_look, was_over: false }
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.bell.as_ref().map(AsFd::as_fd)
    }

    pub fn next_look(&self) -> Option<Duration> {
        self.next_look
    }

    fn refusals(&self) -> Refusals {
        self.gauge.as_ref().map(Gauge::read).unwrap_or_default()
    }

    pub fn begin_attempt(&mut self) {
        (self.before_attempt, self.was_over) = (self.refusals(), false);
    }

    /// Whether the kernel has killed a process of this attempt for the workload's own cap.
    pub fn check_counts(&mut self) -> Option<Cause> {
        // A bell whose cgroup has gone would ring for ever.
        self.bell.take_if(|bell| bell.reset().is_err());
        let (now, before) = (self.bell.as_ref().map(|_| self.refusals())?, self.before_attempt);
        (now.at_cap > before.at_cap && now.killed > before.killed).then_some(Cause::OutOfMemory)
    }

    /// Why the attempt must end, if it must.
    pub fn inspect(&mut self, rang: bool, tree: &Tree<'_>) -> Option<Cause> {
        let is_due = self.next_look.take_if(|due| clock::awake() >= *due).is_some();
        let by_kernel = if rang || is_due { self.check_counts() } else { None };
        let by_sample = if is_due && !self.sampled.is_empty() { self.sample(tree) } else { None };
        by_kernel.or(by_sample)
    }

    fn sample(&mut self, tree: &Tree<'_>) -> Option<Cause> {
        let began = clock::awake();
        let over = self.cap_exceeded(tree);
        let now = clock::awake();
        let is_repeated = std::mem::replace(&mut self.was_over, over.is_some());
        let usual = ((now - began) * PAUSE_PER_COST).clamp(PAUSES.0, PAUSES.1);
        self.next_look = Some(now + if over.is_some() && !is_repeated { SECOND_LOOK } else { usual });
        over.filter(|_| is_repeated).map(Cause::OverCap)
    }

    fn cap_exceeded(&self, tree: &Tree<'_>) -> Option<Cap> {
        let members =
            tree.members().into_iter().filter_map(|member| Some((member.pid(), procfs::footprint(member.pid())?)));
        let members: Vec<_> = members.collect();
        if self.sampled.pids.is_some_and(|cap| members.iter().map(|(_, size)| size.threads).sum::<u64>() > cap) {
            return Some(Cap::Pids);
        }
        let cap = self.sampled.memory_bytes?;
        // Resident sizes count a shared page in each process. Shares are exact, and slow to read.
        let resident = members.iter().map(|(_, size)| size.memory);
        let shares = members.iter().map(|(pid, size)| procfs::memory_share(*pid).unwrap_or(size.memory));
        (resident.sum::<u64>() > cap && shares.sum::<u64>() > cap).then_some(Cap::Memory)
    }

    /// What the last attempt was refused.
    pub fn shortage(&self) -> Shortage {
        let (now, before) = (self.refusals(), self.before_attempt);
        let at_own_cap = now.at_cap > before.at_cap && now.killed > before.killed;
        Shortage { memory: at_own_cap || now.own_killed > before.own_killed, pids: now.forks > before.forks }
    }
}
