//! Holding a workload to the caps that the kernel does not enforce, by measuring it now and then.

use std::time::Duration;

use tenure_sys::{clock, procfs};

use super::tree::Tree;
use crate::model::caps::{Cap, Limits};
use crate::model::record::Containment;

/// The pause between samples grows with their cost, so that they take about a twentieth of a CPU at most.
const PAUSE_PER_COST: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// One sample can count a parent's memory twice, between its `vfork` and the child's exec. So a second must agree.
const SECOND_SAMPLE_AFTER: Duration = Duration::from_millis(10);

pub(super) struct LimitMonitor {
    limits: Limits,
    pub next_sample: Duration,
    was_over: bool,
}

impl LimitMonitor {
    /// `None` if no cap is to be sampled.
    pub fn new(containment: &Containment) -> Option<Self> {
        let limits = containment.limits.only(|cap| containment.sampled.iter().any(|name| name == cap.name()));
        if limits.is_empty() { None } else { Some(Self { limits, next_sample: Duration::ZERO, was_over: false }) }
    }

    /// Takes a sample if one is due. Returns a cap that this sample and the one before have both shown to be exceeded.
    pub fn check(&mut self, tree: &Tree<'_>) -> Option<Cap> {
        let began = clock::awake();
        if began < self.next_sample {
            return None;
        }
        let exceeded = self.exceeded_cap(tree);
        let now = clock::awake();
        let is_first = exceeded.is_some() && !self.was_over;
        self.was_over = exceeded.is_some();
        if is_first {
            self.next_sample = now + SECOND_SAMPLE_AFTER;
            return None;
        }
        self.next_sample = now + ((now - began) * PAUSE_PER_COST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        exceeded
    }

    fn exceeded_cap(&self, tree: &Tree<'_>) -> Option<Cap> {
        let sizes = tree.members().into_iter().filter_map(|it| Some((it.pid(), procfs::footprint(it.pid())?)));
        let sizes: Vec<_> = sizes.collect();
        if self.limits.pids.is_some_and(|cap| sizes.iter().map(|(_, size)| size.threads).sum::<u64>() > cap) {
            return Some(Cap::Pids);
        }
        let cap = self.limits.memory_bytes?;
        // Resident sizes count a shared page in each process. Shares are exact, but slow to read.
        let resident = sizes.iter().map(|(_, size)| size.memory);
        let shares = sizes.iter().map(|(pid, size)| procfs::memory_share(*pid).unwrap_or(size.memory));
        (resident.sum::<u64>() > cap && shares.sum::<u64>() > cap).then_some(Cap::Memory)
    }
}
