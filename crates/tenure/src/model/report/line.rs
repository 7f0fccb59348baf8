//! What a shell line that a client reported shows about the commands in it.

use super::call::Call;
use super::run::{self, Run};
use super::subject::{PlaceFinder, Subject};
use super::{Grade, look_ups, spellings};
use crate::model::place::Place;
use crate::model::record::{Kind, Outcome, Record};
use crate::model::shell::steps::{self, Step};
use crate::model::text::{clip, shell_line};

/// The label that names the program which the shell did not find. It is `cd` for a missing folder.
pub(crate) const NOT_FOUND: &str = "tenure.not_found";
/// The label that holds the [`summary`] of a line which is not stored whole.
pub(crate) const SUMMARY: &str = "tenure.counts_as";

const MASKED: &str = "has a masked status; run it alone";
const WITH_REPORT: &str = "or `tenure report` failed; run them apart";

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Passed,
    /// With a status, which only some of its commands can have given it.
    Failed(u32),
    /// It timed out, was interrupted or failed without a status, in any of its commands.
    CutShort,
    Unseen,
}

impl Ending {
    fn of(record: &Record) -> Self {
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
    let mut parts = Vec::new();
    for step in steps {
        let call = Call::of(&step.words);
        let mut recorded = None;
        if let Some(call) = &call {
            recorded = during.iter().copied().rfind(|workload| call.may_have_left(workload));
        }
        parts.push(Part { step, call, recorded });
    }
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

pub(crate) fn steps_of(record: &Record) -> Vec<Step> {
    let folder = record.cwd.as_deref().unwrap_or_default();
    // Claude Code runs a line as `eval LINE && pwd`, and Bash ignores `set -e` on the left of `&&`.
    if record.reported_by.as_deref() == Some("claude") {
        steps::of_command_without_errexit(&record.command, folder)
    } else {
        steps::of_command(&record.command, folder)
    }
}

/// A record's command as it was typed: a client's line is shown without the `sh -c` around it.
pub(crate) fn as_typed(record: &Record) -> String {
    match &record.command[..] {
        [shell, flag, line] if record.reported_by.is_some() && shell == "sh" && flag == "-c" => line.clone(),
        command if record.arguments_omitted => format!("{} …", shell_line(command)),
        command => shell_line(command),
    }
}

/// The runs in a reported line. Look-ups have none, and nor have calls that are among `workloads`.
pub(super) fn runs(record: &Record, workloads: &[&Record], find_place: PlaceFinder<'_>) -> Vec<Run> {
    if record.arguments_omitted || record.shortened {
        return from_summary(record);
    }
    let not_found = record.labels.get(NOT_FOUND);
    if not_found.is_some_and(|program| program == "cd") {
        return Vec::new();
    }
    let steps = steps_of(record);
    let parts = parts(record, &steps, workloads);
    let ending = Ending::of(record);
    let is_blamed_report = |part: &Part<'_>| part.step.status.blamed && matches!(part.call, Some(Call::Report));
    let may_be_the_report = matches!(ending, Ending::Failed(1 | 2)) && parts.iter().any(is_blamed_report);
    let failed_call = parts.iter().position(|part| part.step.status.proven && part.has_failed(record));

    let (mut runs, mut started) = (Vec::new(), record.started);
    for (place, Part { step, call, recorded }) in parts.iter().enumerate() {
        if let Some(workload) = recorded {
            // What follows it in the line started after it.
            started = started.max(workload.started);
            continue;
        }
        let was_skipped = call.is_some() && failed_call.is_some_and(|failed| failed < place);
        if was_skipped || not_found == Some(&step.words[0]) {
            continue;
        }
        // In `A && tenure run -- B`, a record of B shows that A has passed.
        let is_passed = step.status.proven && !step.in_pipeline && failed_call.is_some_and(|failed| place < failed);
        let (grade, reason) = match ending {
            _ if is_passed => (Grade::Pass, None),
            Ending::Passed if step.status.proven => (Grade::Pass, None),
            Ending::Failed(_) if step.status.blamed && may_be_the_report => (Grade::Unknown, Some(WITH_REPORT)),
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
            run.is_notable &= reason != Some(MASKED);
            let words = clip(&shell_line(&step.words), 40).into_owned();
            run.reason = match reason {
                Some(reason) => Some(format!("`{words}` {reason}")),
                None if grade == Grade::Fail && steps.len() > 1 => Some(format!("`{words}` has not passed since")),
                None => None,
            };
            runs.push(run);
        }
    }
    runs
}

/// [`runs`] for a caller that compares them with no others, so that their places don't matter.
pub(super) fn runs_alone(record: &Record, workloads: &[&Record]) -> Vec<Run> {
    runs(record, workloads, &|folder, _| Place::unseen(folder))
}

fn of_step(record: &Record, step: &Step, grade: Grade, is_alone: bool) -> Option<Run> {
    let (words, folder) = spellings::usual(&step.words, &step.folder);
    let kind = look_ups::classify(&words);
    // Among other commands, these only pass on a failure.
    let is_flow = matches!(words[..], ["exit" | "false", ..]) && !is_alone;
    if is_flow || kind == Some(look_ups::Kind::LookUp) || (kind.is_some() && grade == Grade::Unknown) {
        return None;
    }
    let mut run = Run::new(record, Some(Subject::command(record, step, &words, folder.clone())), grade);
    run.is_notable = kind.is_none() && spellings::is_test(&words);
    if let Some(whole) = spellings::whole(&words) {
        run.part_of = Some((Subject::command(record, step, &whole.words, folder), whole.surely_includes));
    }
    Some(run)
}

/// The runs that a call of Tenure would have had, if it had left its record.
fn of_call(record: &Record, step: &Step, call: &Call<'_>, grade: Grade, find_place: PlaceFinder<'_>) -> Vec<Run> {
    let run = |subject| Run::new(record, Some(subject), grade);
    let named = |name, kind| run(Subject::named(record, name, kind, &step.folder, find_place));
    match call {
        Call::Task { name: Some(name), labels, .. } => {
            vec![Run { name: Some(name.clone()), labels: labels.clone(), ..named(name, Kind::Task) }]
        }
        Call::Task { name: None, labels, command } => {
            let mut inner = run::steps_of_workload(command, &step.folder);
            if inner.is_empty() || !inner.iter().all(|inner| inner.status.proven) {
                inner = vec![step.clone()];
            }
            let mut runs = Vec::new();
            for mut inner in inner {
                inner.inputs = step.inputs.clone().into_iter().chain(inner.inputs).collect();
                runs.push(Run { labels: labels.clone(), ..run(Subject::of_step(record, &inner)) });
            }
            runs
        }
        // A service that has started has a record, since none starts without one.
        Call::Service(name) if grade == Grade::Fail => {
            vec![Run { name: Some(name.clone()), ..named(name, Kind::Service) }]
        }
        Call::Up if grade != Grade::Unknown => {
            vec![Run { counts: grade == Grade::Fail, ..run(Subject::of_step(record, step)) }]
        }
        Call::Service(_) | Call::Up | Call::Report | Call::Other => Vec::new(),
    }
}

/// Whether the line only looks things up, and calls Tenure for what is on record among `workloads`.
pub(crate) fn adds_nothing(record: &Record, workloads: &[&Record]) -> bool {
    runs_alone(record, workloads).is_empty()
}

/// Whether the line has a call of Tenure that starts workloads or judges them.
pub(crate) fn calls_tenure(record: &Record) -> bool {
    steps_of(record).iter().any(|step| Call::of(&step.words).is_some_and(|call| !matches!(call, Call::Other)))
}

/// The records among `workloads` that the line's calls of Tenure have left.
pub(crate) fn recorded_calls<'a>(record: &Record, workloads: &[&'a Record]) -> Vec<&'a Record> {
    let steps = steps_of(record);
    let parts = parts(record, &steps, workloads);
    let is_left = |workload: &&Record| parts.iter().any(|part| part.recorded.is_some_and(|it| it.id == workload.id));
    workloads.iter().copied().filter(is_left).collect()
}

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
pub(crate) fn summary(record: &Record, workloads: &[&Record]) -> &'static str {
    let runs = runs_alone(record, workloads);
    let counted = runs.iter().filter(|run| run.counts);
    let worst = counted.map(|run| (run.grade, run.is_notable && run.grade != Grade::Pass)).max();
    let found = SUMMARIES.iter().find(|(_, grade, is_notable)| Some((*grade, *is_notable)) == worst);
    found.map_or(NOTHING, |(summary, ..)| summary)
}

fn from_summary(record: &Record) -> Vec<Run> {
    let summary = record.labels.get(SUMMARY).map(String::as_str);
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
    vec![Run { is_notable, reason, ..Run::new(record, None, grade) }]
}

/// Whether only the search of `PATH` can have failed, if this step ended with 127. A test runner or a
/// script is not taken for a mistake in typing, since the hook's `PATH` may not be the shell's.
pub(crate) fn is_unknown_program(step: &Step) -> bool {
    let (words, _) = spellings::usual(&step.words, &step.folder);
    let is_listed = look_ups::classify(&words).is_some() || spellings::is_test(&words);
    let program = &step.words[0];
    let is_name = program.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    is_name && !is_listed && !matches!(program.as_str(), "source" | "exit")
}
