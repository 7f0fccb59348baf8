//! What a shell line that a client reported shows about the commands in it.

use std::borrow::Cow;

use super::call::Call;
use super::run::{self, Run};
use super::stash::Stash;
use super::subject::{self, Inputs, PlaceFinder, Subject};
use super::{Grade, folders, look_ups, not_found, spellings, summary};
use crate::model::names::Id;
use crate::model::place::Place;
use crate::model::record::{Kind, Outcome, Record};
use crate::model::shell::folder::{Folders, Found};
use crate::model::shell::steps::{self, LOOP_VARIABLE, PIPE, Step};
use crate::model::text::{clip, shell_line};

const MASKED: &str = "has a masked status; run it alone";
const SHARED: &str = "may have passed, since another command can give this status; run it alone";
const WITH_REPORT: &str = "or `tenure report` failed; run them apart";
/// The status of a command that wrote to a pipe whose reader had left.
const BROKEN_PIPE: u32 = 141;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Passed,
    /// With a status, which only some of its commands can have given it.
    Failed(u32),
    /// It timed out, was interrupted or failed without a status, in any of its commands.
    CutShort,
    Unseen,
}

impl Ending {
    pub fn of(record: &Record) -> Self {
        match (record.outcome, record.exit.map(|exit| exit.status())) {
            (Outcome::Succeeded, Some(_)) => Self::Passed,
            // Claude Code takes a 1 for no failure if the line ends in `grep` or the like. An earlier
            // command may have given it, as in `npm test && grep x log`.
            (Outcome::Succeeded, None) => Self::Failed(1),
            (Outcome::Failed, Some(status)) => Self::Failed(status),
            (Outcome::Unknown | Outcome::Running, _) => Self::Unseen,
            _ => Self::CutShort,
        }
    }
}

/// A step and, if it is a call of Tenure, the record that it left.
struct Part<'a> {
    step: &'a Step,
    call: Option<Call<'a>>,
    recorded: Option<&'a Record>,
}

impl Part<'_> {
    fn has(&self, workload: &Record) -> bool {
        self.recorded.is_some_and(|own| own.id == workload.id)
    }

    /// Whether its workload failed before `line` ended. A service may well fail later.
    fn has_failed(&self, line: &Record) -> bool {
        let ended_in_time = |workload: &Record| workload.ended.is_some() && workload.ended <= line.ended;
        self.recorded.is_some_and(|workload| ended_in_time(workload) && workload.tenure_exit != Some(0))
    }
}

/// Pairs each call of Tenure with its record. `workloads` are those that Tenure ran, by their start.
fn parts<'a>(record: &Record, steps: &'a [Step], workloads: &[&'a Record]) -> Vec<Part<'a>> {
    let ending = Ending::of(record);
    let mut during = &workloads[workloads.partition_point(|workload| workload.started < record.started)..];
    // A command in the background may start after its line has returned.
    if ending != Ending::Unseen {
        during = &during[..during.partition_point(|workload| Some(workload.started) <= record.ended)];
    }
    // The line is read from its end, so that of two equal calls the later one gets the later record.
    let mut parts: Vec<Part<'_>> = Vec::new();
    for step in steps.iter().rev() {
        let call = Call::of(&step.words);
        let mut recorded = None;
        if let Some(call) = &call {
            let candidates = during.iter().copied().filter(|workload| call.may_have_left(workload));
            let is_free = |workload: &&Record| !parts.iter().any(|part| part.has(workload));
            // Without an end to the line, the last of them may be that of a much later call.
            if ending != Ending::Unseen {
                recorded = candidates.clone().rfind(is_free);
            }
            recorded = recorded.or(candidates.clone().next());
        }
        parts.push(Part { step, call, recorded });
    }
    parts.reverse();
    // A record that does not fit the line's status is that of another call.
    let may_have_failed = |part: &Part<'_>| part.recorded.is_none() || part.has_failed(record);
    let is_explained = parts.iter().any(|part| part.step.status.blamed && may_have_failed(part));
    for part in &mut parts {
        let fits = match ending {
            Ending::Passed => !(part.step.status.proven && part.has_failed(record)),
            Ending::Failed(_) => is_explained || !part.step.status.blamed,
            Ending::CutShort | Ending::Unseen => true,
        };
        if !fits {
            part.recorded = None;
        }
    }
    parts
}

/// Those of the `later` workloads that the line may be paired with. They are in the order of their starts, from the line's on.
pub(super) fn possible_workloads<'a>(
    record: &Record,
    later: impl Iterator<Item = Cow<'a, Record>>,
) -> Vec<Cow<'a, Record>> {
    let (steps, has_end) = (steps_of(record), Ending::of(record) != Ending::Unseen);
    let mut calls: Vec<_> = steps.iter().filter_map(|step| Call::of(&step.words)).collect();
    calls.retain(|call| !matches!(call, Call::Report | Call::Other));
    let mut possible = Vec::new();
    for workload in later {
        if calls.is_empty() || (has_end && Some(workload.started) > record.ended) {
            break;
        }
        if !calls.iter().any(|call| call.may_have_left(&workload)) {
            continue;
        }
        // A call in a line with no end gets the first that fits.
        calls.retain(|call| has_end || !call.may_have_left(&workload));
        possible.push(workload);
    }
    possible
}

