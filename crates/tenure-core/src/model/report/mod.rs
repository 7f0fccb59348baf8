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
mod runs;
mod spellings;
mod standing;
mod stash;
mod subject;
pub mod summary;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashSet;

use serde::Serialize;

pub use self::call::SWITCHES;
pub use self::filter::Filter;
pub use self::grade::Grade;
pub use self::runs::Records;
use self::runs::Runs;
use self::standing::{Standing, Standings};
use self::subject::{Inputs, PlaceFinder};
use super::labels;
use super::names::{Id, SessionName};
use super::record::{Kind, Outcome, Process, Record};

pub const NO_RECORDS: &str = "the session has no records";
pub const ONLY_LOOK_UPS: &str =
    "the session has run nothing that counts: only look-ups, or commands that were not found";
const LOST_RECORDS: &str = "the journal has dropped some of the session's records while they were being read";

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
    /// See [`Filter::omits_passes`].
    #[serde(skip)]
    pub passed: Vec<Record>,
    #[serde(skip)]
    pub passed_count: usize,
    /// Those in `failed` and `unknown` that are no reason to hold an agent back.
    #[serde(skip)]
    pub minor: HashSet<Id>,
}

/// Says why a pass that was bound to a service no longer stands for the code on disk.
pub(crate) type StaleFinder<'a> = &'a mut dyn FnMut(&Record) -> Option<String>;

/// Why a record may have to be read again, whatever its runs come to.
#[derive(Clone, Copy, Default)]
struct Flags {
    is_bound: bool,
    may_have_left_processes: bool,
}

/// Judges the latest run of each subject.
pub fn judge(
    session: SessionName,
    mut live: Vec<Record>,
    ended: &dyn Records,
    gaps: Vec<String>,
    filter: &Filter,
    find_place: PlaceFinder<'_>,
    why_stale: StaleFinder<'_>,
) -> Report {
    live.retain(|record| !labels::is_left_out_of_reports(record));
    let is_admitted = |record: &Record| filter.admits(record.name.as_ref(), &record.labels);
    let (mut has_records, mut flags) = (!live.is_empty(), vec![Flags::default(); ended.count()]);
    let runs = Runs::of(&live, ended, find_place, |index, record| {
        has_records |= record.ended.is_some() && filter.is_in_period(record);
        let is_unclean = record.reported_by.is_none() && Grade::of_cleanup(record) != Grade::Pass;
        let may_have_left_processes = is_unclean && filter.is_in_period(record) && is_admitted(record);
        flags[index] = Flags { is_bound: !record.attribution.is_empty(), may_have_left_processes };
    });

    let mut report = Report::new(session, gaps);
    let (mut found, mut live_services) = (HashSet::new(), Vec::new());
    for record in live.iter().filter(|record| is_admitted(record)).cloned() {
        found.insert(filter.own_name(record.name.as_ref()));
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
    let selected = filter.select(&runs);
    let mut standings = Standings::new(ended.count(), &live_services);
    runs.each(|number, index, _, run| {
        if selected.as_ref().is_none_or(|selected| selected.get(number) == Some(&true)) {
            if run.counts {
                found.insert(filter.own_name(run.name.as_ref()));
            }
            standings.add(index, run);
        }
    });
    let unmatched = filter.unmatched(&found);
    if found.is_empty() && unmatched.is_empty() {
        report.gaps.push(if has_records { ONLY_LOOK_UPS } else { NO_RECORDS }.into());
    }
    report.gaps.extend(unmatched);

    for ((index, standing), flags) in (0..).zip(standings.into_all()).zip(flags) {
        let has_passed = standing.as_ref().is_some_and(|standing| standing.grade == Grade::Pass);
        report.passed_count += usize::from(has_passed);
        let is_listed = match &standing {
            Some(_) if has_passed => flags.is_bound || !filter.omits_passes,
            Some(_) => true,
            None => flags.may_have_left_processes,
        };
        if !is_listed {
            continue;
        }
        let Some(record) = runs.record(index).map(Cow::into_owned) else { continue };
        if has_passed
            && flags.is_bound
            && let Some(reason) = why_stale(&record)
        {
            report.stale.push(Record { reason: Some(reason), ..record.clone() });
        }
        match standing {
            Some(_) if has_passed && filter.omits_passes => {}
            Some(standing) => report.add(record, standing),
            None => report.add_unclean(record),
        }
    }
    if runs.has_lost_records() {
        report.gaps.push(LOST_RECORDS.into());
    }
    if !report.failed.is_empty() {
        report.verdict = Grade::Fail;
    } else if !(report.unknown.is_empty() && report.running.is_empty() && report.gaps.is_empty()) {
        report.verdict = Grade::Unknown;
    }
    report
}

impl Report {
    fn new(session: SessionName, gaps: Vec<String>) -> Self {
        Self {
            session,
            verdict: Grade::Pass,
            failed: Vec::new(),
            unknown: Vec::new(),
            running: Vec::new(),
            retained: Vec::new(),
            stale: Vec::new(),
            left_running: Vec::new(),
            gaps,
            passed: Vec::new(),
            passed_count: 0,
            minor: HashSet::new(),
        }
    }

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
    fn add_unclean(&mut self, record: Record) {
        let reason = Some("it has run again since, but processes of this run may be left".into());
        let standing = Standing { grade: Grade::of_cleanup(&record), reason, is_notable: true };
        self.add(record, standing);
    }
}
