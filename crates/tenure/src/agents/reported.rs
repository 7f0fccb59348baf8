//! Records a shell command that Tenure did not run, from what its client reports.

use std::path::Path;

use tenure_core::api::caller::Caller;
use tenure_core::api::conversation::{Conversation, OpenCall};
use tenure_core::api::{defaults, report, say};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::names::Id;
use tenure_core::model::record::{Cleanup, Kind, Outcome, Record};
use tenure_core::model::report::{folders, line, not_found, summary};
use tenure_core::model::time::Timestamp;
use tenure_core::model::{shell, shorten};
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::client::{Client, EventKind};
use super::event::{self, Event, Finished, NO_END};
use super::{disk, transcript};

/// When and where a command ran.
struct Span {
    folder: Option<String>,
    /// A time that is surely not after the command's start. A start that is worked out from a duration can be too late.
    not_before: Option<Timestamp>,
    ended: Timestamp,
}

/// Records the commands that have ended.
pub(super) fn follow(caller: &Caller, event: &Event) -> Result<()> {
    let (conversation, client) = (Conversation::of(caller)?, event.client);
    // Only a regular file is read, because opening a FIFO would block.
    let transcript = event.text("transcript_path").filter(|path| client == Client::Codex && Path::new(path).is_file());
    if let Some(path) = transcript {
        let record = |finished: Finished, folder, ended: Timestamp| {
            let ended = ended.min(Timestamp::now());
            close_call(caller, event::call_of_line(&finished.line, ""), Some(ended));
            if finished.outcome == Outcome::NotStarted {
                return;
            }
            let span = Span { folder, not_before: finished.took.map(|took| ended.minus(took)), ended };
            if let Err(error) = record(caller, client, finished, span) {
                say(error);
            }
        };
        let caught_up = transcript::catch_up(&conversation, path, event.text("cwd"), record);
        if caught_up.is_err() {
            // If this fails too, the state folder can't be written, and `report` finds that out itself.
            conversation.note_loss().log_failure();
        }
        return caught_up.cannot("read the transcript");
    }
    if event.kind == EventKind::AfterShell
        && let Some(finished) = event.finished()
    {
        let mut span = Span { folder: event.folder(), not_before: None, ended: Timestamp::now() };
        if let Some(call) = close_call(caller, event.call(), None) {
            // When identical calls overlap, any of them may be the one that has ended. A call that did not pass is
            // given the latest start, so that a pass by one of the others can't supersede it.
            let has_passed = finished.exit.is_some_and(|exit| exit.status() == 0);
            span.not_before = Some(if has_passed { call.record.started } else { call.latest_start });
            span.folder = call.record.cwd;
        }
        return record(caller, client, finished, span);
    }
    Ok(())
}

/// Notes a command that is about to run. The event at its end does not always say when and where it
/// began, and may never come.
pub(super) fn note_start(caller: &Caller, event: &Event) -> Result<()> {
    let Some(typed) = event.shell_line() else { return Ok(()) };
    let span = Span { folder: event.folder(), not_before: None, ended: Timestamp::now() };
    let mut record = new_record(caller, event.client, &Finished::unknown(typed, NO_END), &span);
    record.ended = None;
    let calls_report = typed.contains("tenure") && line::calls_report(&record);
    add_folders(&mut record, "");
    prepare_to_store(&mut record, typed, &[]);
    if typed.len() > shorten::STORED / 8 {
        record = shorten::within(record, shorten::STORED);
    }
    let hook_start = procfs::own_stat().map_or(u64::MAX, |own| own.identity.start);
    let call = OpenCall { latest_start: record.started, record, hook_start, calls_report };
    Conversation::of(caller)?.open_call(event.call(), call)
}

/// If the call stays open, the report takes its command for unknown. Its end is still recorded.
fn close_call(caller: &Caller, key: u64, ended: Option<Timestamp>) -> Option<OpenCall> {
    let closed = Conversation::of(caller).log_failure()?.close_call(key, ended);
    closed.inspect_err(|error| say(error)).ok()?
}

