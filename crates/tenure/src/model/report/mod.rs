//! A session's truth, from its records and what is live.

use std::collections::HashSet;

use serde::Serialize;

use super::attribution::Acceptance;
use super::names::{Name, SessionName};
use super::record::{CleanupState, Kind, Outcome, Record};

pub(crate) const NO_RECORDS: &str = "the session has no records";

/// Ordered so that the greatest of several is the grade of them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grade {
    Pass,
    Unknown,
    Fail,
}

impl Grade {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Unknown => 2,
        }
    }

    /// The grade of a workload that has ended.
    pub fn of(record: &Record) -> Self {
        let outcome = match record.outcome {
            // Only its status was reported. What it left behind belongs to the workload round it.
            Outcome::Succeeded if record.reported_by.is_some() => return Self::Pass,
            // A command can succeed and still leave Tenure without the evidence for a pass.
            Outcome::Succeeded if record.tenure_exit != record.exit.map(|exit| exit.status()) => Self::Unknown,
            Outcome::Succeeded => Self::Pass,
            Outcome::Stopped | Outcome::Expired if record.kind == Kind::Service => Self::Pass,
            Outcome::Running | Outcome::Unknown => Self::Unknown,
            Outcome::Failed
            | Outcome::TimedOut
            | Outcome::Interrupted
            | Outcome::Stopped
            | Outcome::Expired
            | Outcome::OutOfMemory
            | Outcome::NotStarted => Self::Fail,
        };
        let attribution = record.attribution.iter().map(|service| match service.verdict {
            Acceptance::Accepted => Self::Pass,
            Acceptance::Rejected => Self::Fail,
            Acceptance::Unknown => Self::Unknown,
        });
        attribution.fold(outcome, Self::max).max(match record.cleanup.as_ref().map(|cleanup| cleanup.state) {
            Some(CleanupState::Clean) => Self::Pass,
            Some(CleanupState::Survivors) => Self::Fail,
            Some(CleanupState::Unknown) | None => Self::Unknown,
        })
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub session: SessionName,
    pub verdict: Grade,
    pub failed: Vec<Record>,
    pub unknown: Vec<Record>,
    pub running: Vec<Record>,
    pub retained: Vec<Record>,
    /// Evidence that should be there and is not.
    pub gaps: Vec<String>,
    #[serde(skip)]
    pub passed: usize,
}

/// What makes a later run a repeat of an earlier one.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Named(SessionName, Name, bool),
    Command(SessionName, Vec<String>, Option<String>),
}

fn subject(record: &Record) -> Option<Subject> {
    let session = record.session.clone();
    match &record.name {
        Some(name) => Some(Subject::Named(session, name.clone(), record.kind == Kind::Service)),
        // With part of the command missing, a pass of one could hide the failure of another.
        None if record.arguments_omitted || record.shortened || record.command.is_empty() => None,
        None => Some(Subject::Command(session, record.command.clone(), record.cwd.clone())),
    }
}

/// Judges the latest run of each subject. `ended` is newest first.
pub(crate) fn judge(session: SessionName, live: Vec<Record>, ended: Vec<Record>, gaps: Vec<String>) -> Report {
    let (failed, unknown, running, retained) = Default::default();
    let mut report = Report { session, verdict: Grade::Pass, failed, unknown, running, retained, gaps, passed: 0 };
    if live.is_empty() && ended.is_empty() {
        report.gaps.push(NO_RECORDS.into());
    }
    let mut seen = HashSet::new();
    for record in live {
        match (record.outcome, record.kind) {
            (Outcome::Running, Kind::Service) => {
                seen.extend(subject(&record));
                report.retained.push(record);
            }
            // A repeat that is still running has not made up for a failure yet.
            (Outcome::Running, _) => report.running.push(record),
            _ => report.unknown.push(record),
        }
    }
    for record in ended.into_iter().filter(|record| subject(record).is_none_or(|subject| seen.insert(subject))) {
        match Grade::of(&record) {
            Grade::Pass => report.passed += 1,
            Grade::Unknown => report.unknown.push(record),
            Grade::Fail => report.failed.push(record),
        }
    }
    if !report.failed.is_empty() {
        report.verdict = Grade::Fail;
    } else if !(report.unknown.is_empty() && report.running.is_empty() && report.gaps.is_empty()) {
        report.verdict = Grade::Unknown;
    }
    report
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    fn verdict(live: &[Record], ended: &[Record]) -> Grade {
        judge("a".parse().unwrap(), live.to_vec(), ended.to_vec(), Vec::new()).verdict
    }

    #[test]
    fn only_the_latest_run_of_a_name_counts() {
        let (pass, fail) = (Record::sample("unit", Succeeded), Record::sample("unit", Failed));
        assert_eq!(verdict(&[], &[pass.clone(), fail.clone()]), Grade::Pass);
        assert_eq!(verdict(&[], &[fail.clone(), pass]), Grade::Fail);
        assert_eq!(verdict(&[], &[Record::sample("lint", Succeeded), fail]), Grade::Fail);
    }

    #[test]
    fn missing_evidence_is_never_a_pass() {
        let pass = Record::sample("unit", Succeeded);
        assert_eq!(verdict(&[], &[]), Grade::Unknown);
        assert_eq!(verdict(&[Record::sample("e2e", Running)], std::slice::from_ref(&pass)), Grade::Unknown);
        assert_eq!(verdict(&[], &[Record { cleanup: None, ..pass.clone() }]), Grade::Unknown);
        assert_eq!(judge(pass.session.clone(), vec![], vec![pass], vec!["lost".into()]).verdict, Grade::Unknown);
    }

    #[test]
    fn a_command_without_its_arguments_makes_up_for_no_other() {
        let npm =
            |outcome| Record { command: vec!["npm".into()], arguments_omitted: true, ..Record::sample("", outcome) };
        assert_eq!(verdict(&[], &[npm(Succeeded), npm(Failed)]), Grade::Fail);
    }

    #[test]
    fn a_stop_fails_a_task_and_not_a_service() {
        let service = |outcome| Record { kind: Kind::Service, ..Record::sample("web", outcome) };
        assert_eq!(verdict(&[], &[Record::sample("web", Stopped)]), Grade::Fail);
        assert_eq!(verdict(&[], &[service(Stopped)]), Grade::Pass);
        assert_eq!(verdict(&[service(Running)], &[service(Failed)]), Grade::Pass);
    }
}