pub fn steps_of(record: &Record) -> Vec<Step> {
    steps_in(record, &folders::of(record))
}

pub(super) fn steps_in(record: &Record, folders: &Folders) -> Vec<Step> {
    // Claude Code runs a line as `eval LINE && pwd`, and Bash ignores `set -e` on the left of `&&`.
    let may_ignore_errexit = record.reported_by.as_deref() == Some("claude");
    steps::of_line(&record.command, record.cwd.as_deref().unwrap_or_default(), folders, may_ignore_errexit)
}

/// A record's command as it was typed: a client's line is shown without the `sh -c` around it.
pub fn as_typed(record: &Record) -> String {
    match &record.command[..] {
        [shell, flag, line] if record.reported_by.is_some() && shell == "sh" && flag == "-c" => line.clone(),
        command if record.arguments_omitted => format!("{} …", shell_line(command)),
        command => shell_line(command),
    }
}

/// The runs in a reported line. Look-ups have none, and nor have calls that are among `workloads`.
pub(super) fn runs(record: &Record, workloads: &[&Record], find_place: PlaceFinder<'_>) -> Vec<Run> {
    if record.arguments_omitted || record.shortened {
        return summary::runs(record);
    }
    let steps = steps_of(record);
    let missing = record.labels.get(not_found::LABEL).filter(|label| not_found::is_true_of_all(label, &steps));
    let parts = parts(record, &steps, workloads);
    let ending = Ending::of(record);
    let is_blamed_report = |part: &Part<'_>| part.step.status.blamed && matches!(part.call, Some(Call::Report));
    let may_be_the_report = matches!(ending, Ending::Failed(1 | 2)) && parts.iter().any(is_blamed_report);
    let is_shared = matches!(ending, Ending::Failed(status) if has_harmless_cause(record, &steps, status));
    let failed_call = parts.iter().position(|part| part.step.status.proven && part.has_failed(record));

    let (mut runs, mut started) = (Vec::new(), record.started);
    for (place, Part { step, call, recorded }) in parts.iter().enumerate() {
        if let Some(workload) = recorded {
            // What follows it in the line started after it.
            started = started.max(workload.started);
            continue;
        }
        let was_skipped = call.is_some() && failed_call.is_some_and(|failed| failed < place);
        if was_skipped || missing.is_some_and(|label| not_found::concerns(label, step)) {
            continue;
        }
        // In `A && tenure run -- B`, a record of B shows that A has passed.
        let is_passed = step.status.proven && !step.in_pipeline && failed_call.is_some_and(|failed| place < failed);
        let (grade, reason) = match ending {
            _ if is_passed => (Grade::Pass, None),
            Ending::Passed if step.status.proven => (Grade::Pass, None),
            Ending::Failed(_) if step.status.blamed && may_be_the_report => (Grade::Unknown, Some(WITH_REPORT)),
            Ending::Failed(_) if step.status.blamed && is_shared => (Grade::Unknown, Some(SHARED)),
            Ending::Failed(_) if step.status.blamed => (Grade::Fail, None),
            Ending::Passed | Ending::Failed(_) => (Grade::Unknown, Some(MASKED)),
            Ending::CutShort => (Grade::Fail, None),
            Ending::Unseen if step.status.blamed => (Grade::Unknown, None),
            Ending::Unseen => (Grade::Unknown, Some(MASKED)),
        };
        let step_runs = match call {
            Some(call) => of_call(record, step, call, grade, find_place),
            None => Vec::from_iter(of_step(record, step, grade, steps.len() == 1)),
        };
        for mut run in step_runs {
            run.started = started;
            run.is_unseen = grade == Grade::Unknown;
            run.is_notable &= !matches!(reason, Some(MASKED | SHARED));
            let words = clip(&shell_line(&step.words), 40).into_owned();
            run.reason = match reason {
                Some(reason) => Some(format!("`{words}` {reason}")),
                None if grade == Grade::Fail && steps.len() > 1 => Some(format!("`{words}` has not passed since")),
                None => None,
            };
            runs.push(run);
        }
    }
    // In `sed -i … && pytest` the failure is counted for the test alone, since nobody repeats an edit.
    if runs.iter().any(|run| run.is_test && run.grade == Grade::Fail) {
        runs.retain(|run| !run.is_chore || run.stash.is_some());
        for run in runs.iter_mut().filter(|run| run.is_chore) {
            (run.counts, run.subject) = (false, None);
        }
    }
    runs
}

