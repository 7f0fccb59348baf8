//! The unit that a report judges: one run of one test or command. A record may hold several.

use std::collections::{BTreeMap, BTreeSet};

use super::stash::Stash;
use super::subject::{Inputs, PlaceFinder, Subject};
use super::{Grade, folders, related, spellings};
use crate::model::names::{Name, SessionName};
use crate::model::record::{Kind, Record};
use crate::model::shell::steps::{self, Step};
use crate::model::time::Timestamp;

pub(super) struct Run {
    /// `None` if nothing can repeat it.
    pub subject: Option<Subject>,
    /// The services that it was bound to. Only a run with all of them is a repeat.
    pub services: BTreeSet<Name>,
    /// Each run of more tests that this is a part of, and whether that surely includes it.
    pub part_of: Vec<(Subject, bool)>,
    pub runner: Option<Runner>,
    /// It is a test or a build, or Tenure was to run it.
    pub is_test: bool,
    pub is_chore: bool,
    pub stash: Option<Stash>,
    /// A client ran it without Tenure.
    pub is_the_clients: bool,
    pub started: Timestamp,
    pub grade: Grade,
    /// Its status was not seen, so it replaces no earlier result.
    pub is_unseen: bool,
    /// False if it only replaces earlier runs, because its record counts under another subject.
    pub counts: bool,
    /// Whether an agent is told of it before it stops, if it has not passed.
    pub is_notable: bool,
    /// Why it has not passed, where the record's outcome does not show that.
    pub reason: Option<String>,
    pub name: Option<Name>,
    pub labels: BTreeMap<String, String>,
}

/// What ran a test, and where.
pub(super) struct Runner {
    pub session: SessionName,
    pub program: String,
    pub folder: String,
    /// The run chose tests by their names, so its pass says little about the others.
    pub picks_by_name: bool,
}

impl Run {
    pub fn new(record: &Record, subject: Option<Subject>, grade: Grade) -> Self {
        Self {
            subject,
            services: BTreeSet::new(),
            part_of: Vec::new(),
            runner: None,
            is_test: true,
            is_chore: false,
            stash: None,
            is_the_clients: false,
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

    pub fn of_step(record: &Record, step: &Step, grade: Grade) -> Self {
        let (words, folder) = spellings::canonical(&step.words, &step.folder);
        let folder = folders::real(record, folder);
        let subject = |words: &[&str]| Subject::command(record, &step.inputs, words, &folder);
        let mut run = Self::new(record, Some(subject(&words)), grade);
        for whole in related::wholes(&words) {
            run.part_of.push((subject(&whole.words), whole.surely_includes));
        }
        if let Some(program) = related::runner(&words) {
            let picks_by_name = run.part_of.iter().any(|(_, surely_includes)| *surely_includes);
            run.runner = Some(Runner { session: record.session.clone(), program, folder, picks_by_name });
        }
        run
    }
}

/// The runs in the record of a workload that Tenure ran. It always counts, whatever its command.
/// `inputs` are those that a client's line shows; the record has none.
pub(super) fn of_workload(record: &Record, grade: Grade, inputs: &Inputs, find_place: PlaceFinder<'_>) -> Vec<Run> {
    // With part of the command missing, a pass of one could hide the failure of another.
    let is_whole = !(record.arguments_omitted || record.shortened || record.command.is_empty());
    let folder = record.cwd.as_deref().unwrap_or_default();
    let mut steps = Vec::new();
    if is_whole && record.kind == Kind::Task {
        steps = steps_of_workload(&record.command, folder, inputs);
    }
    let services: BTreeSet<Name> = record.attribution.iter().map(|service| service.name.clone()).collect();
    let run_of = |step: &Step| Run { services: services.clone(), ..Run::of_step(record, step, grade) };
    let own = match &record.name {
        Some(name) => Run::new(record, Some(Subject::named(record, name, record.kind, folder, find_place)), grade),
        None if !is_whole => Run::new(record, None, grade),
        None if !steps.is_empty() && steps.iter().all(|step| step.status.proven) => {
            return steps.iter().map(run_of).collect();
        }
        None => Run { services: services.clone(), ..Run::new(record, Some(Subject::verbatim(record, inputs)), grade) },
    };
    let mut runs = vec![own];
    // With `--ok-codes`, a pass does not show that the command exited with 0.
    if grade == Grade::Pass && record.exit.is_some_and(|exit| exit.status() == 0) {
        for step in steps.iter().filter(|step| step.status.proven) {
            runs.push(Run { counts: false, ..run_of(step) });
        }
    }
    runs
}

/// A `cd` is left out, since it is part of how the commands after it are spelled. There are no steps if
/// one may have failed unnoticed, since their folder is not known then.
pub(super) fn steps_of_workload(command: &[String], folder: &str, inputs: &Inputs) -> Vec<Step> {
    let mut steps = Vec::new();
    for mut step in steps::of_command(command, folder) {
        if step.words[0] != "cd" {
            step.inputs = inputs.clone().into_iter().chain(step.inputs).collect();
            steps.push(step);
        } else if !step.status.proven {
            return Vec::new();
        }
    }
    steps
}
