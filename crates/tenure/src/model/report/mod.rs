//! A session's verdict, from its records and what is live. `docs/report.md` gives the rules.

mod call;
mod grade;
pub(crate) mod junit;
pub(crate) mod line;
mod look_ups;
mod run;
mod spellings;
mod subject;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

pub(crate) use self::grade::Grade;
use self::run::Run;
use self::subject::{PlaceFinder, Subject};
use super::names::{Id, Name, SessionName};
use super::record::{Kind, Outcome, Record};

pub(crate) const NO_RECORDS: &str = "the session has no records";
pub(crate) const ONLY_LOOK_UPS: &str =
    "the session has run nothing that counts: only look-ups, or commands that were not found";

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub session: SessionName,
    pub verdict: Grade,
    pub failed: Vec<Record>,
    pub unknown: Vec<Record>,
    pub running: Vec<Record>,
    pub retained: Vec<Record>,
    /// The passes that were of code which has changed since. They leave the verdict as it is.
    pub stale: Vec<Record>,
    /// Evidence that should be there and is not.
    pub gaps: Vec<String>,
    #[serde(skip)]
    pub passed: Vec<Record>,
    /// Those in `failed` and `unknown` that are no reason to hold an agent back.
    #[serde(skip)]
    pub minor: HashSet<Id>,
}

/// Which runs are judged. The default admits all.
#[derive(Debug, Default)]
pub(crate) struct Filter {
    /// A run must have one of these, if any are given.
    pub names: Vec<Name>,
    /// A run must have all of these.
    pub labels: Vec<(String, String)>,
}

impl Filter {
    pub fn admits(&self, name: Option<&Name>, labels: &BTreeMap<String, String>) -> bool {
        let has_name = self.names.is_empty() || name.is_some_and(|name| self.names.contains(name));
        has_name && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    /// A gap for each part of the filter that matched nothing. `found` has the name of each run that it admitted.
    fn unmatched(&self, found: &HashSet<Option<&Name>>) -> Vec<String> {
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("the label {key}={value}")).collect();
        let mut gaps = Vec::new();
        for name in self.names.iter().filter(|name| !found.contains(&Some(name))) {
            let wanted = [&[format!("the name {name}")], &labels[..]].concat();
            gaps.push(format!("no workload has {}", wanted.join(" and ")));
        }
        if self.names.is_empty() && !labels.is_empty() && found.is_empty() {
            gaps.push(format!("no workload has {}", labels.join(" and ")));
        }
        gaps
    }
}

/// What still counts of one record.
struct Standing {
    grade: Grade,
    reason: Option<String>,
    is_notable: bool,
}

/// Judges the latest run of each subject. `ended` is in the journal's order, newest first.
pub(crate) fn judge(
    session: SessionName,
    mut live: Vec<Record>,
    ended: Vec<Record>,
    mut gaps: Vec<String>,
    filter: &Filter,
    find_place: PlaceFinder<'_>,
) -> Report {
    let has_records = !(live.is_empty() && ended.is_empty());
    let mut runs = runs_by_start(&live, &ended, find_place);
    runs.retain(|(_, run)| filter.admits(run.name.as_ref(), &run.labels));
    live.retain(|record| filter.admits(record.name.as_ref(), &record.labels));

    let mut found: HashSet<_> = live.iter().map(|record| record.name.as_ref()).collect();
    found.extend(runs.iter().filter(|(_, run)| run.counts).map(|(_, run)| run.name.as_ref()));
    let unmatched = filter.unmatched(&found);
    if found.is_empty() && unmatched.is_empty() {
        gaps.push(if has_records { ONLY_LOOK_UPS } else { NO_RECORDS }.into());
    }
    gaps.extend(unmatched);

    let (failed, unknown, running, retained, stale, passed, minor) = Default::default();
    let verdict = Grade::Pass;
    let mut report = Report { session, verdict, failed, unknown, running, retained, stale, gaps, passed, minor };
    let mut latest = HashMap::new();
    for record in live {
        match (record.outcome, record.kind) {
            (Outcome::Running, Kind::Service) => {
                let runs = run::of_workload(&record, Grade::Pass, find_place);
                for subject in runs.into_iter().filter_map(|run| run.subject) {
                    latest.insert(subject, Grade::Pass);
                }
                report.retained.push(record);
            }
            // A repeat that is still running has not made up for a failure yet.
            (Outcome::Running, _) => report.running.push(record),
            _ => report.unknown.push(record),
        }
    }
    let mut standings = standings(runs, latest);
    for (place, record) in ended.into_iter().enumerate() {
        match standings.remove(&place) {
            Some(standing) => report.add(record, standing),
            None if filter.admits(record.name.as_ref(), &record.labels) => report.add_if_not_clean(record),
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
    let mut runs = Vec::new();
    for (place, record) in ended.iter().enumerate() {
        let own = match record.reported_by {
            Some(_) => line::runs(record, &workloads, find_place),
            None => run::of_workload(record, Grade::of(record), find_place),
        };
        runs.extend(own.into_iter().rev().map(|run| (place, run)));
    }
    // The sort is stable, so of two that started in one millisecond the later to end comes first.
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.started));
    runs
}

/// Drops the runs that a later one replaces, and gives each record the worst of those that it has left.
fn standings(runs: Vec<(usize, Run)>, mut latest: HashMap<Subject, Grade>) -> HashMap<usize, Standing> {
    let mut unseen = HashSet::new();
    let mut standings: HashMap<usize, Standing> = HashMap::new();
    for (place, run) in runs {
        let mut standing = Standing { grade: run.grade, reason: run.reason, is_notable: run.is_notable };
        if let Some(subject) = run.subject {
            if latest.contains_key(&subject) {
                continue;
            }
            if !run.is_unseen {
                latest.insert(subject, run.grade);
            } else if !unseen.insert((subject, run.is_notable)) {
                continue;
            }
        }
        if let Some((whole, surely_includes)) = run.part_of
            && run.grade != Grade::Pass
            && latest.get(&whole) == Some(&Grade::Pass)
        {
            if surely_includes {
                continue;
            }
            let reason = "a full run has passed since, but may leave these tests out; run them again";
            standing = Standing { grade: Grade::Unknown, reason: Some(reason.into()), is_notable: false };
        }
        let rank = |standing: &Standing| (standing.grade, standing.is_notable);
        if run.counts && standings.get(&place).is_none_or(|other| rank(other) <= rank(&standing)) {
            standings.insert(place, standing);
        }
    }
    standings
}

impl Report {
    fn add(&mut self, mut record: Record, standing: Standing) {
        if !standing.is_notable {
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

    /// A repeat makes up for an outcome. It does not end the processes that an earlier run may have left.
    fn add_if_not_clean(&mut self, record: Record) {
        let grade = Grade::of_cleanup(&record);
        if record.reported_by.is_none() && grade != Grade::Pass {
            let reason = Some("it has run again since, but processes of this run may be left".into());
            self.add(record, Standing { grade, reason, is_notable: true });
        }
    }
}
