//! What a container's caps have refused, as the kernel counts it.

use super::Container;

/// What a capped workload has been refused so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Refusals {
    /// Times that its own memory cap could not be met.
    pub at_cap: u64,
    /// Processes killed for memory, whichever cap it was for.
    pub killed: u64,
    /// Of those, the ones that were not in a nested workload with caps of its own.
    pub own_killed: u64,
    pub forks: u64,
}

#[cfg(unix)]
pub(crate) use self::of_cgroup::*;
#[cfg(windows)]
pub(crate) use self::of_job::*;

#[cfg(unix)]
mod of_cgroup {
    pub(crate) use tenure_sys::fd::Bell;

    use super::*;

    pub(crate) struct Gauge(std::path::PathBuf);

    impl Gauge {
        pub fn of(container: &dyn Container) -> Option<Self> {
            container.cgroup().map(|cgroup| Self(cgroup.path.into()))
        }

        /// Rings when the counts for memory change.
        pub fn bell(&self) -> Option<Bell> {
            Bell::on(&self.0.join("memory.events")).ok()
        }

        pub fn read(&self) -> Refusals {
            crate::backend::controllers::refusals(&self.0)
        }
    }
}

#[cfg(windows)]
mod of_job {
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    pub(crate) type Bell = std::sync::Arc<tenure_sys::job::Refused>;

    pub(crate) struct Gauge(Bell);

    impl Gauge {
        pub fn of(container: &dyn Container) -> Option<Self> {
            Some(Self(container.refused()))
        }

        pub fn bell(&self) -> Option<Bell> {
            Some(self.0.clone())
        }

        /// A job fails an allocation where Linux would kill.
        pub fn read(&self) -> Refusals {
            let failed = self.0.allocations.load(SeqCst);
            Refusals { at_cap: failed, killed: failed, own_killed: failed, forks: self.0.processes.load(SeqCst) }
        }
    }
}
