//! A session's verdict, from its records and what is live. `docs/reference/report.md` gives the rules.

mod call;
mod filter;
pub mod folders;
mod grade;
pub mod junit;
pub mod line;
mod look_ups;
pub mod not_found;
mod related;
mod run;
mod spellings;
mod standing;
mod stash;
mod subject;
pub mod summary;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use serde::Serialize;

pub use self::filter::Filter;
pub use self::grade::Grade;
use self::run::Run;
use self::standing::Standing;
use self::subject::{Inputs, PlaceFinder};
use super::labels;
use super::names::{Id, SessionName};
use super::record::{Kind, Outcome, Process, Record};

pub const NO_RECORDS: &str = "the session has no records";
pub const ONLY_LOOK_UPS: &str =
    "the session has run nothing that counts: only look-ups, or commands that were not found";

#[derive(Debug, Serialize)]
pub struct Report {
    pub session: SessionName,
    pub verdict: Grade,
    pub failed: Vec<Record>,
    pub unknown: Vec<Record>,
    pub running: Vec<Record>,
    pub retained: Vec<Record>,
    /// The passes that were of code which has changed since. They leave the verdict as it is.
    pub stale: Vec<Record>,
    /// What the session's shell commands have left in the background with no lease. It leaves the verdict as it is.
    pub left_running: Vec<Process>,
    /// Evidence that should be there and is not.
    pub gaps: Vec<String>,
    #[serde(skip)]
    pub passed: Vec<Record>,
    /// Those in `failed` and `unknown` that are no reason to hold an agent back.
    #[serde(skip)]
    pub minor: HashSet<Id>,
}

/// Judges the latest run of each subject. `ended` is in the journal's order, newest first.
/// After those it may have a client's commands that began and have no end.
pub fn judge(
    session: SessionName,
    mut live: Vec<Record>,
    mut ended: Vec<Record>,
    mut gaps: Vec<String>,
    filter: &Filter,
    find_place: PlaceFinder<'_>,
) -> Report {
    live.retain(|record| !labels::is_left_out_of_reports(record));
    ended.retain(|record| !labels::is_left_out_of_reports(record));
    let is_in_journal = |record: &Record| record.ended.is_some() && filter.is_in_period(record);
    let has_records = !live.is_empty() || ended.iter().any(is_in_journal);
    let runs = filter.select(runs_by_start(&live, &ended, find_place), &ended);
    live.retain(|record| filter.admits(record.name.as_ref(), &record.labels));

    let mut found: HashSet<_> = live.iter().map(|record| record.name.as_ref()).collect();
    found.extend(runs.iter().filter(|(_, run)| run.counts).map(|(_, run)| run.name.as_ref()));
    let unmatched = filter.unmatched(&found);
    if found.is_empty() && unmatched.is_empty() {
        gaps.push(if has_records { ONLY_LOOK_UPS } else { NO_RECORDS }.into());
    }
    gaps.extend(unmatched);

    let (failed, unknown, running, retained, stale, left_running, passed, minor) = Default::default();
    let verdict = Grade::Pass;
    let mut report =
        Report { session, verdict, failed, unknown, running, retained, stale, left_running, gaps, passed, minor };
    let mut live_services = Vec::new();
    for record in live {
        match (record.outcome, record.kind) {
            (Outcome::Running, Kind::Service) => {
                let runs = run::of_workload(&record, Grade::Pass, &Inputs::new(), find_place);
                live_services.extend(runs.into_iter().filter_map(|run| run.subject));
                report.retained.push(record);
            }
            // A repeat that is still running has not made up for a failure yet.
            (Outcome::Running, _) => report.running.push(record),
            _ => report.unknown.push(record),
        }
    }
    let mut standings = standing::of_records(runs, live_services);
    for (place, record) in ended.into_iter().enumerate() {
        match standings.remove(&place) {
            Some(standing) => report.add(record, standing),
            None if filter.is_in_period(&record) && filter.admits(record.name.as_ref(), &record.labels) => {
                report.add_if_not_clean(record)
            }
            None => {}
        }
    }
    if !report.failed.is_empty() {
        report.verdict = Grade::Fail;
    } else if !(report.unknown.is_empty() && report.running.is_empty() && report.gaps.is_empty()) {
        report.verdict = Grade::Unknown;
    }
    report
}

/// The runs in `ended`, each with its record's place there. The latest to start comes first.
fn runs_by_start(live: &[Record], ended: &[Record], find_place: PlaceFinder<'_>) -> Vec<(usize, Run)> {
    let mut workloads: Vec<&Record> = live.iter().chain(ended).filter(|record| record.reported_by.is_none()).collect();
    workloads.sort_by_key(|workload| workload.started);
    let mut inputs = HashMap::new();
    for record in ended.iter().filter(|record| record.reported_by.is_some()) {
        inputs.extend(line::inputs_of_calls(record, &workloads));
    }
    let mut runs = Vec::new();
    for (place, record) in ended.iter().enumerate() {
        let mut own = match record.reported_by {
            Some(_) => line::runs(record, &workloads, find_place),
            None => {
                run::of_workload(record, Grade::of(record), &inputs.remove(&record.id).unwrap_or_default(), find_place)
            }
        };
        if record.reported_by.is_some() && record.ended.is_none() {
            // It may have been denied, and never run. So only a test counts, which is likely to be run again.
            own.retain(|run| run.counts && run.is_test);
            for run in &mut own {
                run.is_notable = false;
            }
        }
        runs.extend(own.into_iter().rev().map(|run| (place, run)));
    }
    // The sort is stable, so of two that started in one millisecond the later to end comes first.
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.started));
    stash::doubt_passes(&mut runs, ended, find_place);
    runs
}

impl Report {
    fn add(&mut self, mut record: Record, standing: Standing) {
        if !standing.is_notable && (record.reported_by.is_some() || record.is_clean()) {
            self.minor.insert(record.id.clone());
        }
        if let Some(reason) = standing.reason {
            let how = record.reason.take().or(record.exit.map(|exit| exit.to_string()));
            record.reason = Some(how.map_or(reason.clone(), |how| format!("{how}; {reason}")));
        }
        match standing.grade {
            Grade::Pass => self.passed.push(record),
            Grade::Unknown => self.unknown.push(record),
            Grade::Fail => self.failed.push(record),
        }
    }

    /// A repeat replaces an earlier run's outcome, but does not end the processes that the earlier run may have left.
    fn add_if_not_clean(&mut self, record: Record) {
        let grade = Grade::of_cleanup(&record);
        if record.reported_by.is_none() && grade != Grade::Pass {
            let reason = Some("it has run again since, but processes of this run may be left".into());
            self.add(record, Standing { grade, reason, is_notable: true });
        }
    }
}
