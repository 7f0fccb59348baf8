//! Recording a shell command that Tenure did not run, on its client's word.

use std::path::Path;

use super::client::{Client, Moment};
use super::event::{Event, Finished};
use super::{not_found, transcript};
use crate::keeper::say;
use crate::model::error::{Cannot, Result};
use crate::model::names::Id;
use crate::model::record::{Cleanup, Kind, Outcome, Record};
use crate::model::report::line;
use crate::model::shell::{self, steps::Step};
use crate::model::shorten;
use crate::model::time::Timestamp;
use crate::ops::caller::Caller;
use crate::ops::defaults;
use crate::ops::report;
use crate::store::calls::CallStart;
use crate::sys::{self, clock};

/// When and where a command ran.
struct Span {
    folder: Option<String>,
    /// A time that is surely not after its start. One that is worked out from a duration can be.
    not_before: Option<Timestamp>,
    ended: Timestamp,
}

/// Notes the start of a command, or records those that have ended.
pub(super) fn follow(caller: &Caller, event: &Event) -> Result<()> {
    let (store, session, client) = (caller.store()?, caller.scope(), event.client);
    // Opening a FIFO would wait.
    let transcript = event.text("transcript_path").filter(|path| client == Client::Codex && Path::new(path).is_file());
    if let Some(path) = transcript {
        let record = |finished: Finished, folder, ended: Timestamp| {
            let ended = ended.min(clock::wall());
            let span = Span { folder, not_before: finished.took.map(|took| ended.minus(took)), ended };
            if let Err(error) = record(caller, client, finished, span) {
                say(error);
            }
        };
        let caught_up = transcript::catch_up(store, session, path, record);
        if caught_up.is_err() {
            // If this fails too, the state folder can't be written, and `report` finds that out itself.
            let _ = store.note_loss(session, clock::wall());
        }
        return caught_up.cannot("read the transcript");
    }
    if event.moment == Moment::BeforeShell && needs_its_start(event) {
        let start = CallStart { time: clock::wall(), folder: event.folder() };
        return store.note_call_start(session, event.call(), &start).cannot("note the start of the command");
    }
    if event.moment == Moment::AfterShell
        && let Some(finished) = event.finished()
    {
        let span = match store.take_call_start(session, event.call()) {
            Some(start) => Span { folder: start.folder, not_before: Some(start.time), ended: clock::wall() },
            None => Span { folder: event.folder(), not_before: None, ended: clock::wall() },
        };
        return record(caller, client, finished, span);
    }
    Ok(())
}

/// Gemini CLI gives no duration. After a `cd`, Claude Code gives the folder that the line ended in.
/// And the records that a call of Tenure has left are known by their start.
fn needs_its_start(event: &Event) -> bool {
    let line = event.shell_line().unwrap_or_default();
    event.client == Client::Gemini || ["cd", "pushd", "tenure"].iter().any(|word| line.contains(word))
}

fn record(caller: &Caller, client: Client, finished: Finished, span: Span) -> Result<()> {
    let mut record = new_record(caller, client, &finished, &span);
    let calls_tenure = finished.line.contains("tenure") && line::calls_tenure(&record);
    let mut workloads = Vec::new();
    if calls_tenure {
        // If they can't be read, the line is recorded as though it had left none.
        workloads = report::recent_workloads(caller, span.not_before).unwrap_or_default();
        let earliest = workloads.first().map_or(record.started, |first| first.started.min(record.started));
        let widened = Record { started: earliest, ..record.clone() };
        for left in line::recorded_calls(&widened, &Vec::from_iter(&workloads)) {
            record.started = record.started.min(left.started);
        }
    }
    let workloads = Vec::from_iter(&workloads);
    // What Tenure ran has its own record, and a server in the background has no result to keep.
    if (calls_tenure || record.outcome == Outcome::Unknown) && line::adds_nothing(&record, &workloads) {
        return Ok(());
    }
    if let Some(exit) = finished.exit.filter(|_| finished.outcome == Outcome::Failed) {
        let may_be_mistyped = |step: &Step| line::is_unknown_program(step) && !not_found::is_on_path(&step.words[0]);
        let steps = line::steps_of(&record);
        if let Some(program) = not_found::program(&steps, exit.status(), &finished.output, may_be_mistyped) {
            record.labels.insert(line::NOT_FOUND.into(), program.into());
        }
    }

    let omits_arguments = !defaults::records_arguments();
    // JSON takes at most six bytes for one of the line's, so a shorter line is sure to be stored whole.
    if omits_arguments || finished.line.len() > shorten::STORED / 8 {
        let summary = line::summary(&record, &workloads);
        record.labels.insert(line::SUMMARY.into(), summary.into());
    }
    if omits_arguments {
        record.arguments_omitted = true;
        record.command.truncate(1);
        record.labels.remove(line::NOT_FOUND);
    }
    caller.store()?.append_or_note_loss(&record).cannot("add the command to the history")
}

fn new_record(caller: &Caller, client: Client, finished: &Finished, span: &Span) -> Record {
    // A line that needs no shell is stored as `tenure run` would store it.
    let command =
        shell::plain_words(&finished.line).unwrap_or_else(|| vec!["sh".into(), "-c".into(), finished.line.clone()]);
    let by_duration = finished.took.map(|took| span.ended.minus(took));
    let started = by_duration.max(span.not_before).unwrap_or(span.ended).min(span.ended);
    let mut record = Record {
        parent: caller.enclosing.first().map(|outer| outer.record.id.clone()),
        kind: Kind::Task,
        command,
        cwd: span.folder.clone(),
        ended: Some(span.ended),
        outcome: finished.outcome,
        exit: finished.exit,
        reason: finished.reason.map(String::from),
        cleanup: Some(Cleanup::default()),
        reported_by: Some(client.to_string()),
        ..Record::blank(Id::from_random(sys::random()), caller.scope().clone(), started)
    };
    record.usage.wall_seconds = finished.took.map(|took| took.as_secs_f64());
    record
}