/// Whether the line may have ended with `status` although no test in it failed.
fn has_harmless_cause(record: &Record, steps: &[Step], status: u32) -> bool {
    let (missing, folders) = (record.labels.get(not_found::LABEL), folders::of(record));
    for step in steps.iter().filter(|step| step.status.blamed) {
        if step.in_pipeline && status == BROKEN_PIPE {
            return true;
        }
        let was_not_found = missing.is_some_and(|label| not_found::concerns(label, step));
        let was_refused = step.target.as_ref().is_some_and(|target| folders.get(target) == Some(&Found::Refused));
        let (words, _) = spellings::canonical(&step.words, &step.folder);
        let is_answer = look_ups::may_give(&words, step.inputs.contains_key(PIPE), status);
        // A step that is not proven may have run because a test failed, as in `npm test || cat log`.
        let can_end_the_line = step.status.proven || (was_not_found && step.may_repeat);
        if can_end_the_line && (was_not_found || was_refused || is_answer) {
            return true;
        }
    }
    false
}

/// [`runs`] for a caller that compares them with no others, so that their places don't matter.
pub(super) fn runs_alone(record: &Record, workloads: &[&Record]) -> Vec<Run> {
    runs(record, workloads, &|folder, _| Place::unseen(folder))
}

fn of_step(record: &Record, step: &Step, grade: Grade, is_alone: bool) -> Option<Run> {
    let (words, _) = spellings::canonical(&step.words, &step.folder);
    let kind = look_ups::classify(&words);
    let stash = Stash::of(&words);
    if stash.is_some() && grade == Grade::Unknown {
        // A chore with a masked status does not count, but this one bears on the runs around it.
        return Some(Run { stash, counts: false, is_test: false, ..Run::new(record, None, Grade::Pass) });
    }
    // Among other commands, these only pass on a failure.
    let is_flow = matches!(words[..], ["exit" | "false", ..]) && !is_alone;
    if is_flow || kind == Some(look_ups::Kind::LookUp) || (kind.is_some() && grade == Grade::Unknown) {
        return None;
    }
    let is_test = kind.is_none() && spellings::is_test(&words);
    Some(Run {
        is_test,
        is_chore: kind.is_some(),
        stash,
        is_notable: is_test,
        is_the_clients: true,
        ..Run::of_step(record, step, grade)
    })
}

