//! How a client's line counts if it is not stored whole.

use super::Grade;
use super::line::{Ending, runs_alone};
use super::run::Run;
use crate::model::record::{Outcome, Record};

/// The label that holds the summary.
pub const LABEL: &str = "tenure.counts_as";

/// Each summary, with its grade and whether an agent is told of it.
const SUMMARIES: [(&str, Grade, bool); 5] = [
    ("pass", Grade::Pass, false),
    ("unknown", Grade::Unknown, false),
    ("unknown test", Grade::Unknown, true),
    ("failure", Grade::Fail, false),
    ("failed test", Grade::Fail, true),
];
const NOTHING: &str = "nothing";

/// How the line counts, in words that give away none of its arguments.
pub fn of(record: &Record, workloads: &[&Record]) -> &'static str {
    let runs = runs_alone(record, workloads);
    let counted = runs.iter().filter(|run| run.counts);
    let worst = counted.map(|run| (run.grade, run.is_notable && run.grade != Grade::Pass)).max();
    let found = SUMMARIES.iter().find(|(_, grade, is_notable)| Some((*grade, *is_notable)) == worst);
    found.map_or(NOTHING, |(summary, ..)| summary)
}

pub(super) fn runs(record: &Record) -> Vec<Run> {
    let summary = record.labels.get(LABEL).map(String::as_str);
    if summary == Some(NOTHING) {
        return Vec::new();
    }
    let (grade, is_notable) = match SUMMARIES.iter().find(|(known, ..)| Some(*known) == summary) {
        Some((_, grade, is_notable)) => (*grade, *is_notable),
        // An earlier release wrote it. A line that needed a shell may have hidden a status.
        None => match Ending::of(record) {
            Ending::Passed if record.command.first().is_some_and(|program| program != "sh") => (Grade::Pass, false),
            _ if record.outcome == Outcome::Succeeded => (Grade::Unknown, false),
            Ending::Unseen => (Grade::Unknown, true),
            _ => (Grade::Fail, true),
        },
    };
    let is_masked = grade == Grade::Unknown && record.outcome != Outcome::Unknown;
    let reason = is_masked.then(|| "the line may hide the status of a command".into());
    vec![Run { is_test: is_notable, is_notable, reason, ..Run::new(record, None, grade) }]
}
