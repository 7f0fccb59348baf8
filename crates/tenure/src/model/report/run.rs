//! The unit that a report judges: one run of one test or command. A record may hold several.

use std::collections::BTreeMap;

use super::Grade;
use super::subject::{PlaceFinder, Subject};
use crate::model::names::Name;
use crate::model::record::{Kind, Record};
use crate::model::shell::steps::{self, Step};
use crate::model::time::Timestamp;

pub(super) struct Run {
    /// `None` if nothing can repeat it.
    pub subject: Option<Subject>,
    /// The run of all the tests that this is a part of, and whether that surely includes it.
    pub part_of: Option<(Subject, bool)>,
    pub started: Timestamp,
    pub grade: Grade,
    /// Its status was not seen, so it replaces no earlier result.
    pub is_unseen: bool,
    /// False if it only makes up for earlier runs, because its record counts under another subject.
    pub counts: bool,
    /// Whether an agent is told of it before it stops, if it has not passed.
    pub is_notable: bool,
    /// Why it has not passed, where the record's outcome does not show that.
    pub reason: Option<String>,
    pub name: Option<Name>,
    pub labels: BTreeMap<String, String>,
}

impl Run {
    pub fn new(record: &Record, subject: Option<Subject>, grade: Grade) -> Self {
        Self {
            subject,
            part_of: None,
            started: record.started,
            grade,
            is_unseen: false,
            counts: true,
            is_notable: true,
            reason: None,
            name: record.name.clone(),
            labels: record.labels.clone(),
        }
    }
}

/// The runs in the record of a workload that Tenure ran. It always counts, whatever its command.
pub(super) fn of_workload(record: &Record, grade: Grade, find_place: PlaceFinder<'_>) -> Vec<Run> {
    // With part of the command missing, a pass of one could hide the failure of another.
    let is_whole = !(record.arguments_omitted || record.shortened || record.command.is_empty());
    let folder = record.cwd.as_deref().unwrap_or_default();
    let mut steps = Vec::new();
    if is_whole && record.kind == Kind::Task {
        steps = steps_of_workload(&record.command, folder);
    }
    let run_of = |step: &Step| Run::new(record, Some(Subject::of_step(record, step)), grade);
    let subject = match &record.name {
        Some(name) => Some(Subject::named(record, name, record.kind, folder, find_place)),
        None if !is_whole => None,
        None if !steps.is_empty() && steps.iter().all(|step| step.status.proven) => {
            return steps.iter().map(run_of).collect();
        }
        None => Some(Subject::verbatim(record)),
    };
    let mut runs = vec![Run::new(record, subject, grade)];
    // With `--ok-codes`, a pass does not show that the command exited with 0.
    if grade == Grade::Pass && record.exit.is_some_and(|exit| exit.status() == 0) {
        for step in steps.iter().filter(|step| step.status.proven) {
            runs.push(Run { counts: false, ..run_of(step) });
        }
    }
    runs
}

/// A `cd` is left out, since it is part of how the commands after it are spelled.
pub(super) fn steps_of_workload(command: &[String], folder: &str) -> Vec<Step> {
    let mut steps = steps::of_command(command, folder);
    steps.retain(|step| step.words[0] != "cd");
    steps
}
