//! The catalogue. Each scenario's file holds its trials: a script that plays it, and rows that
//! grade what the script wrote down. A new scenario is a new file and a line in [`catalogue`].
//!
//! A sensitivity row has the script and the grader of the row that it vouches for. Only the
//! supervisor, the client or the observer's sight differs.

mod agents;
mod browsers;
mod checks;
mod completion;
mod expiry;
mod leaders;
mod leases;
mod ports;
mod private_ports;
mod restarts;
mod selection;
mod spans;
mod test_runs;
mod worktrees;

pub use selection::Selection;

use crate::evidence::{Finished, Halt, Log};
use crate::grade::{Findings, Graded, RowResult, Status};
use crate::stage::{Sight, Stage};
use crate::standin::Quirk;

pub type Script = fn(&Stage) -> Result<(), Halt>;
type Grader = fn(&Log) -> Graded;

/// Who supervises in a trial.
#[derive(Clone, Copy)]
pub enum Supervisor {
    Subject,
    StandIn(Quirk),
    /// The user's manager, with this `KillMode=`. Few machines have one, so `--further` leaves these out.
    Systemd(&'static str),
}

/// Whether a trial needs `--browser`, and whether it then needs `--further` too.
#[derive(Clone, Copy, PartialEq)]
pub enum BrowserNeed {
    No,
    Yes,
    WithFurther,
}

pub struct Trial {
    /// The stem of its evidence file.
    pub name: String,
    pub arm: Option<&'static str>,
    pub supervisor: Supervisor,
    pub sight: Sight,
    pub script: Script,
    /// It changes the whole machine, so it runs alone and only when asked for by name.
    pub disruptive: bool,
    /// It runs somebody else's program, so only in namespaces of its own and when asked for by name.
    pub isolated: bool,
    pub browser: BrowserNeed,
    /// It runs only when `--scenario` names it, so an adapter without its operations still exits 0 on `all`.
    opt_in: bool,
    rows: Vec<Row>,
}

struct Row {
    id: &'static str,
    expected: Status,
    grader: Grader,
}

impl Trial {
    fn new(script: Script) -> Self {
        Self {
            name: String::new(),
            arm: None,
            supervisor: Supervisor::Subject,
            sight: Sight::Full,
            script,
            disruptive: false,
            isolated: false,
            browser: BrowserNeed::No,
            opt_in: false,
            rows: Vec::new(),
        }
    }

    fn arm(self, arm: &'static str) -> Self {
        Self { arm: Some(arm), ..self }
    }

    fn stand_in(self, quirk: Quirk) -> Self {
        Self { supervisor: Supervisor::StandIn(quirk), ..self }
    }

    fn systemd(self, kill_mode: &'static str) -> Self {
        Self { supervisor: Supervisor::Systemd(kill_mode), ..self }
    }

    fn sight(self, sight: Sight) -> Self {
        Self { sight, ..self }
    }

    fn disruptive(self) -> Self {
        Self { disruptive: true, ..self }
    }

    fn isolated(self) -> Self {
        Self { isolated: true, ..self }
    }

    fn opt_in(self) -> Self {
        Self { opt_in: true, ..self }
    }

    /// Adds a row. The first names the trial, together with its arm.
    fn row(mut self, id: &'static str, expected: Status, grader: Grader) -> Self {
        if self.rows.is_empty() {
            self.name = self.arm.map_or(id.to_owned(), |arm| format!("{id}.{arm}"));
        }
        self.rows.push(Row { id, expected, grader });
        self
    }

    /// Where its evidence is, within a run's folder.
    pub fn evidence_path(&self) -> String {
        format!("evidence/{}.jsonl", self.name)
    }

    pub fn grade(&self, log: Result<&Log, &Halt>) -> Vec<RowResult> {
        let log = log.map_err(Halt::clone).and_then(finished);
        let grade = |row: &Row| {
            let (status, reason, observed) = match log.clone().and_then(row.grader) {
                Ok(findings) => (findings.status(), None, findings),
                Err(Halt::NotRun(why)) => (Status::NotRun, Some(why), Findings::default()),
                Err(Halt::Inconclusive(why)) => (Status::Inconclusive, Some(why), Findings::default()),
            };
            RowResult {
                id: row.id.to_owned(),
                arm: self.arm.map(str::to_owned),
                axis: row.id.split(['.', '-']).nth(2).unwrap_or_default().to_owned(),
                expected: row.expected,
                status,
                reason,
                observed,
                evidence: self.evidence_path(),
            }
        };
        self.rows.iter().map(grade).collect()
    }
}

/// Only a script that ran to its end is graded.
fn finished(log: &Log) -> Result<&Log, Halt> {
    if let Some(halt) = log.last::<Halt>(|_| true)? {
        return Err(halt.what);
    }
    log.began()?;
    log.last::<Finished>(|_| true)?.ok_or("the trial did not finish")?;
    Ok(log)
}

/// In the order of the results, which within the 16 rows also starts the longest trials first.
pub fn catalogue() -> Vec<Trial> {
    let scenarios = [
        ports::trials(),
        expiry::trials(),
        restarts::trials(),
        completion::trials(),
        leases::trials(),
        leaders::trials(),
        agents::trials(),
        browsers::trials(),
        spans::trials(),
        worktrees::trials(),
        private_ports::trials(),
    ];
    let mut trials: Vec<_> = scenarios.into_iter().flatten().collect();
    trials.sort_by_key(|trial| trial.arm.is_some());
    trials
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_trials_share_an_evidence_file() {
        let names: std::collections::HashSet<_> = catalogue().into_iter().map(|t| t.name).collect();
        assert_eq!(names.len(), catalogue().len());
    }

    #[test]
    fn no_row_has_a_verdict_without_evidence() {
        let finished = r#"{"ms": 1, "kind": "finished"}"#;
        let misshapen = format!("{{\"ms\": 0, \"kind\": \"began\"}}\n{finished}");
        for text in ["", "{\"ms\": 1, \"ki", finished, &misshapen] {
            let log = Log::parse(text);
            for row in catalogue().iter().flat_map(|t| t.grade(log.as_ref())) {
                assert_eq!(row.status, Status::Inconclusive, "{} on {text}", row.title());
                assert!(row.reason.is_some());
            }
        }
    }
}
