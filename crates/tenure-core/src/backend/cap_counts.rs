//! What a back end's caps have refused, as the kernel counts it.

use crate::model::verdict::Shortage;

/// The counts since the back end was made.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CapCounts {
    /// Times that its own memory cap could not be met.
    pub at_cap: u64,
    /// Processes killed for memory, whichever cap it was for.
    pub killed: u64,
    /// Of those, the ones that were not in a nested workload with caps of its own, and any kills by systemd-oomd.
    pub own_killed: u64,
    /// Forks that a cap on processes has refused.
    pub forks: u64,
}

impl CapCounts {
    /// Whether the kernel has killed a process for the workload's own cap, since the counts were `before`.
    pub fn killed_at_own_cap(self, before: Self) -> bool {
        self.at_cap > before.at_cap && self.killed > before.killed
    }

    pub fn shortage_since(self, before: Self) -> Shortage {
        Shortage {
            memory: self.killed_at_own_cap(before) || self.own_killed > before.own_killed,
            pids: self.forks > before.forks,
        }
    }
}
