//! What a back end publishes in a workload's state, so that others can find its processes and sockets.

use serde::{Deserialize, Serialize};

use crate::model::process::{Identity, Pid};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CgroupRef {
    pub path: String,
    /// The folder's inode, which is how the kernel names a cgroup. `None` until it is made.
    pub id: Option<u64>,
    /// The inode of the child cgroup that holds the command, if the workload has caps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf: Option<u64>,
}

impl CgroupRef {
    /// The cgroup that the kernel names for the command's sockets.
    pub fn of_sockets(&self) -> Option<u64> {
        self.leaf.or(self.id)
    }
}

/// What it takes to find a workload's processes where orphans do not come back to its keeper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracking {
    /// The process that orphans go to instead.
    pub adopter: Pid,
    /// The OS session that the workload was started from, and shares with strangers.
    pub session: Option<Pid>,
    /// The macOS coalition that the workload was started in.
    #[serde(rename = "clan")]
    pub coalition: Option<u64>,
    /// The members that have been found. Each comes after its sponsor.
    pub known: Vec<Tracked>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracked {
    pub process: Identity,
    /// The member that this process counts as a descendant of. If that one is spared, so is this one.
    pub sponsor: Option<Identity>,
}

/// A running container, as the kernel knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerRef {
    pub id: String,
    /// Its first process, if that can be seen from the workload's PID namespace.
    pub init: Option<Identity>,
    pub cgroup: Option<u64>,
    pub net_namespace: u64,
    /// That namespace is the host's or another container's.
    pub shares_network: bool,
    pub published: Vec<Published>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Published {
    pub host: std::net::SocketAddr,
    pub inside: u16,
}