/// The runs that a call of Tenure would have had, if it had left its record.
fn of_call(record: &Record, step: &Step, call: &Call<'_>, grade: Grade, find_place: PlaceFinder<'_>) -> Vec<Run> {
    let folder = folders::real(record, step.folder.clone());
    let named = |name, kind| Run::new(record, Some(Subject::named(record, name, kind, &folder, find_place)), grade);
    match call {
        Call::Task { name: Some(name), labels, .. } => {
            vec![Run { name: Some(name.clone()), labels: labels.clone(), ..named(name, Kind::Task) }]
        }
        Call::Task { name: None, labels, services, command, cwd } => {
            let mut inner = run::steps_of_workload(command, &step.folder, &step.inputs);
            // With `--cwd` the command ran elsewhere, so only the same call is a repeat of it.
            if cwd.is_some() || inner.is_empty() || !inner.iter().all(|inner| inner.status.proven) {
                inner = vec![step.clone()];
            }
            let mut runs = Vec::new();
            for inner in &inner {
                runs.push(Run {
                    labels: labels.clone(),
                    services: services.clone(),
                    ..Run::of_step(record, inner, grade)
                });
            }
            runs
        }
        // A service that has started has a record, since none starts without one.
        Call::Service(name) if grade == Grade::Fail => {
            vec![Run { name: Some(name.clone()), ..named(name, Kind::Service) }]
        }
        Call::Up if grade != Grade::Unknown => {
            vec![Run { counts: grade == Grade::Fail, ..Run::of_step(record, step, grade) }]
        }
        Call::Service(_) | Call::Up | Call::Report | Call::Other => Vec::new(),
    }
}

/// The variables and inputs that the line gave to workloads, which their own records don't have.
pub(super) fn inputs_of_calls(record: &Record, workloads: &[&Record]) -> Vec<(Id, Inputs)> {
    // A line with no end may have been denied, and then the workloads after it are not its own.
    if record.ended.is_none() || !record.command.iter().any(|word| word.contains("tenure")) {
        return Vec::new();
    }
    let steps = steps_of(record);
    let mut given = Vec::new();
    for part in parts(record, &steps, workloads) {
        let mut inputs = subject::significant(&part.step.inputs);
        // The record has the arguments and the folder that a loop's variable stood for.
        inputs.retain(|name, _| !name.starts_with(LOOP_VARIABLE));
        if let (Some(Call::Task { .. }), Some(workload)) = (part.call, part.recorded)
            && !inputs.is_empty()
        {
            given.push((workload.id.clone(), inputs));
        }
    }
    given
}

/// Whether the line only looks things up, and calls Tenure for what is on record among `workloads`.
pub fn adds_nothing(record: &Record, workloads: &[&Record]) -> bool {
    runs_alone(record, workloads).is_empty() && inputs_of_calls(record, workloads).is_empty()
}

/// Whether the line has a call of `tenure report`.
pub fn calls_report(record: &Record) -> bool {
    steps_of(record).iter().any(|step| matches!(Call::of(&step.words), Some(Call::Report)))
}

/// Whether the line has a call of Tenure that starts workloads or judges them.
pub fn calls_tenure(record: &Record) -> bool {
    steps_of(record).iter().any(|step| Call::of(&step.words).is_some_and(|call| !matches!(call, Call::Other)))
}

/// The records among `workloads` that the line's calls of Tenure have left.
pub fn recorded_calls<'a>(record: &Record, workloads: &[&'a Record]) -> Vec<&'a Record> {
    let steps = steps_of(record);
    let parts = parts(record, &steps, workloads);
    let is_left = |workload: &&Record| parts.iter().any(|part| part.has(workload));
    workloads.iter().copied().filter(is_left).collect()
}
