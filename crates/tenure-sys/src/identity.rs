//! How a process is told apart from a later one with the same number.

use serde::{Deserialize, Serialize};

pub type Pid = i32;

/// A process, within one [`Realm`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub pid: Pid,
    /// Raw clock ticks since boot. A conversion to wall time would drift with the clock.
    pub start: u64,
}

/// Where a front is started. It matters where a process can't leave what it was born in.
#[derive(Debug, Clone, Copy)]
pub enum StartPlace {
    /// With its caller.
    Attached,
    /// Away from its caller, which is in no workload.
    Detached,
    /// Away from its caller, where this keeper itself is.
    Beside(Identity),
    /// Away from its caller, among this keeper's members.
    Inside(Identity),
}

/// A pipe that a process has as its standard input.
pub struct InputPipe {
    pub inode: u64,
    /// The process has not read all that was written, or is itself waiting for room in another pipe.
    pub has_work: bool,
}

/// Where identities and port numbers mean something.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Realm {
    pub boot: String,
    pub pid_namespace: u64,
    pub net_namespace: u64,
}

impl Realm {
    /// A boot that could not be read matches none.
    pub fn same_boot(&self, other: &Self) -> bool {
        !self.boot.is_empty() && self.boot == other.boot
    }

    /// Whether all could be read here that was read there.
    pub fn knows_as_much_as(&self, other: &Self) -> bool {
        (!self.boot.is_empty() || other.boot.is_empty()) && (self.pid_namespace != 0 || other.pid_namespace == 0)
    }

    pub fn same_pids(&self, other: &Self) -> bool {
        self.same_boot(other) && self.pid_namespace == other.pid_namespace
    }
}
