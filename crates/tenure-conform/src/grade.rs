//! Verdicts, and how a row's checks add up to one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::evidence::Halt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Pass,
    Fail,
    /// The scenario was played, and the evidence can't tell.
    Unknown,
    /// The scenario could not be played, or its evidence can't be read.
    Inconclusive,
    NotRun,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "PASS",
            Self::Fail => "FAIL",
            Self::Unknown => "UNKNOWN",
            Self::Inconclusive => "INCONCLUSIVE",
            Self::NotRun => "NOT_RUN",
        })
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

/// What a row's grader found.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub checks: Vec<Check>,
    pub counts: Map<String, Value>,
}

pub type Graded = Result<Findings, Halt>;

impl Findings {
    pub fn check(&mut self, name: &str, holds: bool, detail: impl fmt::Display) {
        let status = if holds { Status::Pass } else { Status::Fail };
        self.add(name, status, detail);
    }

    pub fn unknown(&mut self, name: &str, why: impl fmt::Display) {
        self.add(name, Status::Unknown, why);
    }

    /// A part of the row that needs an operation which the subject lacks.
    pub fn skip(&mut self, name: &str, why: impl fmt::Display) {
        self.add(name, Status::NotRun, why);
    }

    pub fn count(&mut self, name: &str, count: usize) {
        self.counts.insert(name.to_owned(), count.into());
    }

    fn add(&mut self, name: &str, status: Status, detail: impl fmt::Display) {
        let (name, detail) = (name.to_owned(), detail.to_string());
        self.checks.push(Check { name, status, detail });
    }

    /// One failure decides; short of that, one gap in the evidence does.
    pub fn status(&self) -> Status {
        [Status::Fail, Status::Unknown, Status::Pass]
            .into_iter()
            .find(|&status| self.checks.iter().any(|check| check.status == status))
            .unwrap_or(Status::Unknown)
    }
}

/// An element of `results.json`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowResult {
    pub id: String,
    pub arm: Option<String>,
    pub axis: String,
    pub expected: Status,
    pub status: Status,
    pub reason: Option<String>,
    pub observed: Findings,
    /// The file that it was graded from.
    pub evidence: String,
}

impl RowResult {
    pub fn title(&self) -> String {
        match &self.arm {
            Some(arm) => format!("{} [{arm}]", self.id),
            None => self.id.clone(),
        }
    }

    pub fn matches(&self) -> bool {
        self.status == self.expected
    }

    /// Why it has its status, and which checks did not run.
    pub fn summary(&self) -> String {
        let mut parts = Vec::from_iter(self.reason.clone());
        let mut skipped = Vec::new();
        for Check { name, status, detail } in &self.observed.checks {
            match status {
                Status::Fail => parts.push(format!("not true that {name} ({detail})")),
                Status::Unknown if self.status == Status::Unknown => {
                    parts.push(format!("can't tell whether {name} ({detail})"));
                }
                Status::NotRun => skipped.push(format!("not checked whether {name}")),
                _ => {}
            }
        }
        [parts, skipped].concat().join("; ")
    }
}

/// 0 when all rows match, 1 when a verdict differs, else 2.
pub fn exit_code(rows: &[RowResult]) -> u8 {
    let misses = || rows.iter().filter(|row| !row.matches());
    if misses().any(|row| !matches!(row.status, Status::Inconclusive | Status::NotRun)) {
        1
    } else if misses().next().is_some() {
        2
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_outranks_a_gap_and_nothing_checked_is_no_pass() {
        let mut findings = Findings::default();
        findings.skip("lease", "");
        assert_eq!(findings.status(), Status::Unknown);
        findings.check("exit", true, "");
        assert_eq!(findings.status(), Status::Pass);
        findings.unknown("inventory", "");
        assert_eq!(findings.status(), Status::Unknown);
        findings.check("probes", false, "");
        assert_eq!(findings.status(), Status::Fail);
    }
}
