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
mod spans;
mod worktrees;

use serde::{Deserialize, Serialize};

use crate::evidence::{Finished, Halt, Log};
use crate::grade::{Findings, Graded, RowResult, Status};
use crate::stage::{Engine, Sight, Stage};
use crate::standin::Quirk;

pub type Script = fn(&Stage) -> Result<(), Halt>;
type Grader = fn(&Log) -> Graded;

/// Who supervises in a trial.
#[derive(Clone, Copy)]
pub enum Cast {
    Subject,
    StandIn(Quirk),
    /// The user's manager, with this `KillMode=`. Few machines have one, so `--further` leaves these out.
    Systemd(&'static str),
}

/// Whether a trial needs `--browser`, and whether it then needs `--further` too.
#[derive(Clone, Copy, PartialEq)]
pub enum Venue {
    NoBrowser,
    Browser,
    BrowserFurther,
}

pub struct Trial {
    /// The stem of its evidence file.
    pub name: String,
    pub arm: Option<&'static str>,
    pub cast: Cast,
    pub sight: Sight,
    pub script: Script,
    /// It changes the whole machine, so it runs alone and only when asked for by name.
    pub disruptive: bool,
    /// It runs somebody else's program, so only in namespaces of its own and when asked for by name.
    pub isolated: bool,
    pub venue: Venue,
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
            cast: Cast::Subject,
            sight: Sight::Full,
            script,
            disruptive: false,
            isolated: false,
            venue: Venue::NoBrowser,
            opt_in: false,
            rows: Vec::new(),
        }
    }

    fn arm(self, arm: &'static str) -> Self {
        Self { arm: Some(arm), ..self }
    }

    fn stand_in(self, quirk: Quirk) -> Self {
        Self { cast: Cast::StandIn(quirk), ..self }
    }

    fn systemd(self, kill_mode: &'static str) -> Self {
        Self { cast: Cast::Systemd(kill_mode), ..self }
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
    checks::began(log)?;
    let finished = log.last::<Finished>(|_| true)?;
    finished.map(|_| log).ok_or("the trial did not finish".into())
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

/// Which trials a run plays.
#[derive(Clone, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// One scenario (HB-05), the trial of one row (HB-05.control), WT for the worktree rows, or PP for private ports
    #[arg(long, value_name = "ID|all", default_value = "all")]
    pub scenario: String,
    /// Add the further rows, each of which has an arm
    #[arg(long)]
    pub further: bool,
    /// Run only the rows of this arm
    #[arg(long, value_name = "NAME", conflicts_with = "further")]
    pub arm: Option<String>,
    /// Add the rows that play HB-07 in this browser
    #[arg(long, value_name = "NAME")]
    pub browser: Option<Engine>,
}

impl Selection {
    pub fn trials(&self) -> Result<Vec<Trial>, String> {
        let wanted = self.scenario.as_str();
        let names = |row: &Row| {
            let scenario = row.id.split('.').next().unwrap_or_default();
            let in_group = matches!(wanted, "WT" | "PP") && scenario.starts_with(wanted);
            wanted == row.id || wanted == scenario || in_group
        };
        let mut trials = catalogue();
        trials.retain(|trial| (wanted == "all" && !trial.opt_in) || trial.rows.iter().any(names));
        if self.browser.is_none() {
            let named = |trial: &Trial| trial.venue != Venue::NoBrowser && trial.arm == self.arm.as_deref();
            let had_arm = trials.iter().any(named);
            let had_rows = !trials.is_empty();
            trials.retain(|trial| trial.venue == Venue::NoBrowser);
            if had_arm || (had_rows && trials.is_empty()) {
                return Err("these rows need a browser; give --browser chromium, firefox or webkit".into());
            }
        }
        let mut arms: Vec<_> = trials.iter().filter_map(|trial| trial.arm).collect();
        arms.sort_unstable();
        arms.dedup();
        if trials.is_empty() {
            let hint = "give HB-05, HB-06, HB-07, HB-08, WT, PP, a row's id, or all";
            return Err(format!("there is no scenario {wanted}; {hint}"));
        }
        trials.retain(|trial| {
            trial.arm == self.arm.as_deref()
                || (self.further && !trial.disruptive && !trial.isolated && !matches!(trial.cast, Cast::Systemd(_)))
                || (self.arm.is_none() && trial.venue == Venue::Browser)
        });
        match (trials.is_empty(), arms.is_empty()) {
            (false, _) => Ok(trials),
            (true, true) => Err(format!("{wanted} has no arms; leave out --arm")),
            (true, false) => Err(format!("give --arm one of {}", arms.join(", "))),
        }
    }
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

    #[test]
    fn a_browser_adds_the_14_rows_and_the_pinned_ones() {
        let arms = |browser, further| {
            let trials = Selection { scenario: "all".into(), further, arm: None, browser }.trials().unwrap();
            let in_browser = trials.iter().filter(|trial| trial.venue != Venue::NoBrowser);
            Vec::from_iter(in_browser.flat_map(|trial| trial.rows.iter().filter_map(|_| trial.arm)))
        };
        assert!(arms(None, true).is_empty());
        let arms = arms(Some(Engine::Firefox), false);
        let pinned = arms.iter().filter(|arm| arm.ends_with("-pinned")).count();
        assert_eq!((arms.len() - pinned, pinned), (14, 6));
    }

    #[test]
    fn the_worktree_and_private_port_rows_run_only_when_named() {
        let rows = |scenario: &str, further| {
            let trials = Selection { scenario: scenario.into(), further, arm: None, browser: None }.trials().unwrap();
            Vec::from_iter(trials.iter().flat_map(|trial| trial.rows.iter().map(|row| row.id)))
        };
        assert_eq!([rows("all", false).len(), rows("WT", false).len(), rows("WT-01", false).len()], [16, 10, 4]);
        assert_eq!([rows("PP", false).len(), rows("PP-02", false).len()], [8, 4]);
        assert!(rows("all", true).iter().all(|id| id.starts_with("HB-")));
    }

    #[test]
    fn the_wall_clock_is_stepped_only_on_request() {
        let disrupts = |further, arm: Option<&str>| {
            let (scenario, arm) = ("all".to_owned(), arm.map(str::to_owned));
            let trials = Selection { scenario, further, arm, browser: None }.trials().unwrap();
            trials.iter().any(|trial| trial.disruptive)
        };
        assert!(!disrupts(false, None) && !disrupts(true, None));
        assert!(disrupts(false, Some("stepped-clock")));
    }
}
