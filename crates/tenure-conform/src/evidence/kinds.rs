//! The kinds of observation that several scenarios share. `docs/internals/conform.md` lists them all.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::observations;
use crate::http::Answer;
use crate::kernel::procs::Process;
use crate::subject::Ability;

observations! {
    Began = "began", Mark = "mark", Finished = "finished", Halt = "halted", Cleanup = "cleanup",
    Started = "started", Ended = "ended", BindFailed = "bind-failed", ToolCall = "tool-call",
    Inventory = "inventory", Listener = "listener", Probe = "probe", CgroupSeen = "cgroup",
    Call = "call", Completion = "completion", Declared = "declared", Fetched = "fetched",
    KilledByPort = "killed-by-port",
}

/// An answer, or why there is none. A failed query is never written as an empty one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reading<T> {
    Got(T),
    Failed(String),
}

impl<T, E: fmt::Display> From<Result<T, E>> for Reading<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|cause| Self::Failed(cause.to_string()), Self::Got)
    }
}

impl<T> Reading<T> {
    pub fn got(&self) -> Option<&T> {
        match self {
            Self::Got(value) => Some(value),
            Self::Failed(_) => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Began {
    pub label: String,
    pub subject: String,
    pub abilities: Vec<Ability>,
    pub time_scale: f64,
    pub unix_ms: i64,
    /// The observer's own, which a fixture shares unless its subject gives it another.
    pub cgroup: Option<String>,
}

impl Began {
    pub fn can(&self, ability: Ability) -> bool {
        self.abilities.contains(&ability)
    }

    /// For a row that is not run without this ability.
    pub fn needs(&self, ability: Ability) -> Result<(), Halt> {
        if self.can(ability) { Ok(()) } else { Err(ability.not_run()) }
    }

    /// A time of the scenario in this trial's milliseconds.
    pub fn ms(&self, seconds: f64) -> u64 {
        (seconds * self.time_scale * 1000.0) as u64
    }
}

/// The script reached this point.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub step: String,
}

/// The script ran to its end, and every line before this one was written.
#[derive(Serialize, Deserialize)]
pub struct Finished {}

/// Why a trial or a row has no verdict.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", content = "reason", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Halt {
    Inconclusive(String),
    NotRun(String),
}

impl Halt {
    /// How the reason starts for a row that needs something which the subject does not offer.
    pub const SUBJECT_LACKS: &str = "the subject has no";

    pub fn not_offered(what: impl std::fmt::Display) -> Self {
        Self::NotRun(format!("{} {what}", Self::SUBJECT_LACKS))
    }
}

impl From<String> for Halt {
    fn from(reason: String) -> Self {
        Self::Inconclusive(reason)
    }
}

impl From<&str> for Halt {
    fn from(reason: &str) -> Self {
        reason.to_owned().into()
    }
}

/// The observer's removal of what the trial made.
#[derive(Serialize, Deserialize)]
pub struct Cleanup {
    pub killed: Vec<Process>,
    /// What a last inventory still showed: processes, the work folder, the subject's leftovers.
    pub left: Reading<Vec<String>>,
}

/// A fixture reported to the receiver, which looked it up while it waited for the reply.
#[derive(Clone, Serialize, Deserialize)]
pub struct Started {
    pub instance: usize,
    pub role: String,
    /// The PID that it takes itself to have.
    pub inner_pid: u32,
    pub process: Option<Process>,
    pub cgroup: Option<String>,
}

/// For the timeline only: verdicts rest on inventories.
#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub instance: usize,
}

#[derive(Serialize, Deserialize)]
pub struct BindFailed {
    pub role: String,
    pub port: u16,
    pub errno: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct ToolCall {
    pub role: String,
    pub key: Option<String>,
    /// The tool applies its effect unless it has seen the key before.
    pub applied: bool,
}

/// What a test told the receiver that a server had answered.
#[derive(Serialize, Deserialize)]
pub struct Fetched {
    pub role: String,
    pub answer: Reading<Answer>,
}

/// A fixture told the receiver which holders of a port it had signalled.
#[derive(Serialize, Deserialize)]
pub struct KilledByPort {
    pub role: String,
    pub victims: Vec<Process>,
}

/// The trial's live fixtures.
#[derive(Serialize, Deserialize)]
pub struct Inventory {
    pub step: String,
    pub processes: Reading<Vec<Process>>,
}

/// The fixtures that hold a port's listening socket.
#[derive(Serialize, Deserialize)]
pub struct Listener {
    pub port: u16,
    pub holders: Reading<Vec<Process>>,
}

/// A request to the port where `role` should be serving.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub role: String,
    pub port: u16,
    pub sent_ms: u64,
    pub answer: Reading<Answer>,
}

#[derive(Serialize, Deserialize)]
pub struct CgroupSeen {
    pub path: String,
    pub exists: Reading<bool>,
}

/// One of the adapter's commands. The observer is its parent, so `exit` is the kernel's word.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub step: String,
    pub command: Vec<String>,
    pub began_ms: u64,
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It was still running when the observer stopped waiting.
    Hung,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited {code}"),
            Self::Signal(signal) => write!(f, "died of signal {signal}"),
            Self::Hung => write!(f, "did not return"),
        }
    }
}

/// What the subject says became of a task. It is a claim, to be held against the other evidence.
#[derive(Serialize, Deserialize)]
pub struct Completion {
    pub role: String,
    pub record: Reading<Claim>,
}

#[derive(Serialize, Deserialize)]
pub struct Claim {
    /// In the subject's own word.
    pub outcome: String,
    /// None for a word that the adapter counts as neither success nor failure.
    pub succeeded: Option<bool>,
    pub attempts: Option<usize>,
}

/// The workloads that the subject says are live: also a claim.
#[derive(Serialize, Deserialize)]
pub struct Declared {
    pub workloads: Reading<Vec<Workload>>,
}

#[derive(Serialize, Deserialize)]
pub struct Workload {
    /// Its owner and name, as in `a/web`.
    pub role: String,
    pub expires_unix_ms: Option<i64>,
}
