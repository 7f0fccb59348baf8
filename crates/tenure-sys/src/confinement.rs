//! The sandbox around this process, as far as `/proc` or macOS tells of it.

use std::fmt::Display;
use std::fs;

use serde::{Deserialize, Serialize};

use super::identity::Pid;
use super::{machine, procfs};

/// What is known of the sandbox around a process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    /// The names of its PID, network, mount and user namespaces.
    pub namespaces: Vec<String>,
    pub in_host_pid_namespace: bool,
    /// Landlock and an unprivileged seccomp filter both need this flag, so it is also set inside Tenure's signal fence.
    pub no_new_privileges: bool,
    pub seccomp_filters: u32,
    /// It is in a sandbox of macOS, which does not say what that allows.
    #[serde(default)]
    pub has_sandbox_profile: bool,
}

impl Confinement {
    /// Whether a service that this process starts would be denied something that `keeper` may do.
    pub fn is_tighter_than(&self, keeper: &Self) -> bool {
        // Namespaces have no order, so only a caller on the host is known to be outside a sandbox's.
        let is_outside = self.in_host_pid_namespace && !keeper.in_host_pid_namespace;
        (self.namespaces != keeper.namespaces && !is_outside)
            || (self.no_new_privileges && !keeper.no_new_privileges)
            || self.seccomp_filters > keeper.seccomp_filters
            || (self.has_sandbox_profile && !keeper.has_sandbox_profile)
    }

    /// Whether this process is in a sandbox that `keeper` is not in. Tenure's own fence and private networks are none.
    pub fn is_sandboxed_from(&self, keeper: &Self) -> bool {
        // A person in a container is outside the sandboxes of its agents, and unlike them may gain privileges.
        let is_deeper = !self.in_host_pid_namespace && (keeper.in_host_pid_namespace || self.no_new_privileges);
        (is_deeper && self.namespaces.first() != keeper.namespaces.first())
            || self.seccomp_filters > keeper.seccomp_filters
            || (self.has_sandbox_profile && !keeper.has_sandbox_profile)
    }
}

/// Whether a process is PID 1 in the PID namespace with this number, as far as that can be read. With `is_own`, that
/// namespace's PID 1 is known to be of this user.
pub fn may_be_first_of(pid: Pid, namespace: u64, is_own: bool) -> bool {
    let is_elsewhere = match fs::read_link(format!("/proc/{pid}/ns/pid")) {
        Ok(link) => link.to_string_lossy() != format!("pid:[{namespace}]"),
        // The namespace of another user's process can't be read.
        Err(_) => is_own && is_of_own_user(pid) == Some(false),
    };
    if is_elsewhere {
        return false;
    }
    status_numbers(pid, "NSpid:").last().is_none_or(|innermost| *innermost == 1)
}

/// Whether a process has the same effective user as this one. `None` if that can't be read.
pub fn is_of_own_user(pid: Pid) -> Option<bool> {
    Some(status_numbers(pid, "Uid:").get(1)? == status_numbers("self", "Uid:").get(1)?)
}

/// The numbers on one line of a process's status file. There are none if that can't be read.
fn status_numbers(process: impl Display, key: &str) -> Vec<u32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
}

pub fn own() -> Confinement {
    let number = |key: &str| status_numbers("self", key).first().copied().unwrap_or(0);
    let mut namespaces = Vec::new();
    for kind in ["pid", "net", "mnt", "user"] {
        if let Ok(name) = fs::read_link(format!("/proc/self/ns/{kind}")) {
            namespaces.push(name.to_string_lossy().into_owned());
        }
    }
    Confinement {
        namespaces,
        in_host_pid_namespace: procfs::realm().pid_namespace == procfs::HOST_PID_NAMESPACE,
        no_new_privileges: number("NoNewPrivs:") != 0,
        seccomp_filters: number("Seccomp_filters:"),
        has_sandbox_profile: machine::has_sandbox_profile(),
    }
}
