//! What happened to one workload. The JSON form of these types is a public interface.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
pub use tenure_sys::exit::Exit;

use super::attribution::Attribution;
use super::caps::Limits;
use super::error::{Error, Result};
use super::names::{Id, Name, SessionName};
use super::place::Place;
use super::slot::Slot;
use super::text::printable;
use super::time::Timestamp;
use super::trace::Trace;

const SCHEMA: u32 = 1;

/// What happened to one workload. What was not observed is `None` or `Unknown`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Record {
    /// The version of this format.
    pub schema: u32,
    /// The workload.
    pub id: Id,
    /// The workload that this one was started in.
    pub parent: Option<Id>,
    /// Its owner.
    pub session: SessionName,
    /// Task or service.
    pub kind: Kind,
    /// The name that the caller gave it.
    pub name: Option<Name>,
    /// The labels that the caller gave it.
    pub labels: BTreeMap<String, String>,
    /// The program and its arguments, with bytes that are not UTF-8 replaced.
    pub command: Vec<String>,
    /// The folder that it started in.
    pub cwd: Option<String>,
    /// When it was asked for.
    pub started: Timestamp,
    /// When it was recorded as over.
    pub ended: Option<Timestamp>,
    /// How it went.
    pub outcome: Outcome,
    /// How the command ended in the last attempt.
    pub exit: Option<Exit>,
    /// Tenure's own exit status, as a shell shows it.
    pub tenure_exit: Option<u32>,
    /// Why, where outcome and exit don't say it all.
    pub reason: Option<String>,
    /// Each start of the command, oldest first.
    pub attempts: Vec<Attempt>,
    /// What became of the descendants. `None` while the workload runs.
    pub cleanup: Option<Cleanup>,
    /// The live leases that it asked for or kept.
    pub retained: Vec<Retained>,
    /// A service's lease.
    pub lease: Option<Lease>,
    /// For `tenure with`, the services that the result is bound to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attribution: Vec<Attribution>,
    /// What held it.
    pub containment: Containment,
    /// The slot that it holds or waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
    /// What it used.
    pub usage: Usage,
    /// The soft and hard limit on open files that it ran under. `None` is unlimited or unknown.
    pub open_files_limit: [Option<u64>; 2],
    /// The trace that it joined, if its caller had a `TRACEPARENT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// Whether lists or texts were cut to fit a limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
    /// Whether every command here is cut down to its program, because arguments may hold secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub arguments_omitted: bool,
    /// The agent client on whose word this stands. Tenure neither ran nor observed the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported_by: Option<String>,
    /// Where a workload with a name belongs. Its content is Tenure's own, and may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<serde_json::Map<String, serde_json::Value>>"))]
    #[doc(hidden)]
    pub place: Option<Place>,
}

/// An enum whose JSON and text forms are one word, and which takes an unfamiliar word as `Unknown`.
macro_rules! words {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$each])* #[serde(rename = $word)] $variant,)*
            /// Not observed, or a value from a later release.
            #[default]
            #[serde(rename = "unknown", other)]
            Unknown,
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                })
            }
        }

        impl FromStr for $type {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    "unknown" => Ok(Self::Unknown),
                    _ => Err(Error::usage(format!(
                        "'{}' is not {}: use one of {}", printable(text), $what, [$($word),*].join(", ")
                    ))),
                }
            }
        }
    };
}

words! {
    /// Whether a workload is waited for or runs on.
    Kind, "a kind of workload" {
        /// Its caller waits for it.
        Task = "task",
        /// It runs on under a lease.
        Service = "service",
    }
}

words! {
    /// How a workload went.
    Outcome, "an outcome" {
        /// It has not ended.
        Running = "running",
        /// It ended by itself, with a status that counts as success.
        Succeeded = "succeeded",
        /// It ended by itself, and failed.
        Failed = "failed",
        /// Its time ran out, whatever its status then was.
        TimedOut = "timed_out",
        /// Its caller signalled it or went away, or its cluster took its pod away.
        Interrupted = "interrupted",
        /// It was asked to stop, or its session ended.
        Stopped = "stopped",
        /// Its lease ran out.
        Expired = "expired",
        /// It reached its memory cap.
        OutOfMemory = "out_of_memory",
        /// The command never ran.
        NotStarted = "not_started",
    }
}

