//! The objects inside a record.

use serde::{Deserialize, Serialize};

use super::{Backend, CleanupState, Exit, Health};
use crate::model::caps::Limits;
use crate::model::names::{Id, Name, SessionName};
use crate::model::time::Timestamp;

/// One start of the command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// When the command started.
    pub started: Timestamp,
    /// When it ended.
    pub ended: Option<Timestamp>,
    /// How it ended.
    pub exit: Option<Exit>,
    /// Why a service's keeper ended this generation, if that was for its health or for a change of its sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Attempt {
    pub(crate) fn starting(started: Timestamp) -> Self {
        Self { started, ended: None, exit: None, reason: None }
    }
}

/// What became of the command's descendants.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Cleanup {
    /// Whether any is left.
    pub state: CleanupState,
    /// The first of those that Tenure had to end.
    pub ended: Vec<Process>,
    /// How many Tenure had to end, listed or not.
    #[serde(default)]
    pub ended_count: usize,
    /// The first of those that it could not end.
    pub survivors: Vec<Process>,
    /// The first of the orphans that may be descendants, and were left alone because that could not
    /// be told. `None` where the kernel holds the tree, so that no descendant can be missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspects: Option<Vec<Process>>,
}

/// A descendant of the command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Process {
    /// Its number in the workload's PID namespace.
    pub pid: i32,
    /// Its start, in clock ticks since boot on Linux, which tells it from a later process with that number.
    pub start: String,
    /// Its command line.
    pub command: String,
}

/// A lease that was live when the workload that asked for it ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Retained {
    /// The service's workload.
    pub id: Id,
    /// Its name.
    pub name: Option<Name>,
    /// Its owner.
    pub session: SessionName,
    /// Its generation at that time.
    pub generation: u64,
    /// When it ends. `None` is with its session.
    pub expires: Option<Timestamp>,
}

/// Leave for a service to outlive the task that started it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Lease {
    /// Counts the starts of this name in this session. Never reused.
    pub generation: u64,
    /// The port that it was seen to listen on; until then, the port that it was offered.
    pub port: Option<u16>,
    /// A URL at which its own listener was seen, with stars for any password.
    pub url: Option<String>,
    /// A token that only this generation was given.
    pub marker: String,
    /// When it ends. `None` is with its session.
    pub expires: Option<Timestamp>,
    /// `None` if it has no result of a health test, and nothing is seen to be wrong with it.
    pub health: Option<Health>,
}

/// What held a workload.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Containment {
    /// The mechanism.
    pub backend: Backend,
    /// The systemd slice that it ran in.
    pub slice: Option<String>,
    /// Whether the kernel kept its signals inside its own tree.
    pub fence: bool,
    /// Whether it ran in a private network.
    #[serde(default)]
    pub private_ports: bool,
    /// The ports of the host that this network let through when it started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_ports: Vec<u16>,
    /// Whether a process could ask to be born outside it, and so go unseen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub breakaway: bool,
    /// The caps that were in force.
    pub limits: Limits,
    /// The caps that were held by sampling, not by the kernel.
    pub sampled: Vec<String>,
    /// What was asked for and could not be enforced.
    pub unenforced: Vec<String>,
    /// The container of the latest attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerInfo>,
}

/// A container that a workload ran in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ContainerInfo {
    /// The engine's full ID for it.
    pub id: String,
    /// Its image, as that was named.
    pub image: String,
}

/// What a workload used, over all of its attempts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    /// Time from start to end, without any time that the machine was asleep.
    pub wall_seconds: Option<f64>,
    /// User and system time of the command and its descendants.
    pub cpu_seconds: Option<f64>,
    /// The tree's peak where a memory controller measured it, else that of its largest process.
    pub peak_memory_bytes: Option<u64>,
}