fn record(caller: &Caller, client: Client, finished: Finished, span: Span) -> Result<()> {
    let mut record = new_record(caller, client, &finished, &span);
    add_folders(&mut record, &finished.output);
    if finished.outcome == Outcome::Failed
        && let Some(exit) = finished.exit
        && let Some(missing) =
            not_found::find(&line::steps_of(&record), exit.status(), &finished.output, disk::is_on_path)
    {
        record.labels.insert(not_found::LABEL.into(), missing);
    }
    let calls_tenure = finished.line.contains("tenure") && line::calls_tenure(&record);
    let mut workloads = Vec::new();
    if calls_tenure {
        // If they can't be read, the line is recorded as though it had left none.
        workloads = report::recent_workloads(caller, span.not_before).log_failure().unwrap_or_default();
        let earliest = workloads.first().map_or(record.started, |first| first.started.min(record.started));
        let mut widened = record.clone();
        widened.started = earliest;
        for left in line::recorded_calls(&widened, &Vec::from_iter(&workloads)) {
            record.started = record.started.min(left.started);
        }
    }
    let workloads = Vec::from_iter(&workloads);
    // What Tenure ran has its own record, and a server in the background has no result to keep.
    if (calls_tenure || record.outcome == Outcome::Unknown) && line::adds_nothing(&record, &workloads) {
        return Ok(());
    }
    prepare_to_store(&mut record, &finished.line, &workloads);
    Conversation::of(caller)?.record(&record)
}

/// Adds what the disk shows about the line's folders, where that differs from its text.
fn add_folders(record: &mut Record, output: &str) {
    // If the line's own folder is not there, the disk says nothing about the line.
    if !record.cwd.as_ref().is_some_and(|start| Path::new(start).is_dir()) {
        return;
    }
    let found = folders::survey(record, output, disk::folder);
    if !found.is_empty()
        && let Ok(json) = serde_json::to_string(&found)
    {
        record.labels.insert(folders::LABEL.into(), json);
    }
}

/// Adds a summary if the line may not be stored whole, and removes arguments that must not be stored.
fn prepare_to_store(record: &mut Record, typed: &str, workloads: &[&Record]) {
    let omits_arguments = !defaults::records_arguments();
    // JSON takes at most six bytes for one of the line's, so a shorter line is sure to be stored whole.
    if omits_arguments || typed.len() > shorten::STORED / 8 {
        let summary = summary::of(record, workloads);
        record.labels.insert(summary::LABEL.into(), summary.into());
    }
    if omits_arguments {
        record.arguments_omitted = true;
        record.command.truncate(1);
        record.labels.remove(not_found::LABEL);
        record.labels.remove(folders::LABEL);
    }
}

fn new_record(caller: &Caller, client: Client, finished: &Finished, span: &Span) -> Record {
    // A line that needs no shell is stored as `tenure run` would store it.
    let command =
        shell::plain_words(&finished.line).unwrap_or_else(|| vec!["sh".into(), "-c".into(), finished.line.clone()]);
    let by_duration = finished.took.map(|took| span.ended.minus(took));
    let started = by_duration.max(span.not_before).unwrap_or(span.ended).min(span.ended);
    let mut record = Record::blank(Id::from_random(tenure_sys::random()), caller.scope().clone(), started);
    record.parent = caller.workload().map(|outer| outer.id.clone());
    record.kind = Kind::Task;
    record.command = command;
    record.cwd = span.folder.clone();
    record.ended = Some(span.ended);
    record.outcome = finished.outcome;
    record.exit = finished.exit;
    record.reason = finished.reason.map(String::from);
    record.cleanup = Some(Cleanup::default());
    record.reported_by = Some(client.to_string());
    record.usage.wall_seconds = finished.took.map(|took| took.as_secs_f64());
    record
}
