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

/// Where front is started. This matters on Windows, where a process can't leave the job that it was created in.
#[derive(Debug, Clone, Copy)]
pub enum StartPlace {
    /// Front stays in its caller's job.
    Attached,
    /// Front is detached from its caller, which is in no workload.
    Detached,
    /// Front is detached from its caller, and starts in the jobs that this keeper itself is in.
    Beside(Identity),
    /// Front is detached from its caller, and starts as a member of this keeper's workload.
    Inside(Identity),
}

/// The boot and the namespaces within which PIDs and port numbers are valid.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Realm {
    pub boot: String,
    /// When PID 1 started. Only macOS has this, to tell the boot by in a sandbox that hides `boot`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_start: Option<u64>,
    pub pid_namespace: u64,
    pub net_namespace: u64,
}

impl Realm {
    /// A boot that could not be read matches none.
    pub fn same_boot(&self, other: &Self) -> bool {
        self.compare_boots(other) == Some(true)
    }

    /// Whether the boots are the same. `None` if the two have no evidence of it in common.
    fn compare_boots(&self, other: &Self) -> Option<bool> {
        if !self.boot.is_empty() && !other.boot.is_empty() {
            return Some(self.boot == other.boot);
        }
        Some(self.init_start? == other.init_start?)
    }

    /// Whether the boot and the PID namespace are known here wherever they are known in `other`.
    pub fn knows_as_much_as(&self, other: &Self) -> bool {
        let other_has_no_boot = other.boot.is_empty() && other.init_start.is_none();
        (self.compare_boots(other).is_some() || other_has_no_boot)
            && (self.pid_namespace != 0 || other.pid_namespace == 0)
    }

    pub fn same_pids(&self, other: &Self) -> bool {
        self.same_boot(other) && self.pid_namespace == other.pid_namespace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn realm(boot: &str, init_start: Option<u64>) -> Realm {
        Realm { boot: boot.into(), init_start, ..Realm::default() }
    }

    #[test]
    fn the_first_process_tells_the_boot_only_where_its_id_is_hidden() {
        let (outside, sandboxed, released) = (realm("a", Some(1)), realm("", Some(1)), realm("a", None));
        assert!(sandboxed.same_boot(&outside) && outside.same_boot(&sandboxed) && outside.same_boot(&released));
        assert!(!sandboxed.same_boot(&realm("b", Some(2))) && !outside.same_boot(&realm("b", Some(1))));
        assert!(!sandboxed.same_boot(&released) && !sandboxed.knows_as_much_as(&released));
        assert!(!realm("", None).same_boot(&realm("", None)) && !realm("", None).knows_as_much_as(&sandboxed));
    }
}