words! {
    /// Whether any descendant is left.
    CleanupState, "a state of cleanup" {
        /// None is left, and that was observed.
        Clean = "clean",
        /// Some could not be ended.
        Survivors = "survivors",
    }
}

words! {
    /// The mechanism that holds a workload's processes.
    Backend, "a back end" {
        /// Orphans come back to the keeper. Needs no privilege.
        Subreaper = "subreaper",
        /// A subreaper, and a cgroup that outlasts it.
        Cgroup = "cgroup",
        /// A container of a Docker engine.
        Docker = "docker",
        /// A pod of a Kubernetes cluster.
        Kubernetes = "kubernetes",
        /// A subreaper, and a cgroup in a systemd scope of its own.
        Systemd = "systemd",
        /// On macOS: descendants are tracked, since nothing holds them. See [`Cleanup::suspects`].
        Darwin = "darwin",
        /// On Windows: a job object that kills its members when the keeper ends.
        Job = "job",
    }
}

words! {
    /// What a look at a live service has shown.
    Health, "a state of health" {
        /// It passes its health test.
        Healthy = "healthy",
        /// It has failed its health test three times in a row, and has not passed it since.
        Unhealthy = "unhealthy",
        /// It has listened, and no longer does, though some of its processes live.
        NotListening = "not_listening",
    }
}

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

/// The name of a back end. Inside this crate, `Backend` is the trait.
pub(crate) type BackendName = Backend;

impl Record {
    /// A record that claims nothing yet.
    #[doc(hidden)]
    pub fn blank(id: Id, session: SessionName, started: Timestamp) -> Self {
        Self {
            schema: SCHEMA,
            id,
            parent: None,
            session,
            kind: Kind::Unknown,
            name: None,
            labels: BTreeMap::new(),
            command: Vec::new(),
            cwd: None,
            started,
            ended: None,
            outcome: Outcome::Unknown,
            exit: None,
            tenure_exit: None,
            reason: None,
            attempts: Vec::new(),
            cleanup: None,
            retained: Vec::new(),
            lease: None,
            attribution: Vec::new(),
            containment: Containment::default(),
            slot: None,
            usage: Usage::default(),
            open_files_limit: [None, None],
            trace: None,
            shortened: false,
            arguments_omitted: false,
            reported_by: None,
            place: None,
        }
    }

    /// The name if there is one, else the id.
    #[doc(hidden)]
    pub fn title(&self) -> &str {
        self.name.as_ref().map_or(self.id.as_str(), Name::as_str)
    }

    /// Whether it has ended, and was seen to leave nothing.
    #[doc(hidden)]
    pub fn is_clean(&self) -> bool {
        self.cleanup.as_ref().is_some_and(|cleanup| cleanup.state == CleanupState::Clean)
    }

    /// The port of its lease.
    #[doc(hidden)]
    pub fn port(&self) -> Option<u16> {
        self.lease.as_ref()?.port
    }

    pub(crate) fn as_retained(&self) -> Option<Retained> {
        self.lease.as_ref().map(|lease| Retained {
            id: self.id.clone(),
            name: self.name.clone(),
            session: self.session.clone(),
            generation: lease.generation,
            expires: lease.expires,
        })
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        // Every key is a string and no field's serialiser can fail.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// A task named `name` that ended cleanly with `outcome`.
    #[cfg(any(test, feature = "testing"))]
    #[doc(hidden)]
    pub fn sample(name: &str, outcome: Outcome) -> Self {
        let id = Id::from_random(super::names::stable_hash(format!("{name}{outcome}").bytes()));
        Self {
            kind: Kind::Task,
            name: name.parse().ok(),
            outcome,
            cleanup: Some(Cleanup { state: CleanupState::Clean, ..Cleanup::default() }),
            ..Self::blank(id, "a".parse().unwrap(), Timestamp::at(std::time::UNIX_EPOCH))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_file_is_current() {
        crate::schema_file::assert_current::<Record>("record.schema.json");
    }

    #[test]
    fn a_record_from_a_later_release_is_still_read() {
        let mut json = serde_json::to_value(Record::sample("unit", Outcome::Failed)).unwrap();
        json["outcome"] = "teleported".into();
        json["containment"]["backend"] = "hypervisor".into();
        json["novel"] = 1.into();
        let record: Record = serde_json::from_value(json).unwrap();
        assert_eq!((record.outcome, record.containment.backend), (Outcome::Unknown, Backend::Unknown));
    }
}
