//! What `audit` has read of the running machine.

use std::collections::BTreeMap;

use tenure_core::model::names::Id;
use tenure_core::model::process::Pid;
use tenure_core::model::slice::SliceName;
use tenure_core::model::time::Timestamp;

use super::rules::{is_shell, program};

#[derive(Debug, Clone, Default)]
pub(super) struct Process {
    pub pid: Pid,
    pub parent: Pid,
    /// In ticks since boot.
    pub start: u64,
    pub name: String,
    pub arguments: Vec<String>,
    pub cgroup: String,
    pub has_terminal: bool,
    /// Its `TENURE_WORKLOAD`.
    pub mark: Option<Id>,
}

/// A live workload, or one that has lately ended.
#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub id: Id,
    pub title: String,
    pub slice: Option<SliceName>,
    /// It asked for a slice and, as it was allowed to, runs without.
    pub degraded: bool,
    /// This is empty once the workload has ended.
    pub guards: Vec<Pid>,
    /// It runs inside another workload, whose guards clean up if its own are killed.
    pub nested: bool,
    pub command: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Machine {
    pub processes: BTreeMap<Pid, Process>,
    pub workloads: Vec<Workload>,
    /// The running services that were made at run time and given no slice.
    pub transient: Vec<Transient>,
}

#[derive(Debug)]
pub(super) struct Transient {
    pub unit: String,
    /// `systemd-run` sets this to the command line.
    pub description: String,
    pub started: Timestamp,
}

impl Process {
    pub fn slice(&self) -> Option<SliceName> {
        SliceName::around(self.cgroup.as_ref())
    }

    /// The innermost scope or service.
    pub fn unit(&self) -> &str {
        self.cgroup.rsplit('/').find(|part| part.ends_with(".scope") || part.ends_with(".service")).unwrap_or("no unit")
    }

    pub fn subject(&self) -> String {
        let program = program(&self.arguments);
        format!("{} ({})", self.unit(), if program.is_empty() { &self.name } else { program })
    }

    pub fn is_interactive_shell(&self) -> bool {
        let is_option = |word: &String| word.starts_with("--") || (word.starts_with('-') && !word.contains('c'));
        self.has_terminal
            && self.arguments.split_first().is_some_and(|(it, rest)| is_shell(it) && rest.iter().all(is_option))
    }

    pub fn location(&self) -> String {
        format!("process {} is in {}", self.pid, self.slice().map_or("no slice".into(), |slice| slice.to_string()))
    }
}
